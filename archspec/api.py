"""The public functions. Each imports its back end only when it is called."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Options
from archspec.frontend.parse.library import Spec
from archspec.network import Network, draft_of, network_of
from archspec.support.collector import collector_paused

if TYPE_CHECKING:
    from torch import nn

    from archspec.matching.report import Loaded


@collector_paused()
def load(
    spec: Spec | Network = "spec.yaml",
    *,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    strict: bool = False,
) -> Network:
    """Check a spec: a path, a bundled name or a dict. Raises `SpecError`. Imports no torch.

    `params` win over the `variant`. `input` is a shape, or shapes by input name. With `strict`,
    any window that leaves a remainder is an error.
    """
    if isinstance(spec, Network):
        if params or variant or input is not None or strict:
            raise ArchspecError("a loaded network is fixed; load its spec with these options")
        return spec
    if not isinstance(spec, str | os.PathLike | Mapping):
        hint = "; give a module as `weights=`, beside its spec" * hasattr(spec, "state_dict")
        raise TypeError(f"a spec is a path, a name or a dict, not a {type(spec).__name__}{hint}")
    if not isinstance(params, Mapping | None):
        raise TypeError(f"`params` maps names to values; it can't be a {type(params).__name__}")
    return network_of(draft_of(spec, Options(params or {}, variant, input, strict)))


@collector_paused()
def build(
    spec: Spec | Network = "spec.yaml",
    *,
    params: Mapping[str, object] | None = None,
    variant: str | None = None,
    input: object = None,
    strict: bool = False,
    weights: Any = None,
    partial: bool = False,
    optimize: bool = False,
) -> "nn.Module":
    """A PyTorch module, in training mode.

    `weights` is a file, `hf://owner/repo`, `torchvision:NAME`, `timm:NAME`, a `state_dict`, a
    module, or a mapping from scopes to these. With `partial`, what fits is loaded and the rest is
    reported, as a warning of the `archspec` logger. With `optimize`, the module is rewritten for
    speed and serves inference only.
    """
    from archspec.backends.pytorch.build import build_module

    spec = load(spec, params=params, variant=variant, input=input, strict=strict)
    loaded = _loaded(spec, weights, partial)
    if optimize:
        from archspec.backends.pytorch.optimize import build_optimized

        return build_optimized(spec.graph, loaded.tensors)
    return build_module(spec.graph, loaded.tensors)


@collector_paused()
def export_onnx(
    spec: Spec | Network,
    path: str | os.PathLike[str],
    *,
    weights: Any = None,
    partial: bool = False,
    opset: int = 18,
    dynamic: bool = False,
    dtype: Literal["float32", "float16"] = "float32",
    seed: int = 0,
) -> Path:
    """Write the network as it acts in eval mode. Weights that aren't given are drawn from `seed`.

    The batch is always free; with `dynamic`, so are the spatial axes.
    """
    from archspec.backends.onnx.export import OnnxOptions, write_onnx
    from archspec.support.files import refuse_inputs
    from archspec.weights.tensors import untrained

    if dtype not in ("float32", "float16"):
        raise ArchspecError(f"`dtype` must be 'float32' or 'float16', not {dtype!r}")
    network = load(spec)
    refuse_inputs(Path(path), [*network.files, weights])
    tensors = untrained(network.graph, seed) | _loaded(network, weights, partial).tensors
    options = OnnxOptions(opset, dynamic, dtype)
    write_onnx(network.graph, tensors, Path(path), options, trained=weights is not None)
    return Path(path)


def import_model(
    source: "nn.Module | str | os.PathLike[str]",
    path: str | os.PathLike[str],
    *,
    input: object = None,
    force: bool = False,
) -> Network:
    """Write a spec, and its weights beside it as `.safetensors`, once they equal the source.

    `source` is a module, an `.onnx` file, `torchvision:NAME`, `timm:NAME` or
    `package.module:factory`. `input` is its input's shape without the batch, or shapes by name.
    Existing files are replaced only with `force`.
    """
    from archspec.importers.run import import_to

    return import_to(source, Path(path), input=input, force=force)


def _loaded(network: Network, weights: Any, partial: bool) -> "Loaded":
    import logging

    from archspec.matching.load import load_weights
    from archspec.matching.report import Loaded

    if weights is None:
        return Loaded()
    loaded = load_weights(network.graph, weights, partial=partial)
    if loaded.notes or not loaded.is_whole:
        logging.getLogger("archspec").warning("%s: %s", network.name, loaded)
    return loaded
