"""Getting PyTorch's own trace of a module, without touching the module."""

import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.nn import functional as F

from archspec.diagnostics.errors import ArchspecError
from archspec.ops.base import Op
from archspec.ops.norm import LocalResponseNorm
from archspec.ops.shapes import Shape, show
from archspec.ops.stochastic import DropPath

BATCH = 2
"""The traced batch size. At 1 the batch couldn't be told from any other axis of size 1."""


def working_copy(module: nn.Module) -> nn.Module:
    """A copy in eval mode, in float32 on the CPU. Its parameters may be the module's own memory."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, torch.jit.ScriptModule):
        raise ArchspecError("TorchScript can't be traced; import the module that it was made from")
    copies: dict[int, Any] = {}
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ArchspecError(f"the module's `{name}` has no values yet; run or load it first")
    for part in module.modules():
        held = *part.parameters(recurse=False), *part.buffers(recurse=False), *vars(part).values()
        copies |= {id(each): _plain(each) for each in held if isinstance(each, torch.Tensor)}
    try:
        return deepcopy(module, copies).eval()
    except Exception as error:
        raise ArchspecError(f"the module can't be copied for tracing: {brief(error)}") from None


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(tensor.detach().to("cpu", dtype), requires_grad=False)
    return tensor.detach().to("cpu", dtype, copy=True)


def pass_by_keyword(module: nn.Module, names: list[str]) -> None:
    """Have a working copy take its inputs in this order, if they are its `forward`'s own names."""
    parameters = inspect.signature(module.forward).parameters
    positional = [name for name, each in parameters.items() if each.kind < each.KEYWORD_ONLY]
    if parameters.keys() >= set(names) and positional[: len(names)] != names:

        def forward(self: nn.Module, *inputs: torch.Tensor) -> Any:
            return type(self).forward(self, **dict(zip(names, inputs, strict=True)))

        module.forward = MethodType(forward, module)


def whole_layer(module: nn.Module) -> Op | None:
    """The layer that a module is, where its trace wouldn't show that."""
    if type(module) is nn.LocalResponseNorm:
        constants = {field: getattr(module, field) for field in ("size", "alpha", "beta", "k")}
        return LocalResponseNorm(alpha_over_size=True, **constants)
    if type(module).__name__.startswith(("DropPath", "StochasticDepth")):
        rate = getattr(module, "drop_prob", None) or getattr(module, "p", None)
        return DropPath(p=round(float(rate), 6)) if rate else None
    return None


def trace(module: nn.Module, shapes: Mapping[str, Shape]) -> ExportedProgram:
    """`module` is a working copy. Each `whole_layer` in it is traced as one `clone`."""
    sizes = " and ".join(map(show, shapes.values()))
    try:
        inputs = tuple(torch.empty(BATCH, *shape) for shape in shapes.values())
    except RuntimeError:
        raise ArchspecError(f"there isn't enough memory for an input of {sizes}") from None
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _quiet(), _stand_ins(module):
        try:
            program = torch.export.export(module, inputs, strict=False)
            return program.run_decompositions({}) if _writes_through_views(program) else program
        except Exception as error:
            failure = error
        try:
            module(*inputs)
        except Exception as error:
            raise ArchspecError(f"the module fails on {sizes}: {brief(error)}") from None
    raise ArchspecError(f"torch.export can't trace the module{_culprit(failure)}: {brief(failure)}")


def brief(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def _culprit(error: Exception) -> str:
    """The innermost `forward` that was running."""
    where, traceback = "", error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        if code.co_name == "forward" and not code.co_filename.startswith(torch.__path__[0]):
            where = f" at {code.co_filename}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return where


@contextmanager
def _stand_ins(module: nn.Module) -> Iterator[None]:
    forwards: dict[nn.Module, Any] = {}
    for part in module.modules():
        if whole_layer(part):
            forwards[part] = lambda x: x.clone()
        elif type(part).__name__ == "FrozenBatchNorm2d":
            forwards[part] = partial(_frozen_batch_norm, part)
    for part, forward in forwards.items():
        part.forward = forward
    try:
        yield
    finally:
        for part in forwards:
            del part.forward


def _frozen_batch_norm(norm: Any, x: torch.Tensor) -> torch.Tensor:
    weights = norm.running_mean, norm.running_var, norm.weight, norm.bias
    return F.batch_norm(x, *weights, eps=getattr(norm, "eps", 1e-5))


@contextmanager
def _quiet() -> Iterator[None]:
    """A failed export prints its whole graph, and logs the traceback."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _writes_through_views(program: ExportedProgram) -> bool:
    """Whether a value is read after an in-place operation changed it under another name.

    Otherwise, in-place operations can be read as their plain forms, which is much quicker.
    """
    made: dict[fx.Node, tuple[torch.UntypedStorage, int]] = {}
    written: dict[torch.UntypedStorage, int] = {}
    for step, node in enumerate(program.graph.nodes):
        sources = [made[source] for source in node.all_input_nodes if source in made]
        if any(written.get(storage, -1) > since for storage, since in sources):
            return True
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            storage = value.untyped_storage()
            made[node] = storage, step
            if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
                written[storage] = step
    return False
