description: ResNet-50 with channel gates. Squeeze and excitation, Hu et al., 2017. Takes timm's weights by name.
task: classify
use: [resnet50]
params: {classes: 1000, ratio: 16}
input: [3, 224, 224]

blocks:
  se_bottleneck:
    params: {width: required, stride: 1}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 1, norm: batchnorm, act: relu}
            - conv: {out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
            - conv: {out: $width * 4, kernel: 1, norm: batchnorm}
            # Scale each channel by a gate in 0..1, worked out from the means of all channels.
            - se: {name: se, ratio: $ratio}
          shortcut: project
          act: relu

# `stage` comes from resnet50. It repeats a block, with the stride on the first.
layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - stage: {name: layer1, block: se_bottleneck, width: 64, depth: 3, stride: 1}
  - stage: {name: layer2, block: se_bottleneck, width: 128, depth: 4}
  - stage: {name: layer3, block: se_bottleneck, width: 256, depth: 6}
  - stage: {name: layer4, block: se_bottleneck, width: 512, depth: 3}
  - global_avgpool
  - linear: {name: fc, out: $classes}
