"""The settings of transformers' image processors, read as a `Preprocess`.

    {"size": {"shortest_edge": 256}, "do_center_crop": true, "crop_size": 224}
    →  resize: 256, crop: 224

Each processor is a class with its own code, and the same setting means different things in
different classes. So a reading is only a claim until it has been compared with the class itself:
by an import, which runs the class, or by the project's tests, for the classes in `TESTED`.
"""

from collections.abc import Mapping
from typing import Any

from archspec.ir.preprocess import Preprocess, Size, pair

Settings = Mapping[str, Any]
"""The entries of a `preprocessor_config.json`."""

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_BICUBIC = {"resample": 3}
_SQUARE = {"default_to_square": True}
"""A `size` that is one number is both sides, and not the shorter one."""
_CROPS = {"do_center_crop": True}

TESTED: dict[str, Settings] = {
    "Beit": _BICUBIC | _SQUARE,
    "Bit": _BICUBIC | _CROPS,
    "CLIP": _BICUBIC | _CROPS,
    "ConvNext": _BICUBIC | {"crop_pct": 0.875},
    "DeiT": _BICUBIC | _SQUARE | _CROPS,
    "DINOv3ViT": _SQUARE,
    "EfficientNet": _BICUBIC | _SQUARE | {"include_top": True},
    "Levit": _BICUBIC | _CROPS,
    "MobileNetV1": _CROPS,
    "MobileNetV2": _CROPS,
    "Perceiver": _BICUBIC | _SQUARE | _CROPS,
    "PoolFormer": _BICUBIC | _CROPS | {"crop_pct": 0.9},
    "Pvt": _BICUBIC | _SQUARE,
    "Segformer": _SQUARE,
    "Siglip": _BICUBIC,
    "ViT": _SQUARE,
}
"""The processors that are read without running them, each with the defaults of its class."""

_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")
_STEPS_WITHOUT_EFFECT = ("do_convert_rgb", "do_reduce_labels")
_CONVNEXT_STRETCHES_FROM = 384
_LEVIT_ENLARGEMENT = 256 / 224


def processor_name(settings: Settings) -> str:
    """`ViT` for `ViTImageProcessor` and for its other spellings; empty if none is named."""
    name = str(settings.get("image_processor_type") or settings.get("feature_extractor_type") or "")
    return name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]


def tested_reading(settings: Settings, model_type: object) -> Preprocess | None:
    """The reading of a file's settings, if the tests hold it to the library; otherwise None.

    A file that names no processor gets that of its `model_type`. With neither, no class gives
    the settings a meaning of its own.
    """
    name = processor_name(settings)
    if not name and model_type:
        by_model_type = {each.lower(): each for each in TESTED}
        name = by_model_type.get(str(model_type).replace("_", ""), str(model_type))
    if "auto_map" in settings or (name and name not in TESTED):
        return None
    steps = {key for key, value in settings.items() if key.startswith("do_") and value}
    if not steps <= {*_STEPS, *_STEPS_WITHOUT_EFFECT} or "size" not in settings:
        return None
    return reading(name, {**TESTED.get(name, {}), **settings})


def reading(name: str, settings: Settings) -> Preprocess | None:
    """What the processor called `name` seems to do, or None if no `Preprocess` does that.

    Raises `LookupError`, `TypeError` or `ValueError` for settings that are missing or odd.
    """
    geometry = _geometry(name, settings)
    if geometry is None:
        return None
    if "crop" in geometry:
        height, width = pair(geometry["crop"])
        geometry["crop"] = height if height == width else (height, width)
    mean, std = _normalisation(name, settings)
    fields = {"interpolation": _PILLOW_FILTERS[settings.get("resample", 2)], "mean": mean}
    return Preprocess.model_validate(geometry | fields | {"std": std})


def _geometry(name: str, settings: Settings) -> dict[str, Any] | None:
    """The fields `resize`, `crop` and `pad`. It has none where the size follows the picture's."""
    crop = None
    # Segformer's class ignores this setting.
    if settings.get("do_center_crop") and name != "Segformer":
        crop = _sides(settings["crop_size"], is_square=True)
    if not settings.get("do_resize", True) or not settings.get("size"):
        return None if crop else {}
    resize = _sides(settings["size"], is_square=bool(settings.get("default_to_square")))
    if name == "Donut":
        return {"crop": resize, "pad": True}
    if name == "Perceiver" and crop:
        # It keeps the share `size / crop_size` of the shorter side, and resizes that to `size`.
        if len(set(pair(crop))) > 1:
            return None
        resize, crop = pair(crop)[0], resize
    elif name == "Levit" and isinstance(resize, int):
        resize = int(_LEVIT_ENLARGEMENT * resize)
    elif name == "PoolFormer" and (share := settings["crop_pct"]):
        height, width = (int(side / share) for side in pair(resize))
        resize = height if height == width else (height, width)
    elif name == "ConvNext":
        if crop or not isinstance(resize, int):
            return None
        crop = resize
        resize = (
            pair(crop) if crop >= _CONVNEXT_STRETCHES_FROM else int(crop / settings["crop_pct"])
        )
    if crop is None:
        return {"resize": resize, "crop": resize} if isinstance(resize, tuple) else {}
    is_padded = any(side < kept for side, kept in zip(pair(resize), pair(crop), strict=True))
    return {"resize": resize, "crop": crop, "pad": is_padded}


def _sides(size: Any, *, is_square: bool) -> int | Size:
    """A height and a width, or one number for the shorter side."""
    if isinstance(size, Mapping):
        return int(size.get("shortest_edge") or 0) or (size["height"], size["width"])
    if not isinstance(size, int):
        raise TypeError(f"{size!r} is no size")
    return pair(size) if is_square else size


def _normalisation(name: str, settings: Settings) -> tuple[list[float], list[float]]:
    """The mean and the deviation, for values that run from 0 to 1."""
    mean, std = [0.0], [1.0]
    if settings.get("do_normalize", True):
        mean, std = _per_channel(settings["image_mean"]), _per_channel(settings["image_std"])
    rescales = settings.get("do_rescale", True)
    if name == "EfficientNet":
        if rescales and settings.get("rescale_offset"):
            mean = [value + 1 for value in mean]
        if settings["include_top"]:  # It divides by the deviation once more.
            again = _per_channel(settings["image_std"])
            std = [a * b for a, b in zip(std, again, strict=True)] if std[1:] else again
    scale = 255 * settings.get("rescale_factor", 1 / 255) if rescales else 255
    return [round(x / scale, 10) for x in mean], [round(x / scale, 10) for x in std]


def _per_channel(values: Any) -> list[float]:
    return [values] * 3 if isinstance(values, int | float) else list(values)
