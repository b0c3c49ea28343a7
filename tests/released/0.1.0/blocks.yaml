params: {growth: 2}
blocks:
  mixed:
    params: {out: $in * $growth, stride: 1}
    layers:
      - residual:
          shortcut: project
          act: relu
          body:
            - conv: {out: $out, kernel: 3, stride: $stride, padding: same, norm: batchnorm, act: hardswish}
            - se: {ratio: 4, gate: hardsigmoid}
            - conv: {out: $out, kernel: 3, padding: half, groups: depthwise, norm: batchnorm}
