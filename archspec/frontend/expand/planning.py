"""The first pass over a scope: each layer's type is found and its name given."""

from collections.abc import Iterator, Sequence
from operator import mul

from archspec.diagnostics.source import Span
from archspec.frontend import limits
from archspec.frontend.evaluate.bindings import NO_OUTER_INDEX, Bindings, Word, params_read
from archspec.frontend.evaluate.params import file_wide
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.evaluate.unknown import unknown_layer
from archspec.frontend.expand.context import CallFrame, Kind, Site, Step, label_of
from archspec.frontend.limits import Budget
from archspec.frontend.parse.document import Definition, Document
from archspec.frontend.parse.entries import Entry, layer_list
from archspec.frontend.parse.library import Library
from archspec.frontend.parse.names import RESERVED_TYPES, built_in
from archspec.frontend.parse.syntax import Scalar, Seq, Syntax, is_switched_off, syntax_of
from archspec.frontend.problems import Failure, Problem, Reporter, Unknown, brief
from archspec.ops.base import Layer
from archspec.ops.composite import Group, Parallel, Residual, own_fields
from archspec.ops.registry import operators


class Planner:
    """Turns written layers into steps, and keeps what it read for the next call of their block."""

    def __init__(self, library: Library, reporter: Reporter, budget: Budget) -> None:
        self._library = library
        self._reporter = reporter
        self._budget = budget
        self._failures: dict[Span, Problem] = {}
        self._entries: dict[Syntax, Entry] = {}
        self._settings: dict[tuple[Entry, type[Layer], Document], Settings] = {}
        self._computed: dict[tuple[object, ...], Syntax] = {}

    def plan(
        self, lists: Sequence[Sequence[Syntax]], site: Site, *, in_block: bool = False
    ) -> list[list[Step]]:
        """The steps of lists that share one scope. Explicit names are given out first."""
        bindings = self.bindings(site)
        planned = [[self.step(item, site.frame, bindings) for item in items] for items in lists]
        steps = [step for steps in planned for step in steps]
        if in_block:
            steps = [*self._unnest(steps, site, bindings), *steps]
        unnamed = []
        for step in steps:
            name = step.entry.get("name") if hasattr(step, "entry") else None
            if name is not None:
                self._claim(step, name, site, bindings)
            elif not step.failure:
                unnamed.append(step)
        for step in unnamed:
            step.name = site.names.count(label_of(step.kind))
        return planned

    def bindings(self, site: Site) -> Bindings:
        """What a layer's type, `name` and `from` see, which are fixed before it is applied."""
        bindings = Bindings(self._budget, site.frame.params, site.repetition)
        bindings.no_index = NO_OUTER_INDEX
        return bindings

    def step(self, syntax: Syntax, frame: CallFrame, bindings: Bindings) -> Step:
        step = Step(syntax.span)
        try:
            step.entry = self.entry(self.resolved(syntax, bindings))
            step.kind = self._kind(step.entry, frame, bindings)
        except Failure as failure:
            step.failure = failure
            self._count_failure(failure)
        return step

    def _count_failure(self, failure: Failure) -> None:
        """Failures are reported when their turn comes, but a flood of them ends checking now."""
        if isinstance(failure, Problem):
            self._failures[failure.span] = failure
        if len(self._failures) > limits.ERRORS:
            for problem in self._failures.values():
                self._reporter.add(problem)

    def entry(self, syntax: Syntax) -> Entry:
        if syntax not in self._entries:
            self._entries[syntax] = Entry(syntax)
        return self._entries[syntax]

    def resolved(self, syntax: Syntax, bindings: Bindings) -> Syntax:
        """The syntax itself or, for an expression, its value as syntax at its origin."""
        if not (isinstance(syntax, Scalar) and syntax.is_expression):
            return syntax
        return self.computed(bindings.expression(syntax), bindings.origin(syntax))

    def computed(self, value: object, span: Span) -> Syntax:
        key = span, repr(value), getattr(value, "source", None)
        if key not in self._computed:
            self._computed[key] = syntax_of(value, span)
        return self._computed[key]

    def settings(self, entry: Entry, layer: type[Layer], frame: CallFrame) -> Settings:
        key = entry, layer, frame.file.document
        if key not in self._settings:
            defaults = frame.file.defaults.get(layer.keyword, {}) if entry.takes_defaults else {}
            self._settings[key] = Settings(entry, layer, defaults)
        return self._settings[key]

    def check_default_layers(self, site: Site) -> None:
        """Report mistakes in each `norm` and `act` under `defaults`, even if it goes unused."""
        file = site.frame.file
        bindings = file_wide(file.document, file.params, self.bindings(site))
        for word, fields in file.defaults.items():
            layer = None if word in file.document.callables else built_in(word)
            for name, (_, value) in fields.items():
                holds_layer = layer and own_fields(layer)[name].holds == "layer"
                if not (holds_layer and params_read(value) <= bindings.params.keys()):
                    continue
                with self._reporter.catching():
                    if is_switched_off(self.resolved(value, bindings)):
                        continue
                    step = self.step(value, site.frame, bindings)
                    if step.failure:
                        raise step.failure
                    if not isinstance(step.kind, Definition):
                        Settings(step.entry, step.kind, {}).check_defaults(bindings, self._reporter)

    def lists_of(self, settings: Settings, bindings: Bindings) -> list[list[Syntax]]:
        """A container's lists of layers: its branches, or its body and perhaps its shortcut."""
        field = str(settings.layer.main_field)
        if field not in settings.held:
            if settings.unknown:
                raise Unknown
            message = f"`{settings.layer.keyword}` needs `{field}`, a list of layers"
            raise Problem("missing-field", message, settings.entry.type.span)
        main = self.resolved(settings.held[field], bindings)
        if settings.layer is Parallel:
            branches = layer_list(main, "`branches`")
            listed = [layer_list(self.resolved(each, bindings), "a branch") for each in branches]
            return (
                self._copied(listed, settings, bindings) if "copies" in settings.written else listed
            )
        lists = [layer_list(main, f"`{field}`")]
        shortcut = settings.held.get("shortcut")
        if shortcut and isinstance(shortcut := self.resolved(shortcut, bindings), Seq):
            lists.append(layer_list(shortcut, "`shortcut`"))
        return lists

    def _copied(
        self, branches: list[list[Syntax]], settings: Settings, bindings: Bindings
    ) -> list[list[Syntax]]:
        """Each branch as many times as `copies` says.

        A copy of a branch that names its layers is a `group`, in which the names stay free.
        """
        values = settings.values(bindings) | settings.held
        with settings.validating(values, bindings):
            counts = Parallel.model_validate(values).counts(len(branches))
        span = settings.written["copies"].span
        self._budget.expect(sum(map(mul, counts, map(len, branches))), span)
        copies = []
        for branch, count in zip(branches, counts, strict=True):
            if count > 1 and any(self._is_named(layer, bindings) for layer in branch):
                branch = [syntax_of({"group": branch}, branch[0].span)]
            copies += [branch] * count
        return copies

    def _is_named(self, layer: Syntax, bindings: Bindings) -> bool:
        """Whether a layer, or its norm or activation, has a `name`."""
        return any(word.text == "name" for word in self.resolved(layer, bindings).scalars())

    def _unnest(self, steps: list[Step], site: Site, bindings: Bindings) -> Iterator[Step]:
        """Mark the two layers of a block that don't nest, and yield what the container holds."""
        unnamed = [step for step in steps if not step.failure and "name" not in step.entry.fields]
        for step in unnamed:
            if "repeat" in step.entry.fields and isinstance(step.kind, Definition):
                step.inline = True
                break
        for step in unnamed:
            if "repeat" not in step.entry.fields and step.kind in (Residual, Parallel, Group):
                if step.wiring("each"):
                    continue
                assert isinstance(step.kind, type)
                step.inline = True
                try:
                    lists = self.lists_of(
                        self.settings(step.entry, step.kind, site.frame), bindings
                    )
                except Failure as failure:
                    step.lists = failure  # It matters only if the layer is switched on.
                    return
                step.lists = [[self.step(x, site.frame, bindings) for x in each] for each in lists]
                yield from (inner for each in step.lists for inner in each)
                return

    def _claim(self, step: Step, syntax: Syntax, site: Site, bindings: Bindings) -> None:
        try:
            name = self.resolved(syntax, bindings)
            if not isinstance(name, Scalar) or not name.text:
                raise Problem("bad-name", "`name` must be one word", syntax.span)
            step.name = name.text
            site.names.claim(name.text, name.span)
        except Failure as failure:
            self._reporter.absorb(failure, site.scope)

    def _kind(self, entry: Entry, frame: CallFrame, bindings: Bindings) -> Kind:
        written = entry.type
        if written.text in RESERVED_TYPES and (kind := built_in(written.text)):
            return kind
        word = bindings.expression(written) if written.is_expression else written.value
        span = bindings.origin(written)
        if not isinstance(word, str):
            raise Problem(
                "unknown-layer", f"{brief(span.text)} isn't the name of a layer type", span
            )
        if word.lower() in RESERVED_TYPES and (kind := built_in(word.lower())):
            return kind
        documents = [frame.as_written_in(written.source).file.document]
        if isinstance(word, Word):
            *_, outermost = frame.stack()
            documents.insert(0, self._library.documents.get(word.source, outermost.file.document))
        for document in documents:
            found = document.callables.get(word.lower())
            # Inside a block that hides a built-in layer, the word means that layer.
            if found and not (found[0] is frame.definition and built_in(word.lower())):
                if len(found) > 1:
                    files = " and ".join(each.document.source.name for each in found)
                    raise Problem("bad-name", f"`{word}` is defined in both {files}", span)
                return found[0]
        if kind := built_in(word.lower()) or operators().get(word.lower()):
            return kind
        if any(document.lacks_blocks for document in documents):
            raise Unknown
        for other in self._library.documents.values():
            if word.lower() in other.blocks:
                message = f"there is no layer type or block `{word}` here; it is in"
                raise Problem(
                    "unknown-layer",
                    f"{message} `{other.source.name}`, so list that under `use`",
                    span,
                )
        blocks = [found[0].name for each in documents for found in each.callables.values()]
        raise unknown_layer(word, span, blocks, bindings.params)
