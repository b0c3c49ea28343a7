description: Predicting an image's noise. After DDPM, Ho et al., 2020, with attention at the lower sizes.
params: {channels: 3, width: 64, growth: [1, 2, 2], dropout: 0.1}
inputs: {image: [$channels, 32, 32], timestep: []}
defaults: {conv: {kernel: 3, padding: half}, groupnorm: {groups: 32}}

blocks:
  block:  # A residual block that is told how noisy the image is.
    inputs: [x, time]
    params: {out: $in, attend: false}
    layers:
      - residual:
          body:
            - group: {name: first, layers: [groupnorm, silu, conv: $out]}
            - group: {name: when, from: time, layers: [silu, linear: $out, reshape: [-1, 1, 1]]}
            - add: {from: [first, when], broadcast: true}
            - group: {name: second, layers: [groupnorm, silu, dropout: $dropout, conv: $out]}
          shortcut: project
          norm: none
      - residual: {name: attend, if: $attend, body: [groupnorm, attention: 4]}
  down:
    inputs: [x, time]
    params: {level: required}
    layers:
      - conv: {name: halve, if: $level > 0, out: $in, stride: 2}
      - block: {from: [prev, time], repeat: 2, out: "$width * $growth[$level]", attend: $level > 0}
  up:
    inputs: [x, skip, time]
    params: {level: required}
    layers:
      - upsample: {like: skip}
      - concat: [prev, skip]
      - block: {from: [prev, time], repeat: 2, out: $skip.channels, attend: $level > 0}

layers:
  - group: {name: time, from: timestep, layers: [sinusoidal: $width, linear: {out: $in * 4, act: silu}, linear: $in]}
  - conv: {name: stem, from: image, out: $width}
  - down: {name: encoder, from: [prev, time], repeat: len($growth), level: $i}
  - block: {name: middle, from: [prev, time], attend: true}
  - up: {name: decoder, from: [prev, "encoder[-1 - $i]", time], repeat: len($growth), level: len($growth) - 1 - $i}
  - group: {name: head, layers: [groupnorm, silu, conv: $channels]}
