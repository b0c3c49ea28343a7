description: A transformer on patches. ViT, Dosovitskiy et al., 2020, as timm's vit_tiny_patch16_224.
task: classify
params: {classes: 1000, width: 192, depth: 12, heads: 3, patch: 16}
input: [3, 224, 224]
defaults:
  layernorm: {eps: 1e-6}
  linear: {init: {trunc_normal: 0.02}, bias_init: 0}
  attention: {init: {trunc_normal: 0.02}, bias_init: 0}

blocks:
  encoder:  # Attention mixes the tokens, and two linear layers mix each token's channels.
    layers:
      - residual: {name: attend, body: [layernorm, attention: $heads]}
      - residual: {name: mlp, body: [layernorm, linear: {out: $in * 4, act: gelu}, linear: $width]}

layers:
  - conv: {name: patches, out: $width, kernel: $patch, stride: $patch}
  - tokens
  - class_token: {init: {normal: 1e-6}}
  - position: {like: patches, size: 224 // $patch, antialias: true}  # Resampled at other sizes.
  - encoder: {name: blocks, repeat: $depth}
  - layernorm
  - select: 0  # The class token.
  - linear: {name: head, out: $classes}
