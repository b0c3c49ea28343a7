description: Reading a line of text. After CRNN, Shi et al., 2015; train it with a CTC loss.
params: {classes: 37, hidden: 256}
input: [1, 32, 100]
round: floor
defaults: {conv: {kernel: 3, padding: 1, norm: batchnorm, act: relu}}
blocks:
  stage: {params: {out: required, depth: 1, pool: 2}, layers: [conv: {out: $out, repeat: $depth}, maxpool: $pool]}
layers:
  - stage: {name: stage1, out: 64}
  - stage: {name: stage2, out: 128}
  - stage: {name: stage3, out: 256, depth: 2, pool: [2, 1]}  # Only the height shrinks now.
  - stage: {name: stage4, out: 512, depth: 2, pool: [2, 1]}
  - reduce: {op: mean, axis: height, keep: false}  # Each column is a step of a sequence.
  - lstm: {out: $hidden, layers: 2, bidirectional: true}
  - linear: {name: fc, out: $classes, act: log_softmax}  # For each step; one class is the blank.
