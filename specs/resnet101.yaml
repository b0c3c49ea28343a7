description: ResNet-50, but deeper. He et al., 2015. Takes torchvision's and timm's weights by name.
task: classify
use: [resnet50]
params: {classes: 1000}
input: [3, 224, 224]

# `stage` comes from resnet50: a run of bottlenecks, with the stride on the first.
layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - stage: {name: layer1, width: 64, depth: 3, stride: 1}
  - stage: {name: layer2, width: 128, depth: 4}
  - stage: {name: layer3, width: 256, depth: 23}
  - stage: {name: layer4, width: 512, depth: 3}
  - global_avgpool
  - linear: {name: fc, out: $classes}
