description: A ResNet in transformer style. ConvNeXt, Liu et al., 2022, as in torchvision.
task: classify
params: {classes: 1000, width: 96, depths: [3, 3, 9, 3], drop_path: 0.1}
input: [3, 224, 224]
defaults:
  conv: {init: {trunc_normal: 0.02}, bias_init: 0}
  linear: {init: {trunc_normal: 0.02}, bias_init: 0}
  layernorm: {eps: 1e-6}

blocks:
  # A large depthwise conv mixes positions; two 1×1 convs mix channels.
  block:
    params: {drop: 0}
    layers:
      - residual:
          body:
            - conv: {name: depthwise, out: $in, kernel: 7, padding: 3, groups: depthwise, norm: layernorm}
            - conv: {name: expand, out: $in * 4, kernel: 1, act: gelu}
            - conv: {name: project, out: $in // 4, kernel: 1}
            - layer_scale: {name: scale, init: 1e-6}  # Every block starts as almost the identity.
          drop_path: $drop
  stage:
    params: {index: required}
    layers:
      - block:
          repeat: $depths[$index]
          # From 0 at the network's first block to `drop_path` at its last.
          drop: $drop_path * (sum($depths[:$index]) + $i) / (sum($depths) - 1)
  downsample:
    layers: [layernorm, conv: {out: $in * 2, kernel: 2, stride: 2}]

layers:
  - conv: {out: $width, kernel: 4, stride: 4, norm: layernorm}  # Patches that don't overlap.
  - stage: {name: stage1, index: 0}
  - downsample
  - stage: {name: stage2, index: 1}
  - downsample
  - stage: {name: stage3, index: 2}
  - downsample
  - stage: {name: stage4, index: 3}
  - global_avgpool
  - layernorm
  - linear: {name: fc, out: $classes}
