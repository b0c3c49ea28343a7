"""Models of other libraries, small and untrained, at two sizes."""

import pytest
import torch
from import_cases import built_from
from PIL import Image
from support import assert_close, outputs_of

import archspec
from archspec.importers.torch.calling import named_outputs
from archspec.verify.responsive import make_responsive

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def smp(kind):
    library = pytest.importorskip("segmentation_models_pytorch")
    return getattr(library, kind)("resnet18", encoder_weights=None, classes=3)


def basic_unet():
    from monai.networks.nets import BasicUNet

    return BasicUNet(2, 3, 2, features=(4, 4, 8, 8, 16, 4))


def autoencoder():
    from diffusers import AutoencoderKL

    return AutoencoderKL(
        block_out_channels=(16, 32),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=8,
    )


def yolo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Image, "open", Image.open)  # Importing it replaces this, for every test.
        tasks = pytest.importorskip("ultralytics.nn.tasks")
    return tasks.DetectionModel("yolo11n.yaml", verbose=False)


def dinov2():
    from transformers import Dinov2Config, Dinov2Model

    return Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=4))


def detr():
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        depths=[1] * 4, hidden_sizes=[16] * 4, embedding_size=8, out_features=["stage4"]
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 5}
    config = DetrConfig(backbone_config=backbone, encoder_layers=1, decoder_layers=2, **sizes)
    return DetrForObjectDetection(config)


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: smp("DeepLabV3Plus"), (3, 96, 128)),
        *((basic_unet, (3, 45, 38)), (autoencoder, (3, 22, 36)), (yolo, (3, 96, 128))),
        *((dinov2, (3, 45, 100)), (detr, (3, 101, 135))),
    ],
)
def test_a_librarys_model_at_two_sizes(make, other, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    torch.manual_seed(0)
    source, shape = make(), (3, 64, 64)
    make_responsive(source, [torch.randn(2, *shape)])
    archspec.import_model(source, tmp_path / "new.yaml", input=shape)
    for x in torch.randn(2, *shape), torch.randn(2, *other):
        with torch.no_grad():
            wanted = [*named_outputs(source(x)).values()]
        got = outputs_of(built_from(tmp_path / "new.yaml", x.shape[1:]), [x])
        assert_close(got, wanted, 1e-3)


@pytest.mark.hub
def test_a_model_from_the_hub_brings_its_preparation(tmp_path):
    network = archspec.import_model("hf://facebook/dinov2-small", tmp_path / "new.yaml")
    assert network.inputs == {"input": [3, 224, 224]}
    assert "preprocess:" in (tmp_path / "new.yaml").read_text()
