description: A MobileNet found by search. Howard et al., 2019, as in torchvision.
task: classify
params: {classes: 1000}
input: [3, 224, 224]
defaults:
  conv: {padding: half, norm: batchnorm, act: hardswish}
  batchnorm: {eps: 0.001, momentum: 0.01}

blocks:
  # MobileNetV2's block with channel gates. The hard activations are cheap on a phone.
  bneck:
    params: {kernel: required, hidden: required, out: required, stride: 1, se: true, act: hardswish}
    layers:
      - residual:
          body:
            - conv: {name: expand, out: $hidden, kernel: 1, act: $act, if: $hidden != $in}
            - conv: {name: depthwise, out: $in, kernel: $kernel, stride: $stride, groups: depthwise, act: $act}
            - se: {name: se, hidden: divisible($in // 4), gate: hardsigmoid, if: $se}
            - conv: {name: project, out: $out, kernel: 1, act: none}
          shortcut: if_same

layers:
  - conv: {out: 16, kernel: 3, stride: 2}
  - bneck: {name: block1, kernel: 3, hidden: 16, out: 16, stride: 2, act: relu}
  - bneck: {name: block2, kernel: 3, hidden: 72, out: 24, stride: 2, act: relu, se: false}
  - bneck: {name: block3, kernel: 3, hidden: 88, out: 24, act: relu, se: false}
  - bneck: {name: block4, kernel: 5, hidden: 96, out: 40, stride: 2}
  - bneck: {name: block5, kernel: 5, hidden: 240, out: 40}
  - bneck: {name: block6, kernel: 5, hidden: 240, out: 40}
  - bneck: {name: block7, kernel: 5, hidden: 120, out: 48}
  - bneck: {name: block8, kernel: 5, hidden: 144, out: 48}
  - bneck: {name: block9, kernel: 5, hidden: 288, out: 96, stride: 2}
  - bneck: {name: block10, kernel: 5, hidden: 576, out: 96}
  - bneck: {name: block11, kernel: 5, hidden: 576, out: 96}
  - conv: {out: 576, kernel: 1}
  - global_avgpool
  - linear: {out: 1024, act: hardswish}  # The widest layer comes after the pool, where it is cheap.
  - dropout: 0.2
  - linear: {name: fc, out: $classes}
