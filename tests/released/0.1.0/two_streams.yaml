inputs: {left: [2, 12, 10], right: [2, 12, 10]}
outputs: [map, score, {name: aux, train_only: true}]
layers:
  - conv: {name: a, out: 4, kernel: 3, padding: same, pad_mode: reflect, norm: {groupnorm: 2}, act: prelu}
  - conv: {name: b, from: right, share: a, out: 4, kernel: 3, padding: same, pad_mode: reflect, norm: {groupnorm: 2}, act: prelu}
  - sub: {name: apart, from: [a, b]}
  - medianpool: 2
  - conv_transpose: {out: 4, kernel: 3, stride: 2, padding: same, norm: instancenorm, act: softplus}
  - maxpool: {kernel: 3, stride: 2, padding: same}
  - upsample: {like: apart, mode: bilinear}
  - concat: [prev, apart]
  - pixel_shuffle: 2
  - softmax: {name: map}
  - reduce: {op: max, axis: height}
  - linear: {name: score, out: 2}
  - linear: {name: aux, from: apart, out: 2}
