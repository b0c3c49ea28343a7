# With these, `optimize=True` used each of its fused layers.
input: [4, 8, 8]
layers:
  - conv: {out: 4, kernel: 3, padding: 1, norm: batchnorm, act: relu}
  - residual: {body: [conv: {out: 4, kernel: 3, padding: 1}], act: relu}
  - linear: {out: 6, act: silu}
  - linear: 3
