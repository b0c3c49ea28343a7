"""One layer of a Caffe net, as its rule sees it: settings, inputs and stored arrays."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from archspec.importers.formats.assembly import Assembly
from archspec.importers.formats.records import FormatError, Section
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.shapes import Shape, axis_names, compact, show

Stored = Mapping[str, Sequence[np.ndarray]]
"""A `.caffemodel`'s arrays, by layer."""
Rule = Callable[["CaffeLayer"], Node | Sequence[Node]]

PHASES = "TRAIN", "TEST"
MIXES_SAMPLES = "it works across the batch, and a spec treats each sample alone"
_NO_EFFECT = ("engine", "force_nd_im2col", "stable_prod_grad")
_LAYER_FIELDS = (
    *("name", "type", "bottom", "top", "include", "exclude", "phase", "param", "blobs_lr"),
    *("weight_decay", "blob_share_mode", "loss_weight", "loss_param", "propagate_down"),
)
"""What any layer may have beside the settings of its type."""
_SETTINGS_OF = {
    "deconvolution": "convolution",
    "convolutiondepthwise": "convolution",
    "depthwiseconvolution": "convolution",
}
"""The types whose settings go by another type's name."""
_SEVERAL_BOTTOMS = {"scale": 2, "bias": 2, "axpy": 3, "concat": inf, "eltwise": inf, "silence": inf}
_COPIED = (
    "some layers share weights that no two layers of a spec can; each has a copy of its own, and "
    "the copies train apart"
)


def kind_of(record: Section) -> str:
    """One word for a type and for its old spelling, as with `InnerProduct` and `INNER_PRODUCT`."""
    return record.text("type").replace("_", "").lower()


class Param(NamedTuple):
    """How one of a layer's stored arrays trains. Layers that give one `name` share the array."""

    name: str = ""
    is_frozen: bool = False


def params_of(record: Section, count: int) -> list[Param]:
    """The `param` entries of a layer with `count` arrays, in today's form or in the older one."""
    if all(isinstance(each, Section) for each in record.values.get("param", ())):
        entries = record.records("param")
        names = [entry.text("name") for entry in entries]
        rates = [entry.number("lr_mult", 1) for entry in entries] or record.numbers("blobs_lr")
    else:
        names, rates = record.texts("param"), record.numbers("blobs_lr")
    names, rates = names + [""] * count, rates + [1] * count
    return [Param(names[index], rates[index] == 0) for index in range(count)]


class Sharing:
    """Which layers of a net share weights.

    Caffe shares single arrays, by name. A spec shares all the weights of two layers that are alike.
    """

    def __init__(self, layers: Sequence[Section]) -> None:
        self.owners: dict[tuple[object, ...], Node] = {}
        """The first node with each key: its arrays' names, and whatever else must be equal."""
        self.names_seen: set[str] = set()
        self._users: dict[str, list[Section]] = {}
        for layer in layers:
            for param in params_of(layer, len(layer.values.get("param", ()))):
                self._users.setdefault(param.name, []).append(layer)

    def is_shared(self, param: Param) -> bool:
        return bool(param.name) and len(self._users[param.name]) > 1

    def go_together(self, weight: Param, bias: Param) -> bool:
        """Whether a weight and a bias are frozen alike and shared by the same layers."""
        users = [self._users[x.name] if self.is_shared(x) else [] for x in (weight, bias)]
        return weight.is_frozen == bias.is_frozen and users[0] == users[1]


class CaffeLayer:
    """A layer of the file with its inputs. `scale` is the `Scale` merged into a `BatchNorm`."""

    def __init__(
        self,
        assembly: Assembly,
        record: Section,
        scale: Section | None,
        inputs: Sequence[Node],
        stored: Stored | None,
        sharing: Sharing,
    ) -> None:
        self.assembly = assembly
        self.add = assembly.add
        self.record = record
        self.scale = scale
        self.inputs = inputs
        self.x = inputs[0]
        self.tops = (scale or record).texts("top")
        self.settings = record.record(_settings_name(record))
        self.sharing = sharing
        self._stored = stored

    def results(self, rule: Rule) -> dict[str, Node]:
        """Apply the layer's rule, and give its tops by name. No setting may be left unread."""
        most = _SEVERAL_BOTTOMS.get(kind_of(self.record), 1)
        if len(self.inputs) > most:
            raise FormatError(f"it has {len(self.inputs)} bottoms, and can take {most}")
        made = rule(self)
        made = [made] if isinstance(made, Node) else made
        for record in filter(None, [self.record, self.scale]):
            self._check_fields(record)
        if len(made) != len(self.tops):
            raise FormatError(f"it has {len(self.tops)} tops, and gives {len(made)}")
        return dict(zip(self.tops, made, strict=True))

    def _check_fields(self, record: Section) -> None:
        own = _settings_name(record)
        unknown = [name for name in record.values if name not in (own, *_LAYER_FIELDS)]
        unknown += [
            name
            for name in record.record(own).unread()
            if name not in _NO_EFFECT and not name.endswith("filler")
        ]
        if unknown:
            raise FormatError(f"its setting `{unknown[0]}` isn't known")
        if "propagate_down" in record or "loss_weight" in record:
            self.assembly.note(
                "`propagate_down` and `loss_weight` act in training, and are left out"
            )

    def require_test_phase(self) -> None:
        """For a type that acts otherwise in training, which a layer's own `phase` can ask for."""
        if self.record.choice("phase", PHASES, default=1) == "TRAIN":
            raise FormatError("with `phase: TRAIN` it always acts as in training; delete that")

    def chain(self, *ops: Op) -> Node:
        return self.assembly.chain(self.x, *ops)

    def weighted(self, op: Op, x: Node, params: Sequence[Param], *, form: str = "") -> Node:
        """A node for the arrays that `params` describe, frozen and shared as they say.

        Layers that read one array in different ways give different `form`s, and don't share it.
        """
        frozen = all(param.is_frozen for param in params)
        if not frozen and any(param.is_frozen for param in params):
            self.assembly.note("`lr_mult: 0` on only some of a batch norm's weights is left out")
        names = [param.name for param in params]
        key = (*names, op, x.shape[0], len(x.shape), frozen, form)
        owner = self.sharing.owners.get(key)
        if not owner and self.sharing.names_seen.intersection(names):
            self.assembly.note(_COPIED)
        node = self.add(op, x, owner=owner, frozen=frozen)
        self.sharing.names_seen.update(filter(None, names))
        if all(names):
            self.sharing.owners.setdefault(key, node)
        return node

    def arrays(
        self, shapes: Sequence[Shape], record: Section | None = None
    ) -> Sequence[np.ndarray]:
        """What the weights file holds for the layer; nothing if there is no such file."""
        if self._stored is None:
            return ()
        name = (record or self.record).text("name")
        if name not in self._stored:
            raise FormatError(f"the weights file has nothing for `{name}`; is it another net's?")
        arrays = self._stored[name]
        if [_squeezed(array.shape) for array in arrays] != [*map(_squeezed, shapes)]:
            given, needed = (
                ", ".join(map(show, each)) for each in ([a.shape for a in arrays], shapes)
            )
            raise FormatError(f"the weights file has {given} for `{name}`, which needs {needed}")
        return arrays

    def fill(self, node: Node, **arrays: np.ndarray) -> None:
        """Give a node's weights their values, unless it shares an earlier node's."""
        if not node.owner:
            for name, array in arrays.items():
                self.assembly.fill(node, name, array)

    def axis(self, name: str = "axis", default: int = 1) -> int:
        """A setting that names an axis, counted without the batch."""
        axis, rank = self.settings.integer(name, default), len(self.x.shape) + 1
        if not -rank <= axis < rank:
            raise FormatError(f"its input has no axis {axis}")
        if axis % rank == 0:
            raise FormatError(MIXES_SAMPLES)
        return axis % rank - 1

    def axis_name(self, old_name: str = "axis") -> Any:
        """The `axis` setting as a spec names it. Some types have an older name for it too."""
        return axis_names(self.x.shape)[self.axis("axis", self.settings.integer(old_name, 1))]

    def require_channels(self) -> None:
        if self.axis():
            raise FormatError("its `axis` must be 1, the channels")

    def sizes(self, name: str, default: int) -> Any:
        """A window's setting: one number, one for each axis, or `_h` and `_w`."""
        stem = name.removesuffix("_size")
        if f"{stem}_h" in self.settings or f"{stem}_w" in self.settings:
            return compact(tuple(self.settings.integer(f"{stem}_{a}", default) for a in "hw"))
        return compact(tuple(self.settings.integers(name)) or (default,))

    def window(self) -> dict[str, Any]:
        sizes = self.sizes("kernel_size", 0), self.sizes("stride", 1), self.sizes("pad", 0)
        return dict(zip(("kernel", "stride", "padding"), sizes, strict=True))


def _settings_name(record: Section) -> str:
    """The field that holds a layer's settings, such as `inner_product_param`, if it has one."""
    kind = _SETTINGS_OF.get(kind_of(record), kind_of(record))
    return next((name for name in record.values if name.replace("_", "") == f"{kind}param"), "")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
