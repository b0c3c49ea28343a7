"""The public functions. Each imports its back end only when it is called."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from archspec.frontend.draft import Options
from archspec.frontend.parse.library import Spec
from archspec.ir.preprocess import Task
from archspec.models.opening import (
    LoadedModel,
    network_for,
    open_draft,
    open_model,
    open_network,
    weights_beside,
)
from archspec.network import Network
from archspec.support.collector import collector_paused
from archspec.support.results import Result

if TYPE_CHECKING:
    from logging import Logger

    from torch import nn

    from archspec.data.examples import DataOptions
    from archspec.models.exporting import RealInputs

AnyModel: TypeAlias = "Spec | Network | nn.Module"
"""A spec (a path, a bundled name, YAML text or a dict), a saved model, `hf://owner/repo`, a module,
or any other source that `import_model` takes."""
AnyModule = TypeVar("AnyModule", bound="nn.Module")


@collector_paused()
def load(
    spec: AnyModel = "spec.yaml",
    *,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    strict: bool = False,
) -> Network:
    """Check a spec, or that of any model. Raises `SpecError`.

    `spec` is a path, a bundled name, YAML text, a dict or a saved model, for none of which torch
    is imported, or a source that `import_model` takes. `params` win over the `variant`. `input` is
    a shape, or shapes by input name. With `strict`, any window that leaves a remainder is an error.
    """
    return open_network(spec, _options(params, variant, input, strict))


@collector_paused()
def build(
    spec: AnyModel = "spec.yaml",
    *,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    strict: bool = False,
    weights: Any = None,
    partial: bool = False,
    optimize: bool = False,
) -> "nn.Module":
    """A PyTorch module, in training mode. A saved or imported model comes with its weights.

    `weights` is a file, a folder, `hf://owner/repo`, `torchvision:NAME`, `timm:NAME`, a
    `state_dict`, a module, or a mapping from scopes to these. With `partial`, what fits is loaded
    and the rest is reported, as a warning of the `archspec` logger. With `optimize`, the module is
    rewritten for speed and serves inference only.
    """
    from archspec.backends.pytorch.build import build_module
    from archspec.models.matching.built import attach_record
    from archspec.models.matching.drawn import drawn_by_build
    from archspec.weights.drawn import Drawn

    model = _opened(spec, _options(params, variant, input, strict), weights, partial)
    network, tensors, _ = model
    module: nn.Module
    if optimize:
        from archspec.backends.pytorch.optimize import build_optimized

        module = build_optimized(network.graph, tensors)
    else:
        module = build_module(network.graph, tensors)
    if network.record:
        drawn = Drawn(model.training) if optimize else drawn_by_build(module, model)
        attach_record(module, network.record._replace(is_optimized=optimize, drawn=drawn))
    return module


@collector_paused()
def save(
    model: "nn.Module",
    path: str | os.PathLike[str],
    *,
    spec: "AnyModel | None" = None,
    labels: Sequence[str] | None = None,
    preprocess: Mapping[str, object] | None = None,
    task: Task | None = None,
    force: bool = False,
) -> Path:
    """Store a built module as one safetensors file, which `build` and every command can open.

    It holds the weights, the spec with the files that it uses, and its params, variant and input.
    A module that archspec didn't build, or that was changed, needs the `spec` that it equals.
    `labels`, `preprocess` and `task` replace the spec's. An existing weights file is replaced, but
    one with learned weights by random ones only with `force`.
    """
    from archspec.models.saving import save_module

    network = None if spec is None else load(spec)
    save_module(model, Path(path), network, labels, preprocess, task, force=force)
    return Path(path)


@collector_paused()
def copy_weights(model: AnyModel, *, into: AnyModule, input: object = None) -> AnyModule:
    """Fill a module that computes the same as `model` with its weights, whatever their names.

    `model` is a module or any model with weights; one of the two should be from archspec, or else
    `input` gives the input's shape. `into` is changed only once it is shown to give the model's
    outputs, and is then returned.
    """
    from archspec.models.copying import copy_model

    left = copy_model(model, into, input)
    if left:
        _logger().warning("left as they were, as the model has none for them: %s", ", ".join(left))
    return into


@collector_paused()
def convert(
    spec: AnyModel,
    path: str | os.PathLike[str],
    *,
    to: Literal["fused", "fully-conv", "dense"],
    weights: Any = None,
    partial: bool = False,
    force: bool = False,
) -> Network:
    """Write a spec that computes the same function in another form, and give its network.

    If there are weights, they go beside it as `.safetensors`, and `build` of the result has them.
    Existing files are replaced only with `force`.
    """
    from archspec.models.converting import convert_model

    model = _opened(spec, Options(), weights, partial)
    return load(convert_model(model, Path(path), to, force=force).paths[-1])


def prune(
    spec: AnyModel,
    path: str | os.PathLike[str],
    *,
    max_macs: str | float | None = None,
    max_params: str | float | None = None,
    max_latency: str | float | None = None,
    data: "RealInputs | None" = None,
    keep: str | Sequence[str] = (),
    samples: int | None = None,
    task: Task | None = None,
    columns: str | Sequence[str] = (),
    file_column: str | None = None,
    masks: str | None = None,
    weights: Any = None,
    partial: bool = False,
    force: bool = False,
) -> Network:
    """Write a smaller spec that meets one budget, with its weights beside it, and give its network.

    A budget is a share such as `"50%"`, or an amount such as `"600M"` or `"4ms"`. With `data`, a
    data set, files or arrays, channels are chosen by what they do there and the rest is refitted.
    The layers and blocks at the paths in `keep` stay as they are. What `archspec prune` prints is
    logged at the level INFO. Existing files are replaced only with `force`.
    """
    from archspec.passes.pruning.budget import budget_of
    from archspec.runtime.pruning.job import PruningRequest, prune_model
    from archspec.runtime.pruning.outcome import NEEDS_TRAINING
    from archspec.support.display import Display

    budget = budget_of({"macs": max_macs, "params": max_params, "latency": max_latency})
    kept = [keep] if isinstance(keep, str) else keep
    options = _data_options(columns, file_column, None, masks)
    request = PruningRequest(Path(path), budget, kept, data, samples, task, options, force)
    model = _opened(spec, Options(), weights, partial)
    outcome = prune_model(model, request, Display())
    for line in outcome.lines():
        _logger().info("%s", line)
    if data is None and model.tensors and outcome.is_changed:
        _logger().warning("%s: %s", path, NEEDS_TRAINING)
    return load(outcome.paths[-1])


@collector_paused()
def export_onnx(
    spec: AnyModel,
    path: str | os.PathLike[str],
    *,
    weights: Any = None,
    partial: bool = False,
    opset: int = 18,
    dynamic: bool = False,
    batch: int | None = None,
    preprocess: bool = False,
    dtype: Literal["float32", "float16", "int8"] = "float32",
    calibrate: "RealInputs | None" = None,
    verify: "bool | RealInputs" = False,
    task: Task | None = None,
    seed: int = 0,
    force: bool = False,
) -> Path:
    """Write the network as it acts in eval mode. Weights that aren't given are drawn from `seed`.

    The batch is free unless `batch` fixes it, and with `dynamic` so are the spatial axes. With
    `preprocess`, the file takes uint8 frames of any size. `int8` needs real inputs to `calibrate`
    on. `verify` compares with PyTorch, and may name real inputs too. What was measured is logged
    at the level INFO. `task` says what the model is for, in place of what it says itself. Only with
    `force` do random weights replace a file that may hold real ones.
    """
    from archspec.models import exporting

    options = exporting.ExportOptions(
        opset, dynamic, dtype, batch, preprocess, calibrate, verify, seed, force
    )
    model = _opened(spec, Options(), weights, partial).with_task(task)
    report = exporting.export_onnx(model, Path(path), options)
    report.log(_logger())
    return Path(path)


def inspect(
    model: AnyModel = "spec.yaml",
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    output: str | os.PathLike[str] | None = None,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    weights: Any = None,
    partial: bool = False,
    force: bool = False,
) -> Result:
    """Run one batch forward and back, as `archspec inspect` does, on these files or on noise.

    The result is what `--json` prints: whether the network is `sound`, the figures of its `layers`,
    and the `diagnostics`. An `output` gets the first file's insides, as an `.html` page or as a
    `.png` heat map.
    """
    from archspec.runtime.inspection.report import inspect_model

    paths = [files] if isinstance(files, str | os.PathLike) else files
    opened = _opened(model, _options(params, variant, input, False), weights, partial)
    samples = [Path(path) for path in paths]
    writer = None
    if output is not None:
        from archspec.runtime.insides.writing import InsidesWriter

        writer = InsidesWriter(opened, samples, Path(output), force=force)
    inspection = inspect_model(opened, samples)
    if writer:
        writer.write(inspection.findings)
    return inspection.to_json()


def train(
    spec: AnyModel,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str] = "best.safetensors",
    *,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    task: Task | None = None,
    columns: str | Sequence[str] = (),
    file_column: str | None = None,
    group_column: str | None = None,
    masks: str | None = None,
    weights: Any = None,
    partial: bool = False,
    teacher: "AnyModel | None" = None,
    epochs: int | None = None,
    batch: int | None = None,
    rate: float | None = None,
    seed: int | None = None,
    augment: str | Sequence[str] | None = None,
    balance: bool | None = None,
    precision: Literal["float32", "bfloat16", "float16"] | None = None,
    resume: bool = False,
    force: bool = False,
) -> Result:
    """Train as `archspec train` does, with its options, and save the best epoch as `output`.

    The result is what `--json` prints last: the held-out `metrics`, their `count`, and more.
    What the command prints is logged at the level INFO.
    """
    from archspec.support.extras import require

    for module in "accelerate", "matplotlib":
        require(module, "train")
    from archspec.training.request import TrainingRequest, augmentations_in
    from archspec.training.session import train_in_python

    network, weights = network_for(spec, _options(params, variant, input, False), weights)
    request = TrainingRequest(
        network,
        Path(data),
        Path(output),
        weights,
        partial,
        task,
        _data_options(columns, file_column, group_column, masks),
        teacher,
        epochs,
        batch,
        rate,
        seed,
        augmentations_in(augment),
        balance,
        precision,
        resume,
        force,
    )
    return Result(train_in_python(request))


def sweep(
    spec: AnyModel,
    vary: Mapping[str, str | Iterable[object]],
    data: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    max_macs: str | float | None = None,
    max_params: str | float | None = None,
    max_latency: str | float | None = None,
    storage: str | None = None,
    cost: Literal["macs", "params", "latency"] | None = None,
    finish: Literal["best", "front", "all"] = "best",
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    task: Task | None = None,
    columns: str | Sequence[str] = (),
    file_column: str | None = None,
    group_column: str | None = None,
    masks: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    partial: bool = False,
    teacher: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    rate: float | None = None,
    seed: int | None = None,
    augment: str | Sequence[str] | None = None,
    balance: bool | None = None,
    precision: Literal["float32", "bfloat16", "float16"] | None = None,
    force: bool = False,
) -> Result:
    """Try each combination of the values in `vary`, as `archspec sweep` does.

    The result is what `--json` prints: the `variants` with their costs and, given `data`, their
    scores, the `front` and the `best`.
    """
    from archspec.passes.pruning.budget import budgets_of
    from archspec.support.display import Display
    from archspec.training.request import TrainingRequest, augmentations_in
    from archspec.training.sweep import run
    from archspec.training.sweep.axes import axis_of
    from archspec.training.sweep.candidates import Family

    if not (isinstance(vary, Mapping) and vary):
        raise TypeError('`vary` maps names to their values, as in {"width": [8, 16, 32]}')
    axes = [axis_of(name, values) for name, values in vary.items()]
    budgets = budgets_of({"macs": max_macs, "params": max_params, "latency": max_latency})
    family = Family(open_draft(spec, _options(params, variant, input, False)), axes)
    training = None
    if data is not None:
        training = TrainingRequest(
            family.first_that_checks(),
            Path(data),
            weights=weights,
            partial=partial,
            task=task,
            data_options=_data_options(columns, file_column, group_column, masks),
            teacher=teacher,
            epochs=epochs,
            batch=batch,
            rate=rate,
            seed=seed,
            augment=augmentations_in(augment),
            balance=balance,
            precision=precision,
        )
    folder = None if output is None else Path(output)
    request = run.SweepRequest(family, budgets, training, folder, storage, cost, finish, force)
    return Result(run.sweep(request, Display()).to_json())


def evaluate(
    model: AnyModel,
    data: str | os.PathLike[str],
    *,
    task: Task | None = None,
    columns: str | Sequence[str] = (),
    file_column: str | None = None,
    group_column: str | None = None,
    masks: str | None = None,
    weights: Any = None,
    untrained: bool = False,
    figure: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Score any model or ONNX file on a data set, as `archspec eval` does, and draw any `figure`.

    The result is what `--json` prints: `task`, `count`, `metrics`, and more.
    """
    from archspec.runtime import evaluation, figures
    from archspec.runtime.backends import open_runnable
    from archspec.support.display import Display

    if figure:
        figures.claim_figure(Path(figure), force)
    runnable = open_runnable(
        model, lambda: _opened(model, Options(), weights, False), weights is None, task, untrained
    )
    options = _data_options(columns, file_column, group_column, masks)
    result = evaluation.evaluate(runnable, Path(data), task, options, Display())
    if figure:
        figures.draw_evaluation(result, Path(figure))
    return Result(result.to_json())


def import_model(
    source: "nn.Module | str | os.PathLike[str]",
    path: str | os.PathLike[str],
    *,
    input: object = None,
    until: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    task: Task | None = None,
    force: bool = False,
) -> Network:
    """Write a spec, and its weights beside it as `.safetensors`, once they equal the source.

    `source` is a module, `torchvision:NAME`, `timm:NAME`, `hf://owner/repo`,
    `package.module:factory`, or an ONNX, Darknet or Caffe file; the last two take their `weights`
    apart. `input` is its input's shape without the batch, or shapes by name. `until` ends it at a
    module or a value. `task` says what it is for. Existing files are replaced only with `force`.
    """
    from archspec.importers.run import ImportRequest, run_import

    request = ImportRequest(input, until, weights, task=task)
    outcome = run_import(source, Path(path), request, force=force)
    _logger().info("%s: %s", path, "; ".join(outcome.checks))
    for note in outcome.notes:
        _logger().warning("%s: %s", path, note)
    return outcome.network


def register_module(name: str, module_class: "type[nn.Module]") -> None:
    """Make a subclass of `nn.Module` a layer type, whose fields are its constructor's parameters.

    Shapes and weights come from running it on the meta device, and ONNX from importing it.
    """
    from archspec.importers.torch.own_modules import equal_layers
    from archspec.ops.wrapped import wrap

    wrap(name, module_class, equal_layers)


def _options(params: object, variant: str | None, input: object, strict: bool) -> Options:
    if not isinstance(params, Mapping | None):
        raise TypeError(f"`params` maps names to values; it can't be a {type(params).__name__}")
    return Options(params or {}, variant, input, strict)


def _data_options(
    columns: str | Sequence[str],
    file_column: str | None,
    group_column: str | None,
    masks: str | None,
) -> "DataOptions":
    from archspec.data.examples import DataOptions

    return DataOptions(
        [columns] if isinstance(columns, str) else columns, file_column, group_column, masks
    )


def _opened(spec: AnyModel, options: Options, weights: Any, partial: bool) -> LoadedModel:
    """The model, after logging whatever its weights leave to be said."""
    network, tensors, report = model = open_model(spec, options, weights, partial)
    if report.notes or not report.is_whole:
        _logger().warning("%s: %s", network.name, report)
    elif not tensors and (path := weights_beside(network)):
        _logger().warning("%s is untrained; for %s, give it as `weights=`", network.name, path)
    return model


def _logger() -> "Logger":
    import logging

    return logging.getLogger("archspec")
