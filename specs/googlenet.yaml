description: GoogLeNet as in torchvision. It has batch norms, and its "5×5" branch is really 3×3; googlenet_paper is the original.
task: classify
# `aux` adds two heads for training. torchvision's pretrained weights need `transform_input`.
params: {classes: 1000, aux: false, transform_input: false}
input: [3, 224, 224]
outputs: [prev, {name: aux2, if: $aux, train_only: true}, {name: aux1, if: $aux, train_only: true}]
defaults:
  conv: {padding: half, norm: {batchnorm: {eps: 0.001}}, act: relu}
  maxpool: {round: ceil}

blocks:
  # From ImageNet's normalisation to the range −1..1.
  rescale:
    layers:
      - affine: {mul: [0.458, 0.448, 0.45], add: [-0.03, -0.088, -0.188]}
  # Four views of one input, side by side. `b3` and `b5` are [reduced channels, output channels].
  mixed:
    params: {b1: required, b3: required, b5: required, pool: required}
    layers:
      - parallel:
          - [conv: {out: $b1, kernel: 1}]
          - [conv: {out: "$b3[0]", kernel: 1}, conv: {out: "$b3[1]", kernel: 3}]
          - [conv: {out: "$b5[0]", kernel: 1}, conv: {out: "$b5[1]", kernel: 3}]
          - [maxpool: {kernel: 3, stride: 1, padding: 1}, conv: {out: $pool, kernel: 1}]
  # A classifier part of the way up, which gives the early layers a shorter path to a loss.
  aux_head:
    layers:
      - adaptive_avgpool: 4
      - conv: {out: 128, kernel: 1}
      - linear: {out: 1024, act: relu}
      - dropout: 0.7
      - linear: {name: fc, out: $classes}

layers:
  - rescale: {name: rescale, if: $transform_input}
  - conv: {out: 64, kernel: 7, stride: 2}
  - maxpool: {kernel: 3, stride: 2}
  - conv: {out: 64, kernel: 1}
  - conv: {out: 192, kernel: 3}
  - maxpool: {kernel: 3, stride: 2}
  - mixed: {name: inception3a, b1: 64, b3: [96, 128], b5: [16, 32], pool: 32}
  - mixed: {name: inception3b, b1: 128, b3: [128, 192], b5: [32, 96], pool: 64}
  - maxpool: {kernel: 3, stride: 2}
  - mixed: {name: inception4a, b1: 192, b3: [96, 208], b5: [16, 48], pool: 64}
  - aux_head: {name: aux1, if: $aux}
  - mixed: {name: inception4b, from: inception4a, b1: 160, b3: [112, 224], b5: [24, 64], pool: 64}
  - mixed: {name: inception4c, b1: 128, b3: [128, 256], b5: [24, 64], pool: 64}
  - mixed: {name: inception4d, b1: 112, b3: [144, 288], b5: [32, 64], pool: 64}
  - aux_head: {name: aux2, if: $aux}
  - mixed: {name: inception4e, from: inception4d, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - maxpool: 2
  - mixed: {name: inception5a, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - mixed: {name: inception5b, b1: 384, b3: [192, 384], b5: [48, 128], pool: 128}
  - global_avgpool
  - dropout: 0.2
  - linear: {name: fc, out: $classes}
