description: ResNet with bottleneck blocks. He et al., 2015, with the stride on the 3×3 conv. Takes torchvision's and timm's weights by name.
task: classify
params: {classes: 1000, depths: [3, 4, 6, 3], block: bottleneck}
input: [3, 224, 224]

blocks:
  # Narrow with a 1×1 conv, look around with a 3×3, widen again, and add the input back.
  bottleneck:
    params: {width: required, stride: 1}
    layers:
      - residual:
          body:
            - conv: {out: $width, kernel: 1, norm: batchnorm, act: relu}
            - conv: {out: $width, kernel: 3, stride: $stride, padding: 1, norm: batchnorm, act: relu}
            - conv: {out: $width * 4, kernel: 1, norm: batchnorm}
          shortcut: project  # A 1×1 conv where the shape changes, else the input itself.
          act: relu
  # Only a stage's first block halves the size.
  stage:
    params: {width: required, depth: required, stride: 2, block: $block}
    layers:
      - $block: {width: $width, repeat: $depth, stride: $stride if $i == 0 else 1}

layers:
  - conv: {out: 64, kernel: 7, stride: 2, padding: 3, norm: batchnorm, act: relu}
  - maxpool: {kernel: 3, stride: 2, padding: 1}
  - stage: {name: layer1, width: 64, depth: "$depths[0]", stride: 1}
  - stage: {name: layer2, width: 128, depth: "$depths[1]"}
  - stage: {name: layer3, width: 256, depth: "$depths[2]"}
  - stage: {name: layer4, width: 512, depth: "$depths[3]"}
  - global_avgpool
  - linear: {name: fc, out: $classes}
