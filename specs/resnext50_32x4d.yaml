description: ResNet-50 with grouped convs. Xie et al., 2016. Takes torchvision's and timm's weights by name.
task: classify
use: [resnet50]
params: {classes: 1000, groups: 32, group_width: 4}
input: [3, 224, 224]

blocks:
  # The 3×3 conv is 32 narrow ones side by side, so it can be twice as wide at the same cost.
  grouped:
    params: {width: required, stride: 1, inner: $groups * $group_width * $width // 64}
    layers:
      - residual:
          body:
            - conv: {out: $inner, kernel: 1, norm: batchnorm, act: relu}
            - conv: {out: $inner, kernel: 3, stride: $stride, padding: 1, groups: $groups, norm: batchnorm, act: relu}
            - conv: {out: $width * 4, kernel: 1, norm: batchnorm}
          shortcut: project
          act: relu

# `stage` comes from resnet50. It repeats a block, with the stride on the first.
layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - stage: {name: layer1, block: grouped, width: 64, depth: 3, stride: 1}
  - stage: {name: layer2, block: grouped, width: 128, depth: 4}
  - stage: {name: layer3, block: grouped, width: 256, depth: 6}
  - stage: {name: layer4, block: grouped, width: 512, depth: 3}
  - global_avgpool
  - linear: {name: fc, out: $classes}
