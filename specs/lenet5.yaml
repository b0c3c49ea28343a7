description: The classic digit reader. LeCun et al., 1998, with full connections and a linear output.
task: classify
params: {classes: 10}
input: [1, 32, 32]  # Channels first, and no batch: MNIST's 28×28 digits with a border of 2.

layers:
  # Input channels are never written: each layer takes what the one before gives.
  - conv: {out: 6, kernel: 5, act: tanh}  # 6×28×28: without padding, a 5×5 window loses 4.
  - avgpool: 2  # 6×14×14: a pool's stride is its kernel.
  - conv: {out: 16, kernel: 5, act: tanh}  # 16×10×10
  - avgpool: 2  # 16×5×5
  - linear: {out: 120, act: tanh}  # A linear layer flattens what it receives.
  - linear: {out: 84, act: tanh}
  - linear: {name: fc, out: $classes}  # Raw scores: the loss applies the softmax.
