"""Writing a model's insides for one sample: as the page, or as the best class's heat map."""

from collections.abc import Sequence
from io import BytesIO
from math import ceil
from pathlib import Path

import torch
from torch import Tensor

from archspec.data.files import input_files
from archspec.data.ports import is_scores
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.record import Diagnostic
from archspec.ir.graph import Graph, Node
from archspec.models.opening import LoadedModel
from archspec.reports.page import page, require_room
from archspec.reports.subject import Subject, subject_of
from archspec.runtime.insides.canvas import Canvas, canvas_of, scaled
from archspec.runtime.insides.grad_cam import explaining_layer, heat_maps
from archspec.runtime.insides.maps import Maps
from archspec.runtime.insides.sheets import (
    Json,
    allowance,
    curves_of,
    data_url,
    filters_of,
    histogram_of,
    sheet_of,
)
from archspec.runtime.insides.trial import Trial, trial_of
from archspec.runtime.probe import layer_modules, probe
from archspec.support.files import claim, replacing

_TOP_CLASSES = 5
_PICTURE_SIDE = 512
"""The longer side of the page's pictures, and the least of a heat map alone."""
_MOST_CURVES = 8
_MOST_POSITIONS = 256
"""Along one axis, those that can be pointed at."""


class InsidesWriter:
    """Writes an `.html` or a `.png` file for the first sample of `files`.

    What can't be written is refused at once, before anything runs.
    """

    def __init__(
        self, model: LoadedModel, files: Sequence[Path], path: Path, *, force: bool = False
    ) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".html", ".htm", ".png"):
            raise ArchspecError(
                f"`{path}` must end in .html, for the page, or .png, for a heat map"
            )
        if not files:
            raise ArchspecError(f"name a picture or an array, whose insides `{path}` is to show")
        samples = input_files(files)
        self._model, self._file, self._path = model, samples[0], path
        self._maps = Maps(model.network.graph)
        self._is_page = suffix != ".png"
        if not self._is_page and (reason := _why_no_heat(model.network.graph, self._maps)):
            raise ArchspecError(
                f"there is no heat map, as {reason}; name an .html file to see its layers"
            )
        claim(path, [*samples, *model.network.files], force)

    @torch.inference_mode(False)
    def write(self, diagnostics: Sequence[Diagnostic] = ()) -> str:
        """Says what the file shows. A page lists these `diagnostics` along with the spec's own."""
        model, trial = self._model, trial_of(self._model, self._file)
        if self._is_page:
            subject = _subject(model, diagnostics)
            require_room(subject)
            insides = _insides(trial, self._maps, model.training)
            content, what = page(subject, insides=insides), "the insides"
        else:
            content, what = _heat_map(trial, self._maps)
        with replacing(self._path) as (draft,):
            draft.write_bytes(content)
        name = f"{trial.file}[0]" if trial.sample.is_batch else trial.file
        weights = "" if model.training == "trained" else f"; the weights are {model.training}"
        return f"{what} for {name}{weights}"


def _subject(model: LoadedModel, diagnostics: Sequence[Diagnostic]) -> Subject:
    network = model.network
    subject = subject_of(network.record.draft()) if network.record else Subject(network.graph)
    shown = {(each.code, each.message) for each in subject.diagnostics}
    more = [each for each in diagnostics if (each.code, each.message) not in shown]
    return subject._replace(diagnostics=[*subject.diagnostics, *more])


def _heat_map(trial: Trial, maps: Maps) -> tuple[bytes, str]:
    """The best class's heat map over the sample, and a few words on it."""
    best, layer = trial.best_classes(1), explaining_layer(trial.graph, maps)
    assert layer
    canvas, (guess,) = canvas_of(trial), best.values()
    (heat,) = heat_maps(trial, maps, layer, list(best))
    is_small = canvas.picture and max(canvas.picture.size) < _PICTURE_SIDE
    image = canvas.with_heat(heat, maps.coverage(layer), _PICTURE_SIDE if is_small else None)
    image.save(file := BytesIO(), "PNG")
    return file.getvalue(), f"Grad-CAM of {guess.label} ({guess.figure}) at {layer.path}"


def _why_no_heat(graph: Graph, maps: Maps) -> str | None:
    if not is_scores(graph.eval_outputs[0].node.type.stored):
        return "the model's output is a map, and no score for the whole sample"
    can_be_drawn = 2 <= len(graph.inputs[0].shape) <= 4
    if not (can_be_drawn and explaining_layer(graph, maps)):
        return "the model has no weighted layer whose positions lie over the input"
    return None


def _insides(trial: Trial, maps: Maps, training: str) -> Json:
    """What the page's scripts know of the insides. Layers are numbered as the graph's nodes are."""
    canvas = canvas_of(trial)
    return {
        "file": trial.file.name + ("[0]" if trial.sample.is_batch else ""),
        "training": training,
        "sample": _sample(canvas),
        "layers": _layers(trial, maps),
        **_classes(trial, maps, canvas),
    }


def _sample(canvas: Canvas) -> Json:
    facts: Json = {"cuts": [cut._asdict() for cut in canvas.cuts]}
    if canvas.picture:
        picture = scaled(canvas.picture, _PICTURE_SIDE)
        return facts | {"image": data_url(picture, "JPEG"), "sizes": picture.size[::-1]}
    if canvas.values.ndim == 2:
        return facts | curves_of(torch.from_numpy(canvas.values[:_MOST_CURVES]))
    return facts


def _classes(trial: Trial, maps: Maps, canvas: Canvas) -> Json:
    best, layer = trial.best_classes(_TOP_CLASSES), explaining_layer(trial.graph, maps)
    classes: list[Json] = [guess._asdict() for guess in best.values()]
    if reason := _why_no_heat(trial.graph, maps):
        return {"classes": classes, "whyNoHeat": reason}
    assert layer
    for facts, heat in zip(classes, heat_maps(trial, maps, layer, list(best)), strict=True):
        image = canvas.with_heat(heat, maps.coverage(layer), _PICTURE_SIDE)
        facts |= {"image": data_url(image, "JPEG"), "isFlat": not heat.any()}
    return {"classes": classes, "heatLayer": layer.index}


def _layers(trial: Trial, maps: Maps) -> dict[int, Json]:
    """Each value of eval mode, summed up as soon as it is computed."""
    graph, layers = trial.graph, {}
    pixels = allowance([(*node.shape[:1], *maps.sizes(node)) for node in graph.eval_nodes])

    def describe(node: Node, value: Tensor) -> None:
        sizes, values = maps.sizes(node), maps.as_map(node, value[0])
        steps = [ceil(size / _MOST_POSITIONS) for size in sizes]
        layers[node.index] = {
            "sizes": sizes,
            "channelCount": len(values),
            "sheet": sheet_of(values, pixels),
            "histogram": histogram_of(value),
            "steps": steps,
            "sees": _seen(node, maps, steps),
        }

    probe(graph, trial.module, trial.inputs, describe)
    modules = layer_modules(graph, trial.module)
    for node in _first_convs(graph):
        layers[node.index]["filters"] = filters_of(modules[node].weight)  # type: ignore[arg-type]
    return layers


def _seen(node: Node, maps: Maps, steps: Sequence[int]) -> list[list[tuple[int, int]]] | None:
    """For each axis, what the positions at these steps see; one interval if all see the same."""
    if not maps.has_known_fields(node):
        return None
    field = maps.fields[node]
    if field.is_shared:
        return [field.intervals(axis, [0]) for axis in range(len(field.axes))]
    axes = enumerate(zip(maps.sizes(node), steps, strict=True))
    return [field.intervals(axis, range(0, size, step)) for axis, (size, step) in axes]


def _first_convs(graph: Graph) -> list[Node]:
    """The convs with no other conv or linear layer between an input and them."""
    raw, convs = set(graph.inputs), []
    for node in graph.eval_nodes:
        if not node.inputs or not raw.issuperset(node.inputs):
            continue
        if node.op.keyword == "conv":
            convs.append(node)
        elif not node.macs:
            raw.add(node)
    return convs
