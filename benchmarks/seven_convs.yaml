description: A small ResNet for pictures of 32×32.
params: {classes: 10, width: 24, act: relu}
input: [3, 32, 32]
defaults: {conv: {kernel: 3, padding: 1, norm: batchnorm, act: $act}}
layers:
  - conv: $width
  - conv: {out: $width * 2, stride: 2}
  - residual: [conv: $width * 2, conv: $width * 2]
  - conv: {out: $width * 4, stride: 2}
  - maxpool: 2
  - residual: [conv: $width * 4, conv: $width * 4]
  - global_avgpool
  - linear: $classes
