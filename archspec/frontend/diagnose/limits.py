"""How large a spec may be. Each limit is far above real use, and passing one is refused quickly."""

from archspec.diagnostics.source import Span
from archspec.frontend.diagnose.problems import Fatal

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
VALUE_ITEMS = 100_000
NUMBER = 2**63
LOOP_STEPS = 3_000_000
"""List items made or visited by all of a spec's expressions together."""
ERRORS = 100

_LOOK_EVERY = 20_000


def exceeded(what: str, limit: int, span: Span) -> Fatal:
    return Fatal("limit", f"{what}; the limit is {limit:,}", span)


class Budget:
    """The work that one spec has asked for so far.

    `rounds` has an entry for each layer being expanded that will be followed by others like it:
    the count of layers when it began, and how many are to follow.
    """

    def __init__(self) -> None:
        self.layers = 0
        self.steps = 0
        self.rounds: list[tuple[int, int]] = []
        self._next_look = _LOOK_EVERY

    def spend_layers(self, count: int, span: Span) -> None:
        self.layers += count
        if self.layers >= self._next_look:
            self._next_look = min(self.layers + _LOOK_EVERY, LAYERS + 1)
            to_come = 0
            for start, followers in reversed(self.rounds):
                to_come += (self.layers - start + to_come) * followers
            self.expect(to_come, span)

    def expect(self, more: int, span: Span) -> None:
        if (total := self.layers + more) > LAYERS:
            raise exceeded(f"the network expands to {total:,} layers or more", LAYERS, span)
