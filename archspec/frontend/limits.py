"""How large a spec may be. Each limit is far above real use, and passing one is refused quickly."""

from archspec.frontend.problems import Fatal
from archspec.source import Span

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

_PROJECT_FROM = 20_000


def exceeded(what: str, limit: int, span: Span) -> Fatal:
    return Fatal("limit", f"{what}; the limit is {limit:,}", span)


class Budget:
    """The work that one spec has asked for so far."""

    def __init__(self) -> None:
        self.layers = 0
        self.steps = 0

    def spend_layer(self, span: Span) -> None:
        self.layers += 1
        if self.layers > LAYERS:
            self.expect(0, span)

    def expect(self, more: int, span: Span) -> None:
        if (total := self.layers + more) > LAYERS:
            raise exceeded(f"the network expands to {total:,} layers or more", LAYERS, span)

    def project(self, latest: int, remaining: int, span: Span) -> None:
        """In a large network, take a repeat's other repetitions to be like its latest."""
        if self.layers > _PROJECT_FROM:
            self.expect(latest * remaining, span)
