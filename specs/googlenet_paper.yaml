description: GoogLeNet as published. Szegedy et al., 2014, with 5×5 branches and LRN, without the auxiliary heads.
task: classify
params: {classes: 1000}
input: [3, 224, 224]
defaults:
  # With no norms, the signal only survives 22 layers if the weights start at the right scale.
  conv: {padding: half, act: relu, init: kaiming}
  inception: {init: kaiming}
  maxpool: {round: ceil}  # As in Caffe: a last window may hang over the edge.
  lrn: {k: 1, alpha_over_size: true}  # Caffe's constants.

layers:
  - conv: {out: 64, kernel: 7, stride: 2}
  - maxpool: {kernel: 3, stride: 2}
  - lrn
  - conv: {out: 64, kernel: 1}
  - conv: {out: 192, kernel: 3}
  - lrn
  - maxpool: {kernel: 3, stride: 2}
  # Each joins a 1×1, a 3×3, a 5×5 and a pooling branch. The pairs are [reduced, output] channels:
  # a 1×1 conv narrows the input first, which is what makes the large kernels affordable.
  - inception: {name: inception3a, b1: 64, b3: [96, 128], b5: [16, 32], pool: 32}
  - inception: {name: inception3b, b1: 128, b3: [128, 192], b5: [32, 96], pool: 64}
  - maxpool: {kernel: 3, stride: 2}
  - inception: {name: inception4a, b1: 192, b3: [96, 208], b5: [16, 48], pool: 64}
  - inception: {name: inception4b, b1: 160, b3: [112, 224], b5: [24, 64], pool: 64}
  - inception: {name: inception4c, b1: 128, b3: [128, 256], b5: [24, 64], pool: 64}
  - inception: {name: inception4d, b1: 112, b3: [144, 288], b5: [32, 64], pool: 64}
  - inception: {name: inception4e, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - maxpool: {kernel: 3, stride: 2}
  - inception: {name: inception5a, b1: 256, b3: [160, 320], b5: [32, 128], pool: 128}
  - inception: {name: inception5b, b1: 384, b3: [192, 384], b5: [48, 128], pool: 128}
  - global_avgpool
  - dropout: 0.4
  - linear: {name: fc, out: $classes}
