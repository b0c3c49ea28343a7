description: Tiny, with no linear layer. SqueezeNet 1.1, Iandola et al., 2016, as in torchvision.
task: classify
params: {classes: 1000}
input: [3, 224, 224]
defaults:
  conv: {act: relu, init: kaiming, bias_init: 0}
  maxpool: {kernel: 3, stride: 2, round: ceil}

blocks:
  # Squeeze to a few channels, so that the 3×3 conv is cheap, then expand eightfold.
  fire:
    params: {squeeze: required}
    layers:
      - conv: {name: squeeze, out: $squeeze, kernel: 1}
      - parallel:
          - [conv: {name: expand1x1, out: $squeeze * 4, kernel: 1}]
          - [conv: {name: expand3x3, out: $squeeze * 4, kernel: 3, padding: 1}]

layers:
  # (224 − 3) / 2 isn't whole: `floor` agrees to ignore the last row and column.
  - conv: {out: 64, kernel: 3, stride: 2, round: floor}
  - maxpool
  - fire: {name: stage1, squeeze: 16, repeat: 2}
  - maxpool
  - fire: {name: stage2, squeeze: 32, repeat: 2}
  - maxpool
  - fire: {name: stage3, squeeze: 48, repeat: 2}
  - fire: {name: stage4, squeeze: 64, repeat: 2}
  - dropout: 0.5
  # One map a class, whose mean is the score.
  - conv: {name: classifier, out: $classes, kernel: 1, init: {normal: 0.01}}
  - global_avgpool
  - flatten
