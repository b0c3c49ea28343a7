description: Two images, one shared tower. After Koch et al., 2015; the output is the logit that both show the same thing.
params: {embedding: 128}
inputs: {left: [1, 28, 28], right: [1, 28, 28]}

blocks:
  tower:
    layers:
      - conv: {out: 32, kernel: 3, padding: same, act: relu}
      - maxpool: 2
      - conv: {out: 64, kernel: 3, padding: same, act: relu}
      - maxpool: 2
      - linear: $embedding

layers:
  - tower: {name: embed, from: left}
  - tower: {name: embed_right, from: right, share: embed}  # The same weights, stored once.
  # The distance along each feature doesn't depend on which image is which.
  - sub: [embed, embed_right]
  - abs
  - linear: {name: score, out: 1}
