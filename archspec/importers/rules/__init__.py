"""The translation rules that PyTorch and ONNX sources share.

A rule is a function from a tensor operation's operands to its result. A tensor is a `View` of a
term if it depends on the input, and a `Const` if it doesn't. A rule adds a `Term` for each layer
that it needs, and raises `Inexpressible` where the language can't say the operation. Axes are the
source's own, so they count the batch.

The tables in `torch/aten` and `onnx/operators` map each framework's operations to these. Most new
rules need no `Term` of their own, but combine what is here:

    elementwise     arithmetic, comparisons, and `apply` for any layer that keeps the shape
    axes, joins     slicing, flipping, rolling and picking along an axis; concatenating
    reductions      means, sums and norms over any axes
    constants       a `Const` as a number (`scalar`), a weight (`as_weight`) or a view (`lifted`)

A permute or a reshape is a method of the `View`, or `core.materialise.reshape`, and makes no layer.
"""
