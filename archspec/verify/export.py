"""Checking an exported file against PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes
from archspec.analysis.sizes import Shapes, other_size
from archspec.backends.onnx.export import write_onnx
from archspec.backends.onnx.model import OnnxOptions
from archspec.backends.onnx.runtime import onnxruntime, open_session, run_session
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.support.files import scratch_folder
from archspec.verify.compare import (
    ONNX_RUNTIME_SCALE,
    TOLERANCE,
    Agreement,
    Mismatch,
    compare,
    error_of,
    on_floats,
    outputs_of,
    within_domain,
)
from archspec.verify.inputs import BATCH, random_inputs
from archspec.verify.overflow import first_overflow
from archspec.verify.responsive import make_responsive
from archspec.weights.checkpoints import from_mapping
from archspec.weights.tensors import Tensors

TOLERANCES = {"float32": TOLERANCE, "float16": 2e-2}
_TRY_REAL = "Real inputs may stay in range; judge it on those with --verify FOLDER."


def verify_export(
    path: Path,
    graph: Graph,
    tensors: Tensors,
    options: OnnxOptions,
    real_inputs: Sequence[np.ndarray] = (),
) -> list[str]:
    """Compare ONNX Runtime with PyTorch, and say what was compared. Raises if they differ.

    It compares on random inputs, and on `real_inputs`, a batch for each input. In float16 those
    replace the random ones, on which a good network may overflow.
    """
    batch = options.batch or BATCH
    require_memory(graph, 3 * weight_bytes(graph) + activation_bytes(graph, batch), "verifying")
    model = build_module(graph, tensors).eval()
    second_size = other_size(graph) if options.dynamic else None
    comparison = _Comparison(path, graph, tensors, model, options)
    if options.dtype == "float16" and real_inputs:
        comparison.refuse_overflow(real_inputs, "on real inputs")
        agreement = comparison.at_each_size(second_size, real_inputs)
    else:
        agreement = comparison.at_each_size(second_size)
    where = f"at batch {options.batch or f'1 and {BATCH}'}"
    if second_size:
        types = (x.type._replace(shape=s) for x, s in zip(graph.inputs, second_size, strict=True))
        where += f", and at a second size, {', '.join(map(str, types))}"
    lines = [f"verified: ONNX Runtime equals PyTorch within {agreement.error:.0e} {where}"]
    if options.dynamic and not second_size:
        lines.append("found no other input size that works, so only the spec's own was compared")
    if real_inputs:
        count, error = len(real_inputs[0]), comparison.on_real(real_inputs)
        noun = "inputs" if count > 1 else "input"
        lines.append(f"verified: on {count} real {noun}, within {error:.0e}")
    if not agreement.responds:
        lines.append(_with_responsive_weights(graph, model, options, second_size))
    return lines


def _with_responsive_weights(
    graph: Graph, model: nn.Module, options: OnnxOptions, second_size: Shapes | None
) -> str:
    """Export and compare again with other weights, and say how that went. Outputs that ignore the
    input would match for a wrong network too."""
    if graph.weights:
        make_responsive(model, random_inputs(graph, seed=1))
        with scratch_folder() as folder:
            path = folder / "responsive.onnx"
            tensors = from_mapping(model.state_dict(), "")
            write_onnx(graph, tensors, path, options)
            comparison = _Comparison(path, graph, tensors, model, options)
            error, responds, _ = comparison.at_each_size(second_size)
        if responds:
            return f"these weights hardly respond to the input; with ones that do, {error:.0e}"
    return "its outputs hardly depend on its input, so that shows little"


def outputs_in(session: onnxruntime.InferenceSession, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [torch.from_numpy(y) for y in run_session(session, [x.numpy() for x in inputs])]


def _tiled(x: np.ndarray, shape: Sequence[int]) -> Tensor:
    for axis, size in enumerate(shape):
        x = x.take(range(size), axis, mode="wrap")
    return torch.from_numpy(x)


class _Comparison:
    """A file in ONNX Runtime beside the module that it should equal."""

    def __init__(
        self, path: Path, graph: Graph, tensors: Tensors, model: nn.Module, options: OnnxOptions
    ) -> None:
        try:
            onnx.checker.check_model(path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise ArchspecError(f"ONNX's checker refuses the file: {error}") from None
        self._session = open_session(path)
        self._graph, self._tensors, self._model = graph, tensors, model
        self._options, self._dtype = options, options.dtype

    def at_each_size(
        self, second_size: Shapes | None, real: Sequence[np.ndarray] = ()
    ) -> Agreement:
        """Compare on noise, or on `real` inputs that are repeated or cut to each size."""
        trials: list[tuple[int, Shapes | None]] = [(BATCH, None), (1, None)]
        if second_size:
            trials.append((2, second_size))
        agreements = []
        for batch, shapes in trials:
            drawn = random_inputs(self._graph, batch, shapes=shapes)
            if real:
                drawn = [_tiled(x, noise.shape) for x, noise in zip(real, drawn, strict=True)]
            inputs, wanted = within_domain(self._reference, drawn)
            where = "at the second size" if shapes else f"at batch {batch}"
            try:
                agreements.append(self._compare(inputs, wanted, where))
            except ArchspecError:
                if self._dtype == "float16" and not real:
                    self.refuse_overflow([x.numpy() for x in inputs], "on random inputs", _TRY_REAL)
                raise
        return Agreement(max(each.error for each in agreements), agreements[0].responds)

    def on_real(self, arrays: Sequence[np.ndarray]) -> float:
        batches = zip(*(torch.split(torch.from_numpy(x), BATCH) for x in arrays), strict=True)
        try:
            return max(
                self._compare(x, self._reference(x), "on real inputs").error for x in batches
            )
        except IndexError:
            raise ArchspecError("the real inputs hold an index that is out of range") from None

    def refuse_overflow(self, inputs: Sequence[np.ndarray], where: str, fix: str = "") -> None:
        if overflow := first_overflow(self._graph, self._tensors, self._options, inputs):
            fix = fix or "Export it as float32 or int8."
            raise ArchspecError(f"{where}, {overflow}; nothing was written.\n{fix}") from None

    def _rounded(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return on_floats(lambda x: x.to(getattr(torch, self._dtype)), inputs)

    def _reference(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return outputs_of(self._model, on_floats(Tensor.float, self._rounded(inputs)))

    def _compare(self, inputs: Sequence[Tensor], wanted: Sequence[Tensor], where: str) -> Agreement:
        names = [output.name for output in self._graph.eval_outputs]
        got, tolerance = outputs_in(self._session, self._rounded(inputs)), TOLERANCES[self._dtype]
        try:
            return compare(names, got, wanted, tolerance=tolerance, least_scale=ONNX_RUNTIME_SCALE)
        except Mismatch as mismatch:
            cause = self._instability(inputs, wanted, mismatch.error)
            raise ArchspecError(
                f"{where}, ONNX Runtime and PyTorch differ {mismatch}{cause}; nothing was written"
            ) from None

    def _instability(self, inputs: Sequence[Tensor], wanted: Sequence[Tensor], error: float) -> str:
        """Tell when the network itself magnifies rounding errors, so that no export could agree."""
        precise = outputs_of(self._model.double(), on_floats(Tensor.double, self._rounded(inputs)))
        noise = max(map(error_of, wanted, precise))
        unstable = f"; the network is unstable: rounding alone moves PyTorch's own by {noise:.1e}"
        return unstable if noise > error / 20 else ""
