"""A class for each position of a sample."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from archspec.data.examples import Example, Part
from archspec.data.files import Unreadable, some_of
from archspec.data.masks import MaskMeaning, Survey, decide_meaning, survey
from archspec.data.pictures import Picture
from archspec.data.placement import NOTHING
from archspec.data.samples import Sample
from archspec.diagnostics.errors import ArchspecError
from archspec.ops.shapes import show
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks.base import ClassRow, Context, Task, ratio
from archspec.runtime.tasks.labels import listed_labels
from archspec.support.threads import in_threads


class Segment(Task):
    """A truth is the mask at the sample's own size, with `NOTHING` where it is ignored.

    An outcome counts positions for each class: those that have it, those taken for it, and those
    rightly so. Last come the marked positions that the network's map doesn't reach.
    """

    name = "segment"
    main_metric = "mean_iou"
    gives_maps = True

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        super().__init__(parts, context)
        examples = (example for part in parts for example in part.examples)
        surveys = list(filter(None, in_threads(_survey_of, examples)))
        if not surveys:
            raise ArchspecError(f"no mask in `{parts[0].place}` can be read")
        self.masks = _meaning(surveys, context)
        known, names = context.labels, self.masks.names()
        if len(known) == 1 and len(names) == 2:  # One score for two classes.
            known = "background", *known
        if context.is_trained and len(names) > max(context.outputs, 2):
            raise ArchspecError(
                f"the masks have {len(names)} classes ({self.masks.description}), but the model "
                f"has {max(context.outputs, 2)}; say what they mean with --masks"
            )
        if context.is_trained:
            count = max(context.outputs, 2)
            self.labels = known if len(known) == count else tuple(map(str, range(count)))
        else:
            # Numbers say nothing against names, unless those came with weights for other masks.
            is_named = len(known) == len(names) or (
                len(known) > len(names) and not context.training
            )
            are_other_colours = self.masks.reading == "colours" and all(
                label.startswith("#") for label in known
            )
            self.labels = known if is_named and not are_other_colours else names

    def description(self) -> list[str]:
        return [f"masks: {self.masks.description}", listed_labels("classes", self.labels)]

    def to_record(self) -> dict[str, object]:
        reading, classes, description, ignored = self.masks
        return {"masks": [reading, [*map(list, classes.items())], description, list(ignored)]}

    def takes_outputs(self, count: int) -> bool:
        return max(count, 2) == len(self.labels)

    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        assert example.partner
        mask = self.masks.read(example.partner)
        if [size for size in mask.shape if size > 1] != [size for size in sizes if size > 1]:
            raise ArchspecError(
                f"`{example.partner}` is {show(mask.shape)}, but `{example.name}` is "
                f"{show(tuple(sizes))}; a mask must have its sample's size"
            )
        return np.asarray(mask.reshape(sizes))

    def strata(self, truth: np.ndarray) -> frozenset[Hashable]:
        return frozenset(np.flatnonzero(np.bincount(truth.ravel() - NOTHING)).tolist())

    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        predicted, is_marked = predictor.class_map(sample, output), truth != NOTHING
        is_scored = is_marked & (predicted != NOTHING)
        true, taken = truth[is_scored], predicted[is_scored]
        counts = [
            np.bincount(each, minlength=len(self.labels))
            for each in (true, taken, true[true == taken])
        ]
        beyond = np.array([is_marked.sum() - is_scored.sum()])
        outcome: np.ndarray = np.concatenate([*counts, beyond]).astype(float)
        return outcome

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        return {"mean_iou": float(_mean_iou(outcomes.sum(0, keepdims=True))[0])}

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        return np.asarray(np.nan_to_num(1 - _mean_iou(outcomes)))

    def verdict(self, outcome: np.ndarray) -> str:
        return f"mean IoU {_mean_iou(outcome[None])[0]:.3f}"

    def class_rows(self, outcomes: np.ndarray) -> list[ClassRow]:
        totals = np.split(outcomes.sum(0)[:-1], 3)
        return [
            {
                "label": label,
                "count": int(count),
                "precision": ratio(right, taken),
                "recall": ratio(right, count),
                "iou": ratio(right, count + taken - right),
            }
            for label, count, taken, right in zip(self.labels, *totals, strict=True)
        ]

    def remarks(self, outcomes: np.ndarray) -> list[str]:
        left, scored = outcomes[:, -1].sum(), outcomes[:, : len(self.labels)].sum()
        if not left:
            return []
        return [f"{left / (left + scored):.1%} of the masks lie beyond the map, and aren't scored"]


def _mean_iou(outcomes: np.ndarray) -> np.ndarray:
    """For each row, over the classes that it has or that were found in it; NaN without any."""
    counts, taken, right = np.split(outcomes[:, :-1], 3, axis=1)
    unions = counts + taken - right
    with np.errstate(invalid="ignore"):
        return np.asarray((right / unions.clip(1)).sum(1) / (unions > 0).sum(1))


def _survey_of(example: Example) -> Survey | None:
    """An unreadable mask is reported later, with its sample."""
    assert example.partner
    with suppress(Unreadable):
        return survey(example.partner)
    return None


def _meaning(surveys: Sequence[Survey], context: Context) -> MaskMeaning:
    """What a model's own masks meant holds for these too, if they have no other values."""
    recorded, earlier = context.training.get("masks"), None
    if isinstance(recorded, list) and not context.options.masks:
        try:
            reading, classes, description, ignored = recorded
            earlier = MaskMeaning(reading, dict(classes), description, ignored)
        except (TypeError, ValueError):
            raise ArchspecError("the model's record of its masks is damaged") from None
        if earlier.suits(surveys):
            return earlier
    meaning = decide_meaning(surveys, context.options.masks, len(context.labels))
    if context.is_trained and meaning.reading == "colours" and not context.options.masks:
        _require_the_models_colours(meaning, earlier, context)
    return meaning


def _require_the_models_colours(
    meaning: MaskMeaning, earlier: MaskMeaning | None, context: Context
) -> None:
    """Colours are numbered in their order, so one more or less would shift the classes."""
    if earlier and earlier.reading == "colours":
        own = f"was trained on {some_of(earlier.names(), 8)}"
    elif meaning.class_count != max(context.outputs, 2):
        own = f"has {max(context.outputs, 2)} classes"
    else:
        return
    raise ArchspecError(
        f"the masks have the colours {some_of(meaning.names(), 8)}, but the model {own}; list the "
        "colour of each of its classes with --masks, and other colours are ignored"
    )
