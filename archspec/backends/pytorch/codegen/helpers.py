"""The helper classes and functions of one file, each once and under a name of its own."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from archspec.backends.pytorch.codegen.text import (
    Bracketed,
    Identifiers,
    Symbol,
    Text,
    flat,
    lines,
    literal,
)
from archspec.backends.pytorch.codegen.wrapping import rewrapped
from archspec.ops.base import Op
from archspec.ops.fields import field_specs
from archspec.ops.size_dependent import SizeDependent
from archspec.ops.torch_site import STATED_LAYERS, Helper, Module, TorchSite

FROZEN = Helper("""
    def frozen(module: nn.Module) -> nn.Module:
        return module.requires_grad_(False)
""")

RECOMPUTED = Helper('''
    def recomputed(forward: Callable) -> Callable:
        """In training, keeps only the inputs, and runs again for the backward pass."""

        @wraps(forward)
        def run(self: nn.Module, *inputs: Tensor) -> Tensor:
            learns = self.training and torch.is_grad_enabled()
            if not learns or not isinstance(inputs[0], Tensor):  # torch.fx gives proxies
                return forward(self, *inputs)
            if torch.compiler.is_compiling():
                return checkpoint(forward, self, *inputs, use_reentrant=False)
            # A second run starts from the modes and buffers as they are now,
            # so it gives the same values, and statistics take one step.
            modules = nn.ModuleList(x for x in (self, *inputs) if isinstance(x, nn.Module))
            modes = [(module, "training", module.training) for module in modules.modules()]
            buffers = [
                (module, name, buffer.clone())
                for module in modules.modules()
                for name, buffer in module.named_buffers(recurse=False)
            ]
            rewound = []

            def attempt(*inputs: Tensor) -> Tensor:
                with ExitStack() as undo:
                    for module, name, old in rewound:
                        undo.callback(setattr, module, name, getattr(module, name))
                        setattr(module, name, old.clone() if torch.is_tensor(old) else old)
                    rewound[:] = modes + buffers
                    return forward(self, *inputs)

            return checkpoint(attempt, *inputs, use_reentrant=False)

        return run
''')

RECOMPUTED_SEQUENTIAL = Helper(
    """
    class RecomputedSequential(nn.Sequential):
        forward = recomputed(nn.Sequential.forward)
    """,
    needs=(RECOMPUTED,),
)

_NAME = re.compile(r"(?<![\w.\"])[A-Za-z_]\w*")


class Helpers:
    """The helpers of one generated file.

    Helpers of one name may differ, as when each holds a size formula. Later ones get a number from
    `identifiers`, which names everything at the top of the file.

    A class that is the lowering of some layers states them, so that importing the source gives
    those layers again. `...` stands for the module's attribute of that name:

        class MedianPool(nn.Module):
            archspec_layers = ({"type": "medianpool", "kernel": 2, "padding": ...},)
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.identifiers = Identifiers({*reserved})
        self._names: dict[Helper, str] = {}
        self._codes: dict[Helper, list[str]] = {}
        self._layers: dict[Helper, dict[str, Text]] = {}

    @property
    def sources(self) -> list[str]:
        """The source of each helper that was asked for, after those that it needs."""
        return ["\n".join(self._with_layers(helper)) for helper in self._codes]

    def name_of(self, helper: Helper) -> str:
        if helper not in self._names:
            renamed = {need.name: self.name_of(need) for need in helper.needs}
            renamed[helper.name] = self._names[helper] = self.identifiers.new(helper.name)
            code = _NAME.sub(lambda x: renamed.get(x[0], x[0]), helper.code).splitlines()
            self._codes[helper] = [part for line in code for part in rewrapped(line)]
        return self._names[helper]

    def lowered(self, op: Op, site: TorchSite) -> Module:
        """An operator's constructor call, with names in the place of helpers."""
        call = op.to_torch(site)
        helper = call.callee
        is_plain = not isinstance(op, SizeDependent)
        if is_plain and isinstance(helper, Helper) and helper.code.startswith("class "):
            with suppress(TypeError):  # A plug-in's field may have no literal.
                layer = literal(_stated(op, call))
                self._layers.setdefault(helper, {})[flat(layer)] = layer
        return self.resolved(call)  # type: ignore[no-any-return]

    def _with_layers(self, helper: Helper) -> list[str]:
        """A helper's lines, with its layers stated at the top of the class's body."""
        code = self._codes[helper]
        if not (layers := [*self._layers.get(helper, {}).values()]):
            return code
        listed = Bracketed(f"{STATED_LAYERS} = (", layers, ",)" if len(layers) == 1 else ")")
        first = ast.parse("\n".join(code)).body[0].body[0]  # type: ignore[attr-defined]
        if isinstance(first, ast.Expr):  # After the docstring.
            head, body = [*code[: first.end_lineno], ""], code[first.end_lineno :]
        else:
            end = next(i for i, line in enumerate(code, 1) if line.endswith(":"))
            head, body = code[:end], code[end:]
        return [*head, *lines(listed, 1), "", *dropwhile(lambda line: not line, body)]

    def resolved(self, value: Any) -> Any:
        """A constructor call, or an argument of one, with names in the place of helpers."""
        if not isinstance(value, Module):
            return value
        positional = {name: self.resolved(each) for name, each in value.positional.items()}
        keywords = {name: self.resolved(each) for name, each in value.keywords.items()}
        callee = value.callee if isinstance(value.callee, str) else self.name_of(value.callee)
        return Module(callee, positional, **keywords)


def _stated(op: Op, call: Module) -> dict[str, object]:
    """An operator's type and fields, in a form that as many of a helper's instances as possible
    have in common."""
    assert isinstance(call.callee, Helper)
    arguments = {**call.positional, **call.keywords}
    stated: dict[str, object] = {"type": op.keyword}
    for name, value in op.model_dump(by_alias=True, exclude_defaults=True).items():
        is_attribute = f"self.{name} = {name}\n" in call.callee.code
        if is_attribute and arguments.get(name) == value:
            stated[name] = Symbol("...")
        elif field_specs(type(op))[name].holds == "name":  # The module can't tell which layer.
            stated[name] = name
        else:
            stated[name] = value
    return stated
