"""What every part of the expansion shares.

Expansion is recursive: lists hold calls and containers, which hold lists. Those parts see only
this class, and reach each other through its two abstract methods, which `Elaborator` provides.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from archspec.frontend import limits
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.params import File
from archspec.frontend.evaluate.paths import Path, has_index, path_of
from archspec.frontend.expand.context import Operands, Series, Site, Step, label_of
from archspec.frontend.expand.emitter import Emitter
from archspec.frontend.expand.index import Index
from archspec.frontend.expand.planning import Planner
from archspec.frontend.expand.references import Named, Visible
from archspec.frontend.expand.replay import Expansion
from archspec.frontend.parse.document import Definition, Document, as_items
from archspec.frontend.parse.library import Library
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Scalar, Syntax
from archspec.frontend.problems import Failure, Problem, Reporter
from archspec.ir.graph import Node, Scope, ScopeKind


class Expander(ABC):
    """The state of one spec's expansion, and the services that work on it."""

    def __init__(self, library: Library, reporter: Reporter) -> None:
        self.reporter = reporter
        self.budget = limits.Budget()
        self.emitter = Emitter(reporter)
        self.nodes = self.emitter.builder.nodes
        self.planner = Planner(library, reporter, self.budget)
        self.index = Index(library.documents, self.nodes)
        self.files: dict[Document, File] = {}
        """Used files, with their params at their defaults."""
        self.called: set[Definition] = set()
        self.latest_calls: dict[int, Expansion] = {}
        """At each depth, the call that the next one may copy."""

    @abstractmethod
    def expand(self, steps: Sequence[Step], site: Site) -> None:
        """Add a list of layers, and make their names visible."""

    @abstractmethod
    def once(
        self, step: Step, name: str, operands: Operands, site: Site, series: Series | None = None
    ) -> Named:
        """Add one application of a layer. A mistake in it is reported, not raised."""

    def run(self, steps: Sequence[Step], x: Node, site: Site) -> Node:
        """Add a list inside a container, and give its value."""
        visible = Visible(x, site.visible)
        self.expand(steps, site._replace(visible=visible))
        visible.prev.read = True
        self.report_unread(steps, visible, site)
        if len(values := visible.prev.values("prev")) > 1 and not visible.prev.failed:
            message = f"this list ends in {len(values)} values; join them with `concat` or `add`"
            raise Problem("bad-value", message, steps[-1].span)
        return visible.prev.value

    def report_unread(self, steps: Sequence[Step], visible: Visible, site: Site) -> None:
        message = (
            "nothing reads this layer; name it in a later `from` or in `outputs`, or remove it"
        )
        for step in () if visible.doubtful else steps:
            if not visible.names[step.name].read:
                problem = Problem("unused-layer", message, step.span)
                self.reporter.add(problem, site.scope, step.name)

    def failed(
        self,
        failure: Failure,
        step: Step,
        name: str,
        inputs: Sequence[Node],
        site: Site,
        keeps_shape: bool = False,
    ) -> Named:
        """Report a layer's mistake, and go on with a stand-in for its value."""
        self.reporter.absorb(failure, site.scope, name)
        name = name or (step.entry.type.text if hasattr(step, "entry") else "layer")
        node = self.emitter.placeholder(inputs, name, site.scope, step.span, keeps_shape)
        return Named(node, failed=True)

    def enter(self, site: Site, step: Step, name: str, kind: ScopeKind) -> Site:
        """The site inside a new scope."""
        scope = Scope(name, site.scope, kind, label_of(step.kind), step.span)
        return site.deeper(step.span)._replace(scope=scope, names=Namespace())

    def changed(self, step: Step, name: str, site: Site) -> tuple[Step, Site]:
        """The layer as the `swap` and `set` of the calls around it change it, and its site."""
        for change in site.changes:
            step, site = change.applied(step, name, site)
        return step, site

    def bindings(self, site: Site, x: Node, channels: Callable[[], int] | None = None) -> Bindings:
        """What the fields of a layer see, whose first input is `x`. `channels` gives its `$in`."""
        values = _Values(self.emitter, site.visible, channels or partial(self.emitter.channels, x))
        return Bindings(self.budget, site.frame.params, site.repetition, values)

    def lookup(
        self,
        syntax: Syntax,
        field: str,
        bindings: Bindings,
        site: Site,
        own_index: int | None = None,
    ) -> dict[str, Named]:
        """What one written name stands for. `own_index` is `$i` inside its brackets."""
        word = syntax if has_index(syntax) else self.planner.resolved(syntax, bindings)
        if not isinstance(word, Scalar) or not word.text:
            raise Problem("bad-value", f"`{field}` takes the names of earlier layers", syntax.span)
        path = path_of(word, bindings if own_index is None else bindings.at(own_index))
        found = site.visible.resolve(path, word.span, reading=field != "share")
        self.index.add_reference(syntax.span, found.values())
        return found

    def lookup_one(
        self, syntax: Syntax, field: str, bindings: Bindings, site: Site
    ) -> tuple[str, Named]:
        found = self.lookup(syntax, field, bindings, site)
        if len(found) != 1:
            raise Problem("bad-value", f"`{field}` names one layer, not {len(found)}", syntax.span)
        return next(iter(found.items()))

    def listed(self, syntax: Syntax, site: Site) -> list[Syntax]:
        """The items of a field that takes one name or a list of them."""
        if has_index(syntax):
            return [syntax]
        return as_items(self.planner.resolved(syntax, self.planner.bindings(site)))

    def values(
        self,
        items: Sequence[Syntax],
        field: str,
        step: Step,
        site: Site,
        own_index: int | None = None,
    ) -> list[tuple[str, Node]]:
        """The values that these names stand for, with a stand-in for each that is wrong."""
        bindings, values = self.planner.bindings(site), []
        if site.repetition is None and own_index is not None:
            bindings = bindings.at(own_index)
        for item in items:
            try:
                for name, named in self.lookup(item, field, bindings, site, own_index).items():
                    values += named.values(name)
            except Failure as failure:
                site.visible.doubtful = True
                values.append(("", self.failed(failure, step, step.name, [], site).value))
        return values


class _Values:
    """The values of the network, as the expressions of one layer can measure them."""

    def __init__(self, emitter: Emitter, visible: Visible, channels: Callable[[], int]) -> None:
        self._emitter = emitter
        self._visible = visible
        self._channels = channels

    def channels(self) -> int:
        return self._channels()

    def measure(self, path: Path, quantity: str, at: Scalar) -> object:
        found = self._visible.resolve(path, at.span)
        values = [node for name, named in found.items() for _, node in named.values(name)]
        if len(values) != 1:
            message = f"`.{quantity}` measures one value, not {len(values)}"
            raise Problem("bad-expression", message, at.span)
        return self._emitter.measure(values[0], quantity, at.span)
