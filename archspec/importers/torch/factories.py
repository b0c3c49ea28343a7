"""Opening the modules that a name stands for."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from functools import reduce
from importlib import import_module, invalidate_caches
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.torch.tracing import brief
from archspec.ops.shapes import Shape
from archspec.support.extras import require


def open_module(name: str, *, pretrained: bool = True) -> nn.Module:
    """The module of `torchvision:NAME`, `timm:NAME` or `package.module:factory`."""
    library, _, model = name.rpartition(":")
    if name.startswith("timm:"):
        library, _, model = name.partition(":")
    if not (library and model):
        raise ArchspecError(
            f"`{name}` is no source: write `torchvision:NAME`, `timm:NAME`, "
            "`package.module:factory` or the path of an `.onnx` file"
        )
    with torch.random.fork_rng(devices=[]):
        if library == "torchvision":
            return _from_torchvision(model, pretrained)
        return _from_timm(model, pretrained) if library == "timm" else _from_factory(library, model)


def usual_input(module: nn.Module) -> Shape | None:
    """The input for which a library's model was trained."""
    config = getattr(module, "pretrained_cfg", None)
    size = config.get("input_size") if isinstance(config, dict) else None
    if size and len(size) == 3:
        size = (getattr(module, "in_chans", size[0]), *size[1:])
    return tuple(size) if size else None


def _from_torchvision(name: str, pretrained: bool) -> nn.Module:
    models = require("torchvision", "zoo").models
    if name.lower() not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    weights = getattr(models.get_model_weights(name), "DEFAULT", None)
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {"weights": weights if pretrained else None}
    if not pretrained and "weights_backbone" in signature(builder).parameters:
        options["weights_backbone"] = None
    try:
        with warnings.catch_warnings(action="ignore"):
            module: nn.Module = builder(**options)
    except (OSError, RuntimeError) as error:
        raise _not_fetched(f"torchvision:{name}", error) from None
    preset = weights and weights.transforms()
    size = list(getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None) or ())
    if size and ".video" not in builder.__module__:
        module.pretrained_cfg = {"input_size": (3, size[0], size[-1])}  # type: ignore[assignment]
    return module


def _from_timm(name: str, pretrained: bool) -> nn.Module:
    timm = require("timm", "zoo")
    name = name.removeprefix("timm/")
    if ":" not in name and not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    tagged = timm.list_models(f"{name.partition('.')[0]}.*", pretrained=True)
    if ":" not in name and "." in name and pretrained and name not in tagged:
        raise _unknown("timm", name, tagged)
    try:
        module: nn.Module = timm.create_model(name, pretrained=pretrained)
    except Exception as error:
        if pretrained:
            raise _not_fetched(f"timm:{name}", error) from None
        raise ArchspecError(f"`timm:{name}` can't be made: {brief(error)}") from None
    return module


def _from_factory(path: str, name: str) -> nn.Module:
    source, folder = f"{path}:{name}", str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        invalidate_caches()
        factory: Any = reduce(getattr, name.split("."), import_module(path.removesuffix(".py")))
        module = factory if isinstance(factory, nn.Module) else factory()
    except Exception as error:
        message = f"`{source}` can't be opened: {type(error).__name__}: {brief(error)}"
        raise ArchspecError(message) from None
    finally:
        sys.path.remove(folder)
    if not isinstance(module, nn.Module):
        raise ArchspecError(f"`{source}` gives a {type(module).__name__}, not an `nn.Module`")
    return module


def _unknown(library: str, name: str, known: Iterable[str]) -> ArchspecError:
    near = ", ".join(f"`{each}`" for each in difflib.get_close_matches(name, list(known)))
    return ArchspecError(f"{library} has no model `{name}`" + (near and f"; it has {near}"))


def _not_fetched(source: str, error: Exception) -> ArchspecError:
    return ArchspecError(
        f"the pretrained weights of `{source}` can't be fetched: {brief(error)}\n"
        f"For the architecture alone, use `archspec import {source} --no-pretrained`."
    )
