"""Taking a module's weights whatever their names, once it is shown to compute the same."""

from torch import nn

from archspec.diagnostics.errors import WeightsError
from archspec.models.matching.dataflow.correspondence import CannotRun, Correspondence
from archspec.models.matching.report import Loaded, Misfit
from archspec.models.matching.target import Target
from archspec.verify.compare import Mismatch, NotFinite
from archspec.weights.tensors import Tensors

_SHOWN_DIFFERENCES = 3


def match_by_dataflow(target: Target, module: nn.Module, *, partial: bool) -> Loaded:
    """Give each of the target's weights the module's tensors that play the same part."""
    found = Correspondence(target, module)
    if found.differences and not (partial and found.pieces):
        raise _refusal(found, target, partial)
    tensors = found.tensors()
    loaded = Loaded(is_compared=not found.differences, notes=found.differences[:_SHOWN_DIFFERENCES])
    in_eval = {key for node in target.alone.eval_nodes for key in node.weights}
    for key, weight in target.weights.items():
        if key in tensors and tensors[key].shape == weight.shape:
            loaded.tensors[key] = tensors[key]
        elif key in tensors:
            layer = next(node for node in found.graph.layers if key in node.weights)
            loaded.misfits.append(Misfit(key, tensors[key], weight.shape, layer))
        elif key in in_eval and weight.role != "counter":
            loaded.missing.append(key)
    if any(key not in in_eval and key not in tensors for key in target.needed):
        loaded.notes.append("layers that only training runs can't be matched, and are left fresh")
    if found.differences:
        loaded.unused = found.unused()
    elif target.is_backbone and found.unused():
        loaded.notes.append(f"`{target.scope}` ends before its source does")
    elif not target.scope:
        _verify(found, tensors, target)
        if found.has_further_outputs:
            loaded.notes.append(f"the source has more outputs than `{target.name}`")
    return loaded


def _refusal(found: Correspondence, target: Target, partial: bool) -> WeightsError:
    problem = "none of the weights fit" if partial else "the source computes something else than"
    lines = [f"{problem} `{target.name}`: {found.differences[0]}"]
    if found.pieces:
        lines.append("To load the layers that agree, use `--partial` (`partial=True`).")
    elif getattr(found.module, "transform_input", False):
        lines.append(
            "It rescales its input; bundled specs do so with `--set transform_input=true`."
        )
    return WeightsError("\n".join(lines))


def _verify(found: Correspondence, tensors: Tensors, target: Target) -> None:
    try:
        found.verify(tensors)
    except NotFinite:
        pass  # With its own weights the source gives NaN; with random ones the two were equal.
    except Mismatch as mismatch:
        raise WeightsError(
            f"with the source's weights, `{target.name}` differs from its outputs {mismatch}"
        ) from None
    except CannotRun as error:
        raise WeightsError(f"the module can't be compared with `{target.name}`: {error}") from None
