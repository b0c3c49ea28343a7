description: Grouped, gated residual blocks. RegNetY, Radosavovic et al., 2020, as in torchvision.
task: classify
use: [resnet50]
params: {classes: 1000, group_width: 8}
input: [3, 224, 224]
defaults:
  conv: {padding: half, norm: batchnorm, act: relu}

blocks:
  # A bottleneck that doesn't narrow, with a grouped 3×3 conv and channel gates.
  y_block:
    params: {width: required, stride: 1, squeeze: round($in / 4)}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 1}
            - conv: {out: $width, kernel: 3, stride: $stride, groups: $width // $group_width}
            - se: {name: se, hidden: $squeeze}
            - conv: {out: $width, kernel: 1, act: none}
          shortcut: project
          act: relu

# `stage` comes from resnet50. The widths are a straight line over the blocks, rounded to four steps.
layers:
  - conv: {out: 32, kernel: 3, stride: 2}
  - stage: {name: stage1, block: y_block, width: 48, depth: 1}
  - stage: {name: stage2, block: y_block, width: 104, depth: 3}
  - stage: {name: stage3, block: y_block, width: 208, depth: 6}
  - stage: {name: stage4, block: y_block, width: 440, depth: 6}
  - global_avgpool
  - linear: {name: fc, out: $classes}
