description: A small ResNet for pictures of 32×32.
params: {classes: 10}
input: [3, 32, 32]
defaults: {conv: {kernel: 3, padding: 1, norm: batchnorm, act: relu}}
layers:
  - conv: 24
  - conv: {out: 48, stride: 2}
  - residual: [conv: 48, conv: 48]
  - conv: {out: 96, stride: 2}
  - maxpool: 2
  - residual: [conv: 96, conv: 96]
  - global_avgpool
  - linear: $classes
