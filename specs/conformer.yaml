description: Speech from a spectrogram. After Conformer (S), Gulati et al., 2020, with rotary positions and a CTC head.
params: {classes: 129, mels: 80, width: 144, depth: 16, heads: 4, kernel: 31, dropout: 0.1}
input: {channels: $mels, length: 400}
defaults: {dropout: {p: $dropout}}

blocks:
  half_mlp:  # One stands on each side of the block, and counts for half.
    layers:
      - residual: [layernorm, linear: {out: $in * 4, act: silu}, dropout, linear: $width, dropout, affine: {mul: 0.5}]
  block:  # Attention reaches the whole utterance, and the conv its neighbourhood.
    layers:
      - half_mlp: {name: before}
      - residual: {name: attend, body: [layernorm, attention: {heads: $heads, rotary: true}, dropout]}
      - residual:
          name: convolve
          body:
            - layernorm
            - linear: {out: $in * 2, act: glu}
            - conv: {out: $in, kernel: $kernel, padding: same, groups: depthwise, norm: batchnorm, act: silu}
            - linear: $in
            - dropout
      - half_mlp: {name: after}
      - layernorm

layers:
  - rearrange: mel time -> 1 mel time
  - conv: {name: subsample, repeat: 2, out: $width, kernel: 3, stride: 2, padding: 1, act: relu}
  - rearrange: c mel time -> time (c mel)
  - linear: {name: embed, out: $width}
  - block: {name: blocks, repeat: $depth}
  - linear: {name: head, out: $classes, act: log_softmax}
