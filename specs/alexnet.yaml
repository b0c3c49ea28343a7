description: The 2012 ImageNet winner. Krizhevsky et al., with LRN, dropout and augmentation; not torchvision's later, narrower one.
task: classify
# The paper split three convs in halves, to fit two GPUs. `groups: 1` joins them up.
params: {classes: 1000, groups: 2}
input: [3, 227, 227]  # The paper says 224, which its first conv doesn't fit.
defaults:
  conv: {act: relu, init: kaiming}

layers:
  # Augmentation acts in training only.
  - random_flip
  - random_rotate: 10
  - random_brightness: 0.2
  - conv: {out: 96, kernel: 11, stride: 4}  # (227 − 11) / 4 + 1 = 55
  - lrn  # Strong responses damp those of neighbouring channels.
  - maxpool: {kernel: 3, stride: 2}  # The windows overlap.
  - conv: {out: 256, kernel: 5, padding: same, groups: $groups}
  - lrn
  - maxpool: {kernel: 3, stride: 2}
  - conv: {out: 384, kernel: 3, padding: same}
  - conv: {out: 384, kernel: 3, padding: same, groups: $groups}
  - conv: {out: 256, kernel: 3, padding: same, groups: $groups}
  - maxpool: {kernel: 3, stride: 2}
  # These hold over nine tenths of the parameters, so this is where dropout goes.
  - linear: {out: 4096, act: relu, init: kaiming}
  - dropout: 0.5
  - linear: {out: 4096, act: relu, init: kaiming}
  - dropout: 0.5
  - linear: {name: fc, out: $classes}
