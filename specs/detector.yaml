description: A small anchor-free detector. After FCOS, Tian et al., 2019, with attention on its coarsest map.
params: {classes: 80, width: 16}
input: [3, 256, 256]
outputs: [{name: maps, train_only: true}, {name: detections, eval_only: true}]
defaults: {conv: {kernel: 3, padding: half, norm: batchnorm, act: silu}}

blocks:
  stage:  # Half the channels go through two more convs, and half pass them by.
    layers:
      - conv: {name: down, out: $in * 2, stride: 2}
      - split: {name: halves, parts: 2}
      - residual: {name: deep, from: halves.1, body: [conv: $in, conv: $in]}
      - concat: [halves, deep]
      - conv: {name: mix, out: $down.channels, kernel: 1}
  top_down:  # Enlarge the coarse map, and join it to the fine one.
    inputs: [coarse, fine]
    layers: [upsample: {like: fine}, concat: [prev, fine], conv: $width * 4]
  head:  # For each cell: the distances to a box's four sides, then a score for each class.
    layers: [conv: $in, conv: {out: 4 + $classes, kernel: 1, norm: none, act: none}]
  decode:  # A row for each cell: left, top, right and bottom in pixels, then probabilities.
    params: {stride: required}
    layers:
      - split: {name: raw, parts: [2, 2, -1]}
      - softplus: {name: reach, each: [raw.0, raw.1]}
      - grid: {name: centres, from: input, offset: 0.5}
      - parallel: [[sub: [centres, reach.0]], [add: [centres, reach.1]]]
      - affine: {name: boxes, mul: $stride}
      - sigmoid: {from: raw.2}
      - concat: [boxes, prev]
      - tokens

layers:
  - conv: {name: stem, out: $width, stride: 2}
  - stage: {name: c, repeat: 4}  # Strides 4, 8, 16 and 32.
  - residual: {name: context, body: [sinusoidal_position, layernorm, attention: 4]}
  - conv: {name: p5, out: $width * 4, kernel: 1}
  - top_down: {name: p, repeat: 2, from: [prev, "c[2 - $i]"]}
  - head: {name: maps, each: [p.1, p.0, p5]}
  - decode: {each: maps, stride: 8 * 2 ** $i}
  - concat: {name: detections, from: prev, axis: length}
