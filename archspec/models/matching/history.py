"""What stays true of a training run's record (`Record.training`) when its weights move on.

the weights are                 its `split`                          its `score`
as the run left them            stays                                stays
loaded in part, or resized      stays: they have seen those samples  goes
changed in Python               stays, but is no longer complete     goes
"""

from collections.abc import Mapping, Sequence

from archspec.weights.drawn import are_unchanged
from archspec.weights.record import Record
from archspec.weights.tensors import Tensors

TrainingRun = Mapping[str, object]


def current_training(record: Record, tensors: Tensors) -> TrainingRun | None:
    """What a record says of the training of these tensors, which may have changed since."""
    if not (record.training and record.scored) or are_unchanged(record.scored, tensors):
        return record.training
    training = {name: value for name, value in record.training.items() if name != "score"}
    if isinstance(split := training.get("split"), Mapping):
        training["split"] = {**split, "complete": False}
    return training


def samples_seen(runs: Sequence[TrainingRun | None]) -> TrainingRun | None:
    """The record for weights that were put together from those of these runs."""
    if not any(run and "split" in run for run in runs):
        return None
    from archspec.data.splits import SplitRecord

    splits = [SplitRecord.of_training(run) or SplitRecord(is_complete=False) for run in runs]
    return {"split": SplitRecord.joined(splits).to_json()}
