"""Expanding lists of layers: wiring, `repeat`, `if`, `share` and `freeze`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Failure, Problem, Problems, Reporter, Unknown, brief
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.expand import calls, containers
from archspec.frontend.expand.context import File, Operands, Site, Step, label_of
from archspec.frontend.expand.emitter import Emitter
from archspec.frontend.expand.outputs import output_names
from archspec.frontend.expand.planning import Planner
from archspec.frontend.expand.primitives import Primitives
from archspec.frontend.expand.references import Named, Visible
from archspec.frontend.expand.replay import Expansion
from archspec.frontend.parse.document import Definition, Document, as_items
from archspec.frontend.parse.library import Library
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Scalar, Syntax, is_none
from archspec.ir.graph import Node, Scope, ScopeKind
from archspec.ops.base import Op

_REPETITIONS_CHECKED = 32
_OPERANDS_A_LAYER = 8


class Elaborator:
    def __init__(self, library: Library, reporter: Reporter, *, strict: bool) -> None:
        self.reporter = reporter
        self.budget = limits.Budget()
        self.emitter = Emitter(reporter)
        self.planner = Planner(library, reporter, self.budget)
        self.files: dict[Document, File] = {}
        self.called: set[Definition] = set()
        self.latest_calls: dict[int, Expansion] = {}
        """By depth."""
        self.primitives = Primitives(self, strict=strict)

    def run(self, steps: Sequence[Step], x: Node, site: Site) -> Node:
        """A list inside a container."""
        visible = Visible(x, site.visible)
        self.expand(steps, site._replace(visible=visible))
        visible.prev.read = True
        self.report_unread(steps, visible, site)
        return visible.prev.value

    def expand(self, steps: Sequence[Step], site: Site) -> None:
        visible, nodes = site.visible, self.emitter.builder.nodes
        visible.later = steps
        texts = [step.call_text() for step in steps]
        to_come = Counter(texts)
        for step, call in zip(steps, texts, strict=True):
            start = len(nodes)
            to_come[call] -= 1
            self.budget.rounds.append((self.budget.layers, to_come[call] if call else 0))
            try:
                named = self._layer(step, site)
            except Failure as failure:
                named = self.failed(failure, step, step.name, [visible.prev.value], site)
                visible.prev.read = True
                if hasattr(step, "entry"):
                    visible.mention(step.entry.syntax)
                else:
                    visible.doubtful = True
            self.budget.rounds.pop()
            named.nodes = range(start, len(nodes))
            visible.names[step.name] = visible.prev = named
            if self.reporter.error_count and (meant := step.misspelt_name()):
                visible.names.setdefault(meant, named).read = True

    def report_unread(self, steps: Sequence[Step], visible: Visible, site: Site) -> None:
        for step in () if visible.doubtful else steps:
            if not visible.names[step.name].read:
                message = (
                    "nothing reads this layer; name it in a later `from` or in `outputs`, "
                    "or remove it"
                )
                self.reporter.add(
                    Problem("unused-layer", message, step.span), site.scope, step.name
                )

    def failed(
        self,
        failure: Exception,
        step: Step,
        name: str,
        inputs: Sequence[Node],
        site: Site,
        keeps_shape: bool = False,
    ) -> Named:
        """Report a layer's mistake, and go on with a stand-in for its value."""
        self.report(failure, site.scope, name)
        node = self.emitter.placeholder(
            inputs,
            name or (step.entry.type.text if hasattr(step, "entry") else "layer"),
            site,
            step.span,
            keeps_shape,
        )
        return Named(node, failed=True)

    def report(self, failure: Any, scope: Scope, name: str | None) -> None:
        for problem in failure.failures if isinstance(failure, Problems) else [failure]:
            self.reporter.absorb(problem, scope, name)

    def bindings(self, site: Site, x: Node) -> Bindings:
        channels = partial(self.emitter.channels, x)
        return Bindings(self.budget, site.frame.params, site.repetition, channels)

    def _layer(self, step: Step, site: Site) -> Named:
        if step.failure:
            raise step.failure
        operands = self._operands(step, site)
        repeat = step.entry.get("repeat")
        if repeat is None:
            named = self.once(step, step.name, operands, site)
        else:
            named = self._repeated(step, self._count(repeat, operands[0][1], site), operands, site)
        named.kind = step.kind
        return named

    def _operands(self, step: Step, site: Site) -> Operands:
        entry, visible = step.entry, site.visible
        merges = getattr(step.kind, "main_field", None) == "from"
        written = entry.get("from") or (entry.lone if merges else None)
        if written is None or is_none(written):
            visible.prev.read = True
            return [("prev", visible.prev.value)]
        bindings = Bindings(self.budget, site.frame.params, site.repetition)
        operands = []
        for item in as_items(self.planner.resolved(written, bindings)):
            try:
                found = self.lookup(item, "from", bindings, visible)
                operands += [(name, named.value) for name, named in found.items()]
            except Failure as failure:
                visible.doubtful = True
                operands.append(("", self.failed(failure, step, step.name, [], site).value))
        if not operands:
            raise Problem("bad-value", "`from` names no value", written.span)
        return operands

    def lookup(
        self, syntax: Syntax, field: str, bindings: Bindings, visible: Visible
    ) -> dict[str, Named]:
        word = self.planner.resolved(syntax, bindings)
        if not isinstance(word, Scalar) or not word.text:
            raise Problem("bad-value", f"`{field}` takes the names of earlier layers", syntax.span)
        return visible.resolve(word.text, word.span, reading=field != "share")

    def lookup_one(
        self, syntax: Syntax, field: str, bindings: Bindings, site: Site
    ) -> tuple[str, Named]:
        found = self.lookup(syntax, field, bindings, site.visible)
        if len(found) != 1:
            raise Problem("bad-value", f"`{field}` names one layer, not {len(found)}", syntax.span)
        return next(iter(found.items()))

    def _count(self, syntax: Syntax, x: Node, site: Site) -> int:
        bindings = self.bindings(site, x)
        try:
            count = bindings.number(syntax)
        except Unknown:
            return 1  # Once, to check what it holds.
        if type(count) is not int or count < 0:
            raise bindings.bad_value("repeat", "a whole number, 0 or more", count, syntax)
        self.budget.expect(count, syntax.span)
        return count

    def _repeated(self, step: Step, count: int, operands: Operands, site: Site) -> Named:
        inner = site if step.inline else self.enter(site, step, step.name, "repeat")
        nodes = self.emitter.builder.nodes
        repetitions: list[Named] = []
        placeholders = self.emitter.placeholders
        for index in range(count):
            start = len(nodes)
            self.budget.rounds.append((self.budget.layers, count - index - 1))
            repetition = self.once(
                step, str(index), operands, inner._replace(repetition=index), count
            )
            self.budget.rounds.pop()
            repetition.nodes, repetition.kind = range(start, len(nodes)), step.kind
            repetitions.append(repetition)
            operands = [(operands[0][0], repetition.value), *operands[1:]]
            if index >= _REPETITIONS_CHECKED and self.emitter.placeholders > placeholders:
                raise Unknown  # The same mistake again would teach nothing.
        if not count:
            self.budget.spend_layers(1, step.span)
        last = repetitions[-1] if count else self._switched_off(step, operands[0][1], site)
        named = Named(last.value, read=all(each.read for each in repetitions), failed=last.failed)
        named.members, named.repetitions = last.members, repetitions
        return named

    def once(self, step: Step, name: str, operands: Operands, site: Site, of: int = 0) -> Named:
        """One application of a layer; `of` is the number of repetitions, if it is one of them."""
        self.budget.spend_layers(1 + len(operands) // _OPERANDS_A_LAYER, step.span)
        fields, x = step.entry.fields, operands[0][1]
        if (source := step.entry.span.source) is not site.frame.file.document.source:
            site = site._replace(frame=site.frame.as_written_in(source))
        try:
            if "if" in fields and not self._switched_on(step, x, site):
                return self._switched_off(step, x, site)
            if "freeze" in fields and self.bindings(site, x).condition(
                fields["freeze"].value, "freeze"
            ):
                site = site._replace(frozen=True)
            if "share" in fields and not site.lenders:
                return self._shared(step, name, operands, site, of)
            return self.apply(step, name, operands, site)
        except Failure as failure:
            site.visible.mention(step.entry.syntax)
            keeps_shape = getattr(step.kind, "output_shape", None) is Op.output_shape
            return self.failed(failure, step, name, [x], site, keeps_shape)

    def _switched_on(self, step: Step, x: Node, site: Site) -> bool:
        try:
            return self.bindings(site, x).condition(step.entry.fields["if"].value, "if")
        except Unknown:
            if self.emitter.is_sure(x):
                raise
            return True  # To check what it holds; no shape is trusted here anyway.

    def _switched_off(self, step: Step, x: Node, site: Site) -> Named:
        site.visible.mention(step.entry.syntax)
        named = Named(x, read=True)
        if isinstance(step.kind, Definition):
            named.members = dict.fromkeys(output_names(step.kind), Named(x))
        else:
            for problem in self.planner.settings(step.entry, step.kind, site.frame).unknown:
                self.reporter.add(problem, site.scope, step.name)
        return named

    def _shared(self, step: Step, name: str, operands: Operands, site: Site, of: int) -> Named:
        syntax, bindings = step.entry.fields["share"].value, self.bindings(site, operands[0][1])
        if is_none(self.planner.resolved(syntax, bindings)):
            return self.apply(step, name, operands, site)
        word, lender = self.lookup_one(syntax, "share", bindings, site)
        if lender.failed:
            raise Unknown
        if of and lender.repetitions and len(lender.repetitions) == of:
            lender = lender.repetitions[int(name)]
        if lender.kind is not step.kind:
            kind = label_of(step.kind)
            message = f"`share` needs an earlier `{kind}`, but {brief(word)} is another type"
            raise Problem("bad-value", message, syntax.span)
        nodes = self.emitter.builder.nodes
        lenders = (nodes[index] for index in lender.nodes)
        named = self.apply(step, name, operands, site._replace(lenders=lenders))
        if (extra := next(lenders, None)) and not self.reporter.error_count:
            message = (
                f"`share` needs the same layers on both sides, but only one has `{extra.path}`"
            )
            raise Problem("bad-value", message, syntax.span)
        return named

    def apply(self, step: Step, name: str, operands: Operands, site: Site) -> Named:
        kind = step.kind
        if isinstance(kind, Definition):
            return calls.call(self, step, kind, name, [node for _, node in operands], site)
        if issubclass(kind, Op):
            return Named(self.primitives.expand(step, kind, name, operands, site))
        settings = self.planner.settings(step.entry, kind, site.frame)
        step.check_arity(len(operands), 1, 1)
        return Named(containers.expand(self, step, settings, name, operands[0][1], site))

    def enter(self, site: Site, step: Step, name: str, kind: ScopeKind) -> Site:
        """The site inside a new scope."""
        scope = Scope(name, site.scope, kind, label_of(step.kind), step.span)
        return site.deeper(step.span)._replace(scope=scope, names=Namespace())
