"""The source's module tree, from what each exporter leaves of it in a file.

the node `/layer1/layer1.0/conv1/Conv`    lies in    layer1, 0, conv1
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from onnx import NodeProto

from archspec.importers.core.terms import ModuleCall

_PATH = re.compile(r"\w+(\.\w+)*")
_TENSORFLOW = re.compile(r"(batchnorm|moments|Tensordot|convolution|separable_conv2d)(_\d+)?")
"""Scopes that TensorFlow opens inside one layer."""

Calls = tuple[ModuleCall, ...]
"""The modules that a node lies in, the outermost first."""


def module_calls(nodes: Sequence[NodeProto], stored: Container[str], is_ours: bool) -> list[Calls]:
    """The modules that each node lies in. `stored` has the names of the file's tensors.

    An optimiser's own nodes say nothing, so they join what their neighbours or readers share.
    """
    own = [_own_calls(node, [x for x in node.input if x in stored], is_ours) for node in nodes]
    readers = defaultdict[str, list[Calls]](list)
    following: list[Calls] = [()]
    for node, calls in zip(nodes[::-1], own[::-1], strict=True):
        following.append(following[-1] if calls is None else calls)
        for name in node.input if calls is not None else ():
            readers[name].append(following[-1])
    result: list[Calls] = [()]
    for node, calls, after in zip(nodes, own, following[:0:-1], strict=True):
        if calls is None:
            around = [each for name in node.output for each in readers[name]]
            calls = max(_common_prefix([result[-1], after]), _common_prefix(around), key=len)
        result.append(calls)
    return list(_numbered_calls(nodes, result[1:], stored))


def _numbered_calls(
    nodes: Sequence[NodeProto], places: Sequence[Calls], stored: Container[str]
) -> Iterator[Calls]:
    """Number the calls of each module: a new one starts when its first weights are read again."""
    first: dict[Calls, list[str]] = {}
    counts = Counter[Calls]()
    for node, calls in zip(nodes, places, strict=True):
        modules = [calls[:depth] for depth in range(1, len(calls) + 1)]
        if node.op_type.startswith(("Conv", "Gemm", "MatMul")):
            weights = [name for name in node.input if name in stored]
            counts.update(module for module in modules if weights and first.get(module) == weights)
            for module in modules:
                first.setdefault(module, weights)
        yield tuple(
            each._replace(call=each.call and f"{each.call}@{counts[module]}")
            for each, module in zip(calls, modules, strict=True)
        )


def _common_prefix(several: Sequence[Calls]) -> Calls:
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*several, strict=False))
    return tuple(level[0] for level in levels) if several[1:] else ()


def _own_calls(node: NodeProto, weights: Sequence[str], is_ours: bool) -> Calls | None:
    """The modules that a node's own name, metadata or weights put it in; None if they don't."""
    if is_ours:
        return _calls([node.name.partition("/")[0]], call="layer")
    owners = [key.rpartition(".")[0] for key in weights if "." in key and _PATH.fullmatch(key)]
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    with suppress(KeyError, ValueError, SyntaxError, TypeError, AttributeError):
        # These start with the top module and end with the operation.
        paths = ast.literal_eval(metadata["pkg.torch.onnx.name_scopes"])[1:-1]
        classes = ast.literal_eval(metadata["pkg.torch.onnx.class_hierarchy"])[1:-1]
        # A layer that took in the batch norm after it has that norm's metadata.
        if owners and paths and "Norm" in classes[-1] and node.op_type.startswith(("Conv", "Gemm")):
            outer = [path for path in paths if owners[0].startswith(f"{path}.")]
            paths, classes = [*outer, owners[0]], classes[: len(outer)]
        return _calls(paths, [name.rpartition(".")[2] for name in classes])
    if owners and not node.name.startswith("/"):
        return _calls(owners[:1])
    if "/" not in node.name:
        return None
    # The TorchScript exporter and TensorFlow give the model, the layers and the operation.
    steps = [step for step in node.name.split("/")[1:-1] if step]
    return _calls(_full_paths([*takewhile(lambda step: not _TENSORFLOW.fullmatch(step), steps)]))


def _full_paths(steps: Sequence[str]) -> list[str]:
    """The TorchScript exporter gives `layer1`, `layer1.0`, `conv1` for `layer1.0.conv1`."""
    paths: list[str] = []
    for before, step in zip(["", *steps], steps, strict=False):
        paths.append(".".join([*paths[-1:], step.removeprefix(f"{before}.")]))
    return paths


def _calls(paths: Sequence[str], labels: Sequence[str] = (), call: str = "") -> Calls:
    """The modules along `paths`. Those in between were never called, unless `call` is given."""
    calls: list[ModuleCall] = []
    for index, path in enumerate(paths):
        caller = paths[index - 1] if index else ""
        if path and path != caller:
            is_inside = not caller or path.startswith(f"{caller}.")
            names = path.removeprefix(f"{caller}.").split(".")[0 if is_inside else -1 :]
            calls += [ModuleCall(name, "", call) for name in names[:-1]]
            calls.append(ModuleCall(names[-1], labels[index] if index < len(labels) else "", path))
    return tuple(calls)
