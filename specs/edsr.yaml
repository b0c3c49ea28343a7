description: A 4× image upscaler. The EDSR baseline, Lim et al., 2017, for RGB in 0..1; the variants x2 and x3 enlarge less.
task: restore
params: {width: 64, depth: 16, factors: [2, 2]}
variants:
  x2: {factors: [2]}
  x3: {factors: [3]}
  x4: {}
input: [3, 48, 48]
defaults:
  conv: {out: $width, kernel: 3, padding: same}

blocks:
  # No batch norms: they would take away the range of the colours, which the output must keep.
  unit:
    layers:
      - residual: [conv: {act: relu}, conv]
  # Predict factor² values for each pixel, and lay them out as a factor × factor patch.
  enlarge:
    params: {factor: required}
    layers: [conv: $width * $factor ** 2, pixel_shuffle: $factor]

layers:
  - affine: {add: [-0.4488, -0.4371, -0.404]}  # Take out the mean colour of the DIV2K images.
  - conv: {name: head}
  # All the work is done at the small size.
  - residual: {name: body, body: [unit: {name: units, repeat: $depth}, conv]}
  - enlarge: {name: upscale, repeat: len($factors), factor: "$factors[$i]"}
  - conv: {name: tail, out: 3}
  - affine: {add: [0.4488, 0.4371, 0.404]}
