description: Segmentation with dilated convs. DeepLabV3, Chen et al., 2017, as in torchvision.
task: segment
use: [resnet50]
params: {classes: 21, rates: [12, 24, 36], aux: false}
input: [3, 520, 520]
outputs: [out, {name: aux, if: $aux, train_only: true}]
defaults:
  conv: {out: 256, padding: half, norm: batchnorm, act: relu}
  upsample: {mode: linear}

blocks:
  # Atrous spatial pyramid pooling: the same map seen at several spacings, and as a whole.
  aspp:
    layers:
      - conv: {name: near, kernel: 1}
      - conv: {name: far, each: [input, input, input], kernel: 3, dilation: "$rates[$i]"}
      - group: {name: whole, from: input, layers: [global_avgpool, conv: {kernel: 1}, upsample: {like: input}]}
      - concat: [near, far, whole]
      - conv: {name: project, kernel: 1}
      - dropout: 0.5
  head:
    inputs: [x, image]
    params: {drop: 0}
    layers:
      - conv: {kernel: 3}
      - dropout: {p: $drop, if: $drop > 0}
      - conv: {name: scores, out: $classes, kernel: 1, norm: none, act: none}
      - upsample: {like: image}

layers:
  # Dilation takes the place of the last two strides, so the map is an eighth of the image.
  - resnet50:
      name: backbone
      until: layer4
      set:
        layer3: {stride: 1}
        layer4: {stride: 1}
        layer3[1:].conv2: {dilation: 2, padding: 2}
        layer4.0.conv2: {dilation: 2, padding: 2}
        layer4[1:].conv2: {dilation: 4, padding: 4}
  - aspp
  - head: {name: out, from: [prev, input]}
  - head: {name: aux, if: $aux, from: [backbone.layer3, input], drop: 0.1}
