"""Models and image processors of the transformers library.

Only its own classes are used, never a repository's code. It gets local files and no repository's
name: given one with only `.bin` weights, it would send that and the user's token to a converter.
"""

import inspect
import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.preprocessing import Reference
from archspec.importers.results import brief, listing
from archspec.ir.preprocess import Preprocess, Processing
from archspec.ops.types import Type
from archspec.support.extras import require
from archspec.weights.hub import HubPath
from archspec.weights.image_processors import processor_name, reading
from archspec.weights.locations import locate
from archspec.weights.pretrained import or_none

_USUAL_SIDE = 224
_USUAL_TOKENS = 64
_USUAL_SAMPLES = 16_000
_ENCODER_ONLY = "this is the source's encoder; its decoder, which runs in a loop, is left out"
_NO_STEPS = {"do_resize": False, "do_rescale": False, "do_normalize": False}
"""A processor that has been made lists each step that it takes."""
_ENTRIES_THAT_FETCH = ("auto_map", "custom_pipelines", "repo_path", "class_info_file")


def model_config(path: HubPath) -> dict[str, Any]:
    """The `config.json` of transformers or timm at an address, or an error that says why not."""
    file = path.fetch_inside("config.json")
    if file is None and path.file:
        error = path.lacks(f"`{path.file}/config.json`")
        raise ArchspecError(f"{error}; name the repository, or the folder in it that holds a model")
    if file is None:
        raise path.lacks("`config.json` of transformers or timm to import")
    try:
        config = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        message = f"the `config.json` of `{path.address}` isn't JSON: {brief(error)}"
        raise ArchspecError(message) from None
    if not isinstance(config, dict) or not isinstance(
        config.get("model_type", config.get("architecture")), str
    ):
        raise ArchspecError(
            f"the `config.json` of `{path.address}` is neither transformers' nor timm's: it names "
            "no `model_type` and no `architecture`"
        )
    return config


def weights_folder(path: HubPath) -> Path:
    """Download the weights at an address, and give the folder of the cache that holds them."""
    return locate(path.address).files[0].parent


def transformers_model(
    path: HubPath, config: Mapping[str, Any], pretrained: bool
) -> tuple[nn.Module, list[str]]:
    """The model that a repository's configuration names, and notes on what of it is left out."""
    transformers = require("transformers", "zoo")
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        raise ArchspecError(
            f"transformers has no model of type `{config['model_type']}`, and archspec never runs "
            "a repository's own code. If you trust it, load the model in Python and give it to "
            "`archspec.import_model`"
        )
    if config.get("quantization_config"):
        raise ArchspecError(f"`{path.address}` is quantised; import the model that it came from")
    try:
        folder = weights_folder(path) if pretrained else None
    except ArchspecError as error:
        raise not_fetched(path.address, error) from None
    try:
        with _quiet(transformers):
            model, missing = _instantiate(transformers, config, folder)
    except Exception as error:
        raise ArchspecError(f"`{path.address}` can't be made: {brief(error)}") from None
    notes = []
    if missing:
        notes.append(f"the repository has no {listing(missing)}; those weights are untrained")
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        return model.get_encoder(), [*notes, _ENCODER_ONLY]
    return model, notes


def _instantiate(
    transformers: Any, config: Mapping[str, Any], folder: Path | None
) -> tuple[Any, list[str]]:
    """The model with the weights in `folder`, and the keys of those that the folder lacks."""
    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(_local_only(config))
    named = (getattr(transformers, str(name), None) for name in config.get("architectures") or ())
    classes: Any = (each for each in named if inspect.isclass(each))
    kind = next((each for each in classes if issubclass(each, transformers.PreTrainedModel)), None)
    kind = kind or transformers.MODEL_MAPPING[type(settings)]
    if folder is None:
        return kind(settings), []
    model, report = kind.from_pretrained(
        folder,
        config=settings,
        local_files_only=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    return model, sorted(report["missing_keys"])


def _local_only(config: Any) -> Any:
    """A configuration without the entries that make the library fetch code, kernels or data."""
    if not isinstance(config, Mapping):
        return config
    kept = {
        key: _local_only(value)
        for key, value in config.items()
        if key not in _ENTRIES_THAT_FETCH and "_implementation" not in key
    }
    if kept.get("use_pretrained_backbone"):  # The model's own weights replace the backbone's.
        kept["use_pretrained_backbone"] = False
    return kept


def image_processor(
    settings: Mapping[str, Any], model_config: object
) -> tuple[Preprocess, Reference] | None:
    """Our reading of a processor's settings, and the library's own processor to compare it with.

    The processor is the one that the settings name, or else the usual one for the model.
    """
    transformers = require("transformers", "zoo")
    try:
        with _quiet(transformers):
            processor = _processor_class(transformers, settings, model_config).from_dict(
                _local_only(settings)
            )
            completed = json.loads(processor.to_json_string())
    except Exception:  # The class may be a repository's own, or need another package.
        return None

    def pixel_values(picture: object) -> Any:
        with _quiet(transformers):
            (pixels,) = processor(images=picture, return_tensors="pt")["pixel_values"]
        return pixels

    preprocess = or_none(reading, processor_name(completed), _NO_STEPS | completed)
    return (preprocess, pixel_values) if preprocess else None


def _processor_class(transformers: Any, settings: Mapping[str, Any], model_config: object) -> Any:
    if name := processor_name(settings):
        return getattr(transformers, f"{name}ImageProcessor")
    if "auto_map" in settings:
        raise LookupError("the processor is the repository's own code")
    classes = transformers.IMAGE_PROCESSOR_MAPPING[type(model_config)]
    return next(filter(None, classes.values() if isinstance(classes, Mapping) else classes))


def transformers_inputs(module: nn.Module, processing: Processing) -> dict[str, Type]:
    """The usual main input of one of the library's models; none for any other module."""
    config, name = getattr(module, "config", None), getattr(module, "main_input_name", None)
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return {"input": Type((config.num_mel_bins, 2 * config.max_source_positions))}  # type: ignore[union-attr]
    if name == "pixel_values":
        crop = processing.preprocess and processing.preprocess.crop
        size = crop or getattr(config, "image_size", None) or _USUAL_SIDE
        sides = (size, size) if isinstance(size, int) else tuple(size)
        return {"input": Type((getattr(config, "num_channels", 3), *sides))}
    usual = {"input_ids": Type((_USUAL_TOKENS,), "int"), "input_values": Type((_USUAL_SAMPLES,))}
    return {"input": usual[name]} if name in usual else {}


def not_fetched(source: str, error: Exception) -> ArchspecError:
    """The error for weights that didn't arrive."""
    return ArchspecError(
        f"the pretrained weights of `{source}` can't be fetched: {brief(error)}\n"
        f"For the architecture alone, use `archspec import {source} --no-pretrained`."
    )


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Silence the library, which prints a progress bar and a table of keys as it loads."""
    logging = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
