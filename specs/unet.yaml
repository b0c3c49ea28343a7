description: Segmentation with skip paths. U-Net, Ronneberger et al., 2015; the variant `padded` keeps the input's size.
task: segment
params: {classes: 2, channels: 1, width: 64, size: 572, padding: valid}
variants:
  padded: {size: 256, padding: same}
input: [$channels, $size, $size]

blocks:
  # Unpadded, each conv loses a pixel on every side: 572 pixels in give 388 out.
  double_conv:
    params: {out: required}
    layers:
      - conv: {out: $out, kernel: 3, padding: $padding, act: relu, init: kaiming}
      - conv: {out: $out, kernel: 3, padding: $padding, act: relu, init: kaiming}
  down:
    layers: [maxpool: 2, double_conv: {name: convs, out: $in * 2}]
  # Double the size, and bring back the detail that the way down saw at that size.
  up:
    inputs: [x, skip]
    layers:
      - conv_transpose: {name: enlarge, out: $in // 2, kernel: 2, stride: 2}
      - crop: {from: skip, like: enlarge}
      - concat: [prev, enlarge]
      - double_conv: {name: convs, out: $in // 2}

layers:
  - double_conv: {name: enc1, out: $width}
  - down: {name: enc2}
  - down: {name: enc3}
  - down: {name: enc4}
  - down: {name: bottom}
  - up: {name: dec4, from: [prev, enc4]}
  - up: {name: dec3, from: [prev, enc3]}
  - up: {name: dec2, from: [prev, enc2]}
  - up: {name: dec1, from: [prev, enc1]}
  - conv: {name: head, out: $classes, kernel: 1}  # A score for each class at each pixel.
