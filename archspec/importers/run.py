"""The whole import: open a source, capture it, write its spec, verify that, and only then save."""

import inspect
import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Options
from archspec.importers import verify
from archspec.importers.input_shapes import given_shapes
from archspec.importers.torch.factories import open_module, usual_input
from archspec.importers.torch.source import TorchSource
from archspec.network import Network, draft_of, network_of
from archspec.support.files import claim, replacing
from archspec.weights.tensors import save

SourceLike = nn.Module | str | os.PathLike[str]


class Outcome(NamedTuple):
    """`weights` is the file beside the spec, if one was written. `checks` say what was verified."""

    network: Network
    weights: Path | None
    checks: list[str]


def import_to(
    source: SourceLike, path: Path, *, input: object = None, force: bool = False
) -> Network:
    outcome = run_import(source, path, input=input, force=force)
    logging.getLogger("archspec").info("%s: %s", path, "; ".join(outcome.checks))
    return outcome.network


def run_import(
    source: SourceLike,
    path: Path,
    *,
    input: object = None,
    force: bool = False,
    pretrained: bool = True,
) -> Outcome:
    """Without `pretrained`, no weights are fetched and none are written."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ArchspecError(f"the spec's file must end in .yaml, unlike `{path}`")
    weights_path = path.with_suffix(".safetensors")
    for target in [path, weights_path] if pretrained else [path]:
        claim(target, [source], force)
    with torch.random.fork_rng(devices=[]):
        opened = open_source(source, input, plain_name(path.stem), pretrained=pretrained)
        imported = opened.capture()
        spec = verify.spec_of(imported)
        checks = verify.verify(opened, imported, spec)
    weights = weights_path if pretrained and spec.graph.weights else None
    with replacing(*([weights] if weights else []), path) as drafts:
        drafts[-1].write_text(spec.text, "utf-8")
        if weights:
            save(spec.graph, spec.tensors, drafts[0])
    return Outcome(
        network_of(draft_of(path, Options())), weights, [check for check in checks if check]
    )


def open_source(
    source: SourceLike, input: object, name: str, *, pretrained: bool = True
) -> verify.Source:
    """`name` is for the graph."""
    if not isinstance(source, nn.Module | str | os.PathLike):
        raise ArchspecError(f"a {type(source).__name__} is no source; give a module or its name")
    if not isinstance(source, nn.Module) and is_file(source):
        from archspec.importers.onnx.source import OnnxSource

        return OnnxSource(Path(source), input, name)
    if not isinstance(source, nn.Module):
        source = open_module(str(source), pretrained=pretrained)
    if input is None and (usual := usual_input(source)):
        return TorchSource(source, {"input": usual}, name)
    return TorchSource(source, given_shapes(input, _arguments(source)), name)


def is_file(source: str | os.PathLike[str]) -> bool:
    is_name = isinstance(source, str) and re.fullmatch(r"timm:.+|[\w.]+:[\w.]+", source)
    return not is_name or str(source).endswith(".onnx")


def default_path(source: str) -> Path:
    stem = Path(source).stem if is_file(source) else re.split("[:/]", source)[-1]
    return Path(f"{plain_name(stem)}.yaml")


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "model"


def _arguments(module: nn.Module) -> list[str]:
    """The names of the tensors that `forward` needs."""
    parameters = inspect.signature(module.forward).parameters.values()
    needed = [each for each in parameters if each.default is each.empty]
    return [
        each.name for each in needed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
