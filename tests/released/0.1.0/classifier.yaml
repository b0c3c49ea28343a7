use: [blocks.yaml]
params: {classes: 5}
input: [3, 16, 16]
layers:
  - normalize: {mean: [0.1, 0.2, 0.3], std: 0.5}
  - conv: {out: 4, kernel: 3, padding: 1, norm: batchnorm, act: relu, freeze: true}
  - mixed: {name: stage, stride: 2 if $i == 0 else 1, out: 8, repeat: 2}
  - inception: {b1: 2, b3: [2, 2], b5: [2, 2], pool: 2}
  - lrn: 3
  - channel_shuffle: 2
  - avgpool: {kernel: 3, stride: 2, padding: 1}
  - layernorm
  - layer_scale: 0.5
  - dropout: 0.1
  - linear: {out: 12, act: gelu}
  - linear: $classes
