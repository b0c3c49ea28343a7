"""PyTorch's private names: each does what we need, and losing one costs only its feature."""

import io
from typing import NamedTuple

import pytest
import torch
from torch import nn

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
