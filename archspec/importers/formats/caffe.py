"""A Caffe `.prototxt` as a graph: which layers a deployed net has, their wiring and weights."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.formats.assembly import Assembly, identifier
from archspec.importers.formats.caffe_layer import CaffeLayer, Stored, kind_of
from archspec.importers.formats.caffe_types import RULES
from archspec.importers.formats.caffemodel import read_caffemodel
from archspec.importers.formats.records import FormatError, Section, read_prototxt
from archspec.importers.input_shapes import given_shapes
from archspec.importers.source import listing
from archspec.ir.graph import Node, Output
from archspec.ops.shapes import MAX_AXES, Shape

_SOLVER_FIELDS = ("net", "train_net", "base_lr")


class CaffeReader:
    """Turns layers into nodes. `_blobs` has the latest value of each blob, by name.

    `_ends` are the blobs that nothing has read so far. A net for training loses its losses,
    and what they read become the outputs.
    """

    title = "Caffe"

    def __init__(self, text: str, input: object) -> None:
        self.assembly = Assembly()
        net = read_prototxt(text)
        if any(field in net for field in _SOLVER_FIELDS):
            raise FormatError("this is a solver; import the `.prototxt` that its `net` names", 1)
        layers = [each for each in (*net.records("layer"), *net.records("layers")) if _runs(each)]
        self._layers = [layer for layer in layers if layer.texts("bottom")]
        if not self._layers:
            raise FormatError("it has no `layer { ... }` that reads a `bottom`", 1)
        shapes = _input_shapes(net, [x for x in layers if not x.texts("bottom")], input)
        with self.assembly.layer("the input", net.line):
            self._blobs = {
                blob: self.assembly.input(blob if len(shapes) > 1 else "input", shape)
                for blob, shape in shapes.items()
            }
        self._ends: list[str] = []
        self._owners: dict[str, Node] = {}

    def read(self, weights: Path | None) -> tuple[list[Output], str]:
        """The outputs, and how much the weights file held."""
        stored = read_caffemodel(weights) if weights else None
        pairs, module_of = _merged(self._layers), _modules(self._layers)
        for module, members in groupby(pairs, lambda pair: module_of.get(pair[0], "")):
            label = identifier(re.split(r"[\W_]*\d", module)[0] or "module")
            with self.assembly.block(module, label) if module else nullcontext():
                for record, scale in members:
                    name = record.text("name")
                    title = f"`{name}` ({record.text('type')})"
                    with self.assembly.layer(title, record.line, name.removeprefix(module)):
                        self._translate(record, scale, stored)
        if not self._ends:
            raise FormatError("no layer gives an output")
        if stored is None:
            return self._outputs(self._ends), ""
        used = {layer.text("name") for layer in self._layers}
        if unused := [name for name in stored if name not in used]:
            self.assembly.note(f"the weights of {listing(unused)} belong to no layer here")
        count = sum(array.size for name in used for array in stored.get(name, ()))
        return self._outputs(self._ends), f"{count:,} numbers"

    def _translate(self, record: Section, scale: Section | None, stored: Stored | None) -> None:
        kind, bottoms = kind_of(record), record.texts("bottom")
        if kind.endswith("loss") or kind == "accuracy":
            self.assembly.note("losses and accuracies are left out; what they read are the outputs")
            return
        if kind not in RULES:
            raise FormatError("no layer does what it does")
        if unknown := [blob for blob in bottoms if blob not in self._blobs]:
            raise FormatError(f"it reads `{unknown[0]}`, which no layer before it gives")
        inputs = [self._blobs[blob] for blob in bottoms]
        layer = CaffeLayer(self.assembly, record, scale, inputs, stored, self._owners)
        self._blobs |= layer.results(RULES[kind])
        self._ends = [blob for blob in self._ends if blob not in bottoms + layer.tops] + layer.tops

    def _outputs(self, blobs: Sequence[str]) -> list[Output]:
        names = [identifier(blob) for blob in blobs] if blobs[1:] else ["output"]
        names = [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]
        return [Output(name, self._blobs[blob]) for name, blob in zip(names, blobs, strict=True)]


def _runs(layer: Section) -> bool:
    """Whether it is part of the net in the test phase, with no stage named."""

    def holds(rule: Section) -> bool:
        levels = rule.integer("min_level", 0) <= 0 <= rule.integer("max_level", 0)
        return rule.text("phase", "TEST") in ("TEST", "1") and "stage" not in rule and levels

    included = layer.records("include")
    return any(map(holds, included)) if included else not any(map(holds, layer.records("exclude")))


def _modules(layers: Sequence[Section]) -> dict[Section, str]:
    """The layers whose names put them in a block, as from `fire2/squeeze` to `fire2/concat`."""
    joins = [layer.text("name") for layer in layers if kind_of(layer) == "concat"]
    stems = sorted({name.partition("/")[0] for name in joins if "/" in name[1:]}, key=len)
    return {
        layer: stem
        for stem in stems
        for layer in layers
        if layer.text("name").startswith((f"{stem}/", f"{stem}_"))
    }


def _merged(layers: Sequence[Section]) -> list[tuple[Section, Section | None]]:
    """Each layer, and with a `BatchNorm` the `Scale` that holds its weight and bias."""
    pairs: list[tuple[Section, Section | None]] = []
    for index, layer in enumerate(layers):
        if pairs and pairs[-1][1] is None and _scales(layer, pairs[-1][0], layers[index + 1 :]):
            pairs[-1] = pairs[-1][0], layer
        else:
            pairs.append((layer, None))
    return pairs


def _scales(layer: Section, norm: Section, later: Sequence[Section]) -> bool:
    settings, blobs = layer.record("scale_param"), layer.texts("bottom")
    if (kind_of(norm), kind_of(layer)) != ("batchnorm", "scale") or norm.texts("top") != blobs:
        return False
    is_read_again = layer.texts("top") != blobs and any(
        blobs[0] in x.texts("bottom") for x in later
    )
    by_channel = settings.integer("axis", 1) == settings.integer("num_axes", 1) == 1
    return by_channel and settings.flag("bias_term") and not is_read_again


def _input_shapes(net: Section, sources: Sequence[Section], given: object) -> Mapping[str, Shape]:
    """By blob. Inputs are declared at the top, by `Input` layers or by layers that read data."""
    names, sizes = net.texts("input"), net.integers("input_dim")
    shapes = [shape.integers("dim") for shape in net.records("input_shape")]
    shapes += [sizes[start : start + 4] for start in range(0, len(sizes), 4)]
    declared = dict(zip(names, shapes + [[]] * len(names), strict=False))
    for layer in sources:
        own = [shape.integers("dim") for shape in layer.record("input_param").records("shape")]
        tops = layer.texts("top")[: None if own else 1]  # The second of a data layer is the label.
        declared |= zip(tops, own * len(tops) or [[]], strict=False)
    if not declared:
        raise FormatError('it has no input; add `input: "data"` at its top', 1)
    if given is None and all(declared.values()):
        for name, (_, *shape) in declared.items():
            if not 1 <= len(shape) <= MAX_AXES or min(shape) < 1:
                raise FormatError(f"the input `{name}` can't have the shape {shape}", 1)
        return {name: tuple(shape[1:]) for name, shape in declared.items()}
    chosen = given_shapes(given, [*declared])
    if len(chosen) != len(declared):
        raise ArchspecError(f"the net's inputs are {listing([*declared])}")
    return dict(zip(declared, chosen.values(), strict=True))
