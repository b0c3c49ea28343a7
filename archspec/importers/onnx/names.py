"""The source's module tree, from what each exporter leaves of it in a file."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from onnx import NodeProto

from archspec.importers.core.terms import Frame

_PATH = re.compile(r"\w+(\.\w+)*")


Frames = tuple[Frame, ...]


def frames_of(nodes: Sequence[NodeProto], stored: Container[str], is_ours: bool) -> list[Frames]:
    """For each node. `stored` has the names of the file's tensors.

    An optimiser's own nodes say nothing, so they join what their neighbours or readers share.
    """
    own = [_own_frames(node, [x for x in node.input if x in stored], is_ours) for node in nodes]
    readers = defaultdict[str, list[Frames]](list)
    following: list[Frames] = [()]
    for node, frames in zip(nodes[::-1], own[::-1], strict=True):
        following.append(following[-1] if frames is None else frames)
        for name in node.input if frames is not None else ():
            readers[name].append(following[-1])
    result: list[Frames] = [()]
    for node, frames, after in zip(nodes, own, following[:0:-1], strict=True):
        if frames is None:
            around = [each for name in node.output for each in readers[name]]
            frames = max(_shared([result[-1], after]), _shared(around), key=len)
        result.append(frames)
    return list(_calls_apart(nodes, result[1:], stored))


def _calls_apart(
    nodes: Sequence[NodeProto], places: Sequence[Frames], stored: Container[str]
) -> Iterator[Frames]:
    """Files don't number calls, but a module starts anew when its first weights are read again."""
    first: dict[Frames, list[str]] = {}
    calls = Counter[Frames]()
    for node, frames in zip(nodes, places, strict=True):
        modules = [frames[:depth] for depth in range(1, len(frames) + 1)]
        if node.op_type.startswith(("Conv", "Gemm", "MatMul")):
            weights = [name for name in node.input if name in stored]
            calls.update(module for module in modules if weights and first.get(module) == weights)
            for module in modules:
                first.setdefault(module, weights)
        yield tuple(
            frame._replace(call=frame.call and f"{frame.call}@{calls[module]}")
            for frame, module in zip(frames, modules, strict=True)
        )


def _shared(several: Sequence[Frames]) -> Frames:
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*several, strict=False))
    return tuple(level[0] for level in levels) if several[1:] else ()


def _own_frames(node: NodeProto, weights: Sequence[str], is_ours: bool) -> Frames | None:
    if is_ours:
        return _frames([node.name.partition("/")[0]], call="layer")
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
        return _frames(paths, [name.rpartition(".")[2] for name in classes])
    if owners and not node.name.startswith("/"):
        return _frames(owners[:1])
    if "/" not in node.name:
        return None
    # The TorchScript exporter and TensorFlow give the model, the layers and the operation.
    return _frames(_full_paths([step for step in node.name.split("/")[1:-1] if step]))


def _full_paths(steps: Sequence[str]) -> list[str]:
    """The TorchScript exporter gives `layer1`, `layer1.0`, `conv1` for `layer1.0.conv1`."""
    paths: list[str] = []
    for before, step in zip(["", *steps], steps, strict=False):
        paths.append(".".join([*paths[-1:], step.removeprefix(f"{before}.")]))
    return paths


def _frames(paths: Sequence[str], labels: Sequence[str] = (), call: str = "") -> Frames:
    """Modules that `paths` pass over were never called, unless `call` says that all were."""
    frames: list[Frame] = []
    for index, path in enumerate(paths):
        caller = paths[index - 1] if index else ""
        if path and path != caller:
            is_inside = not caller or path.startswith(f"{caller}.")
            names = path.removeprefix(f"{caller}.").split(".")[0 if is_inside else -1 :]
            frames += [Frame(name, "", call) for name in names[:-1]]
            frames.append(Frame(names[-1], labels[index] if index < len(labels) else "", path))
    return tuple(frames)
