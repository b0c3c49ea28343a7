"""The preprocessing and the labels that come with published weights.

Each library describes them in its own way. What can't be understood is left out, never guessed.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from archspec.diagnostics.errors import WeightsError
from archspec.ir.preprocess import Preprocess, Processing
from archspec.weights.hub import HubPath
from archspec.weights.locations import Fetch

T = TypeVar("T")

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_TIMM_SYNSETS = {
    1000: "imagenet",
    11821: "imagenet12k",
    21841: "imagenet22k",
    21843: "imagenet21k_goog",
}
_CONVNEXT_SQUASHES_FROM = 384


def of_timm(config: Mapping[str, Any]) -> Processing:
    """From a timm model's `pretrained_cfg`."""
    return Processing(_or_none(_timm_preprocess, config), _or_none(_timm_labels, config) or ())


def of_torchvision(weights: Any) -> Processing:
    """From a member of one of torchvision's `Weights` enums."""
    labels = tuple(weights.meta.get("categories", ()))
    return Processing(_or_none(_torchvision_preprocess, weights.transforms()), labels)


def of_hub(repository: str, revision: str | None = None) -> Processing:
    return of_configs(HubPath(repository, revision).fetch)


def of_configs(fetch: Fetch) -> Processing:
    """From the configuration files that timm and transformers publish beside the weights."""
    config = read_config(fetch, "config.json")
    if isinstance(inner := config.get("pretrained_cfg"), dict):
        return of_timm(inner | config)
    return Processing(
        _or_none(_transformers_preprocess, read_config(fetch, "preprocessor_config.json")),
        _or_none(_transformers_labels, config) or (),
    )


def read_config(fetch: Fetch, name: str) -> dict[str, Any]:
    """A JSON file's entries; none if it is absent or unreadable, since weights load without it."""
    with suppress(WeightsError, OSError, ValueError):
        if (path := fetch(name)) and isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    return {}


def _or_none(read: Callable[[Any], T], config: object) -> T | None:
    try:
        return read(config)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError):
        return None


def _timm_preprocess(config: Mapping[str, Any]) -> Preprocess | None:
    _, height, width = config["input_size"]
    share, mode = config.get("crop_pct") or 0.875, config.get("crop_mode", "center")
    if mode == "border":
        return None
    resized = int(height / share), int(width / share)
    return Preprocess(
        resize=resized if mode == "squash" else min(resized),
        crop=height if height == width else (height, width),
        interpolation=config.get("interpolation", "bilinear"),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def _timm_labels(config: Mapping[str, Any]) -> tuple[str, ...]:
    if names := config.get("label_names"):
        descriptions = config.get("label_descriptions") or {}
        return tuple(str(descriptions.get(name, name)) for name in names)
    # timm's own tables, read as files because importing it would import torch.
    package: Any = find_spec("timm")
    tables = Path(package.origin).parent / "data" / "_info"
    synsets = (tables / f"{_TIMM_SYNSETS[config['num_classes']]}_synsets.txt").read_text("utf-8")
    lines = (tables / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    lemmas = dict(line.split("\t") for line in lines)
    return tuple(lemmas[synset] for synset in synsets.split())


def _torchvision_preprocess(preset: Any) -> Preprocess:
    def sides(size: list[int] | None) -> Any:
        return size and (size[0] if len(size) == 1 else tuple(size))

    return Preprocess(
        resize=sides(preset.resize_size),
        crop=sides(getattr(preset, "crop_size", None)),
        interpolation=preset.interpolation.value,
        mean=tuple(preset.mean),
        std=tuple(preset.std),
    )


def _transformers_preprocess(config: Mapping[str, Any]) -> Preprocess | None:
    def sides(size: Any) -> Any:
        if isinstance(size, Mapping):
            return size.get("shortest_edge") or (size["height"], size["width"])
        return size

    if config.get("do_flip_channel_order") or config.get("do_flip_channels"):
        return None
    resize, crop = sides(config["size"]), None
    if config.get("crop_pct") and isinstance(resize, int):
        squashes = resize >= _CONVNEXT_SQUASHES_FROM
        resize, crop = (resize, resize) if squashes else int(resize / config["crop_pct"]), resize
    elif config.get("do_center_crop"):
        crop = sides(config["crop_size"])
    elif isinstance(config["size"], int) and "max_size" not in config:
        resize = resize, resize  # The older form of {height, width}.
    if isinstance(resize, tuple):
        crop = crop or resize
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    normalises = config.get("do_normalize", True)
    mean, std = (config["image_mean"], config["image_std"]) if normalises else ([0], [1])
    return Preprocess.model_validate(
        {
            "resize": resize,
            "crop": crop,
            "interpolation": _PILLOW_FILTERS[config.get("resample", 2)],
            "mean": [round(value / scale, 10) for value in mean],
            "std": [round(value / scale, 10) for value in std],
        }
    )


def _transformers_labels(config: Mapping[str, Any]) -> tuple[str, ...]:
    names = config["id2label"]
    return tuple(str(names[str(index)]) for index in range(len(names)))
