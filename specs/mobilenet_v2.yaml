description: Inverted residuals for phones. Sandler et al., 2018, as in torchvision.
task: classify
params: {classes: 1000, width: 1.0}  # `width` scales the channels, in steps of 8.
input: [3, 224, 224]
defaults:
  conv: {padding: half, norm: batchnorm, act: relu6}

blocks:
  # Widen, filter each channel on its own, and narrow again. The narrow end has no activation,
  # which would destroy too much of what little it carries.
  inverted_residual:
    params: {out: required, stride: 1, expand: 6}
    layers:
      - residual:
          body:
            - conv: {name: expand, out: $in * $expand, kernel: 1, if: $expand != 1}
            - conv: {name: depthwise, out: $in, kernel: 3, stride: $stride, groups: depthwise}
            - conv: {name: project, out: $out, kernel: 1, act: none}
          shortcut: if_same  # No sum where the shape changes.
  stage:
    params: {out: required, depth: required, stride: 1, expand: 6}
    layers:
      - inverted_residual: {out: divisible($out * $width), expand: $expand, repeat: $depth, stride: $stride if $i == 0 else 1}

layers:
  - conv: {out: divisible(32 * $width), kernel: 3, stride: 2}
  - stage: {name: stage1, out: 16, depth: 1, expand: 1}
  - stage: {name: stage2, out: 24, depth: 2, stride: 2}
  - stage: {name: stage3, out: 32, depth: 3, stride: 2}
  - stage: {name: stage4, out: 64, depth: 4, stride: 2}
  - stage: {name: stage5, out: 96, depth: 3}
  - stage: {name: stage6, out: 160, depth: 3, stride: 2}
  - stage: {name: stage7, out: 320, depth: 1}
  - conv: {out: "divisible(1280 * max($width, 1))", kernel: 1}
  - global_avgpool
  - dropout: 0.2
  - linear: {name: fc, out: $classes}
