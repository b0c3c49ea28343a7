description: Plain stacks of 3×3 convs. Simonyan and Zisserman, 2014, as in torchvision.
task: classify
params: {classes: 1000, depths: [2, 2, 3, 3, 3]}
variants:
  vgg11: {depths: [1, 1, 2, 2, 2]}
  vgg13: {depths: [2, 2, 2, 2, 2]}
  vgg19: {depths: [2, 2, 4, 4, 4]}
input: [3, 224, 224]
defaults:
  # With no norms, the signal only survives sixteen layers if the weights start at the right scale.
  conv: {init: kaiming, bias_init: 0}
  linear: {init: {normal: 0.01}, bias_init: 0}

blocks:
  # Two 3×3 convs see as far as one 5×5, and three as far as a 7×7, with fewer weights.
  stage:
    params: {width: required, depth: required}
    layers:
      - conv: {out: $width, kernel: 3, padding: 1, act: relu, repeat: $depth}
      - maxpool: 2

layers:
  - stage: {name: stage1, width: 64, depth: "$depths[0]"}
  - stage: {name: stage2, width: 128, depth: "$depths[1]"}
  - stage: {name: stage3, width: 256, depth: "$depths[2]"}
  - stage: {name: stage4, width: 512, depth: "$depths[3]"}
  - stage: {name: stage5, width: 512, depth: "$depths[4]"}
  - adaptive_avgpool: 7  # Does nothing at 224, and lets other sizes use the same weights.
  - linear: {out: 4096, act: relu}
  - dropout: 0.5
  - linear: {out: 4096, act: relu}
  - dropout: 0.5
  - linear: {name: fc, out: $classes}
