"""Checking an exported file against PyTorch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes
from archspec.analysis.sizes import Shapes, fitting, resized
from archspec.backends.onnx.export import OnnxOptions, write_onnx
from archspec.backends.onnx.runtime import open_session
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.verify.compare import error_of, make_responsive, outputs_of, responds
from archspec.weights.checkpoints import from_mapping
from archspec.weights.tensors import Tensors

_TOLERANCES = {"float32": 1e-4, "float16": 2e-2}


def verify_export(path: Path, graph: Graph, tensors: Tensors, options: OnnxOptions) -> str:
    """Compare ONNX Runtime with PyTorch, and say how close they are. Raises if they differ."""
    require_memory(graph, 3 * weight_bytes(graph) + activation_bytes(graph, 3), "verifying")
    model = build_module(graph, tensors).eval()
    error, responsive = _compare(path, graph, model, options)
    sizes = " and a second size" if options.dynamic else ""
    verdict = f"verified: ONNX Runtime equals PyTorch within {error:.0e} at batch 1 and 3{sizes}"
    if responsive or not graph.weights:
        return verdict
    # Outputs that ignore the input would match for a wrong network too, so try livelier weights.
    generator = torch.Generator().manual_seed(1)
    make_responsive(
        model, [torch.randn(2, *node.shape, generator=generator) for node in graph.inputs]
    )
    with TemporaryDirectory() as folder:
        lively = Path(folder, "lively.onnx")
        write_onnx(graph, from_mapping(model.state_dict(), ""), lively, options, trained=False)
        error, responsive = _compare(lively, graph, model, options)
    if not responsive:
        return f"{verdict}\nits outputs hardly depend on its input, so that shows little"
    return f"{verdict}\nthese weights hardly respond to the input; with livelier ones, {error:.0e}"


def _compare(
    path: Path, graph: Graph, model: torch.nn.Module, options: OnnxOptions
) -> tuple[float, bool]:
    """The largest error as a share of an output's scale, and whether all outputs respond."""
    onnx.checker.check_model(path, full_check=True)
    session = open_session(path)
    generator = torch.Generator().manual_seed(0)
    dtype, worst, responsive = getattr(torch, options.dtype), 0.0, True
    for batch, shapes in _trials(graph, options.dynamic):
        inputs = [torch.randn(batch, *shape, generator=generator).to(dtype) for shape in shapes]
        expected = outputs_of(model, [x.float() for x in inputs])
        feed = {node.name: x.numpy() for node, x in zip(graph.inputs, inputs, strict=True)}
        for output, got, wanted in zip(
            graph.eval_outputs, session.run(None, feed), expected, strict=True
        ):
            error = error_of(torch.from_numpy(got), wanted)
            if not error <= _TOLERANCES[options.dtype]:
                raise ArchspecError(
                    f"ONNX Runtime and PyTorch differ on `{output.name}` at batch {batch}, "
                    f"by {error:.1e} of its scale{_instability(model, inputs, error)}"
                )
            worst, responsive = max(worst, error), responsive and (batch == 1 or responds(wanted))
    return worst, responsive


def _instability(model: torch.nn.Module, inputs: Sequence[torch.Tensor], error: float) -> str:
    """Tell when the network itself magnifies rounding errors, so that no export could agree."""
    single = outputs_of(model, [x.float() for x in inputs])
    noise = max(map(error_of, single, outputs_of(model.double(), [x.double() for x in inputs])))
    unstable = f"; the network is unstable: rounding alone moves PyTorch's own by {noise:.1e}"
    return unstable if noise > error / 20 else ""


def _trials(graph: Graph, dynamic: bool) -> Iterator[tuple[int, Shapes]]:
    own = tuple(node.shape for node in graph.inputs)
    yield from ((1, own), (3, own))
    if dynamic:
        larger = [resized(own, tuple(size + more for size in own[0][1:])) for more in range(1, 130)]
        working = (
            s for s, works in zip(larger, fitting(graph.nodes, larger), strict=True) if works
        )
        yield from ((2, shapes) for shapes in list(working)[:1])
