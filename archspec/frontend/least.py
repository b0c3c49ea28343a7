"""How many layers a spec expands to at the least, so that a vast one is refused unexpanded."""

from archspec.frontend import limits
from archspec.frontend.document import Definition, Document
from archspec.frontend.syntax import Map, Scalar, Seq, Syntax


def refuse_vast(document: Document, budget: limits.Budget) -> None:
    counter, total = _Counter(), 0
    for item in document.layers:
        total += counter.layer(item, document, 0)
        budget.expect(total, item.span)


class _Counter:
    """Counts only what is written out: a layer that an expression decides is one layer."""

    def __init__(self) -> None:
        self._blocks: dict[Definition, int] = {}

    def layer(self, item: Syntax, document: Document, depth: int) -> int:
        if isinstance(item, Seq):
            return sum(self.layer(inner, document, depth) for inner in item.items)
        body: Syntax | None = None
        if isinstance(item, Map) and len(item.pairs) == 1:
            item, body = next(iter(item.pairs.values()))
        if not isinstance(item, Scalar) or depth > limits.SCOPE_DEPTH:
            return 1
        fields = body.pairs if isinstance(body, Map) else {}
        repeat = getattr(fields["repeat"].value, "value", None) if "repeat" in fields else 1
        if type(repeat) is not int or repeat < 1:
            return 1
        if "if" in fields or "until" in fields:
            return repeat
        word, inside = item.text.lower(), 0
        if word in ("group", "parallel", "residual"):
            parts = [body, *(pair.value for pair in fields.values())]
            inside = sum(self.layer(p, document, depth + 1) for p in parts if isinstance(p, Seq))
        elif word in document.callables:
            inside = self._block(document.callables[word][0], depth + 1)
        return repeat * (1 + inside)

    def _block(self, block: Definition, depth: int) -> int:
        if block not in self._blocks:
            self._blocks[block] = 0  # A cycle is reported when it is expanded.
            self._blocks[block] = sum(self.layer(x, block.document, depth) for x in block.layers)
        return self._blocks[block]
