"""A run's files: the best model, and the checkpoint from which the run can go on."""

from collections.abc import Sequence
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.support.files import claim, refuse_inputs, replacing
from archspec.training.progress import Progress, is_checkpoint
from archspec.training.request import TrainingRequest
from archspec.training.summary import are_our_curves
from archspec.weights.checkpoints import from_mapping
from archspec.weights.record import read_record
from archspec.weights.saving import save_model

START_AFRESH = "start afresh with --force in place of --resume"


def claim_files(request: TrainingRequest, inputs: Sequence[object]) -> None:
    """Refuse now whatever would stop a new run from saving its first epoch."""
    for path in request.output, request.checkpoint, request.curves:
        refuse_inputs(path, inputs)
    if request.output.exists() and request.checkpoint.exists() and not request.force:
        raise ArchspecError(
            f"`{request.output}` already exists; go on training it with --resume, "
            "name another file, or replace it with --force"
        )
    claim(request.output, [], request.force)
    claim(request.checkpoint, [], request.force, is_checkpoint)  # Its model is gone.
    claim(request.curves, [], request.force, are_our_curves)
    with replacing(request.output):
        pass


def save_epoch(request: TrainingRequest, graph: Graph, progress: Progress) -> None:
    """A kill between the two files loses nothing, as `restore_model` writes the second again."""
    progress.save(request.checkpoint)
    _save_if_best(request.output, graph, progress)


def load_checkpoint(request: TrainingRequest) -> Progress | None:
    """None where a run was stopped before it had saved anything."""
    if request.checkpoint.exists():
        return Progress.load(request.checkpoint)
    if request.output.exists():
        raise ArchspecError(
            f"there is no `{request.checkpoint}` to go on from; to fine-tune "
            f"`{request.output}`, give it as --weights and name another file"
        )
    return None


def restore_model(request: TrainingRequest, graph: Graph, progress: Progress) -> None:
    """See to it that the output holds a resumed run's best epoch, and no other model is lost."""

    def is_this_runs(path: Path) -> bool:
        """Its score may be that of the best epoch before this."""
        record = read_record(path)
        if record is None or not record.has_same_spec(progress.record):
            return False
        splits = [(each.training or {}).get("split") for each in (record, progress.record)]
        return record.processing[:2] == progress.record.processing[:2] and splits[0] in (
            None,
            splits[1],
        )

    claim(request.output, [], request.force, is_this_runs)
    claim(request.curves, [], request.force, are_our_curves)
    _save_if_best(request.output, graph, progress)
    if not (request.output.exists() and is_this_runs(request.output)):
        raise ArchspecError(
            f"`{request.output}` no longer holds this run's best epoch, {progress.best}; "
            f"put that file back, or {START_AFRESH}"
        )


def _save_if_best(path: Path, graph: Graph, progress: Progress) -> None:
    if progress.last_is_best:
        with replacing(path) as (draft,):
            save_model(draft, progress.record, graph, from_mapping(progress.model, "the module"))
