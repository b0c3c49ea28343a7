"""Making the module that a source's name stands for, with what its library says about it."""

import difflib
import sys
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from importlib import import_module, invalidate_caches
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.preprocessing import Reference, agrees
from archspec.importers.results import brief
from archspec.importers.torch.hub import (
    image_processor,
    model_config,
    not_fetched,
    transformers_inputs,
    transformers_model,
    weights_folder,
)
from archspec.ir.preprocess import Processing
from archspec.ops.types import Type
from archspec.support.extras import require
from archspec.weights.hub import HUB, HubPath
from archspec.weights.pretrained import of_timm, of_torchvision, of_transformers, processor_settings

_UNKNOWN_PREPROCESS = (
    "how pictures are prepared is unknown: no `preprocess` was found that does what {library} "
    "does for this model. Write one, or give the network arrays that the library has prepared"
)
_SIZED_BY_PICTURE = (
    "{library} gives each picture an input size of its own; the spec fits pictures to its `input`"
)
_FEATURES_ONLY = "these weights are for the model's `features` only, so its classifier is left out"


class OpenedModule(NamedTuple):
    """A module with what its library says of it: the `inputs` that it was trained on, by argument,
    and how pictures become those. `notes` say what of the source it leaves out."""

    module: nn.Module
    inputs: Mapping[str, Type] = {}
    processing: Processing = Processing()
    notes: Sequence[str] = ()


def opened(source: str | nn.Module, *, pretrained: bool = True) -> OpenedModule:
    """Open a module, `torchvision:NAME`, `timm:NAME`, `hf://owner/repo` or `module:factory`."""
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
        if library == "timm":
            return _described(_from_timm(model, pretrained))
        return _described(_from_factory(library, model))


def _described(module: nn.Module) -> OpenedModule:
    """A module with what its own configuration says, if it is timm's or transformers'."""
    config = getattr(module, "pretrained_cfg", None)
    if isinstance(config, dict) and len(config.get("input_size") or ()) == 3:
        return _described_by_timm(module, config)
    processing = Processing()
    if type(module).__module__.startswith("transformers.") and hasattr(module, "config"):
        settings: Any = module.config
        processing = of_transformers(settings.to_dict(), type(module).__name__)
    return OpenedModule(module, transformers_inputs(module, processing), processing)


def _described_by_timm(module: nn.Module, config: Mapping[str, Any]) -> OpenedModule:
    """`config` is for the published weights, and the module may have another stem or head."""
    channels, *sides = config["input_size"]
    inputs = {"input": Type((getattr(module, "in_chans", channels), *sides))}
    # A model made with `features_only` has no such attribute.
    classes = getattr(module, "num_classes", 0)
    processing = of_timm({**config, "num_classes": classes})
    if classes != config.get("num_classes"):
        processing = processing._replace(labels=())

    def transform(picture: object) -> Any:
        data = require("timm.data", "zoo")
        return data.create_transform(**data.resolve_data_config(dict(config)))(picture)

    processing, notes = _compared(processing, transform, "timm", channels)
    return OpenedModule(module, inputs, processing, notes)


def _compared(
    processing: Processing, reference: Reference | None, library: str, channels: int = 3
) -> tuple[Processing, list[str]]:
    """`processing` without its `preprocess` unless that agrees with the library's, and notes."""
    preprocess = processing.preprocess
    if not (preprocess and reference and agrees(preprocess, reference, channels)):
        return processing._replace(preprocess=None), [_UNKNOWN_PREPROCESS.format(library=library)]
    return processing, [] if preprocess.crop else [_SIZED_BY_PICTURE.format(library=library)]


def _from_hub(address: str, pretrained: bool) -> OpenedModule:
    """The model of timm or transformers in a repository, or in one of its folders."""
    path = HubPath.parse(address)
    config = model_config(path)
    if "model_type" not in config:
        return _described(_from_timm(_timm_name(path, pretrained), pretrained))
    module, notes = transformers_model(path, config, pretrained)
    if isinstance(timm_config := config.get("pretrained_cfg"), dict):  # A wrapped model of timm.
        found = _described_by_timm(module, timm_config | config)
        processing = _described(module).processing.or_else(found.processing)
        return found._replace(processing=processing, notes=[*notes, *found.notes])
    processing = _described(module).processing
    if getattr(module, "main_input_name", None) == "pixel_values":
        settings = processor_settings(path.fetch_inside)
        candidate = image_processor(settings, module.config) if settings else None
        preprocess, reference = candidate or (None, None)
        channels = getattr(module.config, "num_channels", 3)
        processing, more_notes = _compared(
            processing._replace(preprocess=preprocess), reference, "transformers", channels
        )
        notes += more_notes
    inputs = transformers_inputs(module, processing)
    if processing.preprocess and not (processing.preprocess.crop or processing.task):
        # A detector must see the whole picture, as it does in the library.
        *_, height, width = inputs["input"].shape
        whole = processing.preprocess.at((height, width), keep_whole=True)
        processing = processing._replace(preprocess=whole)
    return OpenedModule(module, inputs, processing, notes)


def _timm_name(path: HubPath, pretrained: bool) -> str:
    """timm's name for an address. It reads only a repository's root, so a folder is downloaded."""
    if not path.file:
        return f"hf-hub:{str(path).removeprefix(HUB)}"
    config = path.fetch_inside("config.json")
    assert config
    return f"local-dir:{weights_folder(path) if pretrained else config.parent}"


def _from_torchvision(given: str, pretrained: bool) -> OpenedModule:
    """A model of torchvision. `given` may name its weights too: `resnet50.IMAGENET1K_V1`."""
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
    return _described_by_torchvision(module, weights) if weights else OpenedModule(module)


def _described_by_torchvision(module: nn.Module, weights: Any) -> OpenedModule:
    preset, processing = weights.transforms(), of_torchvision(weights)
    if not processing.preprocess:  # A model for detection, optical flow or video.
        return OpenedModule(module, {}, processing)
    (side,) = getattr(preset, "crop_size", preset.resize_size)
    processing, notes = _compared(processing, preset, "torchvision")
    if not processing.labels:  # The classifier's weights are then NaN.
        module = nn.Sequential(OrderedDict(features=module.get_submodule("features")))
        notes.append(_FEATURES_ONLY)
    return OpenedModule(module, {"input": Type((3, side, side))}, processing, notes)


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
    """The module that `name` in the Python module `path` is, or gives when it is called."""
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
