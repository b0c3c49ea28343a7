"""Expanding a written operator, with the `norm` and the `act` that follow it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from archspec.frontend.diagnose.problems import Failure, Problem
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand.context import Operands, Site, Step
from archspec.frontend.parse.names import norm_names
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.fields import field_specs
from archspec.ops.norm import BatchNorm

if TYPE_CHECKING:
    from archspec.frontend.expand.elaborate import Elaborator

_NOT_ATTACHED = frozenset({"from", "repeat", "if", "share"})


class Primitives:
    """Equal operators are one object, so that the graph works out each one's rules once."""

    def __init__(self, elaborator: "Elaborator", *, strict: bool) -> None:
        self._elaborator = elaborator
        self._planner = elaborator.planner
        self._strict = strict
        self._operators: dict[tuple[type[Op], str], Op] = {}
        self._bare: dict[Settings, Op] = {}
        """Layers without fields, such as most norms and activations, need no second look."""
        self._attachments: dict[tuple[Settings, str], Step | None] = {}

    def expand(self, step: Step, kind: type[Op], name: str, operands: Operands, site: Site) -> Node:
        elaborator, x = self._elaborator, operands[0][1]
        settings = self._planner.settings(step.entry, kind, site.frame)
        if len(operands) == 1 and (op := self._bare.get(settings)):
            return elaborator.emitter.emit(op, (x,), name, site, step.span, settings)
        bindings = elaborator.bindings(site, x)
        norm = act = None
        if settings.held and kind.takes_norm_and_act:
            norm = self.attachment(settings, "norm", bindings, site)
            act = self.attachment(settings, "act", bindings, site)
        try:
            values = settings.values(bindings)
            if kind.arity[1] is None and len(operands) == 1 and _reads_repetitions(step):
                return x
            step.check_arity(len(operands), *kind.arity)
            like = settings.held.get("like")
            if like and not is_none(self._planner.resolved(like, bindings)):
                values["like"], named = elaborator.lookup_one(like, "like", bindings, site)
                operands = [*operands, (values["like"], named.value)]
            key = self._key(kind, values, norm, site)
            if key not in self._operators:
                self._operators[key] = settings.validate(kind, values, bindings)
            names, inputs = zip(*operands, strict=True)
            op = self._operators[key]
            if not values and not settings.written and kind.arity == (1, 1):
                self._bare[settings] = op
            x = elaborator.emitter.emit(op, inputs, name, site, step.span, settings, names)
        except Failure as failure:
            if norm is None and act is None:
                raise
            site.visible.mention(step.entry.syntax)
            x = elaborator.failed(failure, step, name, [x], site).value
        return self.follow(x, name, norm, act, site)

    def generated(
        self, kind: type[Op], values: dict[str, Any], norm: Step | None, site: Site
    ) -> Op:
        """An operator that a container makes."""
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
        if isinstance(syntax, Scalar) and (syntax.value is None or syntax.value is False):
            return None
        step = self._planner.step(syntax, site.frame, bindings)
        for key in () if step.failure else sorted(_NOT_ATTACHED & step.entry.fields.keys()):
            message = f"the layer under `{field}` can't take `{key}`; write it as its own layer"
            raise Problem("unknown-field", message, step.entry.fields[key].key.span)
        return step

    def follow(self, x: Node, name: str, norm: Step | None, act: Step | None, site: Site) -> Node:
        """Apply the `norm` and the `act` of the layer `name`."""
        if norm:
            x = self.attach(norm, norm_names(name, _is_batchnorm(norm)), x, site)
        return self.attach(act, [f"{name}_act"], x, site) if act else x

    def attach(self, step: Step, wishes: Sequence[str], x: Node, site: Site) -> Node:
        elaborator = self._elaborator
        if step.failure:
            return elaborator.failed(step.failure, step, wishes[0], [x], site, True).value
        if getattr(step.kind, "takes_norm_and_act", False):  # `defaults` can make this endless.
            site = site.deeper(step.span)
        if (written := step.entry.get("name")) is None or site.scope.kind in ("repeat", "sequence"):
            name = site.names.derive(*wishes)
        else:
            name = site.names.claim(str(elaborator.bindings(site, x).value(written)), written.span)
        return elaborator.once(step, name, [("prev", x)], site).value


def _is_batchnorm(norm: Step | None) -> bool:
    return norm is not None and not norm.failure and norm.kind is BatchNorm


def _reads_repetitions(step: Step) -> bool:
    """With few enough repetitions, `x.*` leaves a merge one value, which passes through."""
    return any(scalar.text.endswith(".*") for scalar in step.entry.syntax.scalars())
