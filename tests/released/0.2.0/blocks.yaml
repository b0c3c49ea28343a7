blocks:
  unit:
    params: {out: $in, stride: 1}
    layers:
      - residual:
          shortcut: project
          act: relu
          body:
            - conv: {out: $out, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
            - conv: {out: $out, kernel: 3, padding: 1, norm: batchnorm}
