"""Attention as PyTorch source. A class is written for the features in use, and holds no others."""

from textwrap import indent
from typing import TYPE_CHECKING

from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.initial import initialised
from archspec.ops.shapes import compact
from archspec.ops.torch_site import Helper, Module, Unless

if TYPE_CHECKING:
    from archspec.ops.attention.layer import Attention

_PAD = Helper("""
    def pad_to_multiple(x: Tensor, cell: tuple) -> Tensor:
        padding = [0, 0]
        for dim in range(len(cell), 0, -1):
            padding += [0, -x.shape[dim] % cell[dim - 1]]
        if all(type(amount) is int and amount == 0 for amount in padding):
            return x  # Spares a copy. A tracer's sizes aren't plain integers.
        return F.pad(x, padding)
""")
_GROUP_ORDER = Helper('''
    def group_order(rank: int, dilated: bool) -> list[int]:
        """For axes cut into cells: the batch, the group, the place in it, the channels."""
        cells, within = range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)
        return [0, *((*within, *cells) if dilated else (*cells, *within)), 2 * rank + 1]
''')
_PARTITION = Helper(
    '''
    def partition(x: Tensor, cell: tuple, dilated: bool = False) -> Tensor:
        """From [batch, *sizes, channels] to [batch * groups, positions, channels]."""
        rank = len(cell)
        for dim in range(rank, 0, -1):
            x = x.unflatten(dim, (-1, cell[dim - 1]))
        return x.permute(group_order(rank, dilated)).flatten(rank + 1, -2).flatten(0, rank)
    ''',
    (_GROUP_ORDER,),
)
_UNPARTITION = Helper(
    """
    def unpartition(x: Tensor, sizes: list, cell: tuple, dilated: bool = False) -> Tensor:
        counts = [size // step for size, step in zip(sizes, cell, strict=True)]
        parts = (*cell, *counts) if dilated else (*counts, *cell)
        order = group_order(len(cell), dilated)
        x = x.view(-1, *parts, x.shape[-1]).permute(sorted(order, key=order.__getitem__))
        return x.reshape(-1, *sizes, x.shape[-1])
    """,
    (_GROUP_ORDER,),
)
_SHIFT_MASK = Helper(
    '''
    def shift_mask(sizes: list, window: tuple, shift: list, like: Tensor) -> Tensor:
        """Keeps apart, in each window, the positions that rolling brought together."""
        region = like.new_zeros(1)
        for size, moved in zip(sizes, shift, strict=True):
            wrapped = torch.arange(size, device=like.device) >= size - moved
            region = region[..., None] * 2 + wrapped
        region = partition(region[..., None], window)[:, None]
        return torch.where(region == region.transpose(2, 3), 0, -math.inf).to(like.dtype)
    ''',
    (_PARTITION,),
)
_RELATIVE_BIAS = Helper('''
    def relative_bias(table: Tensor, reach: tuple, queries: list, keys: list) -> Tensor:
        """The table's entry for each head, query and key."""
        rank, bias = len(reach), table.T.unflatten(1, [2 * size - 1 for size in reach])
        for axis in reversed(range(rank)):
            ours = torch.arange(queries[axis], device=table.device)
            theirs = torch.arange(keys[axis], device=table.device)
            offsets = (ours[:, None] - theirs).clamp(1 - reach[axis], reach[axis] - 1)
            bias = bias[(slice(None),) * (axis + 1) + (offsets + reach[axis] - 1,)]
        bias = bias.permute(0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2))
        return bias.flatten(rank + 1).flatten(1, rank)
''')
_ROTATED = '''
    def rotated(x: Tensor, sizes: list, pairs: int, base: float) -> Tensor:
        """Turns `pairs` pairs of channels for each axis, the more the further along."""
        speeds = base ** (torch.arange(pairs, device=x.device) / -pairs)
        grids = torch.meshgrid([torch.arange(n, device=x.device) for n in sizes], indexing="ij")
        angles = torch.cat([grids[axis].reshape(-1, 1) * speeds for axis in range(len(sizes))], 1)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = {halves}
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)
'''


class _Class:
    """The source of the module, as it is being put together."""

    def __init__(self) -> None:
        self.arguments: dict[str, object] = {}
        self.parameters: list[str] = []
        self.setup: list[str] = []
        self.forward: list[str] = []
        self.needs: list[Helper] = []

    def argument(self, name: str, annotation: str, value: object) -> None:
        """A constructor argument, kept as the attribute of that name."""
        self.arguments[name] = value
        self.parameters.append(f"{name}: {annotation}")
        self.setup.append(f"self.{name} = {name}")

    def module(self, name: str, inputs: list[str]) -> Module:
        signature = ", ".join(f"{each}: Tensor" for each in inputs)
        body = [
            "def __init__(",
            *(f"    {each}," for each in ("self", *self.parameters)),
            ") -> None:",
            *(f"    {line}" for line in ("super().__init__()", *self.setup)),
            "",
            f"def forward(self, {signature}) -> Tensor:",
            *(f"    {line}" for line in self.forward),
        ]
        source = f"class {name}(nn.Module):\n" + indent("\n".join(body), "    ")
        return Module(Helper(source, tuple(self.needs)), **self.arguments)


def attention_module(op: "Attention", plan: AttentionPlan) -> Module:
    code = _Class()
    inputs = (["x"], ["x", "context"], ["x", "keys", "values"])[len(plan.sources) - 1]
    for name, (out, features) in plan.projections.items():
        has_bias = op.has_bias(name)
        sizes = {"in_features": features, "out_features": out}
        linear = Module("nn.Linear", sizes, bias=Unless(has_bias, True))
        code.argument(
            name, "nn.Module", initialised(linear, op.init, op.bias_init if has_bias else None)
        )
    code.argument("heads", "int", plan.heads)
    _group(code, op, plan, inputs)
    _project(code, op, plan, inputs)
    _attend(code, op, plan)
    _ungroup(code, op, plan)
    traits = {
        "Window": plan.window,
        "Dilated": plan.dilation,
        "Causal": op.causal,
        "Rotary": op.rotary,
        "Cross": len(inputs) > 1,
    }
    name = "".join(trait for trait, has in traits.items() if has) + "Attention"
    return code.module(name, [*inputs, "mask"] if op.mask else inputs)


def _sizes(value: str, rank: int) -> str:
    return f"[{', '.join(f'{value}.shape[{dim}]' for dim in range(1, rank + 1))}]"


def _group(code: _Class, op: "Attention", plan: AttentionPlan, inputs: list[str]) -> None:
    """Bring each input to groups × positions × channels. `ours` and `theirs` are a group's size."""
    lines, rank = code.forward, plan.rank
    has_positions = bool(plan.table or op.rotary)
    if plan.cell or rank > 1:
        lines.append(f"sizes = {_sizes('x', rank)}")
    if not plan.cell:
        if has_positions:
            keys = inputs[min(1, len(inputs) - 1)]
            both = f"ours, theirs = {_sizes('x', rank)}, {_sizes(keys, rank)}"
            lines.append(both if keys != "x" else f"ours = theirs = {_sizes('x', rank)}")
        ranks = zip(inputs, plan.sources, strict=True)
        lines += [f"{name} = {name}.flatten(1, -2)" for name, shape in ranks if len(shape) > 2]
        return
    cell = "window" if plan.window else "dilation"
    code.argument(cell, "tuple", plan.cell)
    code.needs += [_PAD, _PARTITION, _UNPARTITION]
    lines += [f"{name} = pad_to_multiple({name}, self.{cell})" for name in inputs]
    lines.append(f"padded = {_sizes('x', rank)}")
    if _can_shift(op, plan):
        code.argument("shift", "tuple", plan.shift)
        lines += [
            "if any(self.shift):",
            "    batch, axes = x.shape[0], zip(sizes, self.window, self.shift, strict=True)",
            "    shift = [(size > window) * shift for size, window, shift in axes]",
            *(f"    {name} = {name}.roll([-n for n in shift], {_dims(rank)})" for name in inputs),
        ]
    lines += [f"{name} = partition({name}, {_grouping(plan)})" for name in inputs]
    if has_positions:
        counts = "[n // step for n, step in zip(padded, self.dilation, strict=True)]"
        lines.append(f"ours = theirs = {'self.window' if plan.window else counts}")


def _can_shift(op: "Attention", plan: AttentionPlan) -> bool:
    """Blocks with and without a shift take turns, so one class serves both."""
    return bool(plan.window) and not op.causal


def _dims(rank: int) -> str:
    return str(list(range(1, rank + 1)))


def _grouping(plan: AttentionPlan) -> str:
    return "self.window" if plan.window else "self.dilation, dilated=True"


def _project(code: _Class, op: "Attention", plan: AttentionPlan, inputs: list[str]) -> None:
    """Make `q`, `k` and `v`, each groups × heads × positions × width."""
    lines = code.forward
    for role, name in zip(plan.roles, inputs, strict=True):
        widths = tuple(plan.widths[part] for part in role)
        if not plan.project:
            lines.append(f"{' = '.join(role)} = {name}")
        elif len(role) == 1:
            lines.append(f"{role} = self.{role}({name})")
        elif isinstance(compact(widths), int):
            lines.append(f"{', '.join(role)} = self.{role}({name}).chunk({len(role)}, -1)")
        else:
            code.argument("widths", "tuple", widths)
            lines.append(f"{', '.join(role)} = self.{role}({name}).split(self.widths, -1)")
    if plan.sharing > 1:
        code.argument("kv_heads", "int", plan.kv_heads)
        lines += [
            "k, v = (t.unflatten(2, (self.kv_heads, -1)) for t in (k, v))",
            "sharing = self.heads // self.kv_heads",
            "k, v = (t.repeat_interleave(sharing, 2).flatten(2) for t in (k, v))",
        ]
    lines.append("q, k, v = (t.unflatten(2, (self.heads, -1)).transpose(1, 2) for t in (q, k, v))")
    if op.rotary:
        halves = "x[..., 0::2], x[..., 1::2]" if op.rotary == "interleaved" else "x.chunk(2, -1)"
        source = _ROTATED.format(halves=halves)
        if op.rotary == "interleaved":
            source = source.replace("def rotated", "def rotated_pairs")
        code.needs.append(rotated := Helper(source))
        code.argument("pairs", "int", plan.key_dim // (2 * plan.rank))
        code.argument("base", "float", op.rotary_base)
        lines.append(f"q = {rotated.name}(q, ours, self.pairs, self.base)")
        lines.append(f"k = {rotated.name}(k, theirs, self.pairs, self.base)")


def _biases(code: _Class, op: "Attention", plan: AttentionPlan) -> list[str]:
    """Source for each term that is added to the scores."""
    terms = []
    if plan.table:
        code.needs.append(_RELATIVE_BIAS)
        code.argument("reach", "tuple", plan.table)
        code.setup += [
            "table = torch.empty(math.prod(2 * size - 1 for size in reach), heads)",
            "nn.init.trunc_normal_(table, std=0.02)",
            "self.relative_position_bias_table = nn.Parameter(table)",
        ]
        terms.append("relative_bias(self.relative_position_bias_table, self.reach, ours, theirs)")
    if plan.mask is not None:
        if op.mask_keeps:
            code.forward.append("mask = torch.where(mask == 0, -math.inf, 0.0)")
        term = "mask[:" + ", None" * (3 - len(plan.mask)) + "]" if len(plan.mask) < 3 else "mask"
        if plan.cell:
            term += ".repeat_interleave(q.shape[0] // mask.shape[0], 0)"
        terms.append(term)
    if op.causal and terms:
        terms.append("q.new_full((q.shape[2], k.shape[2]), -math.inf).triu(1)")
    return terms


def _attend(code: _Class, op: "Attention", plan: AttentionPlan) -> None:
    lines, options = code.forward, ["q", "k", "v"]
    if terms := _biases(code, op, plan):
        lines += [f"bias = {terms[0]}", *(f"bias = bias + {term}" for term in terms[1:])]
        lines.append("bias = bias.to(q.dtype)")
    if _can_shift(op, plan):
        code.needs.append(_SHIFT_MASK)
        mask = "shift_mask(padded, self.window, shift, q).repeat(batch, 1, 1, 1)"
        if not terms:
            lines.append("bias = None")
        lines += [
            "if any(self.shift):",
            f"    mask = {mask}",
            "    bias = bias + mask" if terms else "    bias = mask",
        ]
    if op.mask and op.all_masked == "mean":  # Left alone, PyTorch gives such a query zeros.
        lines += [
            "all_masked = (bias == -math.inf).all(-1, keepdim=True)",
            "q, bias = q.masked_fill(all_masked, 0), bias.masked_fill(all_masked, 0)",
        ]
    if terms or op.causal or plan.window:
        options.append("is_causal=True" if op.causal and not terms else "bias")
    if op.dropout:
        code.argument("dropout", "float", op.dropout)
        lines.append("dropout = self.dropout if self.training else 0.0")
        options.append("dropout_p=dropout")
    if op.scale:
        code.argument("scale", "float", op.scale)
        options.append("scale=self.scale")
    lines.append(f"x = F.scaled_dot_product_attention({', '.join(options)})")
    joined = "x.transpose(1, 2).flatten(2)"
    lines.append(f"x = self.proj({joined})" if plan.project else f"x = {joined}")


def _ungroup(code: _Class, op: "Attention", plan: AttentionPlan) -> None:
    lines = code.forward
    if not plan.cell:
        lines.append(
            "return x.unflatten(1, sizes)" if plan.rank > 1 else f"return {lines.pop()[4:]}"
        )
        return
    lines.append(f"x = unpartition(x, padded, {_grouping(plan)})")
    if _can_shift(op, plan):
        lines += ["if any(self.shift):", f"    x = x.roll(shift, {_dims(plan.rank)})"]
    lines.append(f"return x[:, {', '.join(f': sizes[{axis}]' for axis in range(plan.rank))}]")
