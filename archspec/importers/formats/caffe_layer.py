"""One layer of a Caffe net, as its rule sees it: settings, inputs and stored arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from archspec.importers.formats.assembly import Assembly, shape_of
from archspec.importers.formats.records import FormatError, Section
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.shapes import Shape, axis_names, compact, show

Stored = Mapping[str, Sequence[np.ndarray]]
"""A `.caffemodel`'s arrays, by layer."""
Rule = Callable[["CaffeLayer"], Node | Sequence[Node]]

MIXES_SAMPLES = "it works across the batch, and a spec treats each sample alone"
_NO_EFFECT = ("engine", "force_nd_im2col", "use_global_stats", "stable_prod_grad")


def kind_of(record: Section) -> str:
    """One word for a type and for its old spelling, as with `InnerProduct` and `INNER_PRODUCT`."""
    return record.text("type").replace("_", "").lower()


class CaffeLayer:
    """A layer of the file with its inputs. `scale` is the `Scale` merged into a `BatchNorm`.

    `owners` has the nodes whose weights are named, since layers that give one name share them.
    """

    def __init__(
        self,
        assembly: Assembly,
        record: Section,
        scale: Section | None,
        inputs: Sequence[Node],
        stored: Stored | None,
        owners: dict[str, Node],
    ) -> None:
        self.assembly = assembly
        self.add = assembly.add
        self.record = record
        self.scale = scale
        self.inputs = inputs
        self.x = inputs[0]
        self.tops = (scale or record).texts("top")
        groups = [name for name in record.values if name.endswith("_param")]
        self.settings = record.record(next((name for name in groups if name != "loss_param"), ""))
        self._stored = stored
        self._owners = owners

    def results(self, rule: Rule) -> dict[str, Node]:
        made = rule(self)
        made = [made] if isinstance(made, Node) else made
        for name in self.settings.unread():
            if name not in _NO_EFFECT and not name.endswith("filler"):
                raise FormatError(f"its setting `{name}` isn't known")
        if len(made) != len(self.tops):
            raise FormatError(f"it has {len(self.tops)} tops, and gives {len(made)}")
        return dict(zip(self.tops, made, strict=True))

    def chain(self, *ops: Op) -> Node:
        return self.assembly.chain(self.x, *ops)

    def weighted(self, op: Op, x: Node) -> Node:
        """A node that is frozen where every learning rate is 0, and shared where it is named."""
        specs = [each for each in self.record.values.get("param", ()) if isinstance(each, Section)]
        rates = [spec.number("lr_mult", 1) for spec in specs] or self.record.numbers("blobs_lr")
        name = specs[0].text("name") if specs else self.record.text("param")
        owner, frozen = self._owners.get(name), bool(rates) and not any(rates)
        node = self.add(op, x, owner=owner, frozen=frozen)
        if name:
            self._owners.setdefault(name, node)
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

    def filled(self, node: Node, *names: str, record: Section | None = None) -> Node:
        arrays = self.arrays([shape_of(node, name) for name in names], record)
        for name, array in zip(names, () if node.owner else arrays, strict=False):
            self.assembly.fill(node, name, array)
        return node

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


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
