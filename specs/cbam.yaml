description: Channel and spatial attention. CBAM, Woo et al., 2018, as a block for any spec, here in a small ResNet.
task: classify
params: {classes: 10}
input: [3, 32, 32]

blocks:
  # Keeps its input's shape. In another spec, write `use: [cbam]` and then the layer `cbam`.
  cbam:
    params: {ratio: 16, kernel: 7}
    layers:
      - channel_attention: {name: channel, ratio: $ratio}
      - spatial_attention: {name: spatial, kernel: $kernel}
  # What to look at: one small network scores the channels' means and their maxima.
  channel_attention:
    params: {ratio: 16}
    layers:
      - global_avgpool
      - mlp: {name: mlp, ratio: $ratio}
      - global_maxpool: {from: input}
      - mlp: {name: mlp_max, ratio: $ratio, share: mlp}
      - add: [mlp, mlp_max]
      - sigmoid
      - mul: [input, prev]
  mlp:
    params: {ratio: 16, channels: $in}
    layers:
      - conv: {out: "max($in // $ratio, 1)", kernel: 1, act: relu}
      - conv: {out: $channels, kernel: 1}
  # Where to look: a conv scores each position from the mean and the maximum over its channels.
  spatial_attention:
    params: {kernel: 7}
    layers:
      - parallel: [[reduce: mean], [reduce: max]]
      - conv: {out: 1, kernel: $kernel, padding: same, bias: false, act: sigmoid}
      - mul: [input, prev]
  attentive:
    params: {width: required, stride: 1}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
            - conv: {out: $width, kernel: 3, padding: 1, norm: batchnorm}
            - cbam: {name: cbam}
          shortcut: project
          act: relu

layers:
  - conv: {out: 64, kernel: 3, padding: 1, norm: batchnorm, act: relu}
  - attentive: {name: layer1, width: 64}
  - attentive: {name: layer2, width: 128, stride: 2}
  - attentive: {name: layer3, width: 256, stride: 2}
  - global_avgpool
  - linear: {name: fc, out: $classes}
