"""How many layers a spec expands to at the least, so that a vast one is refused unexpanded."""

from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Failure
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.parse.document import Definition, Document
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax
from archspec.ops.composite import COMPOSITES


class LeastLayers:
    """Counts what the file's own params settle: a layer that anything else decides is one."""

    def __init__(self, document: Document, bindings: Bindings) -> None:
        self._document = document
        self._bindings = bindings
        self._blocks: dict[Definition, int] = {}

    def refuse_vast(self, definition: Definition) -> None:
        total = 0
        for item in definition.layers:
            total += self._layer(item, definition, 0)
            self._bindings.budget.expect(total, item.span)

    def _layer(self, item: Syntax, within: Definition, depth: int) -> int:
        if isinstance(item, Seq):
            return sum(self._layer(inner, within, depth) for inner in item.items)
        body: Syntax | None = None
        if isinstance(item, Map) and len(item.pairs) == 1:
            item, body = next(iter(item.pairs.values()))
        if not isinstance(item, Scalar) or depth > limits.SCOPE_DEPTH:
            return 1
        fields = body.pairs if isinstance(body, Map) else {}
        repeat = self._settled(fields["repeat"].value, within) if "repeat" in fields else 1
        if repeat < 1:
            return 1
        if "until" in fields or ("if" in fields and not self._settled(fields["if"].value, within)):
            return repeat
        word, inside = item.text.lower(), 0
        if word in COMPOSITES and COMPOSITES[word].main_field in ("layers", "branches", "body"):
            parts = [body, *(pair.value for pair in fields.values())]
            inside = sum(self._layer(p, within, depth + 1) for p in parts if isinstance(p, Seq))
        elif word in within.document.callables:
            inside = self._block(within.document.callables[word][0], depth + 1)
        return repeat * (1 + inside)

    def _block(self, block: Definition, depth: int) -> int:
        if block not in self._blocks:
            self._blocks[block] = 0  # A cycle is reported when it is expanded.
            self._blocks[block] = sum(self._layer(item, block, depth) for item in block.layers)
        return self._blocks[block]

    def _settled(self, syntax: Syntax, within: Definition) -> int:
        """A count or a condition, or 0 if it can't be known yet."""
        if isinstance(syntax, Scalar) and syntax.is_expression and within is not self._document:
            own = any(f"${name}" in syntax.text for name in within.params)
            if own or within.document is not self._document:
                return 0
        try:
            value = self._bindings.number(syntax)
        except Failure:
            return 0
        return value if isinstance(value, int) else 0
