"""Calling a block, or a whole file as a backbone."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.diagnose.problems import Problem, Unknown, brief
from archspec.frontend.diagnose.suggest import closest, respell
from archspec.frontend.diagnose.unknown import unknown_field
from archspec.frontend.evaluate import params
from archspec.frontend.evaluate.bindings import Bindings, Param
from archspec.frontend.expand.context import File, Frame, Site, Step
from archspec.frontend.expand.outputs import Result, declared
from archspec.frontend.expand.references import Named, Visible
from archspec.frontend.expand.replay import Expansion, replay
from archspec.frontend.parse.document import (
    Definition,
    Document,
    as_word,
)
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none
from archspec.ir.graph import Node
from archspec.ops.composite import COMMON_FIELDS
from archspec.ops.fields import either

if TYPE_CHECKING:
    from archspec.frontend.expand.elaborate import Elaborator

BACKBONE_FIELDS = {
    "variant": "One of the called spec's variants.",
    "until": "The last of its top-level layers to keep.",
}


def call(
    elaborator: "Elaborator",
    step: Step,
    definition: Definition,
    name: str,
    inputs: Sequence[Node],
    site: Site,
) -> Named:
    _refuse_cycle(definition, step, site.frame)
    elaborator.called.add(definition)
    if not definition.layers:
        raise Unknown
    count = max(len(definition.inputs), 1)
    if not definition.broken:
        step.check_arity(len(inputs), count, count)
    inner = elaborator.enter(site, step, name, "block")
    caller = elaborator.bindings(site, inputs[0])
    given = _arguments(elaborator, step, definition, caller, inner)
    until = None
    if isinstance(definition, Document):
        inner.scope.is_partial = True
        until = _backbone_field(step, "until", definition, caller)
        if variant := _backbone_field(step, "variant", definition, caller):
            given = params.variant_of(definition, variant.text, variant.span) | given
    if (lacking := params.missing(definition, given)) and not definition.broken:
        message = f"`{definition.name}` needs {either([f'`{n}`' for n in lacking], 'and')}"
        elaborator.reporter.add(
            Problem("missing-field", message, step.entry.type.span), inner.scope
        )
    given |= dict.fromkeys(lacking, params.unknown_param(step.span))
    expand = partial(_expand, elaborator, definition, given, caller, inputs, inner, until)
    emitter, budget = elaborator.emitter, elaborator.budget
    if site.lenders or emitter.first_guess or elaborator.reporter.error_count:
        return expand()
    # Within one scope, the layer's text, its arguments and its inputs decide all that it makes.
    arguments = [repr(each.value) for each in given.values() if isinstance(each, Param)]
    same_call = (
        step,
        site.scope,
        site.frozen,
        arguments,
        [(x.shape, inputs.index(x)) for x in inputs],
    )
    earlier = elaborator.latest_calls.get(site.depth)
    if earlier and earlier.call == same_call:
        budget.spend_layers(earlier.cost, step.span)
        return Named(replay(earlier, inner.scope, inputs, emitter))
    start, spent = len(emitter.builder.nodes), budget.layers
    named = expand()
    if not named.members:
        made = emitter.builder.nodes[start:], named.value, budget.layers - spent
        elaborator.latest_calls[site.depth] = Expansion(same_call, inner.scope, inputs, *made)
    return named


def _expand(
    elaborator: "Elaborator",
    definition: Definition,
    given: Mapping[str, Param | Syntax],
    caller: Bindings,
    inputs: Sequence[Node],
    site: Site,
    until: Scalar | None,
) -> Named:
    frame = open_frame(elaborator, definition, given, caller, site)
    site.scope.arguments = {key: frame.params[key].value for key in definition.params}
    results, members = run(elaborator, inputs, site._replace(frame=frame, repetition=None), until)
    named = Named(results[-1].named.value, failed=definition.broken or results[-1].named.failed)
    named.members = members
    ports = zip(definition.inputs or ["x"], inputs, strict=False)
    site.scope.ports = {node.path: port for port, node in ports} | {
        each.value.path: port for port, each in members.items() if each.value not in inputs
    }
    return named


def open_frame(
    elaborator: "Elaborator",
    definition: Definition,
    given: Mapping[str, Param | Syntax],
    caller: Bindings,
    site: Site,
) -> Frame:
    budget, reporter = elaborator.budget, elaborator.reporter
    if isinstance(definition, Document):
        outer = Bindings(budget, {}, None, caller.channels)
        file = params.open_file(definition, given, outer, reporter)
        return Frame(definition, file, file.params, site.frame)
    file = _file_of(elaborator, definition.document, site.frame)
    outer = Bindings(budget, file.params, None, caller.channels)
    bound = params.bind(definition, given, outer, reporter, site.scope)
    return Frame(definition, file, bound, site.frame)


def run(
    elaborator: "Elaborator", inputs: Sequence[Node], site: Site, until: Scalar | None = None
) -> tuple[list[Result], dict[str, Named]]:
    """Expand the frame's layers. Gives its results, the plain one last, and its members."""
    definition = site.frame.definition
    outermost = Visible(inputs[0], None)
    for index, name in enumerate(definition.inputs):
        outermost.names[name] = Named(inputs[min(index, len(inputs) - 1)], read=True)
    visible = Visible(inputs[0], outermost)
    site = site._replace(visible=visible)
    is_file = isinstance(definition, Document)
    for name, syntax in definition.inputs.items():
        site.names.reserve(name, syntax.span)
    (steps,) = elaborator.planner.plan([definition.layers], site, in_block=not is_file)
    if until:
        steps = _up_to(steps, until, definition)
    elaborator.expand(steps, site)
    results = [] if until else declared(elaborator, site)
    members = {name: named for name, named, _ in results}
    if is_file:
        members = {name: named for name, named in visible.names.items() if name != "input"}
    if is_file and site.frame.caller:
        results = [result for result in results if not result.train_only]
    if not results:
        visible.prev.read = True
        results = [Result("output", visible.prev)]
    if not (definition.broken or (is_file and site.frame.caller)):
        elaborator.report_unread(steps, visible, site)
    return results, members


def _refuse_cycle(definition: Definition, step: Step, frame: Frame) -> None:
    chain = [definition]
    for caller in frame.stack():
        chain.insert(0, caller.definition)
        if caller.definition is definition:
            message = f"blocks call each other without end: {' → '.join(d.name for d in chain)}"
            raise Problem("cycle", message, step.entry.type.span, cause=frozenset(chain))


def _file_of(elaborator: "Elaborator", document: Document, frame: Frame) -> File:
    """A block's file: as the nearest call of that file bound it, else with its own defaults."""
    for caller in frame.stack():
        if caller.file.document is document:
            return caller.file
    if document not in elaborator.files:
        nothing = Bindings(elaborator.budget, {})
        elaborator.files[document] = params.open_file(document, {}, nothing, elaborator.reporter)
    return elaborator.files[document]


def _arguments(
    elaborator: "Elaborator", step: Step, definition: Definition, caller: Bindings, site: Site
) -> dict[str, Param | Syntax]:
    entry, reporter, scope = step.entry, elaborator.reporter, site.scope
    known = {**(BACKBONE_FIELDS if isinstance(definition, Document) else {}), **definition.params}
    given: dict[str, Param | Syntax] = {}
    defaults = site.frame.file.defaults.get(definition.name.lower(), {})
    for name, (key, value) in {**defaults, **entry.fields}.items():
        if name in definition.params:
            given[name] = params.evaluated(value, caller, reporter, scope)
        elif name not in known and name not in COMMON_FIELDS:
            if not definition.broken:
                reporter.add(unknown_field(entry, key, definition.name, known), scope)
            lacking = params.missing(definition, {**defaults, **entry.fields})
            if meant := closest(name, definition.params) or next(iter(lacking), None):
                given.setdefault(meant, params.unknown_param(key.span))
    if entry.lone is not None:
        raise _lone_argument(entry.lone, definition)
    return given


def _lone_argument(lone: Syntax, definition: Definition) -> Problem:
    if not definition.params:
        return Problem("bad-value", f"`{definition.name}` has no params", lone.span)
    first = next(iter(definition.params))
    message = f"a block takes its params by name: write `{definition.name}: {{{first}: ...}}`"
    edit = Edit(lone.start, lone.end, f"{{{first}: {lone.span.text}}}")
    return Problem("bad-value", message, lone.span, [Fix(f"name it `{first}`", (edit,))])


def _backbone_field(step: Step, field: str, document: Document, caller: Bindings) -> Scalar | None:
    written = step.entry.get(field)
    if written is None or field in document.params or is_none(word := caller.resolved(written)):
        return None
    as_word(word, f"`{field}`")
    assert isinstance(word, Scalar)
    return word


def _up_to(steps: list[Step], until: Scalar, definition: Definition) -> list[Step]:
    names = [step.name for step in steps]
    if until.text not in names:
        ending, fixes = respell(until.text, names, until.span)
        message = f"`{definition.name}` has no top-level layer {brief(until.text)}{ending}"
        raise Problem("unknown-name", message, until.span, fixes)
    return steps[: names.index(until.text) + 1]
