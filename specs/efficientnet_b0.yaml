description: EfficientNet, B0 to B4. Tan and Le, 2019, as in torchvision; each variant scales width, depth and input together.
task: classify
params:
  classes: 1000
  width: 1.0
  depth: 1.0
  size: 224
  dropout: 0.2
  drop_path: 0.2
  depths: "[ceil($depth * n) for n in [1, 2, 2, 3, 3, 4, 1]]"
variants:
  b0: {}
  b1: {width: 1.0, depth: 1.1, size: 240}
  b2: {width: 1.1, depth: 1.2, size: 288, dropout: 0.3}
  b3: {width: 1.2, depth: 1.4, size: 300, dropout: 0.3}
  b4: {width: 1.4, depth: 1.8, size: 380, dropout: 0.4}
input: [3, $size, $size]
defaults:
  conv: {padding: half, norm: batchnorm, act: silu}

blocks:
  # MobileNetV2's block with channel gates, whose width follows the block's input.
  mbconv:
    params: {out: required, kernel: 3, stride: 1, expand: 6, drop: 0, squeeze: "max($in // 4, 1)"}
    layers:
      - residual:
          body:
            - conv: {name: expand, out: $in * $expand, kernel: 1, if: $expand != 1}
            - conv: {name: depthwise, out: $in, kernel: $kernel, stride: $stride, groups: depthwise}
            - se: {name: se, hidden: $squeeze, act: silu}
            - conv: {name: project, out: $out, kernel: 1, act: none}
          shortcut: if_same
          drop_path: $drop
  stage:
    params: {index: required, out: required, kernel: 3, stride: 1, expand: 6}
    layers:
      - mbconv:
          repeat: $depths[$index]
          out: divisible($out * $width)
          kernel: $kernel
          stride: $stride if $i == 0 else 1
          expand: $expand
          # The chance of skipping a block in training grows with its place in the whole network.
          drop: $drop_path * (sum($depths[:$index]) + $i) / sum($depths)

layers:
  - conv: {out: divisible(32 * $width), kernel: 3, stride: 2}
  - stage: {name: stage1, index: 0, out: 16, expand: 1}
  - stage: {name: stage2, index: 1, out: 24, stride: 2}
  - stage: {name: stage3, index: 2, out: 40, kernel: 5, stride: 2}
  - stage: {name: stage4, index: 3, out: 80, stride: 2}
  - stage: {name: stage5, index: 4, out: 112, kernel: 5}
  - stage: {name: stage6, index: 5, out: 192, kernel: 5, stride: 2}
  - stage: {name: stage7, index: 6, out: 320}
  - conv: {out: $in * 4, kernel: 1}
  - global_avgpool
  - dropout: $dropout
  - linear: {name: fc, out: $classes}
