description: ResNet with basic blocks. He et al., 2015. Takes torchvision's and timm's weights by name.
task: classify
use: [resnet50]
params: {classes: 1000}
input: [3, 224, 224]

blocks:
  # Two 3×3 convs learn a correction, which is added to the input.
  basic:
    params: {width: required, stride: 1}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
            - conv: {out: $width, kernel: 3, padding: 1, norm: batchnorm}
          shortcut: project  # A 1×1 conv where the shape changes, else the input itself.
          act: relu

# `stage` comes from resnet50. It repeats a block, with the stride on the first.
layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - stage: {name: layer1, block: basic, width: 64, depth: 2, stride: 1}
  - stage: {name: layer2, block: basic, width: 128, depth: 2}
  - stage: {name: layer3, block: basic, width: 256, depth: 2}
  - stage: {name: layer4, block: basic, width: 512, depth: 2}
  - global_avgpool
  - linear: {name: fc, out: $classes}
