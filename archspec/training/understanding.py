"""Understanding a run's data: its task, the network's size for it, and how inputs are prepared."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

from archspec.analysis.probabilities import distribution_of
from archspec.data.examples import DataOptions, Part, recorded_columns
from archspec.data.layouts import DataSet
from archspec.data.pictures import kept_share
from archspec.data.ports import ports_of
from archspec.diagnostics.errors import ArchspecError
from archspec.ir import preprocess
from archspec.ir.preprocess import Preprocess, Processing
from archspec.network import Network
from archspec.runtime.backends import graph_backend
from archspec.runtime.items import ItemReader
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks.base import Context, Task
from archspec.runtime.tasks.choice import task_for
from archspec.runtime.tiles import sizing_of
from archspec.support.display import Display, SilentDisplay
from archspec.support.memo import Memo
from archspec.training.dataset import Dataset
from archspec.training.request import TrainingRequest
from archspec.training.starting_point import with_classes

_LEAST_KEPT_SHARE = 0.5


class Understanding(NamedTuple):
    """The task, the parts for training and validation, and the network with outputs to suit."""

    task: Task
    parts: list[Part]
    network: Network

    @property
    def needs(self) -> Hashable:
        """Equal for networks that take the same data in the same form."""
        predictor = described(self.network, Processing(task=self.task.name))
        scale = predictor.scale if self.task.gives_maps else None
        ports = *predictor.reader.ports, predictor.outputs[0]
        return self.task.name, self.task.labels, ports, predictor.keeps_own_size, scale


def understand(
    request: TrainingRequest,
    stated: preprocess.Task | None,
    labels: tuple[str, ...],
    training: Mapping[str, object],
    memo: Memo,
) -> Understanding:
    """`labels` and `training` are what the spec or the starting weights know."""
    network, graph = request.network, request.network.graph
    inputs, (output, *_) = ports_of(graph)
    if len(inputs) > 1:
        raise ArchspecError(
            f"`{graph.name}` takes {', '.join(map(str, inputs))}, and a data set gives one input; "
            "train it in a loop of your own"
        )
    options = request.data_options._replace(signal=recorded_columns(training, "signal"))
    prefer_table = stated in ("multilabel", "regress")
    parts = memo.once(prefer_table, _parts_of, request.data, options, prefer_table)
    context = Context(
        request.data_options,
        labels,
        output.outputs_a_position,
        output.channels_last,
        described(network, Processing(task="restore")).scale,
        training,
        is_chosen=bool(request.task),
        is_trained=False,
    )
    form = distribution_of(graph, graph.eval_outputs[0].node)
    question = stated, labels, output, form, context.scale
    task = memo.once(question, task_for, stated, parts, output, form, context)
    if not task.takes_outputs(context.outputs):
        network = with_classes(network, len(task.labels))
    advice = (
        f"; add `params: {{classes: {len(task.labels)}}}` to the spec, and give its last layer "
        "`out: $classes`"
    )
    task.require_outputs(ports_of(network.graph)[1][0].outputs_a_position, advice)
    return Understanding(task, parts, network)


def _parts_of(path: Path, options: DataOptions, prefer_table: bool) -> list[Part]:
    """The part to train on, and then any for validation."""
    data = DataSet(path, options, prefer_table=prefer_table)
    if not (first := data.part("train")):
        raise ArchspecError(f"`{path}` has nothing to train on, only val/ or test/")
    return [first, *filter(None, [data.part("val")])]


def described(network: Network, processing: Processing) -> Predictor:
    """A predictor that tells what the network takes and gives, and can't be run."""
    sizing = sizing_of(network.graph) if processing.task == "restore" else None
    return Predictor(graph_backend(network.graph, list, sizing), processing)


def read_dataset(understood: Understanding, stated: Preprocess | None, display: Display) -> Dataset:
    reader = described(understood.network, Processing(stated, task=understood.task.name)).reader
    # Rows of bytes are pictures wherever the input is one.
    return Dataset(
        ItemReader(reader._replace(is_stated=True), understood.task), understood.parts, display
    )


def read_whole_pictures(
    understood: Understanding, stated: Preprocess | None, is_own: bool, display: Display
) -> tuple[Dataset, Preprocess]:
    """The data, prepared so that no picture loses most of its area to a default crop.

    `stated` is no default if it `is_own` to the spec. Where nothing says how, pictures are
    stretched.
    """
    (source,), _ = ports_of(understood.network.graph)
    size = source.size if len(source.shape) == 3 else None
    preprocess = stated or Preprocess()
    stretching = preprocess.model_copy(update={"resize": size, "crop": None})
    if understood.task.gives_maps or not size:
        stretching = preprocess.at_own_size()  # For a map, that is the default.
    if not (preprocess.resize or preprocess.crop or preprocess.pad):
        return read_dataset(understood, stretching, display), stretching
    dataset = read_dataset(understood, preprocess, display)
    used, sizes = dataset.reader.reader.preprocess, {x.picture_size for x in dataset.entries}
    least = min((kept_share(own, used) for own in sizes if own and used), default=1)
    if least >= _LEAST_KEPT_SHARE:
        return dataset, preprocess
    if is_own:
        display.warn(
            f"the spec's `preprocess` keeps only {least:.0%} of some pictures; to keep all, write "
            "`pad: true` or `resize: [height, width]`"
        )
        return dataset, preprocess
    display.say(
        f"the weights' own crop would keep only {least:.0%} of some pictures, so they are stretched"
    )
    return read_dataset(understood, stretching, SilentDisplay()), stretching
