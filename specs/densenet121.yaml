description: Each layer sees all before it. DenseNet, Huang et al., 2016, as in torchvision.
task: classify
params: {classes: 1000, growth: 32}
input: [3, 224, 224]
defaults:
  conv: {padding: half, bias: false, init: kaiming}

blocks:
  # Makes `growth` new channels and appends them to all the earlier ones.
  dense_layer:
    layers:
      - batchnorm: {name: norm}
      - relu
      - conv: {out: 4 * $growth, kernel: 1, norm: batchnorm, act: relu}
      - conv: {out: $growth, kernel: 3}
      - concat: [input, prev]
  # Halves the channels and the size. `$in` is the channel count that a layer receives.
  transition:
    layers: [batchnorm: {name: norm}, relu, conv: {out: $in // 2, kernel: 1}, avgpool: 2]

layers:
  - conv: {out: 2 * $growth, kernel: 7, stride: 2, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - dense_layer: {name: block1, repeat: 6}
  - transition
  - dense_layer: {name: block2, repeat: 12}
  - transition
  - dense_layer: {name: block3, repeat: 24}
  - transition
  - dense_layer: {name: block4, repeat: 16}
  - batchnorm: {name: norm}
  - relu
  - global_avgpool
  - linear: {name: fc, out: $classes}
