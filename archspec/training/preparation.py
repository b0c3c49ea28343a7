"""Everything that is settled before the first step, for a new run or a resumed one."""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.analysis.coverage import coverage_of
from archspec.data.splits import SplitRecord
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.models import scaling
from archspec.models.opening import LoadedModel
from archspec.network import Network, network_of
from archspec.runtime.evaluation import MAY_HAVE_SEEN
from archspec.support.display import Display
from archspec.support.memo import Memo
from archspec.training import recipe as defaults
from archspec.training.augmentation import BRIGHTNESS, CROP, Augmentation
from archspec.training.dataset import Dataset, Split, split_dataset
from archspec.training.devices import Processes
from archspec.training.invariance import Finding
from archspec.training.old_split import old_split
from archspec.training.progress import Progress
from archspec.training.recipe import Recipe
from archspec.training.refitting import refitted_tensors
from archspec.training.request import TrainingRequest
from archspec.training.saving import START_AFRESH
from archspec.training.standardising import Standardiser, with_layer
from archspec.training.starting_point import (
    given_params,
    head_keys,
    pretrained_keys,
    source_record,
    starting_weights,
)
from archspec.training.tasks import OBJECTIVES
from archspec.training.tasks.base import Objective, Setting
from archspec.training.teacher import Teacher
from archspec.training.understanding import (
    Understanding,
    described,
    read_dataset,
    read_whole_pictures,
    understand,
)
from archspec.weights.record import Record
from archspec.weights.tensors import Tensors

_LEAST_SHARE_TO_FINE_TUNE = 0.5
"""With a smaller share of its parameters given, a network is trained as if from scratch."""


class Plan(NamedTuple):
    """The network as it will be saved, its starting `tensors`, and all else that a run needs.

    `remarks` tell what was chosen.
    """

    network: Network
    tensors: Tensors
    objective: Objective
    held_out: list[int]
    progress: Progress
    teacher: Teacher | None
    remarks: list[str]


class Preparation:
    """Makes a plan. Every process does, and they check that they have the same data."""

    def __init__(
        self, request: TrainingRequest, processes: Processes, display: Display, memo: Memo
    ) -> None:
        self._memo = memo
        self._request, self._processes, self._display = request, processes, display
        self._remarks: list[str] = []
        self._teacher = None if request.teacher is None else Teacher(request.teacher)

    def begin(self) -> Plan:
        request, seed = self._request, self._request.seed or 0
        source = source_record(request.network, request.weights)
        understood, loaded = self._processes.on_each(self._start, source)
        task = understood.task
        stated = loaded.network.processing.preprocess
        spec = understood.network.record
        assert spec
        is_own = spec.spec_processing.preprocess == stated
        reading = understood.needs, stated, is_own
        dataset, preprocess = self._processes.on_each(
            self._memo.once, reading, read_whole_pictures, understood, stated, is_own, self._display
        )
        digest = self._compared(dataset)
        earlier = self._earlier_split(loaded)
        split = self._memo.once(
            (dataset, earlier), split_dataset, dataset, earlier, seed, self._display
        )
        share = given_params(loaded) / max(loaded.network.params, 1)
        is_fine_tuning = share >= _LEAST_SHARE_TO_FINE_TUNE or self._gives_the_body(loaded)
        standardiser = Standardiser(dataset, split.training, self._display)
        keeps_inputs = is_fine_tuning or bool(loaded.report.steps)
        network = standardiser.standardised(loaded, preprocess, keeps_inputs)
        self._remarks += standardiser.remarks
        assert network.record
        record = network.record._replace(
            training={"split": split.record.to_json(), **task.to_record()}
        )
        objective = self._objective(network, dataset, split, request.balance is not False)
        has_grown = is_fine_tuning and share < _LEAST_SHARE_TO_FINE_TUNE and loaded.report.has_grown
        recipe = self._recipe(network.graph, objective, is_fine_tuning, has_grown)
        tensors = refitted_tensors(loaded._replace(network=network), objective, self._display)
        pretrained = pretrained_keys(loaded) if is_fine_tuning else []
        if has_grown:  # Its one rate is already that for fresh layers.
            pretrained = list(network.graph.weights)
        progress = Progress(spec, record, recipe, digest, pretrained, self._teacher_name)
        return Plan(
            network, tensors, objective, split.held_out, progress, self._teacher, self._remarks
        )

    def _start(self, source: Record | None) -> tuple[Understanding, LoadedModel]:
        """The data understood, and the network with the weights that it starts from."""
        request, spec = self._request, self._request.network
        known = source.processing if source else Processing()
        is_same_model = bool(source and spec.record and source.bundle == spec.record.bundle)
        stated = request.task or (known.task if is_same_model else None) or spec.task
        training = (source and source.training) or {}
        labels = spec.processing.labels or known.labels
        understood = understand(request, stated, labels, training, self._memo)
        task, network = understood.task, understood.network
        keeps_head = known.task in (None, task.name) and (
            task.labels == known.labels or not task.labels
        )
        if task.gives_maps and known.task == task.name and not known.labels:
            keeps_head = True
        for name, layer in scaling.scaling_layers(source).items() if source else ():
            if name == scaling.INPUT_SCALE or keeps_head:
                network = with_layer(network, name, layer, self._display)
        loaded = starting_weights(network, request.weights, request.partial, keeps_head)
        if not loaded.report.is_whole:
            self._display.say(str(loaded.report))
        if loaded.tensors:
            given, total = given_params(loaded), network.params
            has_head = head_keys(network.graph) <= loaded.tensors.keys()
            head = "is kept" if has_head else "starts afresh"
            self._remarks.append(
                f"the weights give {given:,} of {total:,} parameters "
                f"({_share(given, total)}); the head {head}"
            )
        return understood, loaded

    @staticmethod
    def _gives_the_body(loaded: LoadedModel) -> bool:
        """Whether only the head is new, however large that is."""
        graph = loaded.network.graph
        body = {key for node in graph.eval_nodes if node.params for key in node.weights}
        given = loaded.tensors.keys() | head_keys(graph)
        return bool(loaded.tensors) and all(
            key in given for key in body if graph.weights[key].role == "parameter"
        )

    def _compared(self, dataset: Dataset) -> str:
        """The data's digest, once all processes are seen to have the same."""
        digests = self._processes.gathered(digest := dataset.digest)
        if len(set(digests)) == 1:
            return digest
        first, *others = self._processes.gathered({x.example.name for x in dataset.entries})
        rank = next(rank for rank, each in enumerate(digests) if each != digests[0])
        odd = sorted(first ^ others[rank - 1])
        detail = f"only one of them has `{odd[0]}`" if odd else "some files or their targets differ"
        raise ArchspecError(
            f"process {rank} has other data than process 0: {detail}. Each machine needs the same "
            "copy, or held-out samples would be trained on"
        )

    def _earlier_split(self, loaded: LoadedModel) -> SplitRecord:
        """What the starting weights and the teacher have seen."""
        earlier = SplitRecord.of_training(loaded.report.training)
        has_learned = bool(loaded.tensors) and loaded.report.origin != "untrained"
        records = [earlier or SplitRecord(is_complete=not has_learned)]
        if self._teacher:
            records.append(self._teacher.split or SplitRecord(is_complete=False))
        joined = SplitRecord.joined(records)
        if not joined.is_complete:
            self._remarks.append(MAY_HAVE_SEEN)
        return joined

    def _objective(
        self, network: Network, dataset: Dataset, split: Split, balance: bool
    ) -> Objective:
        graph = network.graph
        predictor = described(network, network.processing)
        coverage = coverage_of(graph, graph.eval_outputs[0].node)
        setting = Setting(
            dataset, split.training, predictor, graph.inputs[0].shape[1:], coverage, balance
        )
        return OBJECTIVES[dataset.reader.task.name](setting)

    def _recipe(
        self, graph: Graph, objective: Objective, is_fine_tuning: bool, has_grown: bool
    ) -> Recipe:
        request, processes, count = self._request, self._processes, len(objective.epoch())
        batch = request.batch or defaults.default_batch(count, processes.count)
        steps = defaults.steps_an_epoch(count, batch, processes.count)
        epochs = request.epochs or defaults.default_epochs(steps, is_fine_tuning)
        factor = defaults.GROWN_RATE_FACTOR if has_grown else 1
        rate = request.rate or factor * defaults.default_rate(graph, is_fine_tuning)
        augmentation, remark = processes.on_first(self._augmentation, graph, objective, epochs)
        self._remarks.append(f"augmentation: {augmentation}{remark}")
        return Recipe(
            epochs,
            batch,
            rate,
            request.seed or 0,
            augmentation,
            objective.setting.balance,
            request.precision or processes.default_precision(graph, objective.is_sensitive),
            muon=has_grown or not is_fine_tuning,
            weight_decay=defaults.default_weight_decay(rate, epochs * steps, is_fine_tuning),
        )

    def _augmentation(
        self, graph: Graph, objective: Objective, epochs: int
    ) -> tuple[Augmentation, str]:
        """What to use, and a remark on why."""
        if (words := self._request.augment) is not None:
            return _as_asked(words), ""
        source = graph.inputs[0].type
        if source.dtype != "float" or not 1 <= len(source.shape[1:]) <= 3:
            return Augmentation(), ""
        own = [node.op.keyword for node in graph.layers if node.op.keyword.startswith("random_")]
        try_flip = "random_flip" not in own
        probed = objective.setting.dataset, try_flip
        augmentation, reasons = self._memo.once(probed, _harmless, objective, try_flip)
        besides = f", besides the spec's {' and '.join(dict.fromkeys(own))}" if own else ""
        why = f" ({'; '.join(reasons)})" if reasons else ""
        remark = f"{besides}{why}; --augment overrides that"
        return defaults.for_its_length(augmentation, epochs), remark

    @property
    def _teacher_name(self) -> str | None:
        return self._teacher.name if self._teacher else None

    def resume(self, progress: Progress) -> Plan:
        request, record, recipe = self._request, progress.record, progress.recipe

        def require(same: object, otherwise: str) -> None:
            if not same:
                raise ArchspecError(
                    f"`{request.checkpoint}` is from a run with {otherwise}, so it can't go on; "
                    f"name another file, or {START_AFRESH}"
                )

        preprocess, labels, task = record.processing
        require(request.task in (None, task), f"the task `{task}`")
        require(request.seed in (None, recipe.seed), f"the seed {recipe.seed}")
        require(
            self._teacher_name == progress.teacher,
            f"the teacher `{progress.teacher}`" if progress.teacher else "no teacher",
        )
        understood = self._processes.on_each(
            understand, request._replace(task=task), task, labels, record.training or {}, self._memo
        )
        require(understood.task.labels == labels, "other classes")
        require(_layers_of(understood.network.record) == _layers_of(progress.spec), "another spec")
        dataset = self._processes.on_each(read_dataset, understood, preprocess, self._display)
        digest, held_out = self._compared(dataset), None
        earlier = SplitRecord.of_training(record.training) or SplitRecord(
            is_complete=not progress.pretrained
        )
        if progress.version == 1:
            held_out, old_digest = old_split(dataset.entries, recipe.seed)
            require(old_digest == progress.data, "other samples")
        else:
            require(digest == progress.data, "other samples")
        split = split_dataset(dataset, earlier, recipe.seed, self._display, held_out)
        progress.data = digest
        progress.record = record._replace(
            training={**(record.training or {}), "split": split.record.to_json()}
        )
        progress.recipe = recipe = _as_changed(recipe, request)
        network = network_of(record.draft()).replace(
            processing=record.processing, files=request.network.files
        )
        objective = self._objective(network, dataset, split, recipe.balance)
        remarks = [f"augmentation: {recipe.augmentation}"]
        if not earlier.is_complete:
            remarks.append(MAY_HAVE_SEEN)
        return Plan(network, {}, objective, split.held_out, progress, self._teacher, remarks)


def _harmless(objective: Objective, try_flip: bool) -> Finding:
    return objective.harmless(try_flip=try_flip)


def _as_changed(recipe: Recipe, request: TrainingRequest) -> Recipe:
    """A resumed run's recipe, with whatever the request sets anew."""
    for name in "epochs", "batch", "rate", "balance", "precision":
        if (value := getattr(request, name)) is not None:
            recipe = recipe._replace(**{name: value})
    if request.augment is not None:
        recipe = recipe._replace(augmentation=_as_asked(request.augment))
    return recipe


def _as_asked(words: Sequence[str]) -> Augmentation:
    return Augmentation(
        flip="flip" in words,
        crop=CROP if "crop" in words else 0.0,
        brightness=BRIGHTNESS if "brightness" in words else 0.0,
    )


def _layers_of(record: Record | None) -> list[object]:
    """What a spec builds, whatever else its text says."""
    graph = record.draft().graph if record else None
    nodes = graph.nodes if graph else ()
    return [
        (x.path, x.type, x.op.meaning(x.input_shape), [y.path for y in x.inputs], x.frozen)
        for x in nodes
    ]


def _share(part: int, whole: int) -> str:
    """A percentage that is 0 or 100 only if that is exact."""
    share = part / max(whole, 1)
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"
