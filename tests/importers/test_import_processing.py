"""The preprocessing, labels and tasks of published models, against their libraries."""

import json

import numpy as np
import pytest

from archspec.data.pictures import prepared_picture
from archspec.importers.preprocessing import agrees
from archspec.importers.torch.factories import opened
from archspec.importers.torch.hub import image_processor
from archspec.ir.preprocess import Preprocess
from archspec.weights import image_processors, pretrained

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

USUAL = Preprocess(resize=128, crop=112, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def doing(preprocess):
    return lambda picture: prepared_picture(picture, preprocess).transpose(2, 0, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"resize": 124},
        {"resize": (128, 128)},
        {"crop": 110},
        {"mean": (0.48, 0.456, 0.406)},
        {"std": 0.226},
        {"interpolation": "bicubic"},
        {"interpolation": "nearest"},
        {"resize": None, "pad": True},
    ],
)
def test_a_small_difference_is_noticed(change):
    assert agrees(USUAL, doing(USUAL))
    assert not agrees(USUAL, doing(USUAL.model_copy(update=change)))


def test_swapped_channels_and_failures_are_noticed():
    plain = Preprocess(crop=32)
    assert not agrees(plain, lambda picture: doing(plain)(picture)[::-1])
    assert not agrees(plain, lambda picture: np.nan * doing(plain)(picture))
    assert not agrees(plain, lambda picture: 1 / 0)


LEVELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
FORMS = [
    {"size": 64, "crop_size": 56},
    {"size": 56, "crop_size": 64, "do_center_crop": True, "resample": 0},
    {"size": {"height": 64, "width": 48}, "do_center_crop": False, "do_rescale": False},
    {"size": {"height": 64, "width": 64}, "crop_size": 48, "do_center_crop": True},
    {"size": {"shortest_edge": 64}, "crop_size": 64, "do_normalize": False, "resample": 2},
    {"size": {"shortest_edge": 64}, "do_center_crop": False},
    {"size": 64, "crop_size": 56, "rescale_offset": True, "rescale_factor": 1 / 127.5},
    {"size": 64, "crop_size": 56, "include_top": False, "crop_pct": 0.95},
    {"size": 64, "crop_size": 56, "do_resize": False},
    {"size": 64, "crop_size": 56} | dict.fromkeys(["do_normalize", "do_center_crop", "crop_pct"]),
    {"size": 384, "crop_size": 384},
]


@pytest.mark.parametrize("name", image_processors.TESTED)
def test_a_processor_that_is_read_without_running_it(name):
    compared = 0
    for form in FORMS:
        settings = form | LEVELS | {"image_processor_type": f"{name}ImageProcessor"}
        ours = pretrained.or_none(image_processors.tested_reading, settings, None)
        processor = getattr(transformers, f"{name}ImageProcessor").from_dict(settings)

        def theirs(picture, processor=processor):
            return processor(images=picture, return_tensors="pt")["pixel_values"][0]

        try:
            theirs(np.zeros((80, 90, 3), np.uint8))
        except (ValueError, TypeError, AttributeError):  # The library doesn't take this form.
            continue
        assert ours is None or agrees(ours, theirs), form
        compared += ours is not None
    assert compared >= 3


@pytest.mark.parametrize("name", ["PPLCNet", "Donut", "MobileViT", "Detr", "Unheard"])
def test_other_processors_are_unknown_without_running_them(name):
    settings = FORMS[0] | LEVELS | {"image_processor_type": f"{name}ImageProcessor"}
    assert image_processors.tested_reading(settings, None) is None


@pytest.mark.parametrize(
    ("name", "settings", "wanted"),
    [
        ("EfficientNet", {"size": 64}, {"resize": (64, 64), "std": (0.25,) * 3}),
        ("Levit", {}, {"resize": 256, "crop": 224}),
        ("Perceiver", {}, {"resize": 256, "crop": 224}),
        ("Donut", {"size": [96, 128]}, {"resize": None, "crop": (128, 96), "pad": True}),
        ("DeiT", {"size": 64, "crop_size": 56}, {"resize": (64, 64), "crop": 56}),
        ("Detr", {"size": {"shortest_edge": 96, "longest_edge": 160}}, {"crop": None}),
        ("PPLCNet", {}, None),
    ],
)
def test_a_processor_that_an_import_runs(name, settings, wanted):
    settings = settings | {"image_processor_type": f"{name}ImageProcessor"}
    preprocess, reference = image_processor(settings, None)
    assert agrees(preprocess, reference) == (wanted is not None)
    assert {field: getattr(preprocess, field) for field in wanted or {}} == (wanted or {})


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("share", [0.875, 0.95, 1.0, 1.15])
@pytest.mark.parametrize("size", [(3, 75, 75), (3, 96, 64), (1, 64, 64)])
def test_timms_transform(mode, share, size):
    config = {"input_size": size, "crop_pct": share, "crop_mode": mode}
    config |= {"mean": (0.4, 0.5, 0.6)[: size[0]], "std": (0.2,) * size[0]}
    ours = pretrained.of_timm(config).preprocess
    if share != 1 and (mode == "border" or (mode == "center" and size[1] != size[2])):
        assert ours is None
    else:
        theirs = timm.data.create_transform(**timm.data.resolve_data_config(config))
        assert agrees(ours, theirs, size[0])


def test_timms_labels_as_a_mapping():
    config = {"label_names": {"1": "n2", "0": "n1"}, "label_descriptions": {"n2": "dog"}}
    assert pretrained.of_timm(config).labels == ("n1", "dog")


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ({}, "classify"),
        ({"num_classes": 7}, "classify"),
        ({"num_classes": 0}, None),
        ({"num_classes": 512}, None),
        ({"features_only": True}, None),
    ],
)
def test_the_task_of_a_model_of_timm(options, task):
    processing = opened(timm.create_model("test_resnet", **options)).processing
    assert (processing.task, bool(processing.labels)) == (task, not options)
    assert processing.preprocess


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("squeezenet1_1", "classify"),
        ("lraspp_mobilenet_v3_large", "segment"),
        ("ssdlite320_mobilenet_v3_large", None),
    ],
)
def test_the_task_of_a_model_of_torchvision(name, task):
    processing = opened(f"torchvision:{name}", pretrained=False).processing
    assert (processing.task, bool(processing.preprocess)) == (task, bool(task))


def test_weights_for_features_only_bring_no_classifier():
    found = opened("torchvision:vgg16.IMAGENET1K_FEATURES", pretrained=False)
    assert all(key.startswith("features.") for key in found.module.state_dict())
    assert found.processing[1:] == ((), None)
    assert found.processing.preprocess.std == (1 / 255,) * 3


@pytest.mark.parametrize(
    ("name", "config", "task"),
    [
        ("ViTForImageClassification", {}, "classify"),
        ("DeiTForImageClassificationWithTeacher", {}, "classify"),
        ("ViTForImageClassification", {"problem_type": "multi_label_classification"}, "multilabel"),
        ("BertForSequenceClassification", {"problem_type": "regression"}, "regress"),
        ("BertForSequenceClassification", {"id2label": {"0": "LABEL_0"}}, None),
        ("SegformerForSemanticSegmentation", {}, "segment"),
        ("Swin2SRForImageSuperResolution", {}, "restore"),
        ("BertForTokenClassification", {}, None),
        ("DetrForObjectDetection", {}, None),
        ("ResNetBackbone", {}, None),
    ],
)
def test_the_task_of_a_model_of_transformers(name, config, task, tmp_path):
    assert hasattr(transformers, name)
    (path := tmp_path / "config.json").write_text(json.dumps(config | {"architectures": [name]}))
    processing = pretrained.of_configs({"config.json": path}.get)
    assert processing == (None, (), task)
