"""The whole import: open a source, read it, write its spec, verify that, and only then save.

Nothing here needs PyTorch until a source does.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Options, draft_of
from archspec.frontend.parse.edits import with_sections
from archspec.importers.formats.config_file import is_config, read_config
from archspec.importers.results import Imported, Verified, written
from archspec.ir.preprocess import Task
from archspec.network import Network, check_task, network_of
from archspec.support.files import claim, refuse_inputs, replacing
from archspec.weights.checkpoints import origin_of_module
from archspec.weights.hub import HUB, HubPath
from archspec.weights.locations import locate
from archspec.weights.origin import Training, training_of_file
from archspec.weights.record import Record, stored_record
from archspec.weights.saving import save_model

if TYPE_CHECKING:
    from torch import nn

SourceLike: TypeAlias = "nn.Module | str | os.PathLike[str]"
_MODEL_FILES = ".onnx", ".cfg", ".prototxt"


class ImportRequest(NamedTuple):
    """What a user asks of an import.

    `weights` is a Darknet or Caffe file's. Without `pretrained`, none are fetched or written.
    `advance` is told of each step as it begins. `task` replaces the source's own.
    """

    input: object = None
    until: str | None = None
    weights: str | os.PathLike[str] | None = None
    pretrained: bool = True
    advance: Callable[[str], None] = lambda step: None
    task: Task | None = None


class ImportResult(NamedTuple):
    """What an import wrote.

    `weights` is the file beside the spec, if there is one. `checks` say what was verified, and
    `notes` where the spec falls short of its source.
    """

    network: Network
    weights: Path | None
    checks: Sequence[str]
    notes: Sequence[str]


def run_import(
    source: SourceLike, path: Path, request: ImportRequest, *, force: bool = False
) -> ImportResult:
    """Write a source's spec to `path`, and its weights beside it, once they are verified."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArchspecError(f"the spec's file must end in .yaml, unlike `{path}`")
    weights, inputs = path.with_suffix(".safetensors"), [source, request.weights]
    for target in path, weights:
        refuse_inputs(target, inputs)
    result, origin = _verified(source, request, plain_name(path.stem))
    if request.task is not None:
        result = _with_task(result, request.task)
    spec, checks, notes, processing = result
    targets = [weights, path] if request.pretrained and spec.tensors else [path]
    for target in targets:  # Only now, so that `--force` isn't advised for a source that won't do.
        claim(target, inputs, force)
    with replacing(*targets) as drafts:
        drafts[-1].write_text(spec.text, "utf-8")
        if weights in targets:
            record = Record.of_text(path.name, spec.text, processing)
            save_model(drafts[0], record, spec.graph, spec.tensors, origin)
    network = network_of(draft_of(path, Options()))
    return ImportResult(network, weights if weights in targets else None, checks, notes)


def import_source(
    source: SourceLike,
    *,
    input: object = None,
    pretrained: bool = True,
    weights: Path | None = None,
) -> tuple[Verified, Training]:
    """An import that writes nothing, and whether its weights were learned."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__
    request = ImportRequest(input, weights=weights, pretrained=pretrained)
    return _verified(source, request, default_path(name).stem)


def _verified(source: SourceLike, request: ImportRequest, name: str) -> tuple[Verified, Training]:
    """A source's spec, under this name, and whether its weights were learned."""
    file = _file_of(source)
    if file and is_config(file):
        return _from_config(file, request, name), "trained"
    if request.weights:
        raise ArchspecError(
            "`--weights` is for Darknet and Caffe files. To load a checkpoint into the spec, give "
            "it to `archspec build --weights` afterwards"
        )
    request.advance("opening the source")
    import torch

    with torch.random.fork_rng(devices=[]):
        if file:
            return _from_onnx(file, request, name), training_of_file(file)
        return _from_module(source, request, name)


def _from_config(file: Path, request: ImportRequest, name: str) -> Verified:
    """A Darknet or Caffe file, which there is nothing to run against."""
    if request.until:
        raise ArchspecError(
            "`--until` is for modules and ONNX files; cut the spec once it is written"
        )
    weights = Path(request.weights) if request.weights and request.pretrained else None
    graph, tensors, checks, notes, processing = read_config(file, weights, request.input, name)
    return Verified(written(Imported(graph, tensors, notes), processing), checks, notes, processing)


def _from_onnx(file: Path, request: ImportRequest, name: str) -> Verified:
    from archspec.importers.checks.verification import verified
    from archspec.importers.onnx.onnx_source import OnnxSource

    source = OnnxSource(file, request.input, name, request.until)
    return verified(source, source.processing, request.advance, is_cut=bool(request.until))


def _from_module(named: SourceLike, request: ImportRequest, name: str) -> tuple[Verified, Training]:
    from archspec.importers.checks.verification import verified
    from archspec.importers.source_keys import source_keys_section
    from archspec.importers.torch.opening import open_source

    found, source = open_source(named, name, request.input, request.until, request.pretrained)
    record = stored_record(found.module)
    processing = found.processing.or_else(record.processing) if record else found.processing
    if request.until:  # Both are about the output that is cut off.
        processing = processing._replace(task=None, labels=())
    result = verified(source, processing, request.advance, is_cut=bool(request.until))
    request.advance("finding the source's keys")
    text = result.spec.text + source_keys_section(source, result.spec)
    return result._replace(spec=result.spec._replace(text=text)), origin_of_module(found.module)


def _with_task(result: Verified, task: Task) -> Verified:
    """The import with the task that the user gave, in place of any that the source states."""
    check_task(task, result.spec.graph)
    spec = result.spec._replace(text=with_sections(result.spec.text, {"task": task}))
    return result._replace(spec=spec, processing=result.processing._replace(task=task))


def _file_of(source: SourceLike) -> Path | None:
    """The file that a source is, if it is one. A file on the Hub is downloaded."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    if name.startswith(HUB) and (HubPath.parse(name).file or "").endswith(_MODEL_FILES):
        return locate(name).files[0]
    return Path(source) if is_file(source) else None


def is_file(source: str | os.PathLike[str]) -> bool:
    """Whether a source is a local path, and not a name such as `timm:resnet18`."""
    is_name = isinstance(source, str) and re.fullmatch(rf"timm:.+|{HUB}.+|[\w.]+:[\w.]+", source)
    return not is_name or (str(source).endswith(".onnx") and not str(source).startswith(HUB))


def default_path(source: str) -> Path:
    """The file for a source's spec, where the user names none."""
    stem = (
        Path(source).stem
        if is_file(source)
        else re.split("[:/]", source.partition("@")[0].rstrip("/"))[-1]
    )
    return Path(f"{plain_name(stem)}.yaml")


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "model"
