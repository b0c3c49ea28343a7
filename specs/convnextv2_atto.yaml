description: ConvNeXt with competing channels. ConvNeXt V2, Woo et al., 2023, as in timm.
task: classify
params: {classes: 1000, width: 40, depths: [2, 2, 6, 2]}
input: [3, 224, 224]
defaults:
  conv: {init: {trunc_normal: 0.02}, bias_init: 0}
  linear: {init: {trunc_normal: 0.02}, bias_init: 0}
  layernorm: {eps: 1e-6}

blocks:
  block:
    layers:
      - residual:
          - conv: {name: depthwise, out: $in, kernel: 7, padding: 3, groups: depthwise, norm: layernorm}
          - conv: {name: expand, out: $in * 4, kernel: 1, act: gelu}
          - grn  # Strengthens the channels that respond more than the others.
          - conv: {name: project, out: $in // 4, kernel: 1}
  stage:
    params: {index: required}
    layers:
      - group: {name: downsample, if: $index > 0, layers: [layernorm, conv: {out: $in * 2, kernel: 2, stride: 2, round: floor}]}
      - block: {name: blocks, repeat: "$depths[$index]"}

layers:
  - conv: {name: stem, out: $width, kernel: 4, stride: 4, norm: layernorm}
  - stage: {name: stages, repeat: len($depths), index: $i}
  - global_avgpool
  - layernorm
  - linear: {name: fc, out: $classes}
