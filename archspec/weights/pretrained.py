"""The preprocessing, the labels and the task that come with published weights.

Each library describes them in its own way. They are read here without importing it, and what can't
be understood is left out. An import then compares the preprocessing with the library's own.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from archspec.diagnostics.errors import WeightsError
from archspec.ir.preprocess import Preprocess, Processing, Task
from archspec.weights.image_processors import tested_reading
from archspec.weights.locations import Fetch

T = TypeVar("T")
Config = Mapping[str, Any]

_TIMM_SYNSETS = {
    1000: "imagenet",
    11221: "imagenet21k_miil",
    11821: "imagenet12k",
    21841: "imagenet22k",
    21842: "imagenet22k_ms",
    21843: "imagenet21k_goog",
}
_EMBEDDING_WIDTH_STEP = 128
"""timm counts the width of CLIP's embeddings as classes. Those widths are multiples of this."""
_MOST_CLASSES = 2**20

_TORCHVISION_TASKS: dict[str, Task] = {
    "ImageClassification": "classify",
    "VideoClassification": "classify",
    "SemanticSegmentation": "segment",
}
_TRANSFORMERS_TASKS: dict[str, Task] = {
    r"(Image|Video|Audio|Sequence)Classification\w*": "classify",
    "SemanticSegmentation": "segment",
    "ImageSuperResolution": "restore",
}
"""By the end of a model's class name, after `For`."""
_PROBLEM_TYPES: dict[str, Task] = {
    "single_label_classification": "classify",
    "multi_label_classification": "multilabel",
    "regression": "regress",
}


def of_timm(config: Config) -> Processing:
    """From a timm model's `pretrained_cfg`."""
    labels = or_none(_timm_labels, config) or ()
    return Processing(or_none(_timm_preprocess, config), labels, or_none(_timm_task, config))


def of_torchvision(weights: Any) -> Processing:
    """From a member of one of torchvision's `Weights` enums."""
    preset, labels = weights.transforms(), tuple(weights.meta.get("categories") or ())
    task = _TORCHVISION_TASKS.get(type(preset).__name__) if labels else None
    return Processing(or_none(_torchvision_preprocess, preset), labels, task)


def of_transformers(config: Config, class_name: str) -> Processing:
    """The labels and the task of a model of this class, from its `config.json`."""
    labels = or_none(_transformers_labels, config) or ()
    return Processing(None, labels, or_none(_transformers_task, config, class_name))


def of_configs(fetch: Fetch) -> Processing:
    """From the configuration files that timm and transformers publish beside the weights."""
    config = read_config(fetch, "config.json")
    if isinstance(inner := config.get("pretrained_cfg"), dict):
        return of_timm(inner | config)
    if "architecture" in config and "model_type" not in config:  # timm's older, flat form.
        return of_timm({"label_names": config.get("labels")} | config)
    class_name = or_none(lambda: str(config["architectures"][0])) or ""
    preprocess = or_none(tested_reading, processor_settings(fetch), config.get("model_type"))
    return of_transformers(config, class_name)._replace(preprocess=preprocess)


def processor_settings(fetch: Fetch) -> dict[str, Any]:
    """The settings of transformers' image processor, from either file that may hold them."""
    nested = read_config(fetch, "processor_config.json").get("image_processor")
    return nested if isinstance(nested, dict) else read_config(fetch, "preprocessor_config.json")


def read_config(fetch: Fetch, name: str) -> dict[str, Any]:
    """A JSON file's entries; none if it is absent or unreadable, since weights load without it."""
    with suppress(WeightsError, OSError, ValueError, RecursionError):
        if (path := fetch(name)) and isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    return {}


def or_none(read: Callable[..., T | None], *arguments: object) -> T | None:
    """What `read` makes of a configuration, or None where that lacks an entry or has an odd one."""
    try:
        return read(*arguments)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError):
        return None


def _timm_preprocess(config: Config) -> Preprocess | None:
    """timm resizes to the input's size over `crop_pct`, then crops or pads to the input's size."""
    _, height, width = config["input_size"]
    share, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
    resized = int(height / share), int(width / share)
    geometry: dict[str, Any]
    if mode == "squash":
        geometry = {"resize": resized, "pad": share > 1}
    elif mode == "center" and (height == width or share == 1):
        geometry = {"resize": min(resized), "pad": share > 1}
    elif mode == "border" and share == 1:
        fill = tuple(round(round(255 * value) / 255, 6) for value in config["mean"])
        geometry = {"pad": True, "fill": fill}
    else:
        return None
    return Preprocess(
        **geometry,
        crop=height if height == width else (height, width),
        interpolation=config.get("interpolation") or "bicubic",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def _timm_labels(config: Config) -> tuple[str, ...]:
    """`label_names` is a list, or a mapping from indices, in which some may be missing."""
    names = config.get("label_names")
    if not names:
        return _imagenet_labels(config["num_classes"])
    if isinstance(names, Mapping):
        by_index = {int(index): name for index, name in names.items()}
        count = min(config.get("num_classes") or max(by_index) + 1, _MOST_CLASSES)
        names = [by_index.get(index, index) for index in range(count)]
    descriptions = config.get("label_descriptions") or {}
    return tuple(str(descriptions.get(name, name)) for name in names)


def _imagenet_labels(classes: int) -> tuple[str, ...]:
    """From timm's own tables, read as files because importing it would import torch."""
    package: Any = find_spec("timm")
    tables = Path(package.origin).parent / "data" / "_info"
    synsets = (tables / f"{_TIMM_SYNSETS[classes]}_synsets.txt").read_text("utf-8")
    lines = (tables / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    lemmas = dict(line.split("\t") for line in lines)
    return tuple(lemmas[synset] for synset in synsets.split())


def _timm_task(config: Config) -> Task | None:
    classes = config["num_classes"]
    may_be_embedding = classes % _EMBEDDING_WIDTH_STEP == 0 and not config.get("label_names")
    return "classify" if classes > 1 and not may_be_embedding else None


def _torchvision_preprocess(preset: Any) -> Preprocess:
    """A preset without a crop gives each picture a size of its own, which the input's replaces."""
    geometry = {}
    if hasattr(preset, "crop_size"):
        (resize,), (crop,) = preset.resize_size, preset.crop_size
        geometry = {"resize": resize, "crop": crop}
    return Preprocess(
        **geometry,
        interpolation=preset.interpolation.value,
        mean=tuple(preset.mean),
        std=tuple(preset.std),
    )


def _transformers_labels(config: Config) -> tuple[str, ...]:
    """There are none where the library has only numbered them, as it does for any model."""
    names = {int(index): str(name) for index, name in config["id2label"].items()}
    if all(name == f"LABEL_{index}" for index, name in names.items()):
        return ()
    return tuple(names[index] for index in range(len(names)))


def _transformers_task(config: Config, class_name: str) -> Task | None:
    """A single score is a regression to the library's loss and a probability to its pipelines."""
    head = class_name.rpartition("For")[2]
    task = next(
        (task for end, task in _TRANSFORMERS_TASKS.items() if re.fullmatch(end, head)), None
    )
    if task != "classify":
        return task
    if problem := config.get("problem_type"):
        return _PROBLEM_TYPES[problem]
    classes = len(config.get("id2label") or ()) or config.get("num_labels", 2)
    return task if classes > 1 else None
