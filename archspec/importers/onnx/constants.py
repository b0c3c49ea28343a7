"""A file's tensors as constants, and which of them were learned, since a file doesn't say.

The weights of convs, linear layers and norms were, and so was a bias that is added apart; their
rules see to that. Any other tensor is judged by its name, and failing that by its values.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from onnx import ModelProto, NodeProto

from archspec.backends.onnx.unedited import weight_key
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import Value, View
from archspec.importers.onnx.protos import evaluated
from archspec.importers.onnx.shape_arithmetic import with_formulas
from archspec.importers.results import brief
from archspec.importers.rules.constants import known
from archspec.ops.base import acts_as
from archspec.ops.indexing import Compare
from archspec.ops.merge import Maximum, Mul

_PARAMETER = re.compile(
    r"(weight|bias|gamma\w*|beta|alpha|scale|gain|tau|temperature|kernel|embed\w*|token|table"
    r"|ReadVariableOp\w*(/resource)?)(:0)?$"
)
_BUFFER = re.compile(
    r"(grid|anchors?|strides?|mask|mean|std|var|eps|epsilon|freqs?|cos|sin|\bpe|/constant)[\W\d_]*$"
)
_GENERATED = re.compile(r"val_|const|lifted_tensor|convert_element_type|_v_|ortshared|\w+_cast")
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_PADDLE = re.compile(r"\.([wb])_0$")
_MOST_VALUES = 2**29
"""A few bytes of a file can ask for a constant of any size. This is 2 GB of float32."""
_FEW = 4
"""So few numbers, as in an image's mean, are constants unless their name says otherwise."""


def module_tensors(model: ModelProto) -> set[str]:
    """The stored tensors that may have been parameters of a PyTorch module.

    PyTorch's newer exporter lists them. Its older one only keeps their names.
    """
    graph = model.graph
    for entry in graph.metadata_props:
        if entry.key == _SIGNATURE:
            return set(re.findall(r"PARAMETER target='(.*?)'", entry.value))
    if model.producer_name == "pytorch":
        return {tensor.name for tensor in graph.initializer if _names_attribute(tensor.name)}
    return set()


def constant(name: str, array: np.ndarray, *, is_of_module: bool = False) -> Const:
    """A stored tensor as a constant, with a guess at whether it was learned.

    It `is_of_module` if it is among the `module_tensors`.
    """
    name = _PADDLE.sub(lambda kind: ".weight" if kind[1] == "w" else ".bias", weight_key(name))
    is_own = is_of_module and array.size <= _FEW
    is_computed = _BUFFER.search(name) or (not is_own and _looks_computed(array))
    is_learned = array.dtype.kind == "f" and (names_parameter(name) or not is_computed)
    # A lone parameter gives its name to its layer, which an optimiser's counter shouldn't.
    return Const(
        tensor_of(array), is_learned, re.sub(r"_+(\d+)$", r":\1", name) if "__" in name else name
    )


def folded(
    node: NodeProto, inputs: Sequence[Const | None], opsets: Mapping[str, int]
) -> list[Const]:
    """The results of a node on constants."""
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if x}
    if _result_size(node.op_type, [*given.values()]) > _MOST_VALUES:
        raise Inexpressible(f"it makes a constant of more than {_MOST_VALUES:,} values")
    try:
        arrays = evaluated(node, {name: x.tensor.numpy() for name, x in given.items()}, opsets)
    except Exception as error:
        raise Inexpressible(f"it can't be worked out on its constants: {brief(error)}") from None
    results = [Const.computed(tensor_of(array), [*given.values()]) for array in arrays]
    return with_formulas(node, inputs, results, opsets)


def _result_size(kind: str, inputs: Sequence[Const]) -> float:
    """Roughly how many values an operator gives, if it makes much from little; otherwise 0."""
    if kind == "Range":
        start, stop, step = (x.tensor.item() for x in inputs)
        return float(abs((stop - start) / (step or 1)))
    if kind in ("ConstantOfShape", "Expand", "Tile"):
        return inputs[-1].tensor.double().prod().item()
    return 0


def is_mask(x: Value) -> bool:
    """Whether it is of ONNX's boolean type. Layers hold such a value as ones and zeros."""
    if values := known(x):
        return values.tensor.dtype == torch.bool
    return isinstance(x, View) and _compares(x.term)


def _compares(term: Term) -> bool:
    keeps_masks = term.op.family == "layout" or any(acts_as(term.op, x) for x in (Mul, Maximum))
    return acts_as(term.op, Compare) or (keeps_masks and any(map(_compares, term.inputs[:1])))


def names_parameter(name: str) -> bool:
    return bool(_PARAMETER.search(name))


def _names_attribute(name: str) -> bool:
    """Whether it is a path in a module. Exporters name other constants after operators."""
    stem = re.sub(r"(_default)?(_\d+)*$", "", name)
    is_operator = len(stem) > 1 and stem.isidentifier() and hasattr(torch.ops.aten, stem)
    is_generated = _GENERATED.match(name) or is_operator
    return bool(re.fullmatch(r"[A-Za-z_][\w.]*", name)) and not is_generated


def tensor_of(array: np.ndarray) -> torch.Tensor:
    """An array as a tensor, of a type with which PyTorch can compute."""
    if array.dtype.kind not in "biuf" or array.dtype.type.__module__ != "numpy":
        raise Inexpressible(
            f"it has a tensor of {'text' if array.dtype.kind in 'OSU' else array.dtype}"
        )
    is_rare = array.dtype.kind == "u" and array.itemsize > 1
    return torch.from_numpy(array.astype(np.int64) if is_rare else array)


def _looks_computed(array: np.ndarray) -> bool:
    """Whether a formula made these values: round ones, ramps or waves. Training leaves none."""
    if array.size <= _FEW or not np.isfinite(array).all():
        return True
    if array.min() == array.max():  # A scale that is still as it started, or a blank map.
        return array.squeeze().ndim > 1
    is_one_map = array.ndim > 3 and array.shape[:2] == (1, 1) and min(array.shape[2:]) > 1
    sample = array[(slice(64),) * array.ndim]
    is_round = (sample * 16 % 1 == 0).all()
    return bool(is_one_map or is_round or np.abs(sample).max() == 1 or _has_ramps(sample))


def _has_ramps(array: np.ndarray) -> bool:
    """Whether along some axis most values lie on a straight line with their neighbours."""
    tolerance = 1e-6 * np.abs(array).max()
    bends = (np.diff(array, 2, axis) for axis, size in enumerate(array.shape) if size > 2)
    return any(np.mean(np.abs(each) <= tolerance) > 0.5 for each in bends)
