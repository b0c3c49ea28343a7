"""The torchvision and timm networks that the bundled specs must equal."""

import timm
import torchvision
from support import random_inputs
from torch import nn
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.segmentation import deeplabv3_resnet50

import archspec
from archspec.verify.responsive import make_responsive

TORCHVISION = [
    "convnext_tiny",
    "densenet121",
    "efficientnet_b0",
    "googlenet",
    "inception_v3",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "regnet_y_400mf",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "vgg16",
]
TIMM = {
    **{
        name: name
        for name in ("convnextv2_atto", "hrnet_w18", "mobilevit_xxs", "repvgg_a0", "seresnet50")
    },
    "swin_tiny": "swin_tiny_patch4_window7_224",
    "vit_tiny": "vit_tiny_patch16_224",
}
WITH_REFERENCE = [*TORCHVISION, *TIMM, "deeplabv3_resnet50", "fpn"]
# Inputs that are quick to run. Any other network that takes a large image gets 64×64.
SMALL_INPUTS = {
    "alexnet": [3, 67, 67],
    "c3d": [3, 4, 16, 16],
    "inception_v3": [3, 107, 107],
    "conformer": {"channels": 80, "length": 40},
    "crnn": [1, 32, 40],
    "swin_tiny": [3, 224, 224],  # These two references take no other size.
    "vit_tiny": [3, 224, 224],
    "unet": [1, 188, 188],
    "vgg16": [3, 32, 32],
}


def small(name, **options):
    """A bundled network at an input that is quick to run."""
    shape = next(iter(archspec.load(name).inputs.values()))
    usual = [3, 64, 64] if len(shape) == 3 and shape[-1] > 64 else None
    return archspec.load(name, input=SMALL_INPUTS.get(name, usual), **options)


class Pyramid(nn.Module):
    """torchvision's FPN, returning a tuple."""

    def __init__(self):
        super().__init__()
        self.inner = resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5
        )

    def forward(self, x):
        return tuple(self.inner(x).values())


class Segmenter(nn.Module):
    """torchvision's DeepLabV3, returning a tensor."""

    def __init__(self, **options):
        super().__init__()
        self.inner = deeplabv3_resnet50(weights_backbone=None, **options)

    def forward(self, x):
        return self.inner(x)["out"]


def reference_of(name, **options):
    """The untrained reference network, without auxiliary heads unless they are asked for."""
    if name == "fpn":
        return Pyramid()
    if name == "deeplabv3_resnet50":
        return Segmenter(**options)
    if name in TIMM:
        return timm.create_model(TIMM[name], **options)
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": False} | options
    return torchvision.models.get_model(name, **options)


def responsive_pair(network, reference):
    """The built module and its reference in eval mode, with equal, responsive weights."""
    make_responsive(reference, random_inputs(network, seed=1))
    return archspec.build(network, weights=reference).eval(), reference
