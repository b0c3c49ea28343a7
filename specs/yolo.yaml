description: A detector at three scales. YOLOv3, Redmon and Farhadi, 2018, with raw heads; decoding boxes is left to the caller.
params: {classes: 80, anchors: 3, width: 32}
input: [3, 416, 416]
outputs: [p3, p4, p5]  # Strides 8, 16 and 32, for small, medium and large objects.
defaults:
  conv: {padding: half, norm: batchnorm, act: {leaky_relu: 0.1}}

blocks:
  unit:
    layers:
      - residual: [conv: {out: $in // 2, kernel: 1}, conv: {out: $in * 2, kernel: 3}]
  stage:
    params: {depth: required}
    layers:
      - conv: {name: down, out: $in * 2, kernel: 3, stride: 2}
      - unit: {repeat: $depth}
  neck:
    params: {out: required}
    layers:
      - conv: {out: $out, kernel: 1}
      - conv: {out: $out * 2, kernel: 3}
      - conv: {out: $out, kernel: 1}
      - conv: {out: $out * 2, kernel: 3}
      - conv: {out: $out, kernel: 1}
  # Carries a coarse map up to the next finer one.
  join:
    inputs: [coarse, fine]
    layers: [conv: {out: $in // 2, kernel: 1}, upsample: 2, concat: [prev, fine]]
  # For each cell and anchor: four box numbers, an objectness and the class scores.
  head:
    layers:
      - conv: {out: $in * 2, kernel: 3}
      - conv: {name: predict, out: $anchors * (5 + $classes), kernel: 1, norm: none, act: none}

layers:
  # The backbone, Darknet-53.
  - conv: {out: $width, kernel: 3}
  - stage: {name: c1, depth: 1}
  - stage: {name: c2, depth: 2}
  - stage: {name: c3, depth: 8}
  - stage: {name: c4, depth: 8}
  - stage: {name: c5, depth: 4}
  # From coarse to fine, with a head at each scale.
  - neck: {name: n5, out: $width * 16}
  - head: {name: p5}
  - join: {from: [n5, c4]}
  - neck: {name: n4, out: $width * 8}
  - head: {name: p4}
  - join: {from: [n4, c3]}
  - neck: {name: n3, out: $width * 4}
  - head: {name: p3}
