"""A Caffe `.prototxt` as a graph: which layers a deployed net has, their wiring and weights."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from math import prod
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.formats.assembly import Assembly, identifier
from archspec.importers.formats.caffe_layer import PHASES, CaffeLayer, Sharing, Stored, kind_of
from archspec.importers.formats.caffe_types import RULES
from archspec.importers.formats.caffemodel import read_caffemodel
from archspec.importers.formats.records import FormatError, Section, read_prototxt
from archspec.importers.input_shapes import given_shapes
from archspec.importers.results import listing
from archspec.ir.graph import Node, Output
from archspec.ops.shapes import MAX_AXES, Shape

_SOLVER_FIELDS = ("net", "train_net", "base_lr")
_NET_FIELDS = (
    *("name", "input", "input_shape", "input_dim", "layer", "layers"),
    *("state", "force_backward", "debug_info"),
)
_CLASS_SCORE_READERS = ("softmaxwithloss", "softmaxloss", "accuracy")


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
        if unknown := [name for name in net.values if name not in _NET_FIELDS]:
            raise FormatError(f"the net's setting `{unknown[0]}` isn't known", 1)
        stages = set(net.record("state").texts("stage"))
        layers = [*net.records("layer"), *net.records("layers")]
        layers = [layer for layer in layers if _runs(layer, stages)]
        if any("transform_param" in layer for layer in layers):
            self.assembly.note(
                "the data layer's `transform_param` is left out: the spec takes what that layer "
                "gave, with its mean subtracted and its scale applied"
            )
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
        self._sharing = Sharing(self._layers)
        self._class_scores: set[Node] = set()

    def read(self, weights: Path | None) -> tuple[list[Output], str]:
        """Add all layers. Gives the outputs, and a summary of what the weights file held."""
        stored = read_caffemodel(weights) if weights else None
        pairs, module_of = _paired_with_scales(self._layers), _block_names(self._layers)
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

    def is_classifier(self, outputs: Sequence[Output]) -> bool:
        """Whether each output is a vector that a softmax gives, or that a softmax loss reads."""
        nodes = [output.node for output in outputs]
        return all(x in self._class_scores and x.shape[0] == prod(x.shape) > 1 for x in nodes)

    def _translate(self, record: Section, scale: Section | None, stored: Stored | None) -> None:
        kind, bottoms = kind_of(record), record.texts("bottom")
        if kind.endswith("loss") or kind == "accuracy":
            self.assembly.note("losses and accuracies are left out; what they read are the outputs")
            if kind in _CLASS_SCORE_READERS and bottoms[0] in self._blobs:
                self._class_scores.add(self._blobs[bottoms[0]])
            return
        if kind not in RULES:
            raise FormatError("no layer does what it does")
        if unknown := [blob for blob in bottoms if blob not in self._blobs]:
            raise FormatError(f"it reads `{unknown[0]}`, which no layer before it gives")
        inputs = [self._blobs[blob] for blob in bottoms]
        layer = CaffeLayer(self.assembly, record, scale, inputs, stored, self._sharing)
        self._blobs |= layer.results(RULES[kind])
        if kind == "softmax" and layer.axis() == 0:
            self._class_scores.update(self._blobs[blob] for blob in layer.tops)
        self._ends = [blob for blob in self._ends if blob not in bottoms + layer.tops] + layer.tops

    def _outputs(self, blobs: Sequence[str]) -> list[Output]:
        names = [identifier(blob) for blob in blobs] if blobs[1:] else ["output"]
        names = [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]
        return [Output(name, self._blobs[blob]) for name, blob in zip(names, blobs, strict=True)]


def _runs(layer: Section, stages: set[str]) -> bool:
    """Whether a layer is part of the net in the test phase, at level 0 and in these stages."""

    def holds(rule: Section) -> bool:
        return (
            rule.choice("phase", PHASES, default=1) == "TEST"
            and rule.integer("min_level", 0) <= 0 <= rule.integer("max_level", 0)
            and stages.issuperset(rule.texts("stage"))
            and stages.isdisjoint(rule.texts("not_stage"))
        )

    included = layer.records("include")
    return any(map(holds, included)) if included else not any(map(holds, layer.records("exclude")))


def _block_names(layers: Sequence[Section]) -> dict[Section, str]:
    """The layers whose names put them in a block, as from `fire2/squeeze` to `fire2/concat`."""
    joins = [layer.text("name") for layer in layers if kind_of(layer) == "concat"]
    stems = sorted({name.partition("/")[0] for name in joins if "/" in name[1:]}, key=len)
    return {
        layer: stem
        for stem in stems
        for layer in layers
        if layer.text("name").startswith((f"{stem}/", f"{stem}_"))
    }


def _paired_with_scales(layers: Sequence[Section]) -> list[tuple[Section, Section | None]]:
    """Each layer, and with a `BatchNorm` the `Scale` that holds its weight and bias."""
    pairs: list[tuple[Section, Section | None]] = []
    for index, layer in enumerate(layers):
        if pairs and pairs[-1][1] is None and _scales(layer, pairs[-1][0], layers[index + 1 :]):
            pairs[-1] = pairs[-1][0], layer
        else:
            pairs.append((layer, None))
    return pairs


def _scales(layer: Section, norm: Section, later: Sequence[Section]) -> bool:
    """Whether `layer` is a `Scale` that can become the weight and the bias of `norm`."""
    settings, blobs = layer.record("scale_param"), layer.texts("bottom")
    if (kind_of(norm), kind_of(layer)) != ("batchnorm", "scale") or norm.texts("top") != blobs:
        return False
    is_read_again = layer.texts("top") != blobs and any(
        blobs[0] in x.texts("bottom") for x in later
    )
    by_channel = settings.integer("axis", 1) == settings.integer("num_axes", 1) == 1
    return by_channel and settings.boolean("bias_term") and not is_read_again


def _input_shapes(net: Section, sources: Sequence[Section], given: object) -> Mapping[str, Shape]:
    """Each input's shape. They are declared at the top, by `Input` layers or by data layers."""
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
