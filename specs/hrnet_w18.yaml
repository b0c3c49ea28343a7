description: Several resolutions side by side. HRNet, Wang et al., 2020, as in timm.
task: classify
use: [resnet18, resnet50]
params: {classes: 1000, width: 18}
input: [3, 224, 224]
defaults:
  conv: {kernel: 3, padding: half, norm: batchnorm, act: relu}

blocks:
  # Brings one stream to the size and channels of another, `steps` halvings further down.
  path:
    inputs: [x, goal]
    params: {steps: required}
    layers:
      - conv: {name: early, repeat: "max($steps - 1, 0)", out: $in, stride: 2}
      - conv: {name: down, if: $steps > 0, out: $goal.channels, stride: 2, act: none}
      - conv: {name: narrow, if: $steps < 0, out: $goal.channels, kernel: 1, act: none}
      - upsample: {if: $steps < 0, like: goal}
  fuse:
    inputs: [goal, a, b, c, d]
    params: {index: required, streams: required}
    layers:
      - path: {name: paths, each: [a, b, c, d], from: goal, if: $i < $streams, steps: $index - $i}
      - add: {from: "paths[:$streams]"}
      - relu
  branch:
    layers: [basic: {width: $in, repeat: 4}]
  # Each of the first `streams` inputs is refined, and then hears from all the others.
  exchange:
    inputs: [a, b, c, d]
    params: {streams: required}
    outputs: [out.0, out.1, out.2, out.3]
    layers:
      - branch: {name: branches, each: [a, b, c, d], if: $i < $streams}
      - fuse: {name: out, each: branches, from: branches, if: $i < $streams, index: $i, streams: $streams}
  descend:
    inputs: [fine, coarse]
    layers: [conv: {out: $coarse.channels, stride: 2, bias: true}, add: [coarse, prev]]

layers:
  - conv: {name: stem, repeat: 2, out: 64, stride: 2}
  - bottleneck: {name: layer1, width: 64, repeat: 4}
  - conv: {name: first, out: $width}
  - conv: {name: second, from: layer1, out: $width * 2, stride: 2}
  - exchange: {name: stage2, from: [first, second, second, second], streams: 2}
  - conv: {name: third, from: stage2.out.1, out: $width * 4, stride: 2}
  - exchange: {name: stage3, from: [stage2.out.0, stage2.out.1, third, third], streams: 3, repeat: 4, carry: [out.0, out.1, out.2]}
  - conv: {name: fourth, from: stage3.out.2, out: $width * 8, stride: 2}
  - exchange: {name: stage4, from: [stage3.out.0, stage3.out.1, stage3.out.2, fourth], streams: 4, repeat: 3, carry: [out.0, out.1, out.2, out.3]}
  - bottleneck: {name: widen, each: [stage4.out.0, stage4.out.1, stage4.out.2, stage4.out.3], width: 32 * 2 ** $i}
  - descend: {name: gather, from: [widen.0, "widen[$i + 1]"], repeat: 3}
  - conv: {name: final, out: 2048, kernel: 1, bias: true}
  - global_avgpool
  - linear: {name: fc, out: $classes}
