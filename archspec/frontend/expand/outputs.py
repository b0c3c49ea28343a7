"""The `outputs` that a block or a file declares."""

from collections.abc import Iterator
from typing import NamedTuple

from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.expand.context import Operands, Site, Step
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.references import Named, with_groups
from archspec.frontend.parse.document import Definition, Document, as_items
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.syntax import Map, Scalar, Syntax
from archspec.frontend.problems import Problem

OUTPUT_FIELDS = {
    "name": "The layer to return.",
    "if": "When false, the output is left out.",
    "train_only": "Return it only in training, as for an auxiliary head.",
    "eval_only": "Return it only in eval mode, as for decoded boxes.",
}
_MODES = {"train_only": "eval mode", "eval_only": "training"}
"""For each field that holds an output to one mode, the mode that goes without it."""


class Result(NamedTuple):
    """One declared output. `only` is the field that holds it to one mode, if any does."""

    name: str
    named: Named
    only: str | None = None


def declared(expander: Expander, site: Site) -> list[Result]:
    """The frame's outputs, once its layers are expanded. Empty if it declares none."""
    definition, visible = site.frame.definition, site.visible
    if definition.outputs is None:
        return []
    reporter, bindings = expander.reporter, Bindings(expander.budget, site.frame.params)
    results: dict[str, Result] = {}
    items: list[Syntax] | None = None
    with reporter.catching(site.scope):
        items = expander.listed(definition.outputs, site)
    pending = len(items or ())
    for item in items or ():
        with reporter.catching(site.scope):
            for result in _results(expander, item, bindings, site):
                if results.setdefault(result.name, result) is not result:
                    message = f"the output `{result.name}` is listed twice"
                    raise Problem("bad-name", message, item.span)
            pending -= 1
    if items is not None and not pending:
        empty = [m for only, m in _MODES.items() if all(r.only == only for r in results.values())]
        if not empty:
            return list(results.values())
        message = f"`outputs` leaves nothing to return in {empty[0]}"
        reporter.add(Problem("bad-value", message, definition.outputs.span), site.scope)
    visible.doubtful = True
    failed = Named(visible.prev.value, failed=True)
    names = list(output_names(definition)) or ["output"]
    return [results.get(name) or Result(name, failed) for name in names]


def _results(expander: Expander, item: Syntax, bindings: Bindings, site: Site) -> Iterator[Result]:
    flags = {"if": True} | dict.fromkeys(_MODES, False)
    if isinstance(item, Map):
        is_file = isinstance(site.frame.definition, Document)
        owner = "an output" if is_file else "a block's output"
        known = [field for field in OUTPUT_FIELDS if is_file or field not in _MODES]
        for field, (key, value) in item.pairs.items():
            if field not in known:
                raise unknown_key(key, owner, known, item.pairs)
            if field in flags:
                flags[field] = bindings.condition(value, field)
        if all(flags[mode] for mode in _MODES):
            raise Problem("bad-value", "give `train_only` or `eval_only`, not both", item.span)
        if (written := item.get("name")) is None:
            raise Problem("missing-field", "an output needs `name`", item.span)
        item = written
    only = next((mode for mode in _MODES if flags[mode]), None)
    for name, named in expander.lookup(item, "outputs", bindings, site).items():
        if flags["if"]:
            yield Result("output" if name == "prev" else name, named, only)


def output_names(definition: Definition) -> Iterator[str]:
    """What `x.name` can read of a call, as far as that shows without expanding it."""
    entries = definition.layers if isinstance(definition, Document) else []
    for item in [*as_items(definition.outputs), *entries]:
        while isinstance(item, Map) and item.pairs:
            item = item.get("name") or next(iter(item.pairs.values())).value
        if isinstance(item, Scalar):
            yield item.text


def passing_on(expander: Expander, step: Step, operands: Operands, site: Site) -> Named:
    """What a layer stands for that is switched off, or repeated 0 times: its first input.

    An output under `carry` is the input that it would have fed.
    """
    site.visible.mention(step.entry.syntax)
    named = Named(operands[0][1], read=True)
    expander.index.switched_off.append((step, named.value, len(expander.nodes)))
    if not isinstance(step.kind, Definition):
        settings = expander.planner.settings(step.entry, step.kind, site.frame)
        for problem in (*settings.misspelt, *settings.unknown):
            expander.reporter.add(problem, site.scope, step.name)
        return named
    members = dict.fromkeys(output_names(step.kind), Named(named.value))
    carried = expander.listed(carry, site) if (carry := step.wiring("carry")) else []
    for item, (_, value) in zip(carried, operands, strict=False):
        if isinstance(item, Scalar) and item.text in members:
            members[item.text] = Named(value)
    named.members = with_groups(members)
    if members and not isinstance(step.kind, Document):
        named.items = list(members.values())
        named.value = named.items[-1].value
    return named
