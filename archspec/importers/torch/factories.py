"""Opening the modules that a name stands for."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from importlib import import_module, invalidate_caches
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.source import brief
from archspec.importers.torch.hub import not_fetched, transformers_inputs, transformers_model
from archspec.ir.preprocess import Processing
from archspec.ops.types import Type
from archspec.support.extras import require
from archspec.weights.hub import HUB, HubPath
from archspec.weights.pretrained import of_configs, of_timm, of_torchvision, read_config


class OpenedModule(NamedTuple):
    """A module with what its library says of it: the `inputs` that it was trained on, by argument,
    and how pictures become those. `notes` say what of the source it leaves out."""

    module: nn.Module
    inputs: Mapping[str, Type] = {}
    processing: Processing = Processing()
    notes: Sequence[str] = ()


def opened(source: str | nn.Module, *, pretrained: bool = True) -> OpenedModule:
    """A module, `torchvision:NAME`, `timm:NAME`, `hf://owner/repo` or `package.module:factory`."""
    if isinstance(source, nn.Module):
        return _described(source)
    library, _, model = (
        source.partition(":") if source.startswith("timm:") else source.rpartition(":")
    )
    if not (library and model):
        raise ArchspecError(
            f"`{source}` is no source: write `torchvision:NAME`, `timm:NAME`, `hf://owner/repo`, "
            "`package.module:factory` or the path of an `.onnx` file"
        )
    with torch.random.fork_rng(devices=[]):
        if source.startswith(HUB):
            return _from_hub(source, pretrained)
        if library == "torchvision":
            return _from_torchvision(model, pretrained)
        is_timm = library == "timm"
        return _described(
            _from_timm(model, pretrained) if is_timm else _from_factory(library, model)
        )


def _described(module: nn.Module) -> OpenedModule:
    """timm's and transformers' models carry their configurations."""
    config = getattr(module, "pretrained_cfg", None)
    size: Any = config.get("input_size") if isinstance(config, dict) else None
    if not (config and size) or len(size) != 3:
        return OpenedModule(module, transformers_inputs(module, Processing()))
    shape = (getattr(module, "in_chans", size[0]), *size[1:])
    return OpenedModule(module, {"input": Type(shape)}, of_timm(config))


def _from_hub(address: str, pretrained: bool) -> OpenedModule:
    path = HubPath.parse(address)
    config = read_config(path.fetch, "config.json")
    if "architecture" in config and "model_type" not in config:
        revision = f"@{path.revision}" if path.revision else ""
        return _described(_from_timm(f"hf-hub:{path.repository}{revision}", pretrained))
    processing = of_configs(path.fetch)
    module, notes = transformers_model(path, config, pretrained)
    return OpenedModule(module, transformers_inputs(module, processing), processing, notes)


def _from_torchvision(given: str, pretrained: bool) -> OpenedModule:
    """`resnet50.IMAGENET1K_V1` names the weights too."""
    models = require("torchvision", "zoo").models
    name, _, tag = given.partition(".")
    if name.lower() not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    known = models.get_model_weights(name).__members__
    if tag and tag.upper() not in known:
        listed = ", ".join(f"`{name}.{each}`" for each in known)
        raise ArchspecError(
            f"torchvision has no weights `{given}`" + (listed and f"; it has {listed}")
        )
    weights = known.get(tag.upper() or "DEFAULT")
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {"weights": weights if pretrained else None}
    if not pretrained and "weights_backbone" in signature(builder).parameters:
        options["weights_backbone"] = None
    try:
        with warnings.catch_warnings(action="ignore"):
            module: nn.Module = builder(**options)
    except (OSError, RuntimeError) as error:
        raise not_fetched(f"torchvision:{given}", error) from None
    preset = weights and weights.transforms()
    size = list(getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None) or ())
    if not size or ".video" in builder.__module__:
        return OpenedModule(module)
    return OpenedModule(module, {"input": Type((3, size[0], size[-1]))}, of_torchvision(weights))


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
            raise not_fetched(f"timm:{name}", error) from None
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
