description: A critic with spectral norm. SNGAN, Miyato et al., 2018, for CIFAR-10.
params: {width: 128}
input: [3, 32, 32]
defaults: {conv: {out: $width, kernel: 3, padding: half, reparam: spectral, init: xavier}, avgpool: {kernel: 2, round: floor}}
blocks:
  down:
    params: {first: false}
    layers:
      - residual: {body: [relu: {if: not $first}, conv, relu, conv, avgpool], shortcut: [avgpool, conv: {kernel: 1}]}
layers:
  - down: {name: downs, repeat: 2, first: $i == 0}
  - residual: {name: blocks, repeat: 2, body: [relu, conv, relu, conv]}
  - relu
  - reduce: {op: sum, axis: positions, keep: false}
  - linear: {name: score, out: 1, reparam: spectral, init: xavier}
