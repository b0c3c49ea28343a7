"""Applying a layer once, several times in a chain (`repeat`), or to several values (`each`).

up: {repeat: 2, from: [x, "enc[1 - $i]"]}      up.0(x, enc.1), then up.1(up.0, enc.0)
pair: {repeat: 2, from: [a, b], carry: [p, q]}   pair.0(a, b), then pair.1(pair.0.p, pair.0.q)
head: {each: [p3, p4], from: text}               head.0(p3, text) and head.1(p4, text)
"""

import re
from collections.abc import Callable, Sequence

from archspec.diagnostics.record import Fix
from archspec.frontend.evaluate.bindings import NO_OUTER_INDEX
from archspec.frontend.expand.context import Operands, Series, Site, Step
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.outputs import output_names, passing_on
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.document import Definition, Document, as_word
from archspec.frontend.parse.edits import set_fields
from archspec.frontend.parse.syntax import Seq, Syntax, flow_text, is_none
from archspec.frontend.problems import Problem, Unknown, brief
from archspec.frontend.suggest import respell
from archspec.ir.graph import Node

_REPETITIONS_CHECKED = 32
_READS_INDEX = re.compile(r"\$i\b")


def applications(expander: Expander, step: Step, site: Site) -> Named:
    """Apply a written layer as often as it says."""
    sources, repeat = _sources(expander, step, site), step.entry.get("repeat")
    if repeat is None and step.wiring("carry"):
        message = "`carry` says what the next repetition reads, so it needs `repeat`"
        raise Problem("bad-value", message, step.entry.fields["carry"].key.span)
    if each := step.wiring("each"):
        if repeat:
            message = "give `each` or `repeat`, not both; put the repeated layer in a `group`"
            raise Problem("bad-value", message, each.span)
        return _each(expander, step, each, sources or (), site)
    if repeat:
        return _chain(expander, step, repeat, sources, site)
    return expander.once(step, step.name, _operands(expander, step, sources, site), site)


def _sources(expander: Expander, step: Step, site: Site) -> list[Syntax] | None:
    """The names under `from`, if the layer has any."""
    merges = getattr(step.kind, "main_field", None) == "from"
    written = step.entry.get("from") or (step.entry.lone if merges else None)
    return None if written is None or is_none(written) else expander.listed(written, site)


def _operands(
    expander: Expander, step: Step, sources: Sequence[Syntax] | None, site: Site
) -> Operands:
    prev = site.visible.prev
    if sources is not None:
        if operands := expander.values(sources, "from", step, site):
            return operands
        written = step.entry.get("from") or step.entry.syntax
        raise Problem("bad-value", "`from` names no value", written.span)
    if getattr(step.kind, "arity", None) == (0, 0):
        return [("prev", prev.value)]  # It isn't read, but `$in` is its channels.
    prev.read = True
    return prev.values("prev")


def _each(
    expander: Expander, step: Step, each: Syntax, sources: Sequence[Syntax], site: Site
) -> Named:
    groups: list[Operands] = []
    for item in expander.listed(each, site):
        if isinstance(item, Seq):
            groups.append(expander.values(item.items, "each", step, site))
        else:
            groups += [[value] for value in expander.values([item], "each", step, site)]
    if not (groups and all(groups)):
        raise Problem("bad-value", "`each` names no value", each.span)

    def operands(made: Sequence[Named]) -> Operands:
        return [*groups[len(made)], *expander.values(sources, "from", step, site, len(made))]

    results = _series(expander, step, len(groups), operands, site)
    if any(group[0][1] in expander.emitter.unknowns for group in groups):
        raise Unknown  # A stand-in may stand for any number of values.
    return Named.plural(results)


def _chain(
    expander: Expander, step: Step, repeat: Syntax, sources: Sequence[Syntax] | None, site: Site
) -> Named:
    # Further inputs that read `$i` are looked up for each repetition, and so are those after them.
    varying = (
        n for n, item in enumerate(sources or ()) if n and _READS_INDEX.search(item.span.text)
    )
    fixed_count = next(varying, len(sources or ()))
    first = _operands(expander, step, sources and sources[:fixed_count], site)
    later = sources[fixed_count:] if sources else ()
    count = _count(expander, repeat, first[0][1], site)
    carried = _carried(expander, step, count, site)

    def operands(made: Sequence[Named]) -> Operands:
        given = [*first, *expander.values(later, "from", step, site, len(made))]
        fed = _fed(made[-1], carried, step) if made else []
        return [*fed, *given[len(fed) :]]

    repetitions = _series(expander, step, count, operands, site)
    if not count:
        expander.budget.spend_layers(1, step.span)
    last = repetitions[-1] if count else passing_on(expander, step, first, site)
    named = Named(last.value, read=all(each.read for each in repetitions), failed=last.failed)
    named.members, named.items = last.members, repetitions
    named.parts = {str(count - 1): last} if last.parts else {}
    return named


def _series(
    expander: Expander,
    step: Step,
    count: int,
    operands: Callable[[Sequence[Named]], Operands],
    site: Site,
) -> list[Named]:
    """The applications `0`, `1`, ... in a scope of their own, each on the operands that follow
    from those before it."""
    inner = site if step.inline else expander.enter(site, step, step.name, "repeat")
    made: list[Named] = []
    placeholders = expander.emitter.placeholders
    for index in range(count):
        inputs, name = operands(made), str(index)
        start = len(expander.nodes)
        expander.budget.begin((count - index - 1, 0))
        try:
            changed, at = expander.changed(step, name, inner._replace(repetition=index))
            named = expander.once(changed, name, inputs, at, Series(count, made))
        finally:
            expander.budget.end()
        named.nodes, named.kind, named.span = (
            range(start, len(expander.nodes)),
            step.kind,
            step.span,
        )
        made.append(named)
        if index >= _REPETITIONS_CHECKED and expander.emitter.placeholders > placeholders:
            raise Unknown  # The same mistake again would teach nothing.
    return made


def _count(expander: Expander, syntax: Syntax, x: Node, site: Site) -> int:
    bindings = expander.bindings(site, x)
    bindings.no_index = NO_OUTER_INDEX
    try:
        count = bindings.number(syntax)
    except Unknown:
        return 1  # Once, to check what it holds.
    if type(count) is not int or count < 0:
        raise bindings.bad_value("repeat", "a whole number, 0 or more", count, syntax)
    expander.budget.expect(count, syntax.span)
    return count


def _carried(expander: Expander, step: Step, count: int, site: Site) -> list[str]:
    """The outputs that `carry` names. Without any, the layer's plain value goes on."""
    block, written = step.kind, step.wiring("carry")
    items = expander.listed(written, site) if written else []
    if not (written and items):
        if count > 1 and isinstance(block, Definition):
            _refuse_doubtful_chain(step, block)
        return []
    if not (isinstance(block, Definition) and (outputs := list(output_names(block)))):
        message = "`carry` names outputs of a block, but this layer declares none"
        raise Problem("bad-value", message, written.span)
    names = []
    for item in items:
        names.append(name := as_word(item, "an item of `carry`"))
        if not any(f"{output}.".startswith(f"{name}.") for output in outputs):
            ending, fixes = respell(name, outputs, item.span)
            message = f"`{block.name}` has no output {brief(name)}{ending}"
            raise Problem("unknown-name", message, item.span, fixes)
    if len(names) > (inputs := max(len(block.inputs), 1)):
        message = f"`carry` lists {len(names)} outputs, but `{block.name}` reads {inputs}"
        raise Problem("bad-value", message, written.span)
    return names


def _refuse_doubtful_chain(step: Step, block: Definition) -> None:
    outputs = [] if isinstance(block, Document) else list(output_names(block))
    if len(block.inputs) < 2 or len(outputs) < 2:
        return
    every, last = outputs[: len(block.inputs)], outputs[-1]
    message = (
        f"`{block.name}` has several inputs and outputs, so say what the next repetition reads: "
        f"`carry: {flow_text(every)}` feeds its inputs in order, and `carry: {last}` feeds only "
        "the first, while the others keep their values"
    )
    fixes = [
        Fix(
            f"set `carry: {flow_text(value)}`",
            tuple(set_fields(step.entry, None, {"carry": value})),
        )
        for value in (every, last)
    ]
    raise Problem("missing-field", message, step.entry.fields["repeat"].key.span, fixes)


def _fed(earlier: Named, carried: Sequence[str], step: Step) -> Operands:
    """What a repetition hands to the next."""
    if not carried or earlier.failed:
        return earlier.values("prev")
    for name in carried:
        if name not in earlier.members:
            message = f"`carry` names the output `{name}`, which is switched off"
            raise Problem("bad-value", message, step.entry.fields["carry"].value.span)
    return [value for name in carried for value in earlier.members[name].values(name)]
