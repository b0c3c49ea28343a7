description: Branches that fuse into a VGG. RepVGG, Ding et al., 2021, in its training form, as in timm.
task: classify
use: [resnet50]
params: {classes: 1000}
input: [3, 224, 224]

blocks:
  # The branches help training. All are linear, so afterwards they add up to a single 3×3 conv.
  rep:
    params: {width: required, stride: 1}
    layers:
      - parallel:
          merge: add
          branches:
            - [batchnorm: {name: skip, if: $stride == 1 and $in == $width}]
            - [conv: {name: conv1x1, out: $width, kernel: 1, stride: $stride, norm: batchnorm}]
            - [conv: {name: conv3x3, out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm}]
      - relu

# `stage` comes from resnet50. It repeats a block, with the stride on the first.
layers:
  - rep: {name: stem, width: 48, stride: 2}
  - stage: {name: stage1, block: rep, width: 48, depth: 2}
  - stage: {name: stage2, block: rep, width: 96, depth: 4}
  - stage: {name: stage3, block: rep, width: 192, depth: 14}
  - stage: {name: stage4, block: rep, width: 1280, depth: 1}
  - global_avgpool
  - linear: {name: fc, out: $classes}
