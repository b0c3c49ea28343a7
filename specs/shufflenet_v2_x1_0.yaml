description: Split, convolve half, shuffle. ShuffleNet V2, Ma et al., 2018, as in torchvision.
task: classify
params: {classes: 1000}
input: [3, 224, 224]
defaults:
  conv: {padding: half, norm: batchnorm}

blocks:
  unit:
    params: {out: required, stride: 1}
    layers:
      # At stride 1 each branch takes half the channels, and the first leaves its half alone.
      # At stride 2 both take them all.
      - parallel:
          - - slice: {end: $in // 2, if: $stride == 1}
            - conv: {out: $in, kernel: 3, stride: $stride, groups: depthwise, if: $stride > 1}
            - conv: {out: $out // 2, kernel: 1, act: relu, if: $stride > 1}
          - - slice: {start: $in // 2, if: $stride == 1}
            - conv: {out: $out // 2, kernel: 1, act: relu}
            - conv: {out: $in, kernel: 3, stride: $stride, groups: depthwise}
            - conv: {out: $in, kernel: 1, act: relu}
      - channel_shuffle: 2  # Interleave the halves, so that the next unit splits them anew.

layers:
  - conv: {out: 24, kernel: 3, stride: 2, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - unit: {name: stage2, out: 116, repeat: 4, stride: 2 if $i == 0 else 1}
  - unit: {name: stage3, out: 232, repeat: 8, stride: 2 if $i == 0 else 1}
  - unit: {name: stage4, out: 464, repeat: 4, stride: 2 if $i == 0 else 1}
  - conv: {out: 1024, kernel: 1, act: relu}
  - global_avgpool
  - linear: {name: fc, out: $classes}
