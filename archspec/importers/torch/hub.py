"""Models of the transformers library. Only its own classes are used, never a repository's code."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.source import brief, listing
from archspec.ir.preprocess import Processing
from archspec.ops.types import Type
from archspec.support.extras import require
from archspec.weights.hub import HubPath

_USUAL_SIDE = 224
_USUAL_TOKENS = 64
_USUAL_SAMPLES = 16_000
_ENCODER_ONLY = "this is the source's encoder; its decoder, which runs in a loop, is left out"


def transformers_model(
    path: HubPath, config: Mapping[str, Any], pretrained: bool
) -> tuple[nn.Module, list[str]]:
    """The model that a repository's configuration names, and notes on what of it is left out."""
    if "model_type" not in config:
        raise ArchspecError(f"`{path}` has no `config.json` of transformers or timm to import")
    transformers = require("transformers", "zoo")
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        raise ArchspecError(
            f"transformers has no model of type `{config['model_type']}`, and archspec never runs "
            "a repository's own code. If you trust it, load the model in Python and give it to "
            "`archspec.import_model`"
        )
    if config.get("quantization_config"):
        raise ArchspecError(f"`{path}` is quantised; import the model that it was made from")
    try:
        with _quiet(transformers):
            model, fresh = _made(transformers, path, config, pretrained)
    except Exception as error:
        if pretrained:
            raise not_fetched(str(path), error) from None
        raise ArchspecError(f"`{path}` can't be made: {brief(error)}") from None
    notes = [f"the repository has no {listing(fresh)}; those weights are untrained"] * bool(fresh)
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        return model.get_encoder(), [*notes, _ENCODER_ONLY]
    return model, notes


def _made(
    transformers: Any, path: HubPath, config: Mapping[str, Any], pretrained: bool
) -> tuple[Any, list[str]]:
    """The model, and the keys of the weights that the repository lacks."""
    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(_inert(config))
    named = (getattr(transformers, str(name), None) for name in config.get("architectures") or ())
    classes: Any = (each for each in named if inspect.isclass(each))
    kind = next((each for each in classes if issubclass(each, transformers.PreTrainedModel)), None)
    kind = kind or transformers.MODEL_MAPPING[type(settings)]
    if not pretrained:
        return kind(settings), []
    model, report = kind.from_pretrained(
        path.repository,
        config=settings,
        revision=path.revision or "main",
        trust_remote_code=False,
        output_loading_info=True,
    )
    return model, sorted(report["missing_keys"])


def _inert(config: Any) -> Any:
    """Without the entries by which a configuration names code to fetch."""
    if not isinstance(config, Mapping):
        return config
    is_code = ("auto_map", "custom_pipelines")
    return {
        k: _inert(v) for k, v in config.items() if k not in is_code and "_implementation" not in k
    }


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
    return ArchspecError(
        f"the pretrained weights of `{source}` can't be fetched: {brief(error)}\n"
        f"For the architecture alone, use `archspec import {source} --no-pretrained`."
    )


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Loading prints a progress bar of its own, and a table of the keys."""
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
