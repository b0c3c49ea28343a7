"""Recurrent layers."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from archspec.ops.base import Draw, Op, Weight
from archspec.ops.fields import Count, Probability
from archspec.ops.onnx_site import OnnxSite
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


class Recurrent(Op):
    """A layer that runs along a sequence from a state of zeros, and gives tokens."""

    family = "recurrent"
    main_field = "out"
    storage = "channels_last"
    mixes_tokens = True
    spans_positions = True
    training_fields = ("dropout",)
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

    def model_post_init(self, context: object) -> None:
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

    def output_shape(self, *inputs: Shape) -> Shape:
        if spatial_rank(x := inputs[0]) > 1:
            message = f"it needs a sequence but receives a {show(x)} map; put `tokens` before it"
            raise Fault("shape-mismatch", message)
        return (self._width,) if self.last else (self._width, x[1])

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return "channels_last"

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

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,) if self.last else (False, free[0][1])

    def summary(self, x: Shape) -> str:
        stack = f" ×{self.layers}" if self.layers > 1 else ""
        ways = " both ways" if self.bidirectional else ""
        return f"{x[0]}→{self.out}{stack}{ways}"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        state = site.fresh(self.out)  # One field sizes all layers and directions.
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
        kind, result = self.keyword.upper(), "return recurrent_outputs(self, x)"
        if self.last:
            result = (
                "ahead, back = recurrent_outputs(self, x).chunk(2, -1)\n"
                "        return torch.cat([ahead[:, -1], back[:, 0]], 1)"
                if self.bidirectional
                else f"{result}[:, -1]"
            )
        name = f"Final{kind}" if self.last else kind
        source = f"class {name}(nn.{kind}):\n    def forward(self, x: Tensor) -> Tensor:\n        "
        return Module(
            Helper(source + result, (_OUTPUTS,)),
            {"input_size": site.channels, "hidden_size": self.out},
            num_layers=Unless(self.layers, 1),
            bias=Unless(self.bias, True),
            batch_first=True,
            dropout=Unless(self.dropout, 0),
            bidirectional=Unless(self.bidirectional, False),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        x = site.op("Transpose", site.x, perm=[1, 0, 2])
        for layer in range(self.layers):
            weights = [self._onnx_stacked(site, f"weight_{part}_l{layer}") for part in ("ih", "hh")]
            if self.bias:
                biases = [
                    self._onnx_stacked(site, f"bias_{part}_l{layer}") for part in ("ih", "hh")
                ]
                weights.append(site.op("Concat", *biases, axis=1))
            steps, final = site.multi_op(
                self.keyword.upper(),
                2,
                x,
                *weights,
                hidden_size=self.out,
                direction="bidirectional" if self.bidirectional else "forward",
                **self.onnx_attributes,
            )
            if self.last and layer == self.layers - 1:
                return site.reshape(site.op("Transpose", final, perm=[1, 0, 2]), [self._width])
            x = site.reshape(site.op("Transpose", steps, perm=[0, 2, 1, 3]), [0, self._width])
        return site.op("Transpose", x, perm=[1, 0, 2])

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
    onnx_gates = (0, 3, 1, 2)


class Gru(Recurrent):
    """Gated recurrent units along a sequence, as `nn.GRU`. It gives tokens."""

    keyword = "gru"
    onnx_gates = (1, 0, 2)
    onnx_attributes: ClassVar[dict[str, int]] = {"linear_before_reset": 1}
