"""Drawing an evaluation: a confusion matrix, masks over their pictures, or the like."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from archspec.data.encoding import class_colours
from archspec.data.pictures import WHITE, Picture
from archspec.data.placement import NOTHING
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.evaluation import Evaluation
from archspec.runtime.scoring import shown
from archspec.support.extras import require
from archspec.support.files import claim, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = ".png", ".svg", ".pdf"
_MOST_CLASSES, _MOST_COLUMNS, _SAMPLES_SHOWN = 30, 6, 6
_LONGEST_LABEL = 24


def claim_figure(path: Path, force: bool) -> None:
    """Refuse now whatever would stop the figure from being written."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ArchspecError(f"the figure goes to a .png, .svg or .pdf file, not `{path}`")
    require("matplotlib", "train")
    claim(path, [], force)


def draw_evaluation(evaluation: Evaluation, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):  # Labels stay text.
        figure = Figure(layout="constrained")
        _DRAWINGS[evaluation.score.task.name](figure, evaluation)
        with replacing(path) as (draft,):
            figure.savefig(draft, dpi=120)


def _confusion_matrix(figure: "Figure", evaluation: Evaluation) -> None:
    """Of many classes, those with the most mistakes."""
    labels = evaluation.score.task.labels
    true, predicted = evaluation.score.outcomes[:, :2].astype(int).T
    wrong = np.concatenate([true[true != predicted], predicted[true != predicted]])
    mistakes = np.bincount(wrong, minlength=len(labels))
    classes = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = np.array([np.bincount(predicted[true == n], minlength=len(labels)) for n in classes])
    shares = counts[:, classes] / counts.sum(1, keepdims=True).clip(1)
    figure.set_size_inches((3 + 0.45 * len(classes), 2.5 + 0.45 * len(classes)))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts[:, classes]):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count or ""), ha="center", va="center", color=colour, size=8)
    names = [labels[number][:_LONGEST_LABEL] for number in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")


def _average_precisions(figure: "Figure", evaluation: Evaluation) -> None:
    """Of many labels, the weakest."""
    rows = evaluation.score.task.class_rows(evaluation.score.outcomes)
    scored = [(row["average_precision"], str(row["label"])) for row in rows if row["count"]]
    values, labels = zip(*sorted(scored)[:_MOST_CLASSES], strict=True)
    figure.set_size_inches((7, 1.2 + 0.3 * len(labels)))
    axes = figure.subplots()
    bars = axes.barh(range(len(labels)), values, tick_label=[x[:_LONGEST_LABEL] for x in labels])
    axes.bar_label(bars, [shown("average_precision", value) for value in values], padding=3)
    axes.set(xlabel="average precision", xlim=(0, 1.1))


def _predicted_against_true(figure: "Figure", evaluation: Evaluation) -> None:
    labels = evaluation.score.task.labels[:_MOST_COLUMNS]
    truths, predictions = np.split(evaluation.score.outcomes.T, 2)
    figure.set_size_inches((3.8 * len(labels), 3.8))
    for index, axes in enumerate(figure.subplots(1, len(labels), squeeze=False)[0]):
        axes.plot(truths[index], predictions[index], ".", alpha=0.5)
        axes.axline((truths[index].mean(),) * 2, slope=1, color="black", linewidth=0.8)
        axes.set(title=labels[index], xlabel="true", ylabel="predicted")


def _maps(figure: "Figure", evaluation: Evaluation) -> None:
    """Samples from the worst to the best, each with its truth and what the model gave."""
    score, reader, predictor = evaluation.score, evaluation.reader, evaluation.predictor
    order = score.worst(len(score.outcomes))
    places = np.linspace(0, len(order) - 1, min(len(order), _SAMPLES_SHOWN)).round().astype(int)
    figure.set_size_inches((2.4 * len(places) + 0.4, 7.6))
    grid = figure.subplots(3, len(places), squeeze=False)
    for column, index in zip(grid.T, (order[place] for place in places), strict=True):
        example = evaluation.examples[index]
        item, stored = reader.read(example), reader.decode(example)
        sample = reader.sample([item])
        output = predictor.run(sample.inputs, example.name)[0]
        seen = score.task.model_input(stored).levels() if isinstance(stored, Picture) else stored
        _show(column[0], seen)
        if score.task.name == "segment":
            _show(column[1], seen, item.truth)
            _show(column[2], seen, predictor.class_map(sample, output))
        else:
            restored = predictor.restored(sample, output)
            _show(column[1], item.truth)
            _show(column[2], restored * WHITE if item.picture_size else restored, like=item.truth)
        name = example.name[-_LONGEST_LABEL:]
        column[0].set_title(f"{name}\n{score.task.verdict(score.outcomes[index])}", size=9)
    for axes, row in zip(grid[:, 0], ("input", "true", "predicted"), strict=True):
        axes.set_ylabel(row)


def _show(
    axes: Any, values: np.ndarray, classes: np.ndarray | None = None, like: np.ndarray | None = None
) -> None:
    """A signal as a curve, a picture, or a volume's middle slice, with any classes over it.

    All but bytes are stretched to their own range, or to that of what they are `like`.
    """
    like = values if like is None else like
    low, high = (0, WHITE) if like.dtype == np.uint8 else (like.min(), like.max())
    overlay = None
    if classes is not None:
        opacity = np.where((classes == 0) | (classes == NOTHING), 0, 130)
        overlay = np.concatenate([class_colours()[classes % WHITE], opacity[..., None]], -1)
    axes.set(xticks=[], yticks=[])
    if values.ndim == 2:
        axes.plot(values, linewidth=0.8)
        if overlay is not None:
            axes.imshow(overlay[None], aspect="auto", extent=(0, len(values), low, high))
        return
    middle = len(values) // 2 if values.ndim == 4 else slice(None)
    picture = np.nan_to_num((values[middle] - low) / ((high - low) or 1)).clip(0, 1)
    axes.imshow(picture[..., :3] if picture.shape[-1] > 2 else picture[..., [0, 0, 0]])
    if overlay is not None:
        axes.imshow(overlay[middle], interpolation="nearest")


_DRAWINGS: dict[str, Callable[["Figure", Evaluation], None]] = {
    "classify": _confusion_matrix,
    "multilabel": _average_precisions,
    "regress": _predicted_against_true,
    "segment": _maps,
    "restore": _maps,
}
