"""How large a spec may be. Each limit is far above real use, and passing one is refused quickly."""

from archspec.diagnostics.source import Span
from archspec.frontend.problems import Fatal

FILE_BYTES = 16 * 2**20
YAML_DEPTH = 200
YAML_VALUES = 2_000_000
"""In one file, with each alias counted at its full size."""
LIST_ITEMS = 250_000
USED_FILES = 100
SCOPE_DEPTH = 50
LAYERS = 500_000
"""After expansion: calls, containers, norms, activations and switched-off layers all count."""
EXPRESSION_CHARACTERS = 2_000
EXPRESSION_DEPTH = 50
SIZE_TERMS = 200
"""In one expression that follows a size, with those of the params that it reads."""
VALUE_ITEMS = 100_000
NUMBER = 2**63
LOOP_STEPS = 3_000_000
"""List items made or visited by all of a spec's expressions together."""
ERRORS = 100
TRANSLATED_LAYERS = 400
"""In Keras's or PyTorch's words. Each takes another pass over the spec."""

_FORECAST_EVERY = 20_000
_OPERANDS_A_LAYER = 8


def exceeded(what: str, limit: int, span: Span) -> Fatal:
    """The error for passing a limit, which ends checking."""
    return Fatal("limit", f"{what}; the limit is {limit:,}", span)


Ahead = tuple[float, int]
"""What follows a layer in its list or its series: how many times the same work again, and how many
other layers at the least."""


class Budget:
    """The work that one spec has asked for so far, and a forecast of what is still to come.

    The forecast refuses a vast network early. If `b0` calls `b1` twice, and so on down to `b40`,
    then while the first call at each level is being expanded, the second is known to cost as much.
    """

    def __init__(self) -> None:
        self.layers = 0
        self.steps = 0
        self._open: list[tuple[int, Ahead]] = []
        self._next_forecast = _FORECAST_EVERY

    def begin(self, ahead: Ahead) -> None:
        """Note that a layer starts to be expanded."""
        self._open.append((self.layers, ahead))

    def end(self) -> None:
        self._open.pop()

    def spend_layer(self, operands: int, span: Span) -> None:
        self.spend_layers(1 + operands // _OPERANDS_A_LAYER, span)

    def spend_layers(self, count: int, span: Span) -> None:
        self.layers += count
        if self.layers >= self._next_forecast:
            self._next_forecast = min(self.layers + _FORECAST_EVERY, LAYERS + 1)
            to_come = 0
            for start, (times, others) in reversed(self._open):
                to_come += int((self.layers - start + to_come) * times) + others
            self.expect(to_come, span)

    def expect(self, more: int, span: Span) -> None:
        if (total := self.layers + more) > LAYERS:
            raise exceeded(f"the network expands to {total:,} layers or more", LAYERS, span)
