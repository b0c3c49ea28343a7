"""The helper classes and functions of one file, each once and under a name of its own."""

import re
from collections.abc import Iterable
from typing import Any

from archspec.backends.pytorch.codegen.text import Identifiers
from archspec.backends.pytorch.codegen.wrapping import rewrapped
from archspec.ops.torch_site import Helper, Module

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
    """A file's helpers. `sources` has each that was asked for, after those that it needs.

    Helpers of one name may differ, as when each holds a size formula. Later ones get a number from
    `identifiers`, which names everything at the top of the file.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.sources: list[str] = []
        self._names: dict[Helper, str] = {}
        self.identifiers = Identifiers({*reserved})

    def name_of(self, helper: Helper) -> str:
        if helper not in self._names:
            renamed = {need.name: self.name_of(need) for need in helper.needs}
            renamed[helper.name] = self._names[helper] = self.identifiers.new(helper.name)
            code = _NAME.sub(lambda x: renamed.get(x[0], x[0]), helper.code).splitlines()
            self.sources.append("\n".join(part for line in code for part in rewrapped(line)))
        return self._names[helper]

    def resolved(self, value: Any) -> Any:
        """A constructor call, or an argument of one, with names in the place of helpers."""
        if not isinstance(value, Module):
            return value
        positional = {name: self.resolved(each) for name, each in value.positional.items()}
        keywords = {name: self.resolved(each) for name, each in value.keywords.items()}
        callee = value.callee if isinstance(value.callee, str) else self.name_of(value.callee)
        return Module(callee, positional, **keywords)
