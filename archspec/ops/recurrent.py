"""Recurrent layers."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from archspec.ops.base import Draw, Op, Weight
from archspec.ops.fields import Count, Holds, Probability
from archspec.ops.onnx_site import INT32, INT64, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, show, spatial_rank
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


_OUTPUTS = Helper('''
    @torch.fx.wrap
    def recurrent_outputs(layer: nn.RNNBase, x: Tensor) -> Tensor:
        """The output at each step. torch.fx can't trace into PyTorch's loop."""
        kind = nn.LSTM if isinstance(layer, nn.LSTM) else nn.GRU
        return kind.forward(layer, x)[0]
''')
_RESULTS = Helper('''
    @torch.fx.wrap
    def recurrent_results(
        layer: nn.RNNBase, x: Tensor, state: Tensor | None, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The output at each step, and the final state. Both states have the batch first."""
        is_lstm, (batch, length) = isinstance(layer, nn.LSTM), x.shape[:2]
        if state is not None:
            state = state.reshape(batch, -1, layer.hidden_size).transpose(0, 1).contiguous()
            state = state.chunk(2) if is_lstm else state
        if lengths is not None:
            counts = lengths.flatten().long().clamp(1, length).cpu()
            x = nn.utils.rnn.pack_padded_sequence(x, counts, True, enforce_sorted=False)
        steps, final = (nn.LSTM if is_lstm else nn.GRU).forward(layer, x, state)
        if lengths is not None:
            steps = nn.utils.rnn.pad_packed_sequence(steps, True, total_length=length)[0]
        final = torch.cat(final) if is_lstm else final
        return steps, final.transpose(0, 1).reshape(batch, -1, steps.shape[2])
''')


class Recurrent(Op):
    """A layer that runs along a sequence, and gives tokens.

    Its state has a row for each stacked layer, as wide as its result. An LSTM's cells follow as
    further rows. A node has one value, so a state that is returned is prepended to the tokens, and
    the `parts` are cut from that.
    """

    family = "recurrent"
    main_field = "out"
    storage = "channels_last"
    mixes_tokens = True
    spans_positions = True
    training_fields = ("dropout",)
    dtypes = ("float", "int")
    vectors: ClassVar[int]
    """How many make up the state of each layer and direction."""
    onnx_gates: ClassVar[tuple[int, ...]]
    """PyTorch's gates in ONNX's order."""
    onnx_attributes: ClassVar[dict[str, int]] = {}

    out: Count = Field(description="The size of the state, in each direction.")
    layers: Count = Field(default=1, le=1000, description="How many are stacked.")
    bidirectional: bool = Field(
        default=False, description="Run backwards too, and join the two results' channels."
    )
    bias: bool = Field(default=True, description="Add biases.")
    dropout: Probability = Field(default=0, description="Dropout between stacked layers.")
    last: bool = Field(default=False, description="Give each direction's final state alone.")
    state: Annotated[str | None, Holds("name")] = Field(
        default=None,
        description="An earlier value to start from, instead of zeros: a row for each of `layers`, "
        "as wide as the result, and for an `lstm` as many again for its cells.",
    )
    lengths: Annotated[str | None, Holds("name")] = Field(
        default=None,
        description="An earlier value that says how many steps each sample has, from 1 to all. "
        "Past those the result is zeros, and the state stays.",
    )
    return_state: bool | Literal["prepended"] = Field(
        default=False,
        description="Give the final state too, as `NAME.state`. With `prepended`, its rows come "
        "before the tokens instead.",
    )

    def model_post_init(self, context: object) -> None:
        if self.last and self.return_state:
            raise Fault("bad-value", "give `last` or `return_state`, not both", field="last")
        if self.dropout and self.layers == 1:
            message = (
                "`dropout` acts between stacked layers; set `layers`, or add a `dropout` layer"
            )
            raise Fault("bad-value", message, field="dropout")

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    @property
    def _width(self) -> int:
        return self.out * len(self._directions)

    @property
    def state_rows(self) -> int:
        return self.vectors * self.layers

    @property
    def is_plain(self) -> bool:
        """Whether it runs from zeros over whole sequences, and keeps its state to itself."""
        return not (self.state or self.lengths or self.return_state)

    @property
    def lengths_input(self) -> int | None:
        return 1 + bool(self.state) if self.lengths else None

    def shapes_of(self, inputs: Sequence[Type]) -> tuple[Shape, ...]:
        """The state and the lengths are taken as they are stored."""
        return inputs[0].shape, *(each.stored for each in inputs[1:])

    def operand_layouts(self, inputs: Sequence[Type]) -> tuple[Layout, ...]:
        return super().operand_layouts(inputs)[0], *(each.layout for each in inputs[1:])

    def output_type(self, *inputs: Type) -> Type:
        if any(each.dtype == "int" for each in inputs[: self.lengths_input]):
            message = "it receives integers; put an `embedding` or `to_float` before it"
            raise Fault("shape-mismatch", message, of_channels=True)
        shape = self.output_shape(*self.shapes_of(inputs))
        return Type(shape, layout="channels_first" if self.last else "channels_last")

    def output_shape(self, *inputs: Shape) -> Shape:
        if spatial_rank(x := inputs[0]) > 1:
            message = f"it needs a sequence but receives a {show(x)} map; put `tokens` before it"
            raise Fault("shape-mismatch", message)
        if self.state and len(inputs) > 1:
            self._check_state(inputs[1])
        if self.lengths and len(inputs) > 1 and inputs[-1] not in ((), (1,)):
            message = f"`lengths` must be one number a sample, not {show(inputs[-1])}"
            raise Fault("shape-mismatch", message, field="lengths")
        if self.last:
            return (self._width,)
        return self._width, x[1] + (self.state_rows if self.return_state else 0)

    def _check_state(self, state: Shape) -> None:
        """Its values may be in one row, or in a row for each direction, as PyTorch has them."""
        wanted = self.state_rows, self._width
        is_in_rows = len(state) == 1 or state[-1:] in ((self.out,), (self._width,))
        if prod(state) != prod(wanted) or not is_in_rows:
            rows = "a row for each layer" + (", then for its cells" if self.vectors > 1 else "")
            message = f"`state` must be {show(wanted)}, {rows}, not {show(state)}"
            raise Fault("shape-mismatch", message, field="state")

    def parts(self, inputs: Sequence[Type]) -> dict[str, list[Op]]:
        """The state is given as it was taken, so that it can be fed back."""
        if self.return_state is not True:
            return {}
        from archspec.ops.indexing import Gather
        from archspec.ops.layout import Reshape, Slice

        state: list[Op] = [Gather(indices=tuple(range(self.state_rows)), axis="length")]
        if self.state and inputs[1].stored != (self.state_rows, self._width):
            state.append(Reshape(shape=inputs[1].stored))
        return {"steps": [Slice(start=self.state_rows, axis="length")], "state": state}

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        rows, draw = len(self.onnx_gates) * self.out, Draw("uniform", 1 / sqrt(self.out))
        weights = []
        for layer in range(self.layers):
            shapes = {
                "weight_ih": (rows, self._width if layer else x[0]),
                "weight_hh": (rows, self.out),
            }
            biases = dict.fromkeys(("bias_ih", "bias_hh") if self.bias else (), (rows,))
            weights += [
                Weight(f"{name}_l{layer}{direction}", shape, draw)
                for direction in self._directions
                for name, shape in (shapes | biases).items()
            ]
        return tuple(weights)

    def macs(self, x: Shape, out: Shape) -> int:
        return x[1] * sum(prod(w.shape) for w in self.weights(x) if w.name.startswith("weight"))

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def seen(self, count: int) -> range:
        return range(1 + bool(self.state))

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,) if self.last else (False, free[0][1])

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"return_state": bool(self.return_state)}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        """In a graph, the layers that cut the parts are there already."""
        return {"return_state": ["prepended"]} if self.return_state else {}

    def summary(self, x: Shape) -> str:
        stack = f" ×{self.layers}" if self.layers > 1 else ""
        ways = " both ways" if self.bidirectional else ""
        return f"{x[0]}→{self.out}{stack}{ways}"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if self.lengths:
            site.pin(site.inputs[-1])
        state = site.fresh(self.out)  # One field sizes all layers and directions.
        if self.state:
            given, kind = site.inputs[1], site.types[1]
            if len(kind.shape) == 1 or kind.layout == "channels_last":
                site.tie(given, state * (len(given) // self.out))
            else:  # Its channels are the rows.
                site.pin(given)
                site.pin(state)
        rows, out = state * len(self.onnx_gates), state * len(self._directions)
        for layer in range(self.layers):
            for direction in self._directions:
                suffix = f"l{layer}{direction}"
                site.weight(f"weight_ih_{suffix}", rows, out if layer else site.x, reads=1)
                site.weight(f"weight_hh_{suffix}", rows, state, reads=1)
                site.weight(f"bias_ih_{suffix}", rows)
                site.weight(f"bias_hh_{suffix}", rows)
        site.fields = lambda kept: {"out": len(kept(state))}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        kind = self.keyword.upper()
        traits = {"Final": self.last, "Padded": self.lengths}
        traits["Stateful"] = self.state or bool(self.return_state)
        name = "".join(trait for trait, has in traits.items() if has) + kind
        takes = ", ".join(f"{each}: Tensor" for each in ("x", *self.named_inputs))
        source = f"class {name}(nn.{kind}):\n    def forward(self, {takes}) -> Tensor:"
        source += "".join(f"\n        {line}" for line in self._forward_lines())
        return Module(
            Helper(source, (_OUTPUTS if self.is_plain else _RESULTS,)),
            {"input_size": site.channels, "hidden_size": self.out},
            num_layers=Unless(self.layers, 1),
            bias=Unless(self.bias, True),
            batch_first=True,
            dropout=Unless(self.dropout, 0),
            bidirectional=Unless(self.bidirectional, False),
        )

    def _forward_lines(self) -> list[str]:
        if self.is_plain:
            steps = "recurrent_outputs(self, x)"
            if self.last and self.bidirectional:
                joined = "torch.cat([ahead[:, -1], back[:, 0]], 1)"
                return [f"ahead, back = {steps}.chunk(2, -1)", f"return {joined}"]
            return [f"return {steps}[:, -1]" if self.last else f"return {steps}"]
        given = [name if name in self.named_inputs else "None" for name in ("state", "lengths")]
        results = f"recurrent_results(self, x, {', '.join(given)})"
        if self.return_state:
            return [f"results = {results}", "return torch.cat([results[1], results[0]], 1)"]
        return [
            f"return {results}[1][:, self.num_layers - 1]" if self.last else f"return {results}[0]"
        ]

    def to_onnx(self, site: OnnxSite) -> str:
        x = site.op("Transpose", site.x, perm=[1, 0, 2])
        lengths, starts = self._onnx_lengths(site), self._onnx_starts(site)
        finals: list[Sequence[str]] = []
        for layer in range(self.layers):
            weights = [self._onnx_stacked(site, f"weight_{part}_l{layer}") for part in ("ih", "hh")]
            if self.bias:
                biases = [
                    self._onnx_stacked(site, f"bias_{part}_l{layer}") for part in ("ih", "hh")
                ]
                weights.append(site.op("Concat", *biases, axis=1))
            if self.state or self.lengths:  # An empty name stands for an input that is left out.
                weights += [*([] if self.bias else [""]), lengths, *starts[layer :: self.layers]]
            steps, *final = site.multi_op(
                self.keyword.upper(),
                1 + (self.vectors if self.return_state else 1),
                x,
                *weights,
                hidden_size=self.out,
                direction="bidirectional" if self.bidirectional else "forward",
                **self.onnx_attributes,
            )
            if self.last and layer == self.layers - 1:
                return site.reshape(site.op("Transpose", final[0], perm=[1, 0, 2]), [self._width])
            finals.append(final)
            x = site.reshape(site.op("Transpose", steps, perm=[0, 2, 1, 3]), [0, self._width])
        x = site.op("Transpose", x, perm=[1, 0, 2])
        if not self.return_state:
            return x
        rows = [row for vector in zip(*finals, strict=True) for row in vector]
        state = site.op("Transpose", site.op("Concat", *rows, axis=0), perm=[1, 0, 2])
        return site.op("Concat", site.reshape(state, [self.state_rows, self._width]), x, axis=1)

    def _onnx_lengths(self, site: OnnxSite) -> str:
        if not self.lengths:
            return ""
        counts = site.op("Reshape", site.cast(site.inputs[-1], INT64), site.ints([-1]))
        counts = site.op("Min", site.op("Max", counts, site.ints([1])), site.ints([site.extent(1)]))
        return site.cast(counts, INT32)

    def _onnx_starts(self, site: OnnxSite) -> Sequence[str]:
        """Each row of the first state, as directions × batch × `out`."""
        if not self.state:
            return ()
        state = site.op("Transpose", site.reshape(site.inputs[1], [-1, self.out]), perm=[1, 0, 2])
        sizes = site.ints([len(self._directions)] * self.state_rows)
        return site.multi_op("Split", self.state_rows, state, sizes, axis=0)

    def _onnx_stacked(self, site: OnnxSite, name: str) -> str:
        """A weight of both directions, with its gates in ONNX's order."""
        stored = [site.weight(name + direction) for direction in self._directions]
        stacked = [site.op("Unsqueeze", each, site.ints([0])) for each in stored]
        both = site.op("Concat", *stacked, axis=0) if self.bidirectional else stacked[0]
        gates = site.multi_op(
            "Split",
            len(self.onnx_gates),
            both,
            site.ints([self.out] * len(self.onnx_gates)),
            axis=1,
        )
        return site.op("Concat", *(gates[gate] for gate in self.onnx_gates), axis=1)


class Lstm(Recurrent):
    """Long short-term memory along a sequence, as `nn.LSTM`. It gives tokens."""

    keyword = "lstm"
    vectors = 2
    onnx_gates = (0, 3, 1, 2)


class Gru(Recurrent):
    """Gated recurrent units along a sequence, as `nn.GRU`. It gives tokens."""

    keyword = "gru"
    vectors = 1
    onnx_gates = (1, 0, 2)
    onnx_attributes: ClassVar[dict[str, int]] = {"linear_before_reset": 1}
