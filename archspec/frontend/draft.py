"""One pass of the front end over a spec, whether or not it has mistakes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.evaluate import params
from archspec.frontend.evaluate.bindings import Bindings, Param
from archspec.frontend.evaluate.inputs import INPUT_FIELDS, input_type
from archspec.frontend.evaluate.processing import read_processing
from archspec.frontend.expand import calls, lint
from archspec.frontend.expand.context import CallFrame, Site
from archspec.frontend.expand.elaborate import Elaborator
from archspec.frontend.expand.references import Visible
from archspec.frontend.parse import reader
from archspec.frontend.parse.bundle import Bundle, bundle_of
from archspec.frontend.parse.document import Document
from archspec.frontend.parse.library import Library, Spec, open_spec, source_of
from archspec.frontend.parse.names import Namespace
from archspec.frontend.parse.syntax import Syntax
from archspec.frontend.problems import Problem, Reporter, Unknown, brief
from archspec.frontend.suggest import respell
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ir.preprocess import Processing
from archspec.ops.types import Type

_LEAST_COST = 60
_CHARACTERS_A_STEP = 20


class Options(NamedTuple):
    """What a caller changes about a spec. A value is Python data, or YAML text as a `Source`.

    `input` is one shape, or shapes by input name. With `accept_blocks`, a file that holds only
    blocks is no mistake, though it gives no graph. `notes` on the design are for a spec that can
    still change, and not for one that is stored with its weights.
    """

    params: Mapping[str, object] = {}
    variant: str | None = None
    input: object = None
    strict: bool = False
    accept_blocks: bool = False
    notes: bool = True


class Draft:
    """A spec expanded as far as its mistakes allow, with the diagnostics about it.

    `graph` is set if there is no error. `nodes` are all that was expanded, guesses included.
    `edited` holds text that stands in for used files, by resolved path.
    """

    def __init__(self, source: Source, options: Options, edited: Mapping[Path, str] = {}) -> None:
        self.source = source
        self.options = options
        self.edited = edited
        self.processing = Processing()
        self.graph: Graph | None = None
        self.document: Document | None = None
        self.nodes: Sequence[Node] = ()
        self.inputs: Sequence[Node] = ()
        self.bindings = Bindings(limits.Budget(), {})
        self._reporter = reporter = Reporter(limits.ERRORS)
        self.diagnostics = reporter.diagnostics
        self.library = Library(reporter, edited)
        self._elaborator = Elaborator(self.library, reporter, strict=options.strict)
        self.emitter, self.index = self._elaborator.emitter, self._elaborator.index
        try:
            self._expand()
        except Problem as problem:
            reporter.add(problem)
        except Unknown:
            assert reporter.error_count

    @property
    def sources(self) -> list[Source]:
        """Every file that was read, the spec's own first."""
        return list(dict.fromkeys([self.source, *self.library.documents]))

    @property
    def paths(self) -> list[Path]:
        """The local files on which it depends, missing ones included."""
        return [*filter(None, [self.source.path]), *self.library.paths]

    @property
    def cost(self) -> int:
        """About how many steps it takes to expand it again; see `Effort`."""
        characters = sum(len(source.text) for source in self.sources)
        return _LEAST_COST + self._elaborator.budget.layers + characters // _CHARACTERS_A_STEP

    @property
    def first_guess(self) -> Node | None:
        """The first node whose shape is a guess."""
        return self.emitter.first_guess

    @property
    def unchecked(self) -> list[Span]:
        """The layers whose input's shape is in doubt, so that a misfit there may not show."""
        spans = []
        for node in self.nodes:
            doubted = [x for x in node.inputs if not self.is_sure(x)]
            if node.span and any(x.span != node.span for x in doubted) and node not in self.faults:
                spans.append(node.span)
        return list(dict.fromkeys(spans))

    @property
    def faults(self) -> Mapping[Node, Diagnostic]:
        """The nodes at which a shape rule failed."""
        return self.emitter.faults

    def is_sure(self, node: Node) -> bool:
        """Whether no mistake before a node puts its shape in doubt."""
        return self.emitter.is_sure(node)

    def bundle(self) -> Bundle:
        return bundle_of(list(self.library.documents.values()))

    def can_edit(self, source: Source) -> bool:
        """Whether this is one of the user's own files, rather than a bundled one or an option."""
        return not source.is_bundled and (source is self.source or source.path is not None)

    def after_edits(self, texts: Mapping[Source, str]) -> "Draft":
        """The draft with other text for some of the files that can be edited."""
        main = self.source.with_text(texts[self.source]) if self.source in texts else self.source
        used = {each.path.resolve(): text for each, text in texts.items() if each.path}
        return Draft(main, self.options, {**self.edited, **used})

    def _expand(self) -> None:
        reporter, elaborator = self._reporter, self._elaborator
        document = self.document = self.library.load(self.source)
        given = self._overrides(document)
        for name in params.missing(document, given):
            given[name] = params.unknown_param(span := document.params[name].key.span)
            if not self._is_library(document):
                message = f"the param `{name}` is required; give it, as with `--set {name}=...`"
                reporter.add(Problem("missing-field", message, span))
        file = params.open_file(document, given, Bindings(elaborator.budget, {}), reporter)
        self.bindings = Bindings(elaborator.budget, file.params)
        inputs = self._inputs(document)
        builder = self.emitter.builder
        frame = CallFrame(document, file, file.params, None)
        site = Site(frame, builder.root, Namespace(), Visible(inputs[0], None))
        site = calls.with_inputs(document, inputs, site)
        results = calls.run(elaborator, site)[0] if document.layers else []
        self.nodes, self.inputs = builder.nodes[:], inputs
        graph = None
        if results and not reporter.error_count:
            outputs = [
                Output(path, value, only == "train_only", only == "eval_only")
                for name, named, only in results
                for path, value in named.values(name)
            ]
            outputs = list({each.name: each for each in outputs}.values())  # `x` and `x.0` overlap.
            graph = builder.finish(document.title, outputs, document.description)
        self._check_uncalled(document, site)
        elaborator.planner.check_default_layers(site)
        processing = read_processing(document, self.bindings, graph, reporter)
        if graph and not reporter.error_count:
            self.graph, self.processing = graph, processing
            lint.unused_params(document, reporter)
            param = self.bindings.params.get("classes")
            classes = len(processing.labels) or (param.value if param else None)
            # An imported design is its source's, and can't change without losing its weights.
            notes = self.options.notes and not document.source_keys
            lint.flawed_layers(graph, processing.task, classes, self.index, reporter, notes)

    def _is_library(self, document: Document) -> bool:
        return document.holds_only_blocks and self.options.accept_blocks

    def _read(self, value: object, name: str) -> Syntax:
        source = value if isinstance(value, Source) else source_of(value, name)
        return reader.read(source, self._reporter)

    def _overrides(self, document: Document) -> dict[str, Param | Syntax]:
        given: dict[str, Param | Syntax] = {}
        if (variant := self.options.variant) is not None:
            pair = document.body.pairs.get("variants")
            span = pair.key.span if pair else _start(self.source)
            given |= params.variant_of(document, str(variant), span)
        for name, value in self.options.params.items():
            with self._reporter.catching():
                if name not in document.params:
                    pair = document.body.pairs.get("params")
                    span = pair.key.span if pair else _start(self.source)
                    ending = respell(str(name), document.params, span)[0] or "; it has none"
                    message = f"`{document.title}` has no param {brief(str(name))} to set{ending}"
                    raise Problem("unknown-name", message, span)
                given[name] = params.unknown_param(document.params[name].key.span)
                given[name] = self._read(value, f"params[{name!r}]")
        return given

    def _inputs(self, document: Document) -> list[Node]:
        sections = {"`input`": document.inputs, "`layers`": document.layers}
        lacking = [key for key, section in sections.items() if not section]
        if lacking and not (document.broken or self._is_library(document)):
            message = f"the spec needs {' and '.join(lacking)}"
            self._reporter.add(Problem("missing-field", message, _start(self.source)))
        types: dict[str, Type] = {}
        for name, syntax in document.inputs.items():
            with self._reporter.catching():
                types[name] = self._input_type(syntax)
        with self._reporter.catching():
            own, types = types, {}
            types = own | self._resized(own, document)
        builder = self.emitter.builder
        spans = {name: syntax.span for name, syntax in document.inputs.items()}
        return [
            builder.input(name, types[name], span)
            if name in types
            else self.emitter.placeholder((), name, builder.root, span)
            for name, span in (spans or {"input": _start(self.source)}).items()
        ]

    def _input_type(self, syntax: Syntax, replaces: Type | None = None) -> Type:
        type, suspicion = input_type(syntax, self.bindings, replaces)
        if suspicion:
            self.emitter.suspects[type.shape] = suspicion
        return type

    def _resized(self, types: Mapping[str, Type], document: Document) -> dict[str, Type]:
        """One shape replaces the first input's, and that of any other input that equals it."""
        override = self.options.input
        if override is None or len(types) < max(len(document.inputs), 1):
            return {}
        if not isinstance(override, Mapping) or (override.keys() - types.keys()) & {*INPUT_FIELDS}:
            first = next(iter(types.values()))
            override = {name: override for name, type in types.items() if type.shape == first.shape}
        resized = {}
        for name, value in override.items():
            syntax = self._read(value, "input")
            if name not in types:
                ending, _ = respell(str(name), types, syntax.span)
                message = f"there is no input {brief(str(name))}{ending}"
                raise Problem("unknown-name", message, syntax.span)
            resized[name] = self._input_type(syntax, types[name])
        return resized

    def _check_uncalled(self, document: Document, site: Site) -> None:
        """Expand each uncalled block on an unknown value, to find what is plainly wrong."""
        elaborator, placeholders = self._elaborator, self.emitter.placeholders
        for block in document.blocks.values():
            if block in elaborator.called or not block.layers:
                continue
            elaborator.called.add(block)
            span = block.body.span
            x = self.emitter.placeholder((), "input", site.scope, span)
            given = dict.fromkeys(params.missing(block, {}), params.unknown_param(span))
            inner = site._replace(scope=Scope(block.name, site.scope, "block"), names=Namespace())
            with self._reporter.catching():
                calls.expand_call(elaborator, block, given, [x], inner)
        self.emitter.placeholders = placeholders


def draft_of(spec: Spec, options: Options, edited: Mapping[Path, str] = {}) -> Draft:
    """Expand a spec. Only one that can't be read at all raises `SpecError`."""
    try:
        return Draft(open_spec(spec), options, edited)
    except Problem as problem:
        raise SpecError([Diagnostic(problem.code, problem.message, problem.span)]) from None


def _start(source: Source) -> Span:
    return Span(source, 0, 0)
