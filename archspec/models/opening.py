"""Opening anything that can stand where a spec does.

That is a spec, a saved model (on disk or on the Hub), a built module, or a source that `import`
takes. Specs and saved models open without torch, and without NumPy until their weights are read.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options, draft_of
from archspec.frontend.parse.library import bundled_names, is_yaml_text
from archspec.ir.preprocess import Processing, Task
from archspec.network import Network, check_task, network_of
from archspec.weights.drawn import Drawn
from archspec.weights.origin import Training, combined
from archspec.weights.record import Record, plain_data, read_record

if TYPE_CHECKING:
    from archspec.models.matching.report import Loaded
    from archspec.weights.checkpoints import Checkpoint
    from archspec.weights.tensors import Tensors

_SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")
_FOREIGN_MODELS = (".onnx", ".cfg", ".prototxt")
_FOREIGN_WEIGHTS = (".weights", ".caffemodel")
_PUBLISHED = ("torchvision:", "timm:", "hf://")


class Opened(NamedTuple):
    """A model's spec, which may have mistakes, and what came with it.

    `weights` gives the model's own weights, in a form that `load_weights` takes.
    """

    draft: Draft
    processing: Processing = Processing()
    weights: Callable[[], object] | None = None
    files: tuple[Path, ...] = ()

    def network(self) -> Network:
        """The checked network. Raises `SpecError` for the spec's mistakes."""
        network = network_of(self.draft)
        return network.replace(
            processing=_overridden(network.processing, network.processing, self.processing),
            files=[*network.files, *self.files],
            own_weights=self.weights,
        )


class LoadedModel(NamedTuple):
    """A network with its weights. `report` tells what loaded, and from which files."""

    network: Network
    tensors: "Tensors"
    report: "Loaded"

    @property
    def training(self) -> Training:
        """Whether the weights that eval mode needs were learned. Needing none counts as that."""
        weights = (pair for node in self.network.graph.eval_nodes for pair in node.weights.items())
        needed = {key for key, weight in weights if weight.role != "counter"}
        parts: list[Training] = [] if needed <= self.tensors.keys() else ["untrained"]
        if not needed.isdisjoint(self.tensors):
            parts.append(self.report.origin)
        return combined(parts)

    def with_task(self, task: Task | None) -> "LoadedModel":
        """The model with a task that the user gave, if any."""
        if task is None:
            return self
        network = self.network
        check_task(task, network.graph)
        processing = network.processing._replace(task=task)
        return self._replace(
            network=network.replace(
                processing=processing, files=network.files, training=self.report.training
            )
        )


def open_model(
    model: Any, options: Options | None = None, weights: Any = None, partial: bool = False
) -> LoadedModel:
    """Any model, with the given `weights` or else with its own."""
    network, weights = network_for(model, options, weights)
    return with_weights(network, weights, partial)


def network_for(model: Any, options: Options | None, weights: Any) -> tuple[Network, Any]:
    """The network that is to get these weights, and those of them that are still to be loaded."""
    whole = weights.get("") if isinstance(weights, Mapping) and len(weights) == 1 else weights
    is_foreign = isinstance(whole, str | os.PathLike) and str(whole).endswith(_FOREIGN_WEIGHTS)
    if is_foreign and isinstance(model, str | os.PathLike) and _is_import_source(model):
        return _imported(model, options or Options(), True, Path(str(whole))).network(), None
    return open_network(model, options, fetch=weights is None), weights


def with_weights(
    network: Network, weights: Any, partial: bool, *, keeps_head: bool = True
) -> LoadedModel:
    """The network with these `weights`, or else its own, and with what they say about it.

    That includes the scaling layers with which they were trained: see `load_weights`.
    """
    from archspec.models.matching.report import Loaded

    if weights is None and network.own_weights is None:
        return LoadedModel(network, {}, Loaded())
    from archspec.models.matching.load import load_weights
    from archspec.models.matching.scaling import scaled

    loaded = load_weights(network, weights, partial=partial, keeps_head=keeps_head)
    stated = network.processing
    if weights is not None and network.own_weights and network.record:
        stated = network.record.spec_processing  # What its own weights brought goes with them.
    if weights is None:
        processing = _overridden(stated, stated, loaded.processing)
    else:
        processing = _overridden(stated, loaded.spec_processing or Processing(), loaded.processing)
    files = [*network.files, *loaded.files]
    if loaded.scaling and network.record:
        network = network.respecified(scaled(network.record, loaded.scaling))
    network = network.replace(processing=processing, files=files, training=loaded.training)
    return LoadedModel(network, loaded.tensors, loaded)


def _overridden(ours: Processing, theirs: Processing, brought: Processing) -> Processing:
    """What a spec says (`ours`), with what weights have `brought` in place of each field that it
    leaves open, or that is the same in their own spec (`theirs`) and so was overridden there.

    A run of `train --task regress` on a spec that says `classify` gives weights that regress.
    """
    kept = Processing(
        None if ours.preprocess == theirs.preprocess else ours.preprocess,
        () if ours.labels == theirs.labels else ours.labels,
        None if ours.task == theirs.task else ours.task,
    )
    merged = kept.or_else(brought)
    if ours.task and merged.task not in (None, ours.task):
        ours = ours._replace(labels=())  # They name the outputs of the other task.
    return merged.or_else(ours)


def open_network(model: Any, options: Options | None = None, *, fetch: bool = False) -> Network:
    """Any model's network. Without `fetch`, weights aren't downloaded until they are needed."""
    if not isinstance(model, Network):
        return open_draft(model, options, fetch=fetch).network()
    if options not in (None, Options()):
        raise ArchspecError("a loaded network is fixed; load its spec with these options")
    return model


def open_draft(model: Any, options: Options | None = None, *, fetch: bool = False) -> Opened:
    """Any model's spec, whatever mistakes it has."""
    options = options or Options()
    if isinstance(model, Mapping | Source) or is_yaml_text(model):
        return Opened(draft_of(model, options))
    if hasattr(model, "state_dict") and not isinstance(model, type):
        return _module(model, options)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            f"a model is a path, a name, text, a dict or a module, not a {type(model).__name__}"
        )
    name = os.fspath(model)
    if name.startswith("hf://"):
        return _on_the_hub(name, options, fetch)
    if not (name.lower().endswith(_SPEC_SUFFIXES) or name in bundled_names()):
        if opened := _stored(name, options):
            return opened
        if _is_import_source(name):
            return _imported(name, options, fetch or not name.startswith(_PUBLISHED))
    return Opened(draft_of(model, options))


def _stored(name: str, options: Options) -> Opened | None:
    """A file or a folder of weights, as the model that they record."""
    from archspec.weights import formats
    from archspec.weights.locations import locate

    try:
        files = locate(name).files
        format = formats.format_of(files[0]) if files[0].is_file() else None
    except (WeightsError, OSError, ValueError):
        return None
    if format in (formats.SAFETENSORS, formats.TORCH_ARCHIVE, formats.PICKLE):
        return _saved(str(Path(name).absolute()), name, files, options)
    is_named_as_weights = name.lower().endswith(_WEIGHTS_SUFFIXES)
    if format and (format.is_binary or is_named_as_weights) and not _is_import_source(name):
        raise ArchspecError(f"`{name}` is no spec or model that can be opened: it is {format}")
    return None


def _saved(location: str, name: str, files: list[Path], options: Options) -> Opened:
    """The model that the weights in these `files` record. `name` is how messages call it."""
    from archspec.weights import formats

    if formats.format_of(files[0]) is formats.SAFETENSORS:
        record = read_record(files[0], name)
    else:
        from archspec.weights.checkpoints import read_checkpoint

        record = next(iter(read_checkpoint(name).records.values()), None)
    if record is None:
        raise WeightsError(
            f"`{name}` holds weights, and doesn't say for which network; name a spec, and give it "
            "these with --weights"
        )
    draft = record.draft(options, name)
    return Opened(draft, record.processing, partial(str, location), tuple(files))


def _on_the_hub(address: str, options: Options, fetch: bool) -> Opened:
    """A repository is imported if it is another library's, and else is a saved model."""
    from archspec.weights.hub import HubPath
    from archspec.weights.locations import locate
    from archspec.weights.pretrained import read_config

    hub = HubPath.parse(address)
    if hub.file and _is_import_source(hub.file):
        return _imported(locate(address).files[0], options, True)
    config = read_config(hub.fetch_inside, "config.json")
    if "model_type" in config or "architecture" in config or "_class_name" in config:
        return _imported(address, options, fetch)
    return _saved(address, address, locate(address).files, options)


def _module(module: Any, options: Options) -> Opened:
    """A module has the spec that it records while it is as it was built, and else is imported."""
    from archspec.models.matching.built import record_of, unwrapped

    record = record_of(unwrapped(module))
    if record is None:
        return _imported(module, options, True)
    if not record.is_as_built:
        if options.input is None and (graph := record.draft().graph):
            options = options._replace(input=Network(graph).inputs)
        return _imported(module, options, True)._replace(processing=record.processing)
    return Opened(record.draft(options), record.processing, partial(unwrapped, module))


def _is_import_source(name: str | os.PathLike[str]) -> bool:
    """Another framework's file, or a name such as `timm:resnet18` or `package.module:factory`."""
    text = os.fspath(name)
    is_name = re.fullmatch(r"timm:.+|torchvision:.+|[\w.]{2,}:[\w.]+", text)
    return text.lower().endswith(_FOREIGN_MODELS) or bool(is_name and not Path(text).exists())


def _imported(source: Any, options: Options, pretrained: bool, file: Path | None = None) -> Opened:
    """The model that a source imports as. Unless `pretrained`, its weights are imported later."""
    shapes = plain_data(options.input)
    checkpoint = _import(source, shapes, pretrained, file)
    record = checkpoint.records[""]
    weights: Callable[[], object] | None = None
    if not pretrained:
        weights = partial(_import, source, shapes, True)
    elif checkpoint.tensors:
        weights = partial(copy, checkpoint)
    draft = record.draft(options._replace(input=None))
    return Opened(draft, record.processing, weights, tuple(checkpoint.files))


def _import(source: Any, input: object, pretrained: bool, file: Path | None = None) -> "Checkpoint":
    """A source's tensors, with the record of the spec that it imports as."""
    from archspec.importers.run import default_path, import_source
    from archspec.weights.checkpoints import Checkpoint

    is_named = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_named else type(source).__name__
    verified, origin = import_source(source, input=input, pretrained=pretrained, weights=file)
    record = Record.of_text(default_path(name).name, verified.spec.text, verified.processing)
    record = record._replace(drawn=Drawn(origin))
    checkpoint = Checkpoint.of(name, verified.spec.tensors, record)
    checkpoint.files = [path for path in (Path(name), file) if path and os.path.isfile(path)]  # noqa: PTH113
    return checkpoint


def weights_beside(network: Network) -> Path | None:
    """A file beside a network's spec that seems to hold its weights."""
    if not (network.files and network.record and network.graph.weights):
        return None
    spec = network.files[0]
    with suppress(OSError):
        namesakes = (spec.with_suffix(each) for each in _WEIGHTS_SUFFIXES)
        if namesake := next((path for path in namesakes if path.is_file()), None):
            return namesake
        for path in sorted(spec.parent.glob("*.safetensors"))[:20]:
            with suppress(WeightsError):
                record = read_record(path) if path.is_file() else None
                if record and record.bundle.main == network.record.bundle.main:
                    return path
    return None
