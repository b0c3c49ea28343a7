"""Layers written in Keras's or PyTorch's words, put into ours.

    Conv2D(32, (3, 3), activation="relu")          conv: {out: 32, kernel: [3, 3], act: relu}
    nn.MaxPool2d: {kernel_size: 3, ceil_mode: true}  maxpool: {kernel: 3, round: ceil}

Only what keeps its meaning is translated. Plain synonyms are in `suggest`.
"""

import ast
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.diagnose.suggest import plain, translated
from archspec.frontend.parse.edits import data_of, remove_layer, replace_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Seq, flow_text
from archspec.ops.base import Layer
from archspec.ops.composite import COMMON_FIELDS, own_fields

Fields = dict[str, Any]
Conversion = Callable[[Any, Fields], Fields | None]
"""From a field's value and all the written fields, ours; or None if this value has no equal."""


def _needless(*harmless: object) -> Conversion:
    """A field that says nothing here, at any value or at one of these."""
    return lambda value, _: {} if not harmless or value in harmless else None


def _renamed(name: str) -> Conversion:
    return lambda value, _: {name: value}


def _dim(value: Any, _: Fields) -> Fields | None:
    """PyTorch counts the batch as an axis."""
    if type(value) is not int or value == 0:
        return None
    return {"axis": "channels" if value == 1 else value - (value > 0)}


def _even_padding(value: Any, _: Fields) -> Fields | None:
    """PyTorch lists the last axis first."""
    if not isinstance(value, list):
        return {"padding": value}
    return {"padding": [value[n : n + 2] for n in range(0, len(value), 2)][::-1]}


_INFERRED = """in in_channels in_features in_planes inplanes in_ch in_dim input_dim input_shape
    input_size input_length num_features num_channels embed_dim normalized_shape"""
INFERRED = _INFERRED.split()
_ANY_LAYER: dict[str, Conversion] = {
    **dict.fromkeys([*INFERRED, "inplace", "batch_first", "data_format"], _needless()),
    "normalized_shape": lambda value, _: None if isinstance(value, list) and value[1:] else {},
    "start_dim": _needless(1),
    "end_dim": _needless(-1),
    "keepdims": _needless(True, False),
    "dim": _dim,
    "ceil_mode": lambda value, _: {"round": "ceil" if value else "floor"},
    "trainable": lambda value, _: {} if value else {"freeze": True},
    "activation": lambda value, _: {"act": None if value == "linear" else value},
}
_RECURRENT: dict[str, Conversion] = {
    # Keras gives the last state unless it is asked for all.
    "units": lambda value, all: (
        {"out": value} | ({} if "return_sequences" in all else {"last": True})
    ),
    "return_sequences": lambda value, _: {} if value else {"last": True},
    "activation": _needless("tanh"),
}
_BY_TYPE: dict[str, dict[str, Conversion]] = {
    "lstm": _RECURRENT,
    "gru": _RECURRENT,
    "embedding": {"input_dim": _renamed("count")},
    "prelu": {"num_parameters": lambda value, _: {"per_channel": value != 1}},
    "batchnorm": {"track_running_stats": _needless(True), "center": _renamed("bias")},
}


class _Foreign(NamedTuple):
    """Another framework's layer: our type, the names of its arguments in order, the fields that it
    implies, and those whose meaning differs from ours."""

    keyword: str
    positional: str = ""
    implied: Fields = {}  # noqa: RUF012
    differing: Mapping[str, Conversion] = {}


_KERAS_AXIS: dict[str, Conversion] = {"axis": _needless(-1, 3)}
_KERAS_POOL = "pool_size strides padding", {"kernel": 2}
_KERAS = {
    "conv": _Foreign("conv", "filters kernel_size strides padding"),
    "convtranspose": _Foreign("conv_transpose", "filters kernel_size strides padding"),
    "depthwiseconv": _Foreign(
        "conv",
        "kernel_size strides padding",
        {"out": "$in", "groups": "depthwise"},
        {"depth_multiplier": lambda value, _: {"out": f"$in * {value}"}},
    ),
    "dense": _Foreign("linear", "units activation use_bias"),
    "maxpool": _Foreign("maxpool", *_KERAS_POOL),
    "avgpool": _Foreign("avgpool", *_KERAS_POOL),
    "batchnorm": _Foreign(
        "batchnorm",
        "axis momentum epsilon",
        differing=_KERAS_AXIS
        | {
            "momentum": lambda v, _: {"momentum": round(1 - v, 9)} if isinstance(v, float) else None
        },
    ),
    "layernorm": _Foreign("layernorm", "axis epsilon", differing=_KERAS_AXIS),
    "concatenate": _Foreign("concat", differing=_KERAS_AXIS),
    "upsampling": _Foreign("upsample", "size", {"scale": 2}, {"size": _renamed("scale")}),
    "zeropadding": _Foreign("pad", "padding", {"padding": 1}),
    "spatialdropout": _Foreign("channel_dropout", "rate"),
    "gaussiannoise": _Foreign("noise", "std", differing={"stddev": _renamed("std")}),
    "rescaling": _Foreign(
        "affine", "scale offset", differing={"scale": _renamed("mul"), "offset": _renamed("add")}
    ),
    "lstm": _Foreign("lstm", "units"),
    "gru": _Foreign("gru", "units"),
    "multiheadattention": _Foreign("attention", "num_heads key_dim"),
}
_TORCH_WINDOW = "in_channels out_channels kernel_size stride padding"
_TORCH_PAD = {"padding": _even_padding}
_TORCH = {
    "conv": _Foreign("conv", f"{_TORCH_WINDOW} dilation groups bias"),
    "convtranspose": _Foreign("conv_transpose", f"{_TORCH_WINDOW} output_padding groups bias"),
    "linear": _Foreign("linear", "in_features out_features bias"),
    "lazylinear": _Foreign("linear", "out_features bias"),
    "maxpool": _Foreign("maxpool", "kernel_size stride padding dilation"),
    "avgpool": _Foreign("avgpool", "kernel_size stride padding"),
    "batchnorm": _Foreign("batchnorm", "num_features eps momentum"),
    "instancenorm": _Foreign("instancenorm", "num_features eps"),
    "layernorm": _Foreign("layernorm", "normalized_shape eps"),
    "rmsnorm": _Foreign("rmsnorm", "normalized_shape eps"),
    "groupnorm": _Foreign("groupnorm", "num_groups num_channels eps"),
    "localresponsenorm": _Foreign("lrn", "size alpha beta k", {"k": 1, "alpha_over_size": True}),
    "zeropad": _Foreign("pad", "padding", {}, _TORCH_PAD),
    "reflectionpad": _Foreign("pad", "padding", {"pad_mode": "reflect"}, _TORCH_PAD),
    "replicationpad": _Foreign("pad", "padding", {"pad_mode": "replicate"}, _TORCH_PAD),
    "softmax": _Foreign("softmax", "dim"),
    "logsoftmax": _Foreign("log_softmax", "dim"),
    "glu": _Foreign("glu", "dim"),
    "relu": _Foreign("relu", "inplace"),
    "flatten": _Foreign("flatten", "start_dim end_dim"),
    "upsample": _Foreign("upsample", "size scale_factor mode"),
    "embedding": _Foreign("embedding", "num_embeddings embedding_dim"),
    "lstm": _Foreign("lstm", "input_size hidden_size num_layers"),
    "gru": _Foreign("gru", "input_size hidden_size num_layers"),
    "multiheadattention": _Foreign("attention", "embed_dim num_heads dropout"),
}
_OTHER_MEANING = ("reshape", "permute")
"""Keras's count their axes with the channels last."""
ADVICE = {
    "separableconv": "write a `conv` with `groups: depthwise`, then one with `kernel: 1`",
    "bidirectional": "write `lstm` or `gru` with `bidirectional: true`",
    "timedistributed": "a `linear` acts on each token as it is",
    "transformerencoderlayer": "write `attention` and two `linear`s, each in a `residual`",
}
"""For layers that take several of ours, or none, what to write."""


def converted(layer: type[Layer], name: str, written: Fields) -> Fields | None:
    """Our fields for one that `layer` doesn't have, if they are sure to mean the same."""
    ours = {*own_fields(layer), *COMMON_FIELDS}
    conversion = _BY_TYPE.get(layer.keyword, {}).get(name) or _ANY_LAYER.get(name)
    if conversion:
        fields = conversion(written[name], written)
    else:
        fields = {meant: written[name]} if (meant := translated(name, ours)) else None
    is_free = fields is not None and fields.keys() <= ours - written.keys()
    return fields if is_free else None


def layer_fix(entry: Entry, layers: Mapping[str, type[Layer]]) -> Fix | None:
    """The fix that puts a whole layer into our words."""
    word, ordered, named = arguments_of(entry)
    if entry.type.evaluated or entry.type.is_expression or entry.span.text.startswith("*"):
        return None
    if plain(word) in ("input", "inputlayer"):
        return Fix(
            "remove it, since `input` gives the shape", (remove_layer(entry),), "translation"
        )
    if plain(word) == "activation":
        act = [*ordered, *named.values()]
        if len(act) != 1 or not str(act[0]).isidentifier():
            return None
        whole = Edit(
            entry.span.start, entry.span.end, "identity" if act == ["linear"] else str(act[0])
        )
        return Fix(f"write `{whole.text}`", (whole,), "translation")
    foreign = _foreign(word, len(ordered), layers)
    if foreign is None or foreign.keyword not in layers:
        return None
    layer = layers[foreign.keyword]
    names = foreign.positional.split() or [str(layer.main_field)] * bool(layer.main_field)
    if entry.lone and layer.main_field and (len(ordered) == 1 and names[0] in INFERRED):
        names = [layer.main_field]
    if entry.lone and (
        len(names) == 1 or ("pool" in layer.keyword and len(set(map(str, ordered))) == 1)
    ):
        ordered = [data_of(entry.lone)]
    elif entry.lone and "pool" in layer.keyword and len(ordered) > 1:
        return None  # The list may be its kernel, or its arguments.
    if len(ordered) > len(names):
        return None
    written = dict(zip(names, ordered, strict=False)) | named
    changes = _changes(layer, foreign, written)
    if changes is None:
        return None
    given = {key for name in written for key in changes.get(name, [name])}
    implied = {name: value for name, value in foreign.implied.items() if name not in given}
    retyped = Edit(entry.type.start, entry.type.end, layer.keyword)
    if entry.fields:
        edits = [retyped, *replace_fields(entry, changes, implied)]
    elif isinstance(entry.lone, Seq) and not entry.lone.flow and layer.main_field == names[0]:
        edits = [retyped]
    else:
        fields = {k: v for n in written for k, v in changes.get(n, {n: written[n]}).items()}
        edits = [Edit(entry.span.start, entry.span.end, _layer_text(layer, fields | implied))]
    return Fix(f"write `{layer.keyword}`", tuple(edits), "translation")


def _changes(layer: type[Layer], foreign: _Foreign, written: Fields) -> dict[str, Fields] | None:
    """What replaces each field that isn't ours. A field with no equal stays, to be reported."""
    changes, kept = {}, {*own_fields(layer), "input_shape"}  # That may yet become `input`.
    for name in written:
        if name in foreign.differing:
            if (fields := foreign.differing[name](written[name], written)) is None:
                return None
        elif name in kept or (fields := converted(layer, name, written)) is None:
            continue
        changes[name] = fields
    return changes


def _foreign(word: str, ordered: int, layers: Collection[str]) -> _Foreign | None:
    """Where both frameworks have the word, its spelling tells them apart."""
    key = plain(word)
    is_torch = bool(re.search(r"^[A-Z].*[123]d|nn\.", word))
    is_keras = bool(re.search(r"[123]D|ing|ization|MultiHead|^(tf|keras|layers)\.", word))
    is_keras |= key in ("lstm", "gru") and ordered < 2
    if key == "dropout" and re.search("[123]d$", word.lower()):
        return _Foreign("channel_dropout")
    if key in _KERAS and key in _TORCH and not (is_keras or is_torch) and "conv" in key:
        return _Foreign(_TORCH[key].keyword)  # The order of its arguments is anyone's guess.
    first, second = (_KERAS, _TORCH) if is_keras and not is_torch else (_TORCH, _KERAS)
    if foreign := first.get(key) or second.get(key):
        return foreign
    keyword = next((name for name in layers if plain(name) == key), translated(word, layers))
    return _Foreign(keyword) if keyword and keyword not in _OTHER_MEANING else None


def arguments_of(entry: Entry) -> tuple[str, list[Any], Fields]:
    """A layer's type, and its arguments by position and by name. It may be a Python call."""
    if entry.body is None and re.fullmatch(r"[\w.]+\(.{0,500}\),?", entry.type.text):
        try:
            with warnings.catch_warnings(action="ignore"):
                call = ast.parse(entry.type.text.rstrip(","), mode="eval").body
            if isinstance(call, ast.Call):
                named = {str(each.arg): _literal(each.value) for each in call.keywords}
                return ast.unparse(call.func), [_literal(each) for each in call.args], named
        except (SyntaxError, ValueError, RecursionError):
            pass
    lone = data_of(entry.lone) if entry.lone else []
    named = {name: data_of(pair.value) for name, pair in entry.fields.items()}
    return entry.type.text, lone if isinstance(lone, list) else [lone], named


def _literal(node: ast.expr) -> Any:
    """An argument of a call. Arithmetic, such as `64 * 7 * 7`, is an expression here too."""
    if isinstance(node, ast.Tuple | ast.List):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.BinOp):
        return ast.unparse(node)
    if not isinstance(value := ast.literal_eval(node), str | int | float | None):
        raise ValueError
    return value


def _layer_text(layer: type[Layer], fields: Fields) -> str:
    if not fields:
        return layer.keyword
    is_lone = list(fields) == [layer.main_field]
    body = fields[str(layer.main_field)] if is_lone else fields
    return f"{layer.keyword}: {flow_text(body, quoting=True)}"


def input_of(first: Entry) -> str | None:
    """The `input` that Keras's first layer states, with the channels moved to the front."""
    word, ordered, named = arguments_of(first)
    shape = named.get("input_shape")
    if plain(word) in ("input", "inputlayer"):
        shape = (
            shape
            or named.get("shape")
            or (ordered[0] if first.body is None and ordered else ordered)
        )
    if not (isinstance(shape, list) and shape and all(type(size) is int for size in shape)):
        return None
    is_sequence = len(shape) == 2
    return flow_text(
        {"channels": shape[1], "length": shape[0]} if is_sequence else [shape[-1], *shape[:-1]]
    )
