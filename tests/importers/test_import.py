"""Importing modules: names, what is kept, what is refused, and the files."""

import copy
import dataclasses
import importlib.util
import re
from collections import namedtuple

import einops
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
from archspec.importers.run import ImportRequest, run_import
from archspec.importers.torch.aten.table import PYTHON_RULES
from archspec.importers.torch.factories import opened
from archspec.ops.activation import Tanh

SHAPE = (4, 8, 8)


def captured(module, shape=SHAPE):
    return capture(module, {"input": shape}).graph


def paths(module):
    return [node.path for node in captured(module).layers]


@pytest.mark.slow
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
        (lambda x: x.sort(2)[0], "(?s)`sort` in `1`.*--until 0"),
        (lambda x: x.lgamma().relu(), "`lgamma` in `1`"),
        (lambda x: x if x.sum(1).gt(0).all() else -x, "`all` .* across the batch"),
        (lambda x: x * x.mean((1, 2, 3)).tolist()[0], "`tolist` .* the input's values"),
        (lambda x: x - x.mean(0), "`mean` .* across the batch"),
        (lambda x: x.flip(0), "`flip` .* across the batch"),
        (lambda x: x.rot90(2), "`rot90` .* across the batch"),
        (lambda x: x + torch.randn_like(x), "`randn_like` .* random"),
        (F.dropout, "`dropout` .* random"),
        (lambda x: x.half().float(), "`half` .* torch.float16"),
        (lambda x: x.max(1, True)[1] + x, "`add` .* where the extremes are"),
    ],
)
def test_an_unsupported_operation_is_named_with_its_place(function, words, tmp_path):
    source = nn.Sequential(nn.Conv2d(4, 4, 1), Net(lambda _, x: function(x)), nn.Conv2d(4, 4, 1))
    with pytest.raises(UnsupportedModel, match=words) as caught:
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert re.search(r"(import_cases|test_import)\.py:\d+", str(caught.value))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (nn.Conv2d(3, 4, 1), "fails on 4×8×8"),
        (Net(lambda _, x: x / len(x)), "differs from its source.*rest of the batch"),
        ("torchvision:resnet18.V9", "it has `resnet18.IMAGENET1K_V1`"),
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
    monkeypatch.setitem(PYTHON_RULES, "relu", lambda x: elementwise.apply(Tanh(), x))
    with pytest.raises(ArchspecError, match=r"differs from its source.*archspec's translation"):
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)


def test_rounding_that_grows_is_told_from_a_fault(tmp_path, monkeypatch):
    source = Net(lambda _, x: x * torch.sigmoid(x) * 1e4 - F.silu(x) * 1e4 + x)
    assert "in float64" in run_import(source, tmp_path / "new.yaml", ImportRequest(SHAPE)).checks[0]
    monkeypatch.setitem(PYTHON_RULES, "relu", lambda x: elementwise.clamp(x, -0.005))
    with pytest.raises(ArchspecError, match="differs from its source"):
        run_import(nn.ReLU(), tmp_path / "other.yaml", ImportRequest(SHAPE))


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
        opened("torchvision:squeezenet1_1")


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "torchvision:shufflenet_v2_x0_5",
        *("timm:tf_mobilenetv3_small_minimal_100", "timm:convnextv2_atto", "timm:resnest14d"),
        *("timm:test_nfnet", "timm:test_byobnet", "timm:test_vit", "timm:test_coatnet"),
    ],
)
def test_a_sample_of_the_survey(source, survey):
    assert survey.outcome(source) in survey.GOOD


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


@dataclasses.dataclass
class Scores:
    score: torch.Tensor
    maps: dict
    nothing: None = None


def test_outputs_are_named_after_fields_and_keys(tmp_path):
    source = Net(lambda _, x: Scores(x.mean((1, 2, 3)), {"fine": x.relu(), "coarse": x[..., ::2]}))
    network = archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert network.outputs == {"score": [], "maps_fine": [4, 8, 8], "maps_coarse": [4, 8, 4]}


def test_until_ends_a_source_before_what_cannot_be_imported(tmp_path):
    stages = nn.Sequential(nn.Conv2d(4, 6, 3), nn.ReLU())
    source = Net(lambda m, x: m.stages(x).sort(1)[0], stages=stages)
    with pytest.raises(UnsupportedModel, match="--until stages`"):
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    with pytest.raises(ArchspecError, match="did you mean `stages`"):
        archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE, until="stage")
    archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE, until="stages")
    assert_equals_module(tmp_path / "new.yaml", stages, SHAPE)


def written_through_views(x):
    x = x * 1
    left, right = x.chunk(2, 1)
    right.sigmoid_()
    x.transpose(2, 3)[:, :, 0] += 1
    return left + x[:, 2:]


@torch.jit.script
def scripted(x):
    return x * torch.tanh(x + 1)


@pytest.mark.parametrize(
    "function",
    [
        written_through_views,
        scripted,
        lambda x: x.masked_fill(x < 0, 0),
        lambda x: x * x.new_full((4, 1, 1), torch.tensor([8.0])[0]),
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: F.max_pool2d(x, 2, dilation=2),
        lambda x: F.fold(F.unfold(x, 3, padding=1).tanh(), x.shape[2:], 3, padding=1),
        lambda x: torch.cat([x, x.flip(3)]).tanh().chunk(2)[1].cumsum(2),
        lambda x: einops.rearrange(x, "b c (h p) w -> b (p c) w h", p=2),
    ],
)
def test_unusual_code(function, tmp_path):
    source = Net(lambda m, x: function(m.conv(x)), conv=nn.Conv2d(4, 4, 1))
    source.counter = nn.Parameter(torch.zeros(2, dtype=torch.int32), requires_grad=False)
    archspec.import_model(source, tmp_path / "new.yaml", input=SHAPE)
    assert_equals_module(tmp_path / "new.yaml", source, SHAPE)
