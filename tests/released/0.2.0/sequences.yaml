inputs: {image: [2, 8, 12], words: {shape: [5], dtype: int}}
outputs: [map, summary]
layers:
  - conv: {name: stem, out: 8, kernel: 3, stride: 2, padding: 1, reparam: spectral, act: gelu}
  - tokens: {name: patches}
  - embedding: {from: words, count: 7, out: 8}
  - gru: {name: text, out: 8}
  - residual: {from: patches, body: [layernorm, attention: {heads: 2}]}
  - attention: {from: [prev, text], heads: 2}
  - global_avgpool
  - linear: {name: summary, out: 3}
  - adaptive_avgpool: {from: stem, size: [$stem.height // 2, $stem.width // 2]}
  - upsample: {name: map, like: image, mode: bilinear}
