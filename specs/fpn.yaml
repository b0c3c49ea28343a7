description: A feature pyramid on ResNet-50. Lin et al., 2016, as in torchvision's detectors; p2 to p6 have strides 4 to 64.
use: [resnet50]
params: {width: 256}
input: [3, 256, 256]
outputs: [p2, p3, p4, p5, p6]
defaults:
  conv: {out: $width, padding: half}

blocks:
  # Enlarge the coarse map, which knows what is there, and add the fine one, which knows where.
  top_down:
    inputs: [coarse, fine]
    layers:
      - conv: {name: lateral, from: fine, kernel: 1}
      - upsample: {from: coarse, like: lateral}
      - add: [lateral, prev]

layers:
  # A whole spec as one layer. Its named layers are read as `backbone.layer1` and so on.
  - resnet50: {name: backbone, until: layer4}
  - conv: {name: m5, kernel: 1}
  - conv: {name: p5, kernel: 3}  # A 3×3 conv smooths each level.
  - top_down: {name: m4, from: [m5, backbone.layer3]}
  - conv: {name: p4, kernel: 3}
  - top_down: {name: m3, from: [m4, backbone.layer2]}
  - conv: {name: p3, kernel: 3}
  - top_down: {name: m2, from: [m3, backbone.layer1]}
  - conv: {name: p2, kernel: 3}
  - maxpool: {name: p6, from: p5, kernel: 1, stride: 2}  # Every second pixel.
