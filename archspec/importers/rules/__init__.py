"""The translation rules that PyTorch and ONNX sources share.

A rule is a function from a tensor operation's operands to its result. A tensor is a `View` of a
term if it depends on the input, and a `Const` if it doesn't. A rule adds a `Term` for each layer
that it needs, and raises `Inexpressible` where the language can't say the operation. Axes are the
source's own, so they count the batch.

The tables in `torch/aten` and `onnx/operators` map each framework's operations to these.
"""
