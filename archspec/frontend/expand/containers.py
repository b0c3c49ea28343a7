"""Expanding `group`, `parallel`, `residual`, `inception`, `se` and `split` into operators."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeVar

from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand.context import Site, Step
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.primitives import Primitives, following_size
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Scalar, syntax_of
from archspec.frontend.problems import Failure, Problem, Problems, Unknown
from archspec.ir.graph import Node, Scope
from archspec.ops.base import Layer, Op
from archspec.ops.composite import (
    SHORTCUTS,
    Group,
    Inception,
    Parallel,
    Residual,
    Split,
    SqueezeExcite,
)
from archspec.ops.fields import field_specs
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault, compact
from archspec.ops.symbolic import SizeExpr

L = TypeVar("L", bound=Layer)


def expand(
    expander: Expander, primitives: Primitives, step: Step, settings: Settings, x: Node, site: Site
) -> Named:
    """Add a container's layers, in the scope of `site`."""
    try:
        made = _EXPANSIONS[settings.layer](
            _Expansion(expander, primitives, step, settings, x, site)
        )
    except Failure as failure:
        expander.reporter.absorb(failure, site.scope)
        raise Unknown from None
    return made if isinstance(made, Named) else Named(made)


class _Expansion:
    """One container, being expanded on the value `x` inside its own scope."""

    def __init__(
        self,
        expander: Expander,
        primitives: Primitives,
        step: Step,
        settings: Settings,
        x: Node,
        site: Site,
    ) -> None:
        self.expander = expander
        self.primitives = primitives
        self.step = step
        self.settings = settings
        self.x = x
        self.site = site
        self.bindings = expander.bindings(site, x)
        self.nodes = expander.nodes

    def group(self) -> Node:
        (steps,) = self._lists()
        out = self.expander.run(steps, self.x, self.site)
        self._fields(Group)
        return out

    def parallel(self) -> Node:
        results = {}
        for number, steps in enumerate(self._lists(), 1):
            before = len(self.nodes)
            out = self.expander.run(steps, self.x, self.site)
            if len(self.nodes) > before:
                results[f"branch {number}"] = out
        merge = self._fields(Parallel).merge
        if len(results) < 2:
            return next(iter(results.values()), self.x)
        return self._emit(merge, merge, [*results.values()], operands=[*results])

    def residual(self) -> Node:
        body, *listed = self._lists()
        start = len(self.nodes)
        out = self.expander.run(body, self.x, self.site)
        in_body = self.nodes[start:]
        try:
            fields, shortcut = self._fields(Residual), "" if listed else self._shortcut()
        except Failure:
            for steps in listed:
                self.expander.run(steps, self.x, self.site)
            raise
        norm, act = self._attachment("norm"), self._attachment("act")
        if norm and norm.failure:  # It is a mistake even where nothing is projected.
            self.expander.reporter.absorb(norm.failure, self.site.scope)
        strides = total_strides(self.x, out) if shortcut in ("project", "if_same") else None
        changes = strides is not None and (set(strides) - {1} or self._changes_channels(out))
        if shortcut == "none" or (shortcut == "if_same" and changes):
            self._refuse_drop_path(in_body, out)
        else:
            if fields.drop_path:
                out = self._emit("drop_path", "drop_path", [out], p=fields.drop_path)
            skip = self.expander.run(listed[0], self.x, self.site) if listed else self.x
            if changes and strides is not None:
                skip = self._project(out, strides, norm)
            can_project = shortcut == "identity" and len(out.shape) == len(skip.shape)
            remedies = [{"shortcut": "project"}] if can_project else []
            operands = ["the body", "the shortcut"]
            out = self._emit("add", "add", [out, skip], operands=operands, remedies=remedies)
        return self.primitives.attach(act, ["act"], out, self.site) if act else out

    def inception(self) -> Node:
        norm, act = self._attachment("norm"), self._attachment("act")
        fields = self._fields(Inception)

        def conv(name: str, x: Node, out: int, kernel: int) -> Node:
            values: dict[str, Any] = {"out": out, "kernel": kernel, "padding": kernel // 2}
            x = self._emit("conv", name, [x], norm=norm, init=fields.init, **values)
            return self.primitives.follow(x, name, norm, act, self.site)

        b1 = conv("b1", self.x, fields.b1, 1)
        b3 = conv("b3", conv("b3_reduce", self.x, fields.b3[0], 1), fields.b3[1], 3)
        b5 = conv("b5", conv("b5_reduce", self.x, fields.b5[0], 1), fields.b5[1], 5)
        pooled = self._emit("maxpool", "pool", [self.x], kernel=3, stride=1, padding=1)
        return self._emit(
            "concat", "concat", [b1, b3, b5, conv("pool_proj", pooled, fields.pool, 1)]
        )

    def squeeze_excite(self) -> Node:
        act, gate = self._attachment("act"), self._attachment("gate")
        fields = self._fields(SqueezeExcite)
        channels = self.expander.emitter.channels(self.x)
        hidden = fields.hidden or max(1, int(channels // fields.ratio))
        common: dict[str, Any] = {
            key: getattr(fields, key) for key in ("bias", "init", "bias_init")
        }
        x = self._emit("global_avgpool", "pool", [self.x])
        for name, out, after in ("fc1", hidden, act), ("fc2", channels, gate):
            x = self._emit("conv", name, [x], out=out, kernel=1, **common)
            x = self.primitives.follow(x, name, None, after, self.site)
        from archspec.ops.merge import Gate  # It has no keyword of its own to be imported by.

        return self._emit(Gate, "scale", [self.x, x])

    def split(self) -> Named:
        fields, x, emitter = self._fields(Split), self.x, self.expander.emitter
        self.expander.budget.expect(fields.count, self.step.span)
        try:
            axis = x.type.axis_index(fields.axis)
            cuts = fields.cuts(emitter.size(x, axis), x.type.axis_names[axis])
        except Fault as fault:
            stands = emitter.is_sure(x) or fault.of_channels
            raise self.settings.problem(fault) if stands else Unknown() from None
        parts = [
            self._slice(str(number), start=start, end=end, axis=fields.axis)
            for number, (start, end) in enumerate(pairwise([0, *cuts, None]))
        ]
        return Named.plural([Named(part) for part in parts])

    def _slice(self, name: str, **values: Any) -> Node:
        if not any(isinstance(value, SizeExpr) for value in values.values()):
            return self._emit("slice", name, [self.x], **values)
        self.expander.budget.spend_layers(1, self.step.span)
        op, inputs = following_size(
            BUILT_IN["slice"], values, [self.x], self.settings, self.bindings
        )
        return self.expander.emitter.emit(
            op, inputs, name, self.site, self.step.span, self.settings
        )

    def _lists(self) -> list[list[Step]]:
        lists, planner = self.step.lists, self.expander.planner
        try:
            if isinstance(lists, Exception):
                raise lists
            if lists and not self.step.entry.is_altered:
                return lists
            unplanned = planner.lists_of(self.settings, self.bindings)[len(lists or ()) :]
            return [*(lists or ()), *planner.plan(unplanned, self.site)]
        except Unknown:
            raise Problems([*self.settings.unknown]) from None

    def _fields(self, layer: type[L]) -> L:
        values = self.settings.values(self.bindings) | self.settings.held
        return self.settings.validate(layer, values, self.bindings)

    def _attachment(self, field: str) -> Step | None:
        return self.primitives.attachment(self.settings, field, self.bindings, self.site)

    def _emit(
        self,
        operator: str | type[Op],
        name: str,
        inputs: Sequence[Node],
        *,
        site: Site | None = None,
        norm: Step | None = None,
        operands: Sequence[str] = (),
        remedies: Sequence[Any] = (),
        **values: object,
    ) -> Node:
        """Add a generated layer. Operators go by keyword, so only those in use get imported."""
        kind = BUILT_IN[operator] if isinstance(operator, str) else operator
        site, expander = site or self.site, self.expander
        expander.budget.spend_layers(1, self.step.span)
        op = self.primitives.generated(kind, values, norm, site)
        name = site.names.derive(name)
        span = self.step.span
        if site.changes and (changed := self._changed(kind, values, name, inputs, site)):
            return changed.value
        return expander.emitter.emit(
            op, inputs, name, site, span, self.settings, operands, remedies
        )

    def _changed(
        self, kind: type[Op], values: dict[str, Any], name: str, inputs: Sequence[Node], site: Site
    ) -> Named | None:
        """A generated layer, if a `swap` or a `set` changes it as it would a written one."""
        step = Step(self.step.span)
        step.kind, step.entry = kind, Entry(syntax_of({kind.keyword: values}, step.span))
        step.entry.takes_defaults = False
        changed, site = self.expander.changed(step, name, site)
        operands = [("prev", x) for x in inputs]
        return None if changed is step else self.expander.once(changed, name, operands, site)

    def _shortcut(self) -> str:
        written = self.settings.held.get("shortcut")
        if written is None:
            return "identity"
        word = self.expander.planner.resolved(written, self.bindings)
        if isinstance(word, Scalar) and (word.value is None or word.text.lower() in SHORTCUTS):
            return "none" if word.value is None else word.text.lower()
        expects = field_specs(Residual)["shortcut"].expects
        value = self.bindings.value(written)
        raise self.bindings.bad_value("shortcut", expects, value, written, SHORTCUTS)

    def _changes_channels(self, out: Node) -> bool:
        channels = self.expander.emitter.channels
        return channels(out) != channels(self.x)

    def _project(self, body: Node, strides: Sequence[int | Fraction], norm: Step | None) -> Node:
        if any(stride != int(stride) for stride in strides):
            message = (
                "the body enlarges its input, which a 1×1 conv can't; list the shortcut's layers"
            )
            raise Problem("shape-mismatch", message, self.step.span)
        name = self.site.names.derive("downsample")
        scope = Scope(name, self.site.scope, "sequence", "projection", self.step.span)
        site, out = (
            self.site._replace(scope=scope, names=Namespace()),
            self.expander.emitter.channels(body),
        )
        is_tokens = self.x.type.layout == "channels_last" and set(strides) <= {1}
        common: dict[str, Any] = {"out": out, "init": self._fields(Residual).init}
        if len(body.shape) == 1 or is_tokens:
            x = self._emit("linear", "0", [self.x], site=site, norm=norm, **common)
        else:
            stride = compact(tuple(map(int, strides))) if strides else 1
            x = self._emit(
                "conv", "0", [self.x], site=site, norm=norm, kernel=1, stride=stride, **common
            )
        return self.primitives.attach(norm, ["1"], x, site) if norm else x

    def _refuse_drop_path(self, in_body: Sequence[Node], out: Node) -> None:
        """Unless a sum inside the body offers a way round it."""
        behind: dict[Node, Node] = {}
        for node in in_body:
            dropped = [behind[source] for source in node.inputs if source in behind]
            if node.op.needs_sum:
                behind[node] = node
            elif dropped and not (node.op.is_sum and len(dropped) < len(node.inputs)):
                behind[node] = dropped[0]
        if culprit := behind.get(out):
            message = (
                f"`{culprit.path}` would drop whole samples, since this residual makes no sum; "
                "use the residual's own `drop_path` field, which applies only where it sums"
            )
            raise Problem("bad-value", message, culprit.span or self.step.span)


def total_strides(x: Node, out: Node) -> list[int | Fraction]:
    """The product of the strides along the path that gives `out` its size."""
    rank = max(len(x.shape) - 1, 0)
    strides: list[int | Fraction] = [1] * rank
    while out.index > x.index and out.inputs:
        if len(out.shape) == rank + 1:
            strides = [a * b for a, b in zip(strides, out.op.strides(rank), strict=True)]
        out = out.inputs[out.op.sized_by(out.input_shapes) if len(out.inputs) > 1 else 0]
    return strides


_EXPANSIONS: dict[type[Layer], Callable[[_Expansion], Node | Named]] = {
    Group: _Expansion.group,
    Parallel: _Expansion.parallel,
    Residual: _Expansion.residual,
    Inception: _Expansion.inception,
    SqueezeExcite: _Expansion.squeeze_excite,
    Split: _Expansion.split,
}
