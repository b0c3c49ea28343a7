"""The whole import: open a source, read it, write its spec, verify that, and only then save.

Nothing here needs PyTorch until a source does.
"""

import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Options, draft_of
from archspec.importers.formats.source import is_config, read_config
from archspec.importers.source import Imported, Verified, written
from archspec.ir.graph import Graph
from archspec.network import Network, network_of
from archspec.support.files import claim, refuse_inputs, replacing
from archspec.weights.hub import HUB
from archspec.weights.origin import training_of_file
from archspec.weights.record import Record
from archspec.weights.saving import save_model
from archspec.weights.tensors import Tensors

if TYPE_CHECKING:
    from torch import nn

SourceLike: TypeAlias = "nn.Module | str | os.PathLike[str]"
Annotator: TypeAlias = Callable[[Graph, Tensors, "nn.Module"], str]


def _nothing(graph: Graph, tensors: Tensors, module: "nn.Module") -> str:
    return ""


class ImportRequest(NamedTuple):
    """What a user asks of an import.

    `weights` is a Darknet or Caffe file's. Without `pretrained`, none are fetched or written.
    `advance` is told of each step as it begins. `annotate` gives more text for a module's spec.
    """

    input: object = None
    until: str | None = None
    weights: str | os.PathLike[str] | None = None
    pretrained: bool = True
    advance: Callable[[str], None] = lambda step: None
    annotate: Annotator = _nothing


class ImportResult(NamedTuple):
    """`weights` is the file beside the spec, if one was written. `checks` say what was verified,
    and `notes` where the spec falls short of its source."""

    network: Network
    weights: Path | None
    checks: Sequence[str]
    notes: Sequence[str]


def import_to(source: SourceLike, path: Path, *, force: bool = False, **request: object) -> Network:
    outcome = run_import(source, path, ImportRequest(**request), force=force)  # type: ignore[arg-type]
    logger = logging.getLogger("archspec")
    logger.info("%s: %s", path, "; ".join(outcome.checks))
    for note in outcome.notes:
        logger.warning("%s: %s", path, note)
    return outcome.network


def run_import(
    source: SourceLike, path: Path, request: ImportRequest, *, force: bool = False
) -> ImportResult:
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArchspecError(f"the spec's file must end in .yaml, unlike `{path}`")
    weights, inputs = path.with_suffix(".safetensors"), [source, request.weights]
    for target in path, weights:
        refuse_inputs(target, inputs)
    spec, checks, notes, processing = _verified(source, request, plain_name(path.stem))
    targets = [weights, path] if request.pretrained and spec.tensors else [path]
    for target in targets:  # Only now, so that `--force` isn't advised for a source that won't do.
        claim(target, inputs, force)
    with replacing(*targets) as drafts:
        drafts[-1].write_text(spec.text, "utf-8")
        if weights in targets:
            record = Record.of_text(path.name, spec.text, processing)
            file = _file_of(source)
            training = training_of_file(file) if file else "trained"
            save_model(drafts[0], record, spec.graph, spec.tensors, training)
    network = network_of(draft_of(path, Options()))
    return ImportResult(network, weights if weights in targets else None, checks, notes)


def import_source(
    source: SourceLike,
    *,
    input: object = None,
    pretrained: bool = True,
    weights: Path | None = None,
    annotate: Annotator = _nothing,
) -> Verified:
    """An import that writes nothing."""
    is_named = isinstance(source, str | os.PathLike)
    name = default_path(os.fspath(source) if is_named else type(source).__name__).stem  # type: ignore[arg-type]
    return _verified(
        source, ImportRequest(input, None, weights, pretrained, annotate=annotate), name
    )


def _verified(source: SourceLike, request: ImportRequest, name: str) -> Verified:
    file = _file_of(source)
    if file and is_config(file):
        return _from_config(file, request, name)
    if request.weights:
        raise ArchspecError(
            "`--weights` is for Darknet and Caffe files. To load a checkpoint into the spec, give "
            "it to `archspec build --weights` afterwards"
        )
    request.advance("opening the source")
    import torch

    from archspec.importers.checks.verification import verified

    with torch.random.fork_rng(devices=[]):
        if file:
            from archspec.importers.onnx.source import OnnxSource

            onnx_file = OnnxSource(file, request.input, name, request.until)
            return verified(onnx_file, onnx_file.processing, request.advance)
        from archspec.importers.torch.opening import open_source

        found, module = open_source(source, name, request.input, request.until, request.pretrained)
        result = verified(module, found.processing, request.advance)
        request.advance("finding the source's keys")
        spec = result.spec
        text = spec.text + request.annotate(spec.graph, spec.tensors, found.module)
        return result._replace(spec=spec._replace(text=text))


def _from_config(file: Path, request: ImportRequest, name: str) -> Verified:
    if request.until:
        raise ArchspecError(
            "`--until` is for modules and ONNX files; cut the spec once it is written"
        )
    weights = Path(request.weights) if request.weights and request.pretrained else None
    graph, tensors, checks, notes = read_config(file, weights, request.input, name)
    return Verified(written(Imported(graph, tensors, notes)), checks, notes)


def _file_of(source: SourceLike) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) and is_file(source) else None


def is_file(source: str | os.PathLike[str]) -> bool:
    is_name = isinstance(source, str) and re.fullmatch(rf"timm:.+|{HUB}.+|[\w.]+:[\w.]+", source)
    return not is_name or (str(source).endswith(".onnx") and not str(source).startswith(HUB))


def default_path(source: str) -> Path:
    stem = (
        Path(source).stem
        if is_file(source)
        else re.split("[:/]", source.partition("@")[0].rstrip("/"))[-1]
    )
    return Path(f"{plain_name(stem)}.yaml")


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "model"
