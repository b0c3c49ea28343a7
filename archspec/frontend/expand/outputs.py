"""The `outputs` that a block or a file declares."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from archspec.frontend.diagnose.problems import Problem
from archspec.frontend.diagnose.unknown import unknown_key
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.expand.context import Site
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.document import Definition, Document, as_items
from archspec.frontend.parse.syntax import Map, Scalar, Syntax

if TYPE_CHECKING:
    from archspec.frontend.expand.elaborate import Elaborator

OUTPUT_FIELDS = {
    "name": "The layer to return.",
    "if": "When false, the output is left out.",
    "train_only": "Return it only in training, as for an auxiliary head.",
}


class Result(NamedTuple):
    name: str
    named: Named
    train_only: bool = False


def declared(elaborator: "Elaborator", site: Site) -> list[Result]:
    """Once the frame's layers are expanded. Empty if it declares none."""
    definition, visible = site.frame.definition, site.visible
    if definition.outputs is None:
        return []
    reporter, bindings = elaborator.reporter, Bindings(elaborator.budget, site.frame.params)
    results: dict[str, Result] = {}
    items: list[Syntax] | None = None
    with reporter.catching(site.scope):
        items = as_items(bindings.resolved(definition.outputs))
    pending = len(items or ())
    for item in items or ():
        with reporter.catching(site.scope):
            for result in _results(elaborator, item, bindings, site):
                if results.setdefault(result.name, result) is not result:
                    message = f"the output `{result.name}` is listed twice"
                    raise Problem("bad-name", message, item.span)
            pending -= 1
    if items is not None and not pending:
        if not all(result.train_only for result in results.values()):
            return list(results.values())
        message = "`outputs` leaves nothing to return in eval mode"
        reporter.add(Problem("bad-value", message, definition.outputs.span), site.scope)
    visible.doubtful = True
    failed = Named(visible.prev.value, failed=True)
    return [results.get(name) or Result(name, failed) for name in output_names(definition)]


def _results(
    elaborator: "Elaborator", item: Syntax, bindings: Bindings, site: Site
) -> Iterator[Result]:
    flags = {"if": True, "train_only": False}
    if isinstance(item, Map):
        is_file = isinstance(site.frame.definition, Document)
        owner = "an output" if is_file else "a block's output"
        known = [field for field in OUTPUT_FIELDS if is_file or field != "train_only"]
        for field, (key, value) in item.pairs.items():
            if field not in known:
                raise unknown_key(key, owner, known, item.pairs)
            if field in flags:
                flags[field] = bindings.condition(value, field)
        if (written := item.get("name")) is None:
            raise Problem("missing-field", "an output needs `name`", item.span)
        item = written
    for name, named in elaborator.lookup(item, "outputs", bindings, site.visible).items():
        if flags["if"]:
            yield Result("output" if name == "prev" else name, named, flags["train_only"])


def output_names(definition: Definition) -> Iterator[str]:
    """What `x.name` can read of a call, as far as that shows without expanding it."""
    entries = definition.layers if isinstance(definition, Document) else []
    for item in [*as_items(definition.outputs), *entries]:
        while isinstance(item, Map) and item.pairs:
            item = item.get("name") or next(iter(item.pairs.values())).value
        if isinstance(item, Scalar):
            yield item.text
