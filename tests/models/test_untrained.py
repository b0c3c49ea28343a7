"""Weights that were drawn at random are never taken for learned ones, nor the other way round."""

import copy
import pickle

import onnx
import pytest
import torch
from torch import nn

import archspec
from archspec.weights.record import stored_record

pytestmark = pytest.mark.usefixtures("folder")

SPEC = """
params: {classes: 2}
input: [1, 6, 6]
layers:
  - conv: {name: conv, out: 4, kernel: 3}
  - batchnorm
  - relu
  - linear: {name: fc, out: $classes}
"""


def built(**options):
    return archspec.build(SPEC, **options)


def stepped(model):
    model(torch.randn(4, 1, 6, 6)).square().mean().backward()
    torch.optim.SGD(model.parameters(), 1e-4).step()
    model.zero_grad()
    return model


def mark_of(model, **options):
    path = archspec.export_onnx(model, "marked.onnx", force=True, **options)
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}["archspec.weights"]


def with_a_fresh_head():
    return built(weights=stepped(built(params={"classes": 3})), partial=True)


def with_a_replaced_head():
    model = stepped(built())
    model.fc = nn.Linear(64, 2)
    return model


def with_only_a_body_loaded():
    model, state = built(), stepped(built()).state_dict()
    model.load_state_dict({k: x for k, x in state.items() if "fc" not in k}, strict=False)
    return model


def through_a_checkpoint(model):
    torch.save({"model": model.state_dict(), "epoch": torch.tensor(1)}, "last.pt")
    return mark_of(SPEC, weights="last.pt")


def through_load_state_dict(model):
    other = stepped(built())
    other.load_state_dict(model.state_dict())
    return mark_of(other)


def through_an_import(model):
    archspec.import_model(model, "imported.yaml", input=[1, 6, 6])
    return mark_of("imported.safetensors")


def through_an_optimised_module(model):
    fast = archspec.build(SPEC, weights=stepped(built()), optimize=True)
    fast.load_state_dict(archspec.build(model, optimize=True).state_dict())
    return stored_record(pickle.loads(pickle.dumps(fast))).drawn.origin


def with_a_hook(model):
    model.register_forward_hook(lambda *_: None)
    return model


WAYS = {
    "export": mark_of,
    "weights": lambda model: mark_of(SPEC, weights=model),
    "dataflow": lambda model: mark_of(SPEC, weights=with_a_hook(model)),
    "save": lambda model: mark_of(archspec.build(archspec.save(model, "m.safetensors"))),
    "convert": lambda model: mark_of(archspec.convert(model, "fused.yaml", to="fused")),
    "pickle": lambda model: mark_of(pickle.loads(pickle.dumps(model))),
    "deepcopy": lambda model: mark_of(copy.deepcopy(model)),
    "copy_weights": lambda model: mark_of(archspec.copy_weights(model, into=built())),
    "checkpoint": through_a_checkpoint,
    "load_state_dict": through_load_state_dict,
    "import": through_an_import,
    "optimised": through_an_optimised_module,
    "parent": lambda model: through_an_import(nn.Sequential(model, nn.Softmax(1))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("make", "mark"),
    [
        (built, "untrained"),
        (with_a_fresh_head, "partly trained"),
        (with_a_replaced_head, "partly trained"),
        (lambda: stepped(built()), "trained"),
    ],
)
def test_the_mark_follows_the_weights(make, mark, way):
    assert WAYS[way](make()) == mark


@pytest.mark.parametrize("make", [with_a_fresh_head, with_a_replaced_head, with_only_a_body_loaded])
def test_one_step_trains_a_fresh_head(make):
    model = make()
    assert mark_of(model) == "partly trained"
    assert mark_of(copy.deepcopy(stepped(model))) == "trained"


@pytest.mark.parametrize("frozen", ["conv", "fc"])
def test_a_step_counts_whatever_is_frozen(frozen):
    model = built()
    model.get_submodule(frozen).requires_grad_(False)
    assert mark_of(model) == "untrained"
    assert mark_of(stepped(model)) == "trained"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_running_and_converting_train_nothing(dtype):
    model = built()
    model(torch.randn(4, 1, 6, 6)).sum().backward()
    model.load_state_dict(dict(model.state_dict()))
    assert mark_of(model.to(dtype)) == "untrained"


def test_a_body_that_was_loaded_by_itself_leaves_the_head_fresh():
    model = built()
    model.conv.load_state_dict(stepped(built()).conv.state_dict())
    assert mark_of(model) == "partly trained"


def test_weights_that_were_set_count_as_trained():
    model = built()
    state = model.state_dict()
    for key, tensor in state.items():
        state[key] = tensor + 1
    assert mark_of(SPEC, weights=state) == "trained"
    model.load_state_dict(state)
    assert mark_of(model) == "trained"
    model.fc = copy.deepcopy(model.fc)
    assert mark_of(model) == "trained"


def test_an_untrained_module_does_not_replace_a_trained_export():
    before = archspec.export_onnx(stepped(built()), "m.onnx").read_bytes()
    for model in built(), with_a_fresh_head(), with_a_replaced_head():
        with pytest.raises(archspec.ArchspecError, match="force"):
            archspec.export_onnx(model, "m.onnx")
    assert archspec.export_onnx(built(), "m.onnx", force=True).read_bytes() != before
