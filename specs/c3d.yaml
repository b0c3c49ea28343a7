description: A small 3-D network for video. After C3D, Tran et al., 2014, narrower and with batch norms.
task: classify
params: {classes: 101, width: 16}
input: [3, 16, 64, 64]  # [channels, frames, height, width] makes every layer 3-D.
defaults:
  conv: {kernel: 3, padding: same, norm: batchnorm, act: relu}  # 3×3×3 sees motion as well as shape.

layers:
  - conv: $width
  - maxpool: [1, 2, 2]  # Keep every frame at first, so that quick motion isn't lost.
  - conv: $width * 2
  - maxpool: 2
  - conv: $width * 4
  - conv: $width * 4
  - maxpool: 2
  - conv: $width * 8
  - conv: $width * 8
  - global_avgpool
  - dropout: 0.5
  - linear: {name: fc, out: $classes}
