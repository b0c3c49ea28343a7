"""Expanding a written operator, with the `norm` and the `act` that follow it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.paths import has_index
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand import lint
from archspec.frontend.expand.context import Operands, Site, Step, fields_of, label_of
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.names import norm_names
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none, is_switched_off
from archspec.frontend.problems import Failure, Problem
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.fields import field_specs
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault
from archspec.ops.size_dependent import expressions_in, mapped, size_dependent
from archspec.ops.symbolic import SizeExpr

_NOT_ATTACHED = frozenset({"from", "repeat", "if", "share", "each", "carry"})


class Primitives:
    """Makes operators from written layers.

    Equal operators are one object, so that the graph works out each one's rules once.
    """

    def __init__(self, expander: Expander, *, strict: bool) -> None:
        self._expander = expander
        self._planner = expander.planner
        self._strict = strict
        self._operators: dict[tuple[type[Op], str], Op] = {}
        self._bare: dict[Settings, Op] = {}
        """Layers without fields, such as most norms and activations, are validated once."""
        self._attachments: dict[tuple[Settings, str], Step | None] = {}

    def expand(self, step: Step, kind: type[Op], name: str, operands: Operands, site: Site) -> Node:
        expander, x = self._expander, operands[0][1]
        settings = self._planner.settings(step.entry, kind, site.frame)
        table, site = site.table, site._replace(table=None) if site.table else site
        if len(operands) == 1 and (op := self._bare.get(settings)):
            return expander.emitter.emit(op, (x,), name, site, step.span, settings)
        for problem in settings.misspelt:
            expander.reporter.add(problem, site.scope, name)
        norm = act = None
        if settings.held and kind.takes_norm_and_act:
            bindings = expander.bindings(site, x)
            norm = self.attachment(settings, "norm", bindings, site)
            act = self.attachment(settings, "act", bindings, site)
        try:
            x = self._operator(step, kind, settings, name, operands, norm, site, table)
        except Failure as failure:
            if norm is None and act is None:
                raise
            site.visible.mention(step.entry.syntax)
            x = expander.failed(failure, step, name, [x], site).value
        return self.follow(x, name, norm, act, site)

    def _operator(
        self,
        step: Step,
        kind: type[Op],
        settings: Settings,
        name: str,
        operands: Operands,
        norm: Step | None,
        site: Site,
        table: Node | None,
    ) -> Node:
        """Add the operator itself. If it is tied to a `table`, its bias is a layer of its own."""
        emitter, x = self._expander.emitter, operands[0][1]
        channels = partial(emitter.channels, x, shapes_structure=False)
        bindings = self._expander.bindings(site, x, channels)
        values = settings.values(bindings)
        if kind.arity[1] is None and len(operands) == 1 and _may_be_several(step, operands):
            return x
        if kind.arity == (0, 0) and "from" not in step.entry.fields:
            operands = []
        step.check_arity(operands, *kind.arity)
        if settings.held:
            operands = [*operands, *self._named_inputs(settings, values, x, site)]
        names, inputs = [name for name, _ in operands], [node for _, node in operands]
        bias = None
        if table:
            bias = {"init": values.pop("bias_init", 0)} if values.get("bias") is True else None
            values = {"out": table.op.index_count} | values | {"bias": False}
        key = self._key(kind, values, norm, site)
        if emitter.reads_sizes and any(expressions_in(values)):
            op, inputs = following_size(kind, values, inputs, settings, bindings)
        elif key in self._operators:
            op = self._operators[key]
        else:
            op = self._operators[key] = settings.validate(kind, values, bindings)
        if kind.family == "linear" and "per_position" not in values and emitter.is_sure(x):
            lint.refuse_flattened_sequence(op, x, settings)
        elif kind.family == "attention":
            lint.refuse_added_mask(op, inputs, settings)
        elif not values and not settings.written and kind.arity == (1, 1):
            self._bare[settings] = op
        sharing = site._replace(originals=iter([table])) if table else site
        node = emitter.emit(op, inputs, name, sharing, step.span, settings, names)
        if settings.reads_channels and inputs == [x] and key in self._operators and not table:
            emitter.refits[node] = partial(self._refitted, kind, settings, x, norm, site)
        elif settings.reads_channels:
            emitter.channels_read.add(x)
        if bias:
            op = self.generated(BUILT_IN["layer_bias"], bias, None, site)
            name = site.names.derive(f"{name}_bias")
            return emitter.emit(op, [node], name, site, step.span, settings)
        return node

    def named(self, node: Node, step: Step, kind: type[Op], site: Site) -> Named:
        """What a layer's name stands for: its value, or else the `parts` that this holds."""
        named, expander = Named(node), self._expander
        if kind.parts is Op.parts:
            return named
        if node in expander.emitter.faults:
            return Named(node, failed=bool(node.op.parts(node.input_types)))
        settings, members = self._planner.settings(step.entry, kind, site.frame), {}
        for part, ops in node.op.parts(node.input_types).items():
            x = node
            for op in ops:
                expander.budget.spend_layers(1, step.span)
                name = site.names.derive(f"{node.name}_{part}")
                x = expander.emitter.emit(op, [x], name, site, step.span, settings)
            members[part] = Named(x)
        if members:
            named.value, named.members = next(iter(members.values())).value, members
        return named

    def _refitted(
        self, kind: type[Op], settings: Settings, x: Node, norm: Step | None, site: Site, count: int
    ) -> Op | None:
        """The operator that a layer would be if `$in` were `count`, unless its fields are wrong."""
        try:
            values = settings.values(self._expander.bindings(site, x, lambda: count))
            return self.generated(kind, values, norm, site)
        except (Failure, Fault, ValidationError):
            return None

    def _named_inputs(
        self, settings: Settings, values: dict[str, Any], x: Node, site: Site
    ) -> Iterator[tuple[str, Node]]:
        """The values that fields such as `like` name. Each such field is set in `values`."""
        bindings = self._expander.bindings(site, x)
        for field, spec in field_specs(settings.layer).items():
            written = settings.held.get(field) if spec.holds == "name" else None
            if written and (
                has_index(written) or not is_none(self._planner.resolved(written, bindings))
            ):
                name, named = self._expander.lookup_one(written, field, bindings, site)
                if len(found := named.values(name)) > 1:
                    message = f"`{field}` names one value, not {len(found)}"
                    raise Problem("bad-value", message, written.span)
                values[field] = name
                yield found[0]

    def generated(
        self, kind: type[Op], values: dict[str, Any], norm: Step | None, site: Site
    ) -> Op:
        """The operator with these field values, which are taken to be valid."""
        key = self._key(kind, values, norm, site)
        if key not in self._operators:
            self._operators[key] = kind.model_validate(values)
        return self._operators[key]

    def _key(
        self, kind: type[Op], values: dict[str, Any], norm: Step | None, site: Site
    ) -> tuple[type[Op], str]:
        """Complete `values` with the defaults that the layer's place gives it."""
        if "round" in field_specs(kind):
            rounding = values.get("round") or site.frame.file.round or "auto"
            if rounding != "auto" or self._strict:
                values["round"] = "exact" if rounding == "auto" else rounding
        if _is_batchnorm(norm) and "bias" in field_specs(kind):
            values.setdefault("bias", False)
        return kind, repr(values)

    def attachment(
        self, settings: Settings, field: str, bindings: Bindings, site: Site
    ) -> Step | None:
        """The layer under `norm`, `act` or `gate`, or None for `none`."""
        if (settings, field) in self._attachments:
            return self._attachments[settings, field]
        span = settings.entry.span
        syntax = settings.held.get(field) or self._planner.computed(settings.default(field), span)
        step: Step | None
        try:
            step = self._attached(syntax, field, bindings, site)
        except Failure as failure:
            step = Step(span)
            step.failure = failure
        if step:
            step.span = span
        if isinstance(syntax, Scalar) and not syntax.is_expression:
            self._attachments[settings, field] = step
        return step

    def _attached(self, syntax: Syntax, field: str, bindings: Bindings, site: Site) -> Step | None:
        syntax = self._planner.resolved(syntax, bindings)
        if is_switched_off(syntax):
            return None
        step = self._planner.step(syntax, site.frame, bindings)
        for key in (
            ()
            if step.failure
            else sorted(_NOT_ATTACHED & step.entry.fields.keys() - {*fields_of(step.kind)})
        ):
            message = f"the layer under `{field}` can't take `{key}`; write it as its own layer"
            raise Problem("unknown-field", message, step.entry.fields[key].key.span)
        return step

    def follow(self, x: Node, name: str, norm: Step | None, act: Step | None, site: Site) -> Node:
        """Apply the `norm` and the `act` of the layer `name`."""
        if norm:
            x = self.attach(norm, norm_names(name, _is_batchnorm(norm)), x, site)
        return self.attach(act, [f"{name}_act"], x, site) if act else x

    def attach(self, step: Step, candidates: Sequence[str], x: Node, site: Site) -> Node:
        expander = self._expander
        if step.failure:
            return expander.failed(step.failure, step, candidates[0], [x], site, True).value
        if getattr(step.kind, "takes_norm_and_act", False):  # `defaults` can make this endless.
            site = site.deeper(step.span)
        if (written := step.entry.get("name")) is None or site.scope.kind in ("repeat", "sequence"):
            name = site.names.derive(*candidates)
        else:
            name = site.names.claim(str(expander.bindings(site, x).value(written)), written.span)
        start = len(expander.nodes)
        changed, site = expander.changed(step, name, site)
        named = expander.once(changed, name, [("prev", x)], site)
        if len(values := named.values(name)) > 1:
            message = f"it gives {len(values)} values; write it as a layer of its own"
            raise Problem("bad-value", message, step.entry.span)
        named.nodes = range(start, len(expander.nodes))
        expander.index.add_layer(step, named, site.visible)
        return named.value


def _is_batchnorm(norm: Step | None) -> bool:
    return norm is not None and not norm.failure and label_of(norm.kind) == "batchnorm"


def _may_be_several(step: Step, operands: Operands) -> bool:
    """Whether a merge's one operand comes from a name for any number, and so passes through."""
    texts, name = [scalar.text for scalar in step.entry.syntax.scalars()], operands[0][0]
    return any(text.endswith(".*") for text in texts) or ("." in name and name not in texts)


def following_size(
    kind: type[Op],
    values: dict[str, Any],
    inputs: Sequence[Node],
    settings: Settings,
    bindings: Bindings,
) -> tuple[Op, list[Node]]:
    """An operator whose fields read sizes, with the values that it measures as further inputs."""

    def at_present(expression: SizeExpr) -> object:
        with suppress(ArithmeticError, ValueError):
            return expression.evaluate(lambda node, axis: node.shape[axis])
        return None

    with settings.validating(mapped(values, at_present), bindings):
        return size_dependent(kind, values, inputs, lambda node: node.type)
