"""Writing a network's weights into a module that computes the same."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import WeightsError
from archspec.ir.graph import Graph
from archspec.models.matching.dataflow.correspondence import Correspondence
from archspec.models.matching.dataflow.pieces import Piece
from archspec.models.matching.target import Target
from archspec.verify.compare import Mismatch
from archspec.weights.tensors import Tensors


def copy_into(target: Target, tensors: Tensors, module: nn.Module) -> list[str]:
    """Write a target's tensors into a module, once that is shown to give the same outputs.

    Gives the keys of the module's parameters that were left as they were.
    """
    found = Correspondence(target, module)
    if found.differences:
        raise WeightsError(
            f"`into` computes something else than `{target.name}`, so nothing was copied: "
            + found.differences[0].replace("the source", "`into`")
        )
    _require_same_shapes(target.graph, found.graph)
    state, present = module.state_dict(), found.tensors()
    new: dict[str, Tensor] = {}
    for key, pieces in found.pieces.items():
        if key in tensors:
            _scatter(key, tensors[key].read(), present[key].read(), pieces, state, new)
    try:
        found.verify(tensors, new)
    except Mismatch as mismatch:
        raise WeightsError(
            f"with these weights `into` would differ from `{target.name}` {mismatch}, so nothing "
            "was copied; does it share weights that the network has apart?"
        ) from None
    with torch.no_grad():
        for key, tensor in new.items():
            state[key].copy_(tensor)
    written = {state[key].data_ptr() for key in new}
    return [key for key, x in module.named_parameters() if x.data_ptr() not in written]


def _require_same_shapes(ours: Graph, matched: Graph) -> None:
    for key, weight in ours.weights.items():
        if key not in matched.weights or matched.weights[key].shape != weight.shape:
            raise WeightsError(
                f"`into` takes {matched.inputs[0].type}, for which `{key}` would have another "
                "shape, so nothing was copied"
            )


def _scatter(
    key: str,
    values: np.ndarray,
    present: np.ndarray,
    pieces: Sequence[Piece],
    state: dict[str, Tensor],
    new: dict[str, Tensor],
) -> None:
    """Cut one weight into the pieces that make it up, and put each in its place in `new`."""
    sizes = [piece.stop - piece.start for piece in pieces]
    parts = (torch.split(torch.tensor(each).flatten(), sizes) for each in (values, present))
    for piece, part, old in zip(pieces, *parts, strict=True):
        name = piece.step.key if piece.step else None
        if name is None:
            if not torch.allclose(part.float(), old.float()):
                raise WeightsError(
                    f"`into` has no place for `{key}`, so nothing was copied: it "
                    + ("computes that tensor from others" if piece.step else "has no such bias")
                )
            continue
        if name not in new:
            new[name] = state[name].detach().to("cpu", part.dtype, copy=True).contiguous()
        new[name] = piece.written_into(new[name], part)
