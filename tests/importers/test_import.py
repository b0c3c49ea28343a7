"""Importing modules: names, what is kept, what is refused, and the files."""

import copy
import importlib.util
from collections import namedtuple

import onnx
import pytest
import timm
import torch
import torchvision
from import_cases import Net, assert_equals_module, capture, keywords
from safetensors.torch import load_file
from support import ROOT, assert_close, cli, outputs_of
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.core.assemble import UnsupportedModel
from archspec.importers.rules import elementwise
from archspec.importers.run import run_import
from archspec.importers.torch import aten
from archspec.importers.torch.factories import open_module
from archspec.ops.activation import Tanh

SHAPE = (4, 8, 8)


def captured(module, shape=SHAPE):
    return capture(module, {"input": shape}).graph


def paths(module):
    return [node.path for node in captured(module).layers]


def test_resnet50_is_short_and_keeps_its_keys(tmp_path):
    source = torchvision.models.resnet50()
    network = archspec.import_model(source, tmp_path / "new.yaml", input=[3, 64, 64])
    assert network.params == 25_557_032
    assert len((tmp_path / "new.yaml").read_text().splitlines()) <= 60
    saved, original = load_file(tmp_path / "new.safetensors"), source.state_dict()
    assert saved.keys() == original.keys()
    assert all(torch.equal(saved[key], original[key]) for key in saved)


def test_the_source_is_left_as_it_was(tmp_path):
    source = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU()).double()
    source[2].eval()
    source[0].bias.requires_grad_(False)
    before, random = copy.deepcopy(source.state_dict()), torch.get_rng_state()
    archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert [module.training for module in source.modules()] == [True, True, True, False, True]
    assert [each.requires_grad for each in source.parameters()] == [True, False, True, True]
    torch.testing.assert_close(source.state_dict(), before, rtol=0, atol=0)
    assert not any(module._forward_pre_hooks for module in source.modules())
    assert torch.equal(torch.get_rng_state(), random)


def test_names_follow_the_module_tree():
    def forward(m, x):
        for conv, norm in zip(m.convs, m.norms, strict=True):
            x = m.act(norm(conv(x)))
        for block in m.blocks:
            x = x + block(x)
        return x

    module = Net(
        forward,
        convs=nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(2)),
        norms=nn.ModuleList([nn.BatchNorm2d(4), timm.layers.BatchNormAct2d(4, act_layer=nn.SiLU)]),
        act=nn.Tanh(),
        blocks=nn.ModuleList(nn.Sequential(nn.Conv2d(4, 4, 1)) for _ in range(2)),
    )
    assert paths(module) == [
        *("convs_0", "norms_0", "act", "convs_1", "norms_1", "norms_1_act", "act_1"),
        *("blocks.0.0", "blocks.add1", "blocks.1.0", "add1"),
    ]


def test_what_only_training_shows_is_kept():
    module = nn.Sequential(
        nn.BatchNorm2d(4, eps=1e-3, momentum=0.01),
        nn.Dropout2d(0.3),
        nn.Dropout(0),
        timm.layers.DropPath(0.1),
        torchvision.ops.StochasticDepth(0.2, "row"),
        torchvision.ops.FrozenBatchNorm2d(4),
        timm.layers.BlurPool2d(4),
    )
    norm, *random, frozen, blur = captured(module).layers
    assert (norm.op.eps, norm.op.momentum, norm.frozen) == (1e-3, 0.01, False)
    rates = [(node.op.keyword, node.op.p) for node in random]
    assert rates == [("channel_dropout", 0.3), ("drop_path", 0.1), ("drop_path", 0.2)]
    assert (frozen.op.keyword, frozen.frozen, blur.frozen) == ("batchnorm", True, True)


def test_tensorflow_padding_holds_at_other_sizes(tmp_path):
    source = nn.Sequential(
        timm.layers.Conv2dSame(4, 4, 3, 2), timm.layers.create_pool2d("max", 3, 2, padding="same")
    )
    archspec.import_model(source, tmp_path / "new.yaml", input=(4, 9, 9))  # Even padding here.
    assert_equals_module(tmp_path / "new.yaml", source, (4, 16, 12))


def test_resizing_to_a_skip_holds_at_other_sizes(tmp_path):
    def forward(m, x):
        up = F.interpolate(m.down(x), size=x.shape[2:], mode="bilinear")
        return torch.cat([x, up], 1)

    source = Net(forward, down=nn.Conv2d(4, 4, 3, 2))
    archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert_equals_module(tmp_path / "new.yaml", source, (4, 13, 18))


def test_filters_mixed_for_each_sample(tmp_path):
    source = Net(
        lambda m, x: m.conv(x, m.fc(x.mean((2, 3))).sigmoid()),
        conv=timm.layers.CondConv2d(4, 6, 3, 2, "same", bias=True, num_experts=3),
        fc=nn.Linear(4, 3),
    )
    network = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert network.params == sum(each.numel() for each in source.parameters())
    assert_equals_module(tmp_path / "new.yaml", source, SHAPE)


Pair = namedtuple("Pair", ["distance", "features"])


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.ReLU())

    def forward(self, left, right):
        features = self.tower(left)
        return Pair((features - self.tower(right)).abs(), features)


def test_several_inputs_and_outputs_with_shared_weights(tmp_path):
    source = Siamese()
    shapes = {"right": SHAPE, "left": SHAPE}
    network = archspec.import_model(source, tmp_path / "new.yaml", input=shapes)
    assert [*network.inputs, *network.outputs] == ["left", "right", "distance", "features"]
    assert network.params == sum(each.numel() for each in source.parameters())
    assert_equals_module(tmp_path / "new.yaml", source, SHAPE, SHAPE)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.cumsum(2), "`cumsum` in `1`"),
        (lambda x: x.sin().relu(), "`sin` in `1`"),
        (lambda x: x @ x, "`matmul` .* both of its operands"),
        (lambda x: x - x.mean(0), "`mean` .* across the batch"),
        (lambda x: x.flip(0), "`flip` .* across the batch"),
        (lambda x: x + torch.randn_like(x), "`randn_like` .* random"),
        (F.dropout, "`dropout` .* random"),
        (lambda x: x.half().float(), "`to` .* torch.float16"),
        (lambda x: x.max(1, True)[1] + x, "`max` .* indices"),
        (lambda x: F.max_pool2d(x, 2, dilation=2), "`max_pool2d` .* dilation"),
    ],
)
def test_an_unsupported_operation_is_named_with_its_place(function, words, tmp_path):
    source = nn.Sequential(nn.Conv2d(4, 4, 1), Net(lambda _, x: function(x)), nn.Conv2d(4, 4, 1))
    with pytest.raises(UnsupportedModel, match=words) as caught:
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert "import_cases.py:" in str(caught.value)
    assert [*caught.value.partial.tensors] == ["0.weight", "0.bias"]
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (nn.Conv2d(3, 4, 1), "fails on 4×8×8"),
        (Net(lambda _, x: x if x.sum() > 0 else -x), "can't trace the module at .*import_cases.py"),
        (Net(lambda _, x: x / len(x)), "differs from its source"),
        (nn.LazyConv2d(4, 1), "`weight` has no values yet"),
        ({"weight": 1}, "a dict is no source"),
        ("timm:resnet_50", "no model `resnet_50`; it has `resnet50`"),
        ("torchvision:resnet5", "no model `resnet5`"),
        ("no_such_package.models:net", "ModuleNotFoundError"),
        ("collections:OrderedDict", "not an `nn.Module`"),
        ("resnet50", "there is no file"),
    ],
)
def test_a_source_that_cannot_be_imported(source, words, tmp_path):
    with pytest.raises(ArchspecError, match=words):
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("shape", "words"),
    [(None, "--input 3x224x224"), ("8x8x3", "channels-last"), ((4, 10**6, 10**6), "memory")],
)
def test_an_input_that_will_not_do(shape, words, tmp_path):
    with pytest.raises(ArchspecError, match=words):
        archspec.import_model(nn.Conv2d(4, 4, 1), tmp_path / "new.yaml", input=shape)


def test_a_fault_behind_a_tiny_scale_is_caught(tmp_path, monkeypatch):
    source = Net(
        lambda m, x: x + m.gamma * m.conv(x).relu(),
        gamma=torch.full((4, 1, 1), 1e-6),
        conv=nn.Conv2d(4, 4, 1),
    )
    monkeypatch.setitem(aten.RULES, "relu", lambda x: elementwise.apply(Tanh(), x))
    with pytest.raises(ArchspecError, match="differs from its source"):
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)


def test_rounding_that_grows_is_told_from_a_fault(tmp_path, monkeypatch):
    source = Net(lambda _, x: x * torch.sigmoid(x) * 1e4 - F.silu(x) * 1e4 + x)
    assert "in float64" in run_import(source, tmp_path / "new.yaml", input=SHAPE).checks[0]
    monkeypatch.setitem(aten.RULES, "relu", lambda x: elementwise.clamp(x, -0.005))
    with pytest.raises(ArchspecError, match="differs from its source"):
        run_import(nn.ReLU(), tmp_path / "other.yaml", input=SHAPE)


def test_files_are_replaced_only_by_force(tmp_path):
    (tmp_path / "new.safetensors").write_text("someone's training run")
    with pytest.raises(ArchspecError, match=r"new\.safetensors` already exists"):
        archspec.import_model(nn.Conv2d(4, 4, 1), tmp_path / "new.yaml", input=SHAPE)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["someone's training run"]
    network = archspec.import_model(
        nn.Conv2d(4, 4, 1), tmp_path / "new.yaml", input=SHAPE, force=True
    )
    assert keywords(network) == "conv"


def test_a_failed_download_names_the_way_round(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", unreachable)
    with pytest.raises(ArchspecError, match=r"(?s)no route.*--no-pretrained"):
        open_module("torchvision:squeezenet1_1")


def test_the_command_imports_a_factory_from_the_current_folder(tmp_path):
    (tmp_path / "nets.py").write_text(
        "import torch\n"
        "def small():\n"
        "    torch.manual_seed(0)\n"
        "    return torch.nn.Conv2d(3, 4, 3)\n"
    )
    done = cli("import", "nets:small", "--input", "3x9x9", cwd=tmp_path)
    assert done.stdout.startswith("wrote small.yaml"), done.stderr
    assert "verified" in done.stdout
    torch.manual_seed(0)
    source, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 9, 9)
    built = archspec.build(tmp_path / "small.yaml", weights=tmp_path / "small.safetensors")
    assert_close(outputs_of(built, [x]), outputs_of(source, [x]))


def test_the_architecture_alone_has_the_librarys_input_and_no_weights(tmp_path):
    done = cli("import", "torchvision:squeezenet1_1", "--no-pretrained", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["squeezenet1_1.yaml"]
    assert archspec.load(tmp_path / "squeezenet1_1.yaml").inputs == {"input": [3, 224, 224]}


@pytest.fixture(scope="module")
def survey():
    spec = importlib.util.spec_from_file_location("survey", ROOT / "benchmarks/import_survey.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "source",
    [
        "torchvision:shufflenet_v2_x0_5",
        *("timm:tf_mobilenetv3_small_minimal_100", "timm:convnextv2_atto", "timm:resnest14d"),
        *("timm:test_nfnet", "timm:test_byobnet"),
    ],
)
def test_a_sample_of_the_survey(source, survey):
    assert survey.outcome(source) == "exact"


def test_the_survey_tells_convolutional_families_from_others(survey):
    sources = "timm:poolformer_s12", "timm:test_vit", "timm:mobilevit_xxs"
    assert [*map(survey.is_convolutional, sources)] == [True, False, False]


@pytest.mark.parametrize(
    "ending",
    [
        lambda y, x: F.interpolate(y, x.shape[2:], mode="bilinear"),
        lambda y, x: F.adaptive_max_pool2d(y, (None, 1)),
        lambda y, x: y[:, :, -1],
    ],
)
def test_what_follows_the_input_size_still_does(ending, tmp_path):
    source = Net(lambda self, x: ending(self.conv(x), x), conv=nn.Conv2d(4, 4, 3, 2, 1)).eval()
    network = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    model, larger = (
        archspec.build(network, weights=tmp_path / "new.safetensors"),
        torch.randn(2, 4, 11, 13),
    )
    assert_close(outputs_of(model.eval(), [larger]), outputs_of(source, [larger]))


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Upsample(size=16)],
        [nn.MaxPool2d(4), nn.MaxPool2d(2)],
        [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4, 4, 3, 2)],
    ],
)
def test_a_modules_constants_stay_constants(layers, tmp_path):
    source = nn.Sequential(nn.Conv2d(4, 4, 1), *layers).eval()
    network = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    model = archspec.build(network, weights=tmp_path / "new.safetensors").eval()
    larger = [torch.randn(2, 4, 33, 35)]
    assert_close(outputs_of(model, larger), outputs_of(source, larger))


class Optional(nn.Module):
    def forward(self, x, mask=None, *, depth=None):
        return (x if mask is None else x * mask) - depth


@pytest.mark.parametrize("names", [["x", "depth"], ["depth", "mask", "x"]])
def test_named_inputs_reach_the_arguments_of_those_names(names, tmp_path):
    archspec.import_model(Optional(), tmp_path / "new.yaml", input=dict.fromkeys(names, SHAPE))
    inputs = {name: torch.randn(2, *SHAPE) for name in names}
    assert_close([archspec.build(tmp_path / "new.yaml")(**inputs)], [Optional()(**inputs)])


def test_an_onnx_file_may_list_one_value_as_two_outputs(tmp_path):
    path = archspec.export_onnx({"input": list(SHAPE), "layers": ["tanh"]}, tmp_path / "twice.onnx")
    model = onnx.load(path)
    model.graph.output.append(model.graph.output[0])
    onnx.save(model, path)
    assert len(archspec.import_model(path, tmp_path / "new.yaml").outputs) == 2
