description: A variational autoencoder. After Kingma and Welling, 2013, with a map as its code.
task: restore
params: {channels: 3, width: 32, latent: 8, depth: 3}
input: [$channels, 64, 64]
outputs: [image, code.0, code.1]  # The loss needs the code's means and log variances too.
layers:
  - conv: {name: encoder, repeat: $depth, out: $width * 2 ** $i, kernel: 4, stride: 2, padding: 1, round: exact, norm: batchnorm, act: silu}
  - conv: {name: moments, out: $latent * 2, kernel: 1}
  - split: {name: code, parts: 2}
  - group: {name: deviation, from: code.1, layers: [affine: {mul: 0.5}, exp]}
  - noise: {from: [code.0, deviation]}  # A sample in training, and the mean in eval mode.
  - conv_transpose: {name: decoder, repeat: $depth, out: $width * 2 ** ($depth - 1 - $i), kernel: 4, stride: 2, padding: 1, norm: batchnorm, act: silu}
  - conv: {name: image, out: $channels, kernel: 3, padding: 1, act: sigmoid}
