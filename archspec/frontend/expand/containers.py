"""Expanding `group`, `parallel`, `residual`, `inception` and `se` into operators."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

from archspec.frontend.diagnose.problems import Failure, Problem, Problems, Unknown
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand.context import Site, Step
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Scalar
from archspec.ir.graph import Node, Scope
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.base import Layer, Op
from archspec.ops.composite import SHORTCUTS, Group, Inception, Parallel, Residual, SqueezeExcite
from archspec.ops.conv import Conv, Linear
from archspec.ops.fields import field_specs
from archspec.ops.merge import Add, Concat, Gate, Mul
from archspec.ops.pool import MaxPool
from archspec.ops.shapes import compact
from archspec.ops.stochastic import DropPath

if TYPE_CHECKING:
    from archspec.frontend.expand.elaborate import Elaborator

L = TypeVar("L", bound=Layer)
_MERGES: dict[str, type[Op]] = {"concat": Concat, "add": Add, "mul": Mul}


def expand(
    elaborator: "Elaborator", step: Step, settings: Settings, name: str, x: Node, site: Site
) -> Node:
    kind: Any = settings.layer.keyword
    inner = site if step.inline else elaborator.enter(site, step, name, kind)
    expansion = _Expansion(elaborator, step, settings, x, inner)
    try:
        return _EXPANSIONS[settings.layer](expansion)
    except Failure as failure:
        elaborator.report(failure, inner.scope, None)
        raise Unknown from None


class _Expansion:
    """One container, being expanded on the value `x` inside its own scope."""

    def __init__(
        self, elaborator: "Elaborator", step: Step, settings: Settings, x: Node, site: Site
    ) -> None:
        self.elaborator = elaborator
        self.primitives = elaborator.primitives
        self.step = step
        self.settings = settings
        self.x = x
        self.site = site
        self.bindings = elaborator.bindings(site, x)
        self.nodes = elaborator.emitter.builder.nodes

    def group(self) -> Node:
        (steps,) = self._lists()
        out = self.elaborator.run(steps, self.x, self.site)
        self._fields(Group)
        return out

    def parallel(self) -> Node:
        results = {}
        for number, steps in enumerate(self._lists(), 1):
            before = len(self.nodes)
            out = self.elaborator.run(steps, self.x, self.site)
            if len(self.nodes) > before:
                results[f"branch {number}"] = out
        merge = self._fields(Parallel).merge
        if len(results) < 2:
            return next(iter(results.values()), self.x)
        return self._emit(_MERGES[merge], merge, [*results.values()], operands=[*results])

    def residual(self) -> Node:
        body, *listed = self._lists()
        start = len(self.nodes)
        out = self.elaborator.run(body, self.x, self.site)
        in_body = self.nodes[start:]
        try:
            fields, shortcut = self._fields(Residual), "" if listed else self._shortcut()
        except Failure:
            for steps in listed:
                self.elaborator.run(steps, self.x, self.site)
            raise
        norm, act = self._attachment("norm"), self._attachment("act")
        if norm and norm.failure:  # It is a mistake even where nothing is projected.
            self.elaborator.report(norm.failure, self.site.scope, None)
        strides = total_strides(self.x, out) if shortcut in ("project", "if_same") else None
        changes = strides is not None and (set(strides) - {1} or self._changes_channels(out))
        if shortcut == "none" or (shortcut == "if_same" and changes):
            self._refuse_drop_path(in_body, out)
        else:
            if fields.drop_path:
                out = self._emit(DropPath, "drop_path", [out], p=fields.drop_path)
            skip = self.elaborator.run(listed[0], self.x, self.site) if listed else self.x
            if changes and strides is not None:
                skip = self._project(out, strides, norm)
            remedies = [{"shortcut": "project"}] if shortcut == "identity" else []
            operands = ["the body", "the shortcut"]
            out = self._emit(Add, "add", [out, skip], operands=operands, remedies=remedies)
        return self.primitives.attach(act, ["act"], out, self.site) if act else out

    def inception(self) -> Node:
        norm, act = self._attachment("norm"), self._attachment("act")
        fields = self._fields(Inception)

        def conv(name: str, x: Node, out: int, kernel: int) -> Node:
            values: dict[str, Any] = {"out": out, "kernel": kernel, "padding": kernel // 2}
            x = self._emit(Conv, name, [x], norm=norm, init=fields.init, **values)
            return self.primitives.follow(x, name, norm, act, self.site)

        b1 = conv("b1", self.x, fields.b1, 1)
        b3 = conv("b3", conv("b3_reduce", self.x, fields.b3[0], 1), fields.b3[1], 3)
        b5 = conv("b5", conv("b5_reduce", self.x, fields.b5[0], 1), fields.b5[1], 5)
        pooled = self._emit(MaxPool, "pool", [self.x], kernel=3, stride=1, padding=1)
        return self._emit(Concat, "concat", [b1, b3, b5, conv("pool_proj", pooled, fields.pool, 1)])

    def squeeze_excite(self) -> Node:
        act, gate = self._attachment("act"), self._attachment("gate")
        fields = self._fields(SqueezeExcite)
        channels = self.elaborator.emitter.channels(self.x)
        hidden = fields.hidden or max(1, int(channels // fields.ratio))
        x = self._emit(GlobalAvgPool, "pool", [self.x])
        for name, out, after in ("fc1", hidden, act), ("fc2", channels, gate):
            x = self._emit(Conv, name, [x], out=out, kernel=1, bias=fields.bias)
            x = self.primitives.follow(x, name, None, after, self.site)
        return self._emit(Gate, "scale", [self.x, x])

    def _lists(self) -> list[list[Step]]:
        lists, planner = self.step.lists, self.elaborator.planner
        try:
            if isinstance(lists, Exception):
                raise lists
            return lists or planner.plan(planner.lists_of(self.settings, self.bindings), self.site)
        except Unknown:
            raise Problems([*self.settings.unknown]) from None

    def _fields(self, layer: type[L]) -> L:
        values = self.settings.values(self.bindings) | self.settings.held
        return self.settings.validate(layer, values, self.bindings)

    def _attachment(self, field: str) -> Step | None:
        return self.primitives.attachment(self.settings, field, self.bindings, self.site)

    def _emit(
        self,
        kind: type[Op],
        name: str,
        inputs: Sequence[Node],
        *,
        site: Site | None = None,
        norm: Step | None = None,
        operands: Sequence[str] = (),
        remedies: Sequence[Any] = (),
        **values: object,
    ) -> Node:
        site, elaborator = site or self.site, self.elaborator
        elaborator.budget.spend_layers(1, self.step.span)
        op = self.primitives.generated(kind, values, norm, site)
        name = site.names.derive(name)
        span = self.step.span
        return elaborator.emitter.emit(
            op, inputs, name, site, span, self.settings, operands, remedies
        )

    def _shortcut(self) -> str:
        written = self.settings.held.get("shortcut")
        if written is None:
            return "identity"
        word = self.elaborator.planner.resolved(written, self.bindings)
        if isinstance(word, Scalar) and (word.value is None or word.text.lower() in SHORTCUTS):
            return "none" if word.value is None else word.text.lower()
        expects = field_specs(Residual)["shortcut"].expects
        value = self.bindings.value(written)
        raise self.bindings.bad_value("shortcut", expects, value, written, SHORTCUTS)

    def _changes_channels(self, out: Node) -> bool:
        channels = self.elaborator.emitter.channels
        return channels(out) != channels(self.x)

    def _project(self, body: Node, strides: Sequence[int | Fraction], norm: Step | None) -> Node:
        if any(stride != int(stride) for stride in strides):
            message = (
                "the body enlarges its input, which a 1×1 conv can't; list the shortcut's layers"
            )
            raise Problem("shape-mismatch", message, self.step.span)
        name = self.site.names.derive("downsample")
        scope = Scope(name, self.site.scope, "sequence", "projection", self.step.span)
        site, out = self.site._replace(scope=scope, names=Namespace()), body.shape[0]
        if len(body.shape) == 1:
            x = self._emit(Linear, "0", [self.x], site=site, norm=norm, out=out)
        else:
            stride = compact(tuple(map(int, strides))) if strides else 1
            x = self._emit(
                Conv, "0", [self.x], site=site, norm=norm, out=out, kernel=1, stride=stride
            )
        return self.primitives.attach(norm, ["1"], x, site) if norm else x

    def _refuse_drop_path(self, in_body: Sequence[Node], out: Node) -> None:
        """Unless a sum inside the body offers a way round it."""
        behind: dict[Node, Node] = {}
        for node in in_body:
            dropped = [behind[source] for source in node.inputs if source in behind]
            if node.op.needs_sum:
                behind[node] = node
            elif dropped and not (isinstance(node.op, Add) and len(dropped) < len(node.inputs)):
                behind[node] = dropped[0]
        if culprit := behind.get(out):
            message = (
                f"`{culprit.path}` would drop whole samples, since this residual makes no sum; "
                "use the residual's own `drop_path` field, which applies only where it sums"
            )
            raise Problem("bad-value", message, culprit.span or self.step.span)


def total_strides(x: Node, out: Node) -> list[int | Fraction]:
    """The product of the strides along the path that gives `out` its size."""
    rank = len(x.shape) - 1
    strides: list[int | Fraction] = [1] * rank
    while out.index > x.index and out.inputs:
        if len(out.shape) == rank + 1 and type(out.op).strides is not Op.strides:
            strides = [a * b for a, b in zip(strides, out.op.strides(rank), strict=True)]
        out = out.inputs[out.op.sized_by(out.input_shapes) if len(out.inputs) > 1 else 0]
    return strides


_EXPANSIONS = {
    Group: _Expansion.group,
    Parallel: _Expansion.parallel,
    Residual: _Expansion.residual,
    Inception: _Expansion.inception,
    SqueezeExcite: _Expansion.squeeze_excite,
}
