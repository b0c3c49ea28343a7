description: Causal 1-D convs for sequences. After Bai et al., 2018, without weight normalisation; it scores every time step.
task: segment
params: {classes: 10, channels: 1, width: 64, levels: 6, kernel: 3, dropout: 0.1}
input: [$channels, 256]  # [channels, length] makes every layer 1-D.

blocks:
  # `causal` pads only the past, so no output depends on a later input.
  temporal:
    params: {dilation: required}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: $kernel, dilation: $dilation, padding: causal, act: relu}
            - dropout: $dropout
            - conv: {out: $width, kernel: $kernel, dilation: $dilation, padding: causal, act: relu}
            - dropout: $dropout
          shortcut: project
          norm: none
          act: relu

layers:
  # Each level doubles the dilation, and so how far back it sees: 253 steps after six.
  - temporal: {name: levels, repeat: $levels, dilation: 2 ** $i}
  - conv: {name: head, out: $classes, kernel: 1}
