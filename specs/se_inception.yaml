description: GoogLeNet with channel gates. The SE-Inception module of Hu et al., 2017, in GoogLeNet's layout with batch norms.
task: classify
params: {classes: 1000, ratio: 16}
input: [3, 224, 224]
defaults:
  conv: {padding: half, norm: batchnorm, act: relu}
  maxpool: {round: ceil}

blocks:
  # `se` weighs the joined channels, so each image chooses among the four branches.
  gated:
    params: {b1: required, b3: required, b5: required, pool: required}
    layers:
      - inception: {b1: $b1, b3: $b3, b5: $b5, pool: $pool, norm: batchnorm}
      - se: {name: se, ratio: $ratio}

layers:
  - conv: {out: 64, kernel: 7, stride: 2}
  - maxpool: {kernel: 3, stride: 2}
  - conv: {out: 64, kernel: 1}
  - conv: {out: 192, kernel: 3}
  - maxpool: {kernel: 3, stride: 2}
  - gated: {name: inception3a, b1: 64, b3: [96, 128], b5: [16, 32], pool: 32}
  - gated: {name: inception3b, b1: 128, b3: [128, 192], b5: [32, 96], pool: 64}
  - maxpool: {kernel: 3, stride: 2}
  - gated: {name: inception4a, b1: 192, b3: [96, 208], b5: [16, 48], pool: 64}
  - gated: {name: inception4b, b1: 160, b3: [112, 224], b5: [24, 64], pool: 64}
  - gated: {name: inception4c, b1: 128, b3: [128, 256], b5: [24, 64], pool: 64}
  - gated: {name: inception4d, b1: 112, b3: [144, 288], b5: [32, 64], pool: 64}
  - gated: {name: inception4e, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - maxpool: {kernel: 3, stride: 2}
  - gated: {name: inception5a, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - gated: {name: inception5b, b1: 384, b3: [192, 384], b5: [48, 128], pool: 128}
  - global_avgpool
  - dropout: 0.4
  - linear: {name: fc, out: $classes}
