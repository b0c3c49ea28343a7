description: Convs and attention, for phones. MobileViT, Mehta and Rastegari, 2021, as in timm.
task: classify
params: {classes: 1000}
input: [3, 256, 256]
defaults:
  conv: {padding: half, norm: batchnorm, act: silu}

blocks:
  inverted:  # MobileNetV2's block.
    params: {out: $in, stride: 1}
    layers:
      - residual:
          body:
            - conv: {name: expand, out: $in * 2, kernel: 1}
            - conv: {name: depthwise, out: $in, kernel: 3, stride: $stride, groups: depthwise}
            - conv: {name: project, out: $out, kernel: 1, act: none}
          shortcut: if_same
  # A pixel attends to the pixels at its own place in every 2×2 patch.
  encoder:
    layers:
      - residual: {name: attend, body: [layernorm, attention: {heads: 4, dilation: 2}]}
      - residual: {name: mlp, body: [layernorm, linear: {out: $in * 2, act: silu}, linear: $in // 2]}
  stage:
    params: {out: required, width: required, depth: required}
    layers:
      - inverted: {name: down, out: $out, stride: 2}
      - conv: {name: local, out: $in, kernel: 3}
      - conv: {name: embed, out: $width, kernel: 1, bias: false, norm: none, act: none}
      - upsample: {size: [$prev.height + $prev.height % 2, $prev.width + $prev.width % 2], mode: linear}
      - channels_last
      - encoder: {name: transformer, repeat: $depth}
      - layernorm
      - channels_first
      - upsample: {like: down, mode: linear}  # Both resizes change only odd sizes.
      - conv: {name: project, out: $out, kernel: 1}
      - concat: [down, prev]
      - conv: {name: fuse, out: $out, kernel: 3}

layers:
  - conv: {name: stem, out: 16, kernel: 3, stride: 2}
  - inverted: {name: stage1}
  - inverted: {name: stage2, repeat: 3, out: 24, stride: 2 if $i == 0 else 1}
  - stage: {name: stage3, out: 48, width: 64, depth: 2}
  - stage: {name: stage4, out: 64, width: 80, depth: 4}
  - stage: {name: stage5, out: 80, width: 96, depth: 3}
  - conv: {name: final, out: 320, kernel: 1}
  - global_avgpool
  - linear: {name: fc, out: $classes}
