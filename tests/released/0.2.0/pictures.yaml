use: [blocks.yaml]
params: {classes: 3}
input: [3, 16, 16]
preprocess: {resize: 18, crop: 16, interpolation: bicubic, mean: [0.4, 0.5, 0.6], std: 0.25}
labels: [red, green, blue]
layers:
  - random_flip
  - random_brightness: 0.2
  - conv: {out: 4, kernel: 3, padding: 1, norm: batchnorm, act: relu}
  - unit: {name: stage, out: 6, stride: 2 if $i == 0 else 1, repeat: 2}
  - global_avgpool
  - linear: $classes
