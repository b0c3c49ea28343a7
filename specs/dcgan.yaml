description: An image generator. DCGAN, Radford et al., 2015, from noise to a 64×64 image in −1..1.
params: {latent: 100, width: 64, channels: 3}
input: [$latent]
defaults:
  # Kernel 4, stride 2 and padding 1 double the size, and cover every output pixel evenly.
  conv_transpose: {kernel: 4, stride: 2, padding: 1, bias: false, norm: batchnorm, act: relu, init: {normal: 0.02}}

layers:
  - reshape: [$latent, 1, 1]  # The noise as an image of one pixel.
  - conv_transpose: {out: $width * 8, stride: 1, padding: 0}  # 4×4
  - conv_transpose: $width * 4  # 8×8
  - conv_transpose: $width * 2  # 16×16
  - conv_transpose: $width  # 32×32
  - conv_transpose: {name: to_image, out: $channels, norm: none, act: tanh}
