"""`share`: a layer that uses the weights of an earlier one, which it must equal.

Both are expanded in full. Each node of the later is then paired, in order, with a node of the
earlier, its original. A `linear` can instead be *tied* to the table of an `embedding`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from archspec.frontend.evaluate.paths import has_index
from archspec.frontend.expand.context import Series, Site, Step, label_of
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.syntax import Scalar, is_none
from archspec.frontend.problems import Problem, Unknown, brief
from archspec.ir.graph import Node


@contextmanager
def shared(
    expander: Expander, step: Step, x: Node, site: Site, series: Series | None
) -> Iterator[Site]:
    """The site in which to expand a layer that has `share`."""
    original = _original(expander, step, x, site, series)
    if original is None:
        yield site
        return
    if table := _table(expander, step, original):
        yield site._replace(table=table)
        return
    originals = (expander.nodes[index] for index in original.nodes)
    yield site._replace(originals=originals)
    is_sure = not (expander.reporter.error_count or expander.emitter.first_guess)
    if is_sure and (extra := next(originals, None)):
        message = f"`share` needs the same layers on both sides, but only one has `{extra.path}`"
        raise Problem("bad-value", message, step.entry.fields["share"].value.span)


def _table(expander: Expander, step: Step, original: Named) -> Node | None:
    """The layer of another type whose weights the original has, if this one can be tied to it."""
    nodes = [expander.nodes[index] for index in original.nodes[:1]]
    owners = [node.owner or node for node in nodes]
    return next((x for x in owners if x.op.keyword == getattr(step.kind, "ties_to", None)), None)


def _original(
    expander: Expander, step: Step, x: Node, site: Site, series: Series | None
) -> Named | None:
    syntax, bindings = step.entry.fields["share"].value, expander.bindings(site, x)
    word = syntax if has_index(syntax) else expander.planner.resolved(syntax, bindings)
    if is_none(word):
        return None
    if (
        isinstance(word, Scalar)
        and isinstance(word.value, bool)
        and not site.visible.find(word.text)
    ):
        if word.value and not series:
            message = "`share: true` is for `repeat` and `each`; here, name an earlier layer"
            raise Problem("bad-value", message, syntax.span)
        return (
            next((each for each in series.made if each.nodes), None)
            if series and word.value
            else None
        )
    name, original = expander.lookup_one(syntax, "share", bindings, site)
    if original.failed:
        raise Unknown
    items = original.items or ()
    if series and len(items) == series.length and items[0].kind is step.kind:
        original = items[len(series.made)]
    ties_to = getattr(step.kind, "ties_to", None)
    is_table = ties_to and getattr(original.kind, "keyword", None) == ties_to
    if is_table and len(original.nodes) == 1:
        return original
    if original.kind is not step.kind:
        message = (
            f"`share` needs an earlier `{label_of(step.kind)}`, but {brief(name)} is another type"
        )
        raise Problem("bad-value", message, syntax.span)
    return original
