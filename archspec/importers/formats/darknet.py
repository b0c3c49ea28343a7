"""A Darknet `.cfg` as a graph, with the defaults and the arithmetic of AlexeyAB's fork."""

from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path

from archspec.importers.formats import yolo
from archspec.importers.formats.assembly import Assembly
from archspec.importers.formats.darknet_weights import StoredWeight, fill_from
from archspec.importers.formats.records import FormatError, Section, read_cfg
from archspec.importers.input_shapes import given_shapes
from archspec.ir.graph import Node, Output
from archspec.ops import activation as act
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.arithmetic import Affine
from archspec.ops.base import Op
from archspec.ops.conv import Conv
from archspec.ops.functions import Clamp
from archspec.ops.layout import Flatten, Slice
from archspec.ops.linear import Linear
from archspec.ops.merge import Add, Concat, Mul
from archspec.ops.norm import BatchNorm
from archspec.ops.padding import Pad
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.rectifiers import Relu, Relu6
from archspec.ops.reduction import Softmax
from archspec.ops.resize import Crop
from archspec.ops.shapes import Shape, compact
from archspec.ops.stochastic import Dropout
from archspec.ops.upsample import Upsample
from archspec.ops.window import as_written, split

_EPSILON = 1e-5
"""What Darknet adds to a variance when it folds a batch norm for inference. OpenCV adds 1e-6."""

_LEAST_TEMPERATURE = 1e-30

_ACTIVATIONS: dict[str, tuple[Op, ...]] = {
    "elu": (act.Elu(),),
    "gelu": (act.Gelu(approximate="tanh"),),
    "hardtan": (Clamp(min=-1, max=1),),
    "leaky": (act.LeakyRelu(slope=0.1),),
    "linear": (),
    "loggy": (act.Sigmoid(), Affine(mul=2, add=-1)),
    "logistic": (act.Sigmoid(),),
    "mish": (act.Mish(),),
    "relie": (act.LeakyRelu(slope=0.01),),
    "relu": (Relu(),),
    "relu6": (Relu6(),),
    "selu": (act.Elu(alpha=1.6732), Affine(mul=1.0507)),
    "swish": (act.Silu(),),
    "tanh": (act.Tanh(),),
}
_SHORT_NAMES = {"conv": "convolutional", "conn": "connected", "max": "maxpool", "avg": "avgpool"}
_SHORT_NAMES |= {"soft": "softmax", "local_avg": "local_avgpool", "silence": "empty"}
_REFUSED_OPTIONS = (
    *("antialiasing", "binary", "xnor", "coordconv", "maxpool_depth", "maxpool_zero_nonmax"),
    *("weights_type", "tree", "spatial", "reverse", "dontload", "dontloadscales", "alpha", "beta"),
    *("bin_output", "numload", "background", "classfix", "map", "embedding_layer"),
)
"""Options that change what a layer computes, or which numbers it reads, in ways that we don't."""
_TRAINING_OPTIONS = (
    *("stopbackward", "onlyforward", "dont_update", "dropblock", "cbn", "assisted_excitation"),
    *("train_only_bn", "burnin_update", "grad_centr", "sway", "rotate", "stretch", "stretch_sway"),
)
_UNREADABLE = {
    "region": "whose output each fork of Darknet arranges and activates in its own way",
    "cost": "which holds errors in training and nothing otherwise",
}
"""The sections whose output no layer may read, and why."""
_NORM_WEIGHTS = "weight", "running_mean", "running_var"


class DarknetReader:
    """Turns a file's sections into nodes, by one rule for each kind of section.

    `_values` has each section's result, by Darknet's numbering, and `_slots` the order in which a
    weights file holds the nodes' weights.
    """

    title = "Darknet"

    def __init__(self, text: str, input: object) -> None:
        self.assembly = Assembly()
        self._add = self.assembly.add
        self._values: list[Node] = []
        self._slots: list[StoredWeight] = []
        self._weighted: dict[int, Sequence[Node]] = {}
        self._heads: dict[int, yolo.Head] = {}
        net, *self._sections = read_cfg(text) or [Section("", 1)]
        if net.kind not in ("net", "network") or not self._sections:
            raise FormatError("a Darknet file starts with `[net]`, and goes on with its layers", 1)
        with self.assembly.layer("`[net]`", net.line):
            self._input = self.assembly.input("input", _input_shape(net, input))

    def read(self, weights: Path | None) -> tuple[list[Output], str]:
        """Add all layers. Gives the outputs, and a summary of what the weights file held."""
        for index, section in enumerate(self._sections):
            kind = _SHORT_NAMES.get(section.kind, section.kind)
            with self.assembly.layer(f"`[{section.kind}]` (layer {index})", section.line):
                self._check_options(section)
                if kind not in _RULES:
                    raise FormatError("no layer does what it does")
                x = self._values[-1] if index else self._input
                if index and kind not in ("route", "cost"):
                    x = self._output_of(index - 1)
                self._values.append(_RULES[kind](self, section, x))
        with self.assembly.layer("the output", self._sections[-1].line):
            outputs = self._outputs()
        return outputs, fill_from(weights, self._slots, self.assembly) if weights else ""

    def is_classifier(self, outputs: Sequence[Output]) -> bool:
        """Whether the network ends in a `[softmax]` over one score for each class."""
        last = self._last_layer()
        is_softmax = self._sections[last].kind in ("softmax", "soft")
        scores = self._values[last - 1] if last else self._input
        return is_softmax and len(outputs) == 1 and prod(scores.shape[1:]) == 1

    def _last_layer(self) -> int:
        """The number of the section that gives the network's output, which no `[cost]` does."""
        return max((i for i, x in enumerate(self._sections) if x.kind != "cost"), default=0)

    def _outputs(self) -> list[Output]:
        """Each head's raw map, which a loss needs; the last layer if it is no head; the boxes."""
        heads, last = [*self._heads.values()], self._last_layer()
        outputs = [Output(f"head{number}", head.raw) for number, head in enumerate(heads, 1)]
        if last not in self._heads:
            outputs.append(Output("output", self._values[last]))
        if heads:
            boxes = yolo.decoded_boxes(self.assembly, heads, self._input)
            outputs.append(Output("boxes", boxes, eval_only=True))
        return outputs

    def _output_of(self, number: int) -> Node:
        """What a later layer gets when it reads an earlier section."""
        kind = self._sections[number].kind
        if kind in _UNREADABLE:
            raise FormatError(f"it reads the `[{kind}]` at layer {number}, {_UNREADABLE[kind]}")
        head = self._heads.get(number)
        if head and self._values[number] is head.raw:
            self._values[number] = yolo.activated_map(self.assembly, head)
        return self._values[number]

    def _check_options(self, section: Section) -> None:
        for option in _REFUSED_OPTIONS:
            if section.text(option, "0") not in ("0", "none"):
                raise FormatError(f"no layer does what `{option}={section.text(option)}` does")
        for option in filter(section.flag, _TRAINING_OPTIONS):
            self.assembly.note(f"`{option}` acts only in training, and is left out")

    def _number(self, index: int) -> int:
        """A section's number, from one that may count back from the present section."""
        number = len(self._values) + index if index < 0 else index
        if not 0 <= number < len(self._values):
            raise FormatError(f"it reads layer {index}, and there is no such layer before it")
        return number

    def _earlier(self, section: Section, option: str) -> list[Node]:
        """The outputs of the sections that an option lists."""
        if not (indices := section.integers(option)):
            raise FormatError(f"it needs `{option}`")
        return [self._output_of(self._number(index)) for index in indices]

    def _expect_weights(self, node: Node, *weights: str, transposed: bool | None = False) -> None:
        """Note that these weights of a node come next in the weights file."""
        if not node.owner:
            self._slots += [
                StoredWeight(len(self._values), node, name, transposed) for name in weights
            ]

    def _activated(self, section: Section, x: Node, default: str = "linear") -> Node:
        name = section.text("activation", default)
        if name not in _ACTIVATIONS:
            raise FormatError(f"no layer does what the activation `{name}` does")
        return self.assembly.chain(x, *_ACTIVATIONS[name])

    def _conv(self, section: Section, x: Node) -> Node:
        size, is_normed = section.count("size", 1), section.flag("batch_normalize")
        is_normed |= section.flag("cbn")
        dilation = section.count("dilation", 1) if size > 1 else 1
        padding = size // 2 if section.flag("pad") else section.integer("padding", 0)
        op = Conv(
            out=section.count("filters", 1),
            kernel=size,
            stride=_stride(section),
            padding=padding * dilation,
            dilation=dilation,
            groups=section.count("groups", 1),
            bias=not is_normed,
            round="floor",
        )
        owners: Sequence[Node | None] = None, None
        if "share_index" in section:
            owners = self._weighted.get(self._number(section.integer("share_index", 0)), ())
            if not owners or owners[0].op != op:
                raise FormatError("`share_index` must name a convolution with the same settings")
        last = conv = self._add(op, x, owner=owners[0])
        if is_normed:
            last = self._add(BatchNorm(eps=_EPSILON), conv, owner=owners[1])
        self._weighted[len(self._values)] = conv.owner or conv, last.owner or last
        self._expect_weights(last, "bias")
        if is_normed:
            self._expect_weights(last, *_NORM_WEIGHTS)
        self._expect_weights(conv, "weight", transposed=section.flag("flipped"))
        return self._activated(section, last, "logistic")

    def _connected(self, section: Section, x: Node) -> Node:
        is_normed = section.flag("batch_normalize")
        linear = self._add(Linear(out=section.count("output", 1), bias=not is_normed), x)
        last = self._add(BatchNorm(eps=_EPSILON), linear) if is_normed else linear
        self._expect_weights(last, "bias")
        self._expect_weights(linear, "weight", transposed=None)
        if is_normed:
            self._expect_weights(last, *_NORM_WEIGHTS)
        return self._activated(section, last, "logistic")

    def _batch_norm(self, section: Section, x: Node) -> Node:
        norm = self._add(BatchNorm(eps=_EPSILON), x)
        self._expect_weights(norm, "bias", *_NORM_WEIGHTS)
        return norm

    def _pool(self, section: Section, x: Node) -> Node:
        """A max or an average pool. `padding` is for both ends together, and isn't averaged."""
        size = section.count("size", section.count("stride", 1))
        padding = split(section.integer("padding", size - 1))
        window: dict[str, object] = {"kernel": size, "stride": _stride(section), "round": "floor"}
        is_same = padding == split(size - 1) and (size <= 2 or window["stride"] == 1)
        window["padding"] = "same" if is_same else as_written([padding] * 2)
        if section.kind.startswith("max"):
            return self._add(MaxPool.model_validate(window), x)
        return self._add(AvgPool.model_validate(window | {"count_pad": False}), x)

    def _route(self, section: Section, x: Node) -> Node:
        parts = self._earlier(section, "layers")
        groups, chosen = section.count("groups", 1), section.integer("group_id", 0)
        if not 0 <= chosen < groups or any(part.shape[0] % groups for part in parts):
            raise FormatError(f"its channels have no group {chosen} of {groups}")
        if groups > 1:
            for index, part in enumerate(parts):
                width = part.shape[0] // groups
                group = Slice(start=chosen * width, end=(chosen + 1) * width)
                parts[index] = self._add(group, part)
        return self._add(Concat(), *parts) if parts[1:] else parts[0]

    def _shortcut(self, section: Section, x: Node) -> Node:
        others = [self._fitted(other, x.shape) for other in self._earlier(section, "from")]
        return self._activated(section, self._add(Add(), x, *others))

    def _fitted(self, x: Node, shape: Shape) -> Node:
        """A shortcut's value in this shape: sampled if larger, its channels cut or padded."""
        if x.shape[1:] != shape[1:] and len(x.shape) == len(shape) == 3:
            step = x.shape[1] // shape[1]
            if x.shape[1:] != (shape[1] * step, shape[2] * step):
                return x
            self.assembly.note(
                "shortcuts from larger maps are sampled, as in the original Darknet; AlexeyAB's "
                "fork adds their first values instead"
            )
            x = self._add(MaxPool(kernel=1, stride=step, round="floor"), x)
        if x.shape[0] > shape[0]:
            return self._add(Slice(end=shape[0]), x)
        return self._add(Pad(channels=(0, shape[0] - x.shape[0])), x) if x.shape < shape else x

    def _product(self, section: Section, x: Node) -> Node:
        return self._activated(section, self._add(Mul(), self._earlier(section, "from")[0], x))

    def _upsample(self, section: Section, x: Node) -> Node:
        x = self._add(Upsample(scale=section.count("stride", 2)), x)
        scale = section.number("scale", 1)
        return x if scale == 1 else self._add(Affine(mul=scale), x)

    def _softmax(self, section: Section, x: Node) -> Node:
        """A softmax over all the values of a sample."""
        if section.count("groups", 1) > 1:
            raise FormatError("no layer takes a softmax in `groups`")
        temperature = section.number("temperature", 1)
        if abs(temperature) < _LEAST_TEMPERATURE:
            raise FormatError(f"its `temperature` can't be {temperature:g}")
        if len(x.shape) > 1:
            x = self._add(Flatten(), x)
        if temperature != 1:
            x = self._add(Affine(mul=1 / temperature), x)
        return self._add(Softmax(), x)

    def _crop(self, section: Section, x: Node) -> Node:
        self.assembly.note("`[crop]` takes the centre in training too, with no augmentation")
        size = compact((section.count("crop_height", 1), section.count("crop_width", 1)))
        x = self._add(Crop(size=size), x)
        return x if section.flag("noadjust") else self._add(Affine(mul=2, add=-1), x)

    def _head(self, section: Section, x: Node) -> Node:
        self._heads[len(self._values)] = yolo.head_of(section, x)
        return x

    def _detection(self, section: Section, x: Node) -> Node:
        """YOLOv1's head, which passes its input on."""
        side, per_box = section.count("side", 7), section.count("coords", 1) + 1
        per_cell = section.count("classes", 1) + section.count("num", 1) * per_box
        if section.flag("softmax") or prod(x.shape) != side * side * per_cell:
            raise FormatError(f"it needs {side * side * per_cell} values, and no `softmax`")
        return x


_RULES: dict[str, Callable[[DarknetReader, Section, Node], Node]] = {
    "activation": DarknetReader._activated,
    "avgpool": lambda reader, _, x: reader.assembly.add(GlobalAvgPool(), x),
    "batchnorm": DarknetReader._batch_norm,
    "connected": DarknetReader._connected,
    "convolutional": DarknetReader._conv,
    "cost": lambda reader, _, x: x,
    "crop": DarknetReader._crop,
    "detection": DarknetReader._detection,
    "dropout": lambda reader, section, x: reader.assembly.add(
        Dropout(p=section.number("probability", 0.2)), x
    ),
    "empty": lambda reader, _, x: x,
    "local_avgpool": DarknetReader._pool,
    "maxpool": DarknetReader._pool,
    "region": DarknetReader._head,
    "reorg": lambda reader, section, x: yolo.reorg(reader.assembly, x, section.count("stride", 1)),
    "route": DarknetReader._route,
    "sam": DarknetReader._product,
    "scale_channels": DarknetReader._product,
    "shortcut": DarknetReader._shortcut,
    "softmax": DarknetReader._softmax,
    "upsample": DarknetReader._upsample,
    "yolo": DarknetReader._head,
}


def _input_shape(net: Section, given: object) -> Shape:
    """The shape that the caller has `given`, or else the one in `[net]`."""
    if given is None and "inputs" in net and "width" not in net:
        return (net.count("inputs", 0),)
    if given is None and all(axis in net for axis in ("channels", "height", "width")):
        return net.count("channels", 0), net.count("height", 0), net.count("width", 0)
    return next(iter(given_shapes(given, ["input"]).values()))


def _stride(section: Section) -> int | tuple[int, ...]:
    stride = section.count("stride", 1)
    return compact((section.count("stride_y", stride), section.count("stride_x", stride)))
