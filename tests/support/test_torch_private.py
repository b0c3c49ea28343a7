"""PyTorch's private names: each does what we need, and losing one costs only its feature."""

import ast
import io
import pickle
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn

import archspec
from archspec.support import torch_private
from archspec.support.torch_private import PrivateNameMissing


def test_a_dispatch_mode_sees_operators():
    seen = []

    class Watching(torch_private.dispatch_mode_class()):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Watching():
        x.relu()
    assert seen == [torch.ops.aten.relu.default]


def test_hooks_before_and_after_forward_are_counted():
    module = nn.ReLU()
    module.register_forward_pre_hook(lambda *_: None)
    handle = module.register_forward_hook(lambda *_: None)
    assert torch_private.forward_hook_count(module) == 2
    handle.remove()
    assert torch_private.forward_hook_count(module) == 1


def test_a_schema_names_an_operators_arguments():
    schema = torch_private.operator_schema(torch.ops.aten.leaky_relu.default)
    assert [each.name for each in schema.arguments] == ["self", "negative_slope"]


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Both(nn.Module):
    def forward(self, x):
        return Pair(x - 1, x + 1)


@pytest.mark.slow
def test_a_registered_named_tuple_is_saved_in_an_exported_program():
    torch_private.register_named_tuple(Pair, "tests.Pair")
    file = io.BytesIO()
    torch.export.save(torch.export.export(Both(), (torch.ones(2),)), file)
    file.seek(0)
    assert torch.export.load(file).module()(torch.ones(2)).high.tolist() == [2, 2]


@pytest.mark.slow
def test_a_compiled_module_gives_up_the_one_inside():
    module = nn.ReLU()
    assert torch_private.uncompiled(torch.compile(module, backend="eager")) is module
    assert torch_private.uncompiled(module) is module


def test_a_lost_name_is_an_error_that_names_its_feature(monkeypatch):
    monkeypatch.delattr("torch.utils._python_dispatch.TorchDispatchMode")
    with pytest.raises(PrivateNameMissing, match=r"calls TorchScript needs `torch\.utils"):
        torch_private.dispatch_mode_class()
    with pytest.raises(PrivateNameMissing, match="importing a PyTorch module needs"):
        torch_private.operator_schema(object())


def test_a_state_dict_has_its_modules_metadata():
    assert torch_private.state_metadata(nn.BatchNorm1d(2).state_dict())[""]["version"] == 2


def test_a_pickled_state_is_emptied():
    module = pickle.loads(pickle.dumps(nn.Sequential(nn.BatchNorm1d(2))))
    vars(module).update(torch_private.without_tensors_or_children(vars(module)))
    assert not module.state_dict()
    assert not [*module.children()]


def test_hidden_weights_are_converted_saved_and_loaded_through_a_parent():
    class Hiding(torch_private.HiddenWeights, nn.Module):
        def __init__(self):
            super().__init__()
            self.inside = [nn.Linear(1, 1)]

        def _convert(self, convert):
            torch_private.convert_tensors(self.inside[0], convert)

        def _save(self, state, prefix):
            state[f"{prefix}w"] = self.inside[0].weight.detach()

        def _check(self, state, prefix):
            pass

        def _load(self, state, prefix, *, assign):
            return self.inside[0].load_state_dict({"weight": state[f"{prefix}w"]}, strict=False)

    parent = nn.Sequential(Hiding()).double()
    report = parent.load_state_dict({"0.w": torch.full((1, 1), 3.0)}, strict=False)
    assert report.missing_keys == ["0.bias"]
    assert parent.state_dict()["0.w"].dtype == torch.float64
    assert parent.state_dict()["0.w"].item() == 3


def test_plain_builds_outlive_the_names_that_other_features_need(monkeypatch):
    monkeypatch.delattr("torch.utils._pytree._register_namedtuple")
    monkeypatch.delattr(nn.Module, "_apply")
    layers = "[linear: {name: first_of_two, out: 3}, linear: {name: b, out: 1}]"
    text = f"{{input: [2], layers: {layers}, outputs: [first_of_two, b]}}"
    assert archspec.build(text)(torch.ones(1, 2)).b.shape == (1, 1)
    with pytest.raises(PrivateNameMissing, match="optimize=True"):
        archspec.build(text, optimize=True)


def private(names):
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def names_reached(tree):
    """The private names that a file imports, defines as methods, or reads of other objects."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or ""
            paths = [f"{module}.{each.name}" for each in node.names]
            if not module.startswith("archspec"):
                yield from (f"import {path}" for path in paths if private(path.split(".")))
                yield from (f"import {path}" for path in paths if "unittest" in path)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield from private([node.attr])
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            yield from private([str(getattr(node.args[1], "value", ""))])
        elif isinstance(node, ast.ClassDef) and "nn.Module" in map(ast.unparse, node.bases):
            used = {getattr(x, "attr", None) or getattr(x, "name", "") for x in ast.walk(node)}
            yield from (f"Module.{x}" for x in private(dir(nn.Module())) if x in used)


def test_no_other_file_uses_a_private_name_of_another_library():
    of_named_tuples = {"_replace", "_asdict", "_fields", "_make", "_field_defaults"}
    for path in Path(archspec.__file__).parent.rglob("*.py"):
        if path.name != "torch_private.py":
            tree = ast.parse(path.read_text("utf-8"))
            own = set()
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef):
                    own.add(node.name)
                elif isinstance(getattr(node, "ctx", None), ast.Store):
                    own.add(getattr(node, "attr", None) or getattr(node, "id", None))
            own -= {*dir(nn.Module()), *dir(torch.Tensor)}
            assert not {*names_reached(tree)} - own - of_named_tuples, path
