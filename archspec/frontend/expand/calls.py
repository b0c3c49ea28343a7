"""Calling a block, or a whole file as a backbone."""

from collections.abc import Mapping, Sequence
from functools import partial

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.evaluate import params
from archspec.frontend.evaluate.bindings import Bindings, Param
from archspec.frontend.evaluate.unknown import unknown_field
from archspec.frontend.expand.context import CallFrame, Operands, Site, Step
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.outputs import Result, declared
from archspec.frontend.expand.references import Named, Visible, with_groups
from archspec.frontend.expand.replay import Expansion, replay
from archspec.frontend.parse.document import Definition, Document, as_word
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none
from archspec.frontend.problems import Problem, Unknown, brief
from archspec.frontend.suggest import closest, respell
from archspec.ir.graph import Node
from archspec.ops.composite import SHARED_FIELDS
from archspec.ops.fields import either

BACKBONE_FIELDS = {
    "variant": "One of the called spec's variants.",
    "until": "The last of its top-level layers to keep.",
}
_Arguments = Mapping[str, Param | Syntax]


def call(
    expander: Expander,
    step: Step,
    definition: Definition,
    operands: Operands,
    site: Site,
    inner: Site,
) -> Named:
    """Expand a call that is written at `site`, in the scope of `inner`."""
    _refuse_cycle(definition, step, site.frame)
    expander.called.add(definition)
    if not definition.layers:
        raise Unknown
    count = max(len(definition.inputs), 1)
    if not definition.broken:
        step.check_arity(operands, count, count)
    inputs = [node for _, node in operands]
    caller = expander.bindings(site, inputs[0])
    given = _arguments(expander, step, definition, caller, inner)
    until = None
    if isinstance(definition, Document):
        inner.scope.is_partial = True
        until = _backbone_field(step, "until", definition, caller)
        if variant := _backbone_field(step, "variant", definition, caller):
            given = params.variant_of(definition, variant.text, variant.span) | given
    if (lacking := params.missing(definition, given)) and not definition.broken:
        message = f"`{definition.name}` needs {either([f'`{n}`' for n in lacking], 'and')}"
        expander.reporter.add(Problem("missing-field", message, step.entry.type.span), inner.scope)
    given |= dict.fromkeys(lacking, params.unknown_param(step.span))
    expand = partial(expand_call, expander, definition, given, inputs, inner, until)
    emitter, budget = expander.emitter, expander.budget
    is_plain = not (inner.originals or inner.changes or emitter.reads_sizes)
    if not is_plain or emitter.first_guess or expander.reporter.error_count:
        return expand()
    # Within one scope, the layer's text, its arguments and its inputs decide all that it makes.
    arguments = [repr(x.value) if isinstance(x, Param) else x for x in given.values()]
    types = [(x.type, inputs.index(x)) for x in inputs]
    flags = site.frozen, inner.scope.recompute, until and until.text
    same_call = step, site.scope, flags, arguments, types
    earlier = expander.latest_calls.get(site.depth)
    if earlier and earlier.call == same_call:
        budget.spend_layers(earlier.cost, step.span)
        return Named(replay(earlier, inner.scope, inputs, emitter))
    start, spent = len(expander.nodes), budget.layers
    named = expand()
    if not (named.members or named.parts):
        made = expander.nodes[start:], named.value, budget.layers - spent
        expander.latest_calls[site.depth] = Expansion(same_call, inner.scope, inputs, *made)
    return named


def expand_call(
    expander: Expander,
    definition: Definition,
    given: _Arguments,
    inputs: Sequence[Node],
    site: Site,
    until: Scalar | None = None,
) -> Named:
    """Bind the params of a call whose arguments are known, and add its layers."""
    site = with_inputs(definition, inputs, site)
    frame = _open_frame(expander, definition, given, expander.bindings(site, inputs[0]), site)
    site.scope.arguments = {key: frame.params[key].value for key in definition.params}
    results, members = run(expander, site._replace(frame=frame), until)
    last = results[-1].named
    named = Named(last.value, failed=definition.broken or last.failed)
    named.members = with_groups(members)
    if last.parts:
        named.items, named.parts = last.items, last.parts
    elif members and not isinstance(definition, Document):
        named.items = list(members.values())
    ports = zip(definition.inputs or ["x"], inputs, strict=False)
    outputs = [each for name, member in members.items() for each in member.values(name)]
    site.scope.ports = {node.path: port for port, node in ports} | {
        node.path: port for port, node in outputs if node not in inputs
    }
    return named


def with_inputs(definition: Definition, inputs: Sequence[Node], site: Site) -> Site:
    """The site at the start of a block or a file, where only its inputs have names."""
    outermost = Visible(inputs[0], None)
    for index, (name, syntax) in enumerate(definition.inputs.items()):
        named = outermost.names[name] = Named(inputs[min(index, len(inputs) - 1)], read=True)
        named.span = syntax.span
        site.names.reserve(name, syntax.span)
    return site._replace(visible=Visible(inputs[0], outermost), repetition=None)


def _open_frame(
    expander: Expander, definition: Definition, given: _Arguments, at_start: Bindings, site: Site
) -> CallFrame:
    budget, reporter = expander.budget, expander.reporter
    if isinstance(definition, Document):
        file = params.open_file(
            definition, given, Bindings(budget, {}, None, at_start.values), reporter
        )
        return CallFrame(definition, file, file.params, site.frame)
    file = _file_of(expander, definition.document, site.frame)
    outer = Bindings(budget, file.params, None, at_start.values)
    bound = params.bind(definition, given, outer, reporter, site.scope)
    return CallFrame(definition, file, bound, site.frame)


def run(
    expander: Expander, site: Site, until: Scalar | None = None
) -> tuple[list[Result], dict[str, Named]]:
    """Expand the frame's layers. Gives its results, the plain one last, and its members."""
    definition, visible = site.frame.definition, site.visible
    is_file = isinstance(definition, Document)
    is_backbone = is_file and site.frame.caller is not None
    (steps,) = expander.planner.plan([definition.layers], site, in_block=not is_file)
    if until:
        steps = _up_to(steps, until, definition)
    expander.expand(steps, site)
    results = [] if until else declared(expander, site)
    members = {name: named for name, named, _ in results}
    if is_file:
        members = {name: named for name, named in visible.names.items() if name != "input"}
    if is_backbone:  # Its plain value serves in both modes, if any of its outputs does.
        in_eval = [result for result in results if result.only != "train_only"]
        results = [result for result in in_eval if not result.only] or in_eval
    if not results:
        visible.prev.read = True
        results = [Result("output", visible.prev)]
    if not (definition.broken or is_backbone):
        expander.report_unread(steps, visible, site)
    return results, members


def _refuse_cycle(definition: Definition, step: Step, frame: CallFrame) -> None:
    chain = [definition]
    for caller in frame.stack():
        chain.insert(0, caller.definition)
        if caller.definition is definition:
            message = f"blocks call each other without end: {' → '.join(d.name for d in chain)}"
            raise Problem("cycle", message, step.entry.type.span, cause=frozenset(chain))


def _file_of(expander: Expander, document: Document, frame: CallFrame) -> params.File:
    """A block's file: as the nearest call of that file bound it, else with its own defaults."""
    for caller in frame.stack():
        if caller.file.document is document:
            return caller.file
    if document not in expander.files:
        nothing = Bindings(expander.budget, {})
        expander.files[document] = params.open_file(document, {}, nothing, expander.reporter)
    return expander.files[document]


def _arguments(
    expander: Expander, step: Step, definition: Definition, caller: Bindings, site: Site
) -> dict[str, Param | Syntax]:
    entry, reporter, scope = step.entry, expander.reporter, site.scope
    known = {**(BACKBONE_FIELDS if isinstance(definition, Document) else {}), **definition.params}
    given: dict[str, Param | Syntax] = {}
    defaults = site.frame.file.defaults.get(definition.name.lower(), {})
    defaults = defaults if entry.takes_defaults else {}
    for name, (key, value) in {**defaults, **entry.fields}.items():
        if name in definition.params:
            given[name] = params.evaluated(value, caller, reporter, scope)
        elif name not in known and name not in SHARED_FIELDS:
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
    fix = Fix(f"name it `{first}`", (edit,), "spelling" if len(definition.params) == 1 else "guess")
    return Problem("bad-value", message, lone.span, [fix])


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
