description: Inception with factored convs. Szegedy et al., 2015, as in torchvision.
task: classify
use: [googlenet]  # For `rescale`.
# `aux` adds a head for training. torchvision's pretrained weights need `transform_input`.
params: {classes: 1000, aux: false, transform_input: false}
input: [3, 299, 299]
outputs: [prev, {name: aux, if: $aux, train_only: true}]
defaults:
  conv: {kernel: 1, padding: half, norm: {batchnorm: {eps: 0.001}}, act: relu}  # `conv: 64` is 1×1.
  avgpool: {kernel: 3, stride: 1, padding: 1}
  maxpool: {kernel: 3, stride: 2}

blocks:
  # At 35×35. Two 3×3 convs see as far as a 5×5.
  inception_a:
    params: {pool: 64}
    layers:
      - parallel:
          - [conv: 64]
          - [conv: 48, conv: {out: 64, kernel: 5}]
          - [conv: 64, conv: {out: 96, kernel: 3}, conv: {out: 96, kernel: 3}]
          - [avgpool, conv: $pool]
  # From 35×35 to 17×17, by strided convs and a pool side by side.
  inception_b:
    layers:
      - parallel:
          - [conv: {out: 384, kernel: 3, stride: 2, padding: 0}]
          - [conv: 64, conv: {out: 96, kernel: 3}, conv: {out: 96, kernel: 3, stride: 2, padding: 0}]
          - [maxpool]
  # At 17×17. A 1×7 and a 7×1 see as far as a 7×7, with 14 weights for its 49.
  inception_c:
    params: {width: required}
    layers:
      - parallel:
          - [conv: 192]
          - [conv: $width, conv: {out: $width, kernel: [1, 7]}, conv: {out: 192, kernel: [7, 1]}]
          - - conv: $width
            - conv: {out: $width, kernel: [7, 1]}
            - conv: {out: $width, kernel: [1, 7]}
            - conv: {out: $width, kernel: [7, 1]}
            - conv: {out: 192, kernel: [1, 7]}
          - [avgpool, conv: 192]
  # From 17×17 to 8×8.
  inception_d:
    layers:
      - parallel:
          - [conv: 192, conv: {out: 320, kernel: 3, stride: 2, padding: 0}]
          - - conv: 192
            - conv: {out: 192, kernel: [1, 7]}
            - conv: {out: 192, kernel: [7, 1]}
            - conv: {out: 192, kernel: 3, stride: 2, padding: 0}
          - [maxpool]
  # At 8×8. Two branches end in a fork, with its 1×3 and 3×1 side by side.
  inception_e:
    layers:
      - parallel:
          - [conv: 320]
          - [conv: 384, fork]
          - [conv: 448, conv: {out: 384, kernel: 3}, fork]
          - [avgpool, conv: 192]
  fork:
    layers:
      - parallel: [[conv: {out: 384, kernel: [1, 3]}], [conv: {out: 384, kernel: [3, 1]}]]
  aux_head:
    layers:
      - avgpool: {kernel: 5, stride: 3, padding: 0}
      - conv: 128
      - conv: {out: 768, kernel: 5, padding: 0}
      - global_avgpool
      - linear: {name: fc, out: $classes}

layers:
  - rescale: {name: rescale, if: $transform_input}
  - conv: {out: 32, kernel: 3, stride: 2, padding: 0}
  - conv: {out: 32, kernel: 3, padding: 0}
  - conv: {out: 64, kernel: 3}
  - maxpool
  - conv: 80
  - conv: {out: 192, kernel: 3, padding: 0}
  - maxpool
  - inception_a: {name: mixed_5b, pool: 32}
  - inception_a: {name: mixed_5c}
  - inception_a: {name: mixed_5d}
  - inception_b: {name: mixed_6a}
  - inception_c: {name: mixed_6b, width: 128}
  - inception_c: {name: mixed_6c, width: 160}
  - inception_c: {name: mixed_6d, width: 160}
  - inception_c: {name: mixed_6e, width: 192}
  - aux_head: {name: aux, if: $aux}
  - inception_d: {name: mixed_7a, from: mixed_6e}
  - inception_e: {name: mixed_7b}
  - inception_e: {name: mixed_7c}
  - global_avgpool
  - dropout: 0.5
  - linear: {name: fc, out: $classes}
