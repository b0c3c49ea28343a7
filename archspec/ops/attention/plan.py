"""An attention layer's settings at one place, from which its rules and both lowerings work."""

from typing import NamedTuple

from archspec.ops.shapes import Shape


class AttentionPlan(NamedTuple):
    """Positions attend within groups: all of them, a window, or those of one remainder.

        positions   0 1 2 3 4 5
        window: 3   a a a b b b       two groups of three
        shift: 1    c a a a b b       rolled to a a a b b c, with c masked from b
        dilation: 2 a b a b a b

    `sources` are the one to three inputs' shapes. `window`, `shift`, `dilation` and `table`, the
    size that relative biases cover, have a number for each axis, or none where they are unused.
    """

    sources: tuple[Shape, ...]
    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    out: int
    window: Shape
    shift: Shape
    dilation: Shape
    mask: Shape | None
    project: bool
    table: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.sources[0]) - 1

    @property
    def keys(self) -> Shape:
        """The input that gives the keys."""
        return self.sources[min(1, len(self.sources) - 1)]

    @property
    def cell(self) -> Shape:
        """What each axis is padded to a multiple of."""
        return self.window or self.dilation

    def padded(self, x: Shape) -> Shape:
        cells = self.cell or (1,) * (len(x) - 1)
        return tuple(size + -size % cell for size, cell in zip(x[1:], cells, strict=True))

    def group(self, x: Shape) -> Shape:
        """The size of one group of an input's positions."""
        if self.dilation:
            return tuple(n // step for n, step in zip(self.padded(x), self.dilation, strict=True))
        return self.window or x[1:]

    @property
    def widths(self) -> dict[str, int]:
        """The channels of queries, keys and values, over all heads."""
        return {
            "q": self.heads * self.key_dim,
            "k": self.kv_heads * self.key_dim,
            "v": self.kv_heads * self.value_dim,
        }

    @property
    def sharing(self) -> int:
        """How many neighbouring heads of queries use each head of keys and values."""
        return self.heads // self.kv_heads

    @property
    def roles(self) -> tuple[str, ...]:
        """What each input gives, which also names its linear layer."""
        return (("qkv",), ("q", "kv"), ("q", "k", "v"))[len(self.sources) - 1]

    @property
    def projections(self) -> dict[str, Shape]:
        """The weights' shapes of the linear layers: one for each input, then `proj`."""
        if not self.project:
            return {}
        inward: dict[str, Shape] = {
            role: (sum(self.widths[part] for part in role), source[0])
            for role, source in zip(self.roles, self.sources, strict=True)
        }
        return inward | {"proj": (self.out, self.heads * self.value_dim)}
