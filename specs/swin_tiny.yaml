description: Attention in shifting windows. Swin, Liu et al., 2021, as timm's swin_tiny_patch4_window7_224.
task: classify
params: {classes: 1000, width: 96, depths: [2, 2, 6, 2], window: 7, drop_path: 0.1}
input: [3, 224, 224]
defaults:
  linear: {init: {trunc_normal: 0.02}, bias_init: 0}
  attention: {window: $window, relative_bias: true, init: {trunc_normal: 0.02}, bias_init: 0}

blocks:
  block:
    params: {shift: false, drop: 0}
    layers:
      - residual: {name: attend, body: [layernorm, attention: {heads: $in // 32, shift: $shift}], drop_path: $drop}
      - residual: {name: mlp, body: [layernorm, linear: {out: $in * 4, act: gelu}, linear: $in // 4], drop_path: $drop}
  # Each 2×2 square of positions becomes one, with twice the channels.
  merge:
    layers:
      - pad: [[0, $prev.height % 2], [0, $prev.width % 2]]
      - rearrange: {pattern: (h y) (w x) c -> h w (x y c), sizes: {y: 2, x: 2}}
      - layernorm
      - linear: {out: $in // 2, bias: false, bias_init: none}
  stage:
    params: {index: required}
    layers:
      - merge: {if: $index > 0}
      - block:
          name: blocks
          repeat: $depths[$index]
          shift: $i % 2 == 1  # Every second block looks across the last one's borders.
          drop: $drop_path * (sum($depths[:$index]) + $i) / (sum($depths) - 1)

layers:
  - conv: {name: patches, out: $width, kernel: 4, stride: 4}
  - channels_last  # From here on, `linear` acts at each position.
  - layernorm
  - stage: {name: stages, repeat: len($depths), index: $i}
  - layernorm
  - global_avgpool
  - linear: {name: head, out: $classes}
