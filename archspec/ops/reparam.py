"""Spectral and weight normalisation: a `weight` that is computed from what is stored."""

from collections.abc import Mapping
from math import prod, sqrt
from typing import Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import Draw, Weight
from archspec.ops.torch_site import Helper, Module, Unless

Kind = Literal["spectral", "weight"]
Reparam = Annotated[
    Kind | None,
    Field(
        description="Divide the weight by its largest singular value (`spectral`), or learn its "
        "length and direction apart (`weight`)."
    ),
]

_SPECTRAL_NORM = Helper('''
    class SpectralNorm(nn.Module):
        """Mixed into a layer: `weight` is `weight_orig` over its largest singular value."""

        def reparametrise(self, dim: int) -> None:
            weight, self.dim = self.weight, dim
            del self.weight
            self.weight_orig = weight
            rows, columns = self.matrix().shape
            self.register_buffer("weight_u", F.normalize(torch.randn(rows), dim=0))
            self.register_buffer("weight_v", torch.zeros(columns))
            for _ in range(15):
                self.iterate()

        def matrix(self) -> Tensor:
            return self.weight_orig.movedim(self.dim, 0).flatten(1)

        @torch.no_grad()
        def iterate(self) -> None:
            self.weight_v.copy_(F.normalize(self.weight_u @ self.matrix(), dim=0))
            self.weight_u.copy_(F.normalize(self.matrix() @ self.weight_v, dim=0))

        @property
        def weight(self) -> Tensor:
            stored = self.weight_orig  # Until it exists, nn.Module finds the plain weight.
            if self.training:
                self.iterate()
            u, v = self.weight_u.clone(), self.weight_v.clone()
            return stored / torch.dot(u, torch.mv(self.matrix(), v))
''')
_WEIGHT_NORM = Helper('''
    class WeightNorm(nn.Module):
        """Mixed into a layer: `weight` points along `weight_v` and is `weight_g` long."""

        def reparametrise(self, dim: int) -> None:
            weight, self.dim = self.weight, dim
            del self.weight
            self.weight_g = nn.Parameter(torch.norm_except_dim(weight.detach(), 2, dim))
            self.weight_v = weight

        @property
        def weight(self) -> Tensor:
            stored = self.weight_v  # Until it exists, nn.Module finds the plain weight.
            return stored * (self.weight_g / torch.norm_except_dim(stored, 2, self.dim))
''')
_REPARAMETRISED = Helper("""
    def reparametrised(layer: nn.Module, dim: int = 0) -> nn.Module:
        layer.reparametrise(dim)
        return layer
""")


def stored_weights(kind: Kind, weight: Weight, dim: int) -> tuple[Weight, ...]:
    """What stands in the `state_dict` for `weight`, under the names that `torch.nn.utils` gave."""
    rows = weight.shape[dim]
    columns = prod(weight.shape) // rows
    if kind == "spectral":
        return (
            weight._replace(name="weight_orig"),
            Weight("weight_u", (rows,), Draw("unit", 1), "statistic"),
            Weight("weight_v", (columns,), Draw("unit", 1), "statistic"),
        )
    distribution, value = weight.draw.kind, weight.draw.value
    deviation = value / sqrt({"uniform": 3, "orthogonal": max(rows, columns)}.get(distribution, 1))
    lengths = (rows,) + (1,) * (len(weight.shape) - 1)
    length = Weight("weight_g", lengths, Draw("constant", deviation * sqrt(columns)))
    return length, weight._replace(name="weight_v")


def computed_weight(kind: Kind, dim: int, weights: Mapping[str, Any]) -> Any:
    """The weight as eval mode computes it, from NumPy arrays."""
    if kind == "spectral":
        stored = weights["weight_orig"]
        matrix = stored.swapaxes(0, dim).reshape(stored.shape[dim], -1)
        return stored / (weights["weight_u"] @ matrix @ weights["weight_v"])
    stored = weights["weight_v"]
    lengths = (stored**2).sum(tuple(range(1, stored.ndim)), keepdims=True) ** 0.5
    return stored * (weights["weight_g"] / lengths)


def stored_arrays(kind: Kind, dim: int, weight: Any) -> dict[str, Any]:
    """The inverse of `computed_weight`.

    Spectral norm gets the leading singular vectors, with one scaled so that eval mode divides by 1.
    """
    import numpy as np

    if kind == "spectral":
        matrix = weight.swapaxes(0, dim).reshape(weight.shape[dim], -1)
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return {"weight_orig": weight, "weight_u": left[:, 0] / values[0], "weight_v": right[0]}
    lengths = (weight**2).sum(tuple(range(1, weight.ndim)), keepdims=True) ** 0.5
    return {"weight_g": lengths, "weight_v": np.where(lengths > 0, weight, 1)}


def mixed_class(kind: Kind, layer: str | Helper) -> Helper:
    """The layer's class with the norm mixed in."""
    norm = _SPECTRAL_NORM if kind == "spectral" else _WEIGHT_NORM
    base, needs = (layer, ()) if isinstance(layer, str) else (layer.name, (layer,))
    source = f"class {norm.name}{base.removeprefix('nn.')}({norm.name}, {base}):\n    pass"
    return Helper(source, (norm, *needs))


def reparametrised(layer: Module, dim: int) -> Module:
    """`layer` constructs a `mixed_class`, and has given it its first weight."""
    return Module(_REPARAMETRISED, {"layer": layer}, dim=Unless(dim, 0))
