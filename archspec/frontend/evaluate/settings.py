"""A layer's written fields, with its file's defaults, evaluated and validated as its class."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.evaluate.bindings import Bindings, params_read
from archspec.frontend.evaluate.expressions import is_expression
from archspec.frontend.evaluate.functions import BOOLEAN_WORDS
from archspec.frontend.evaluate.unknown import unknown_field
from archspec.frontend.parse.edits import set_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Map, Pair, Scalar, Seq, Syntax, flow_text
from archspec.frontend.problems import Failure, Fatal, Problem, Problems, Reporter, brief
from archspec.frontend.suggest import closest
from archspec.ops.base import Layer, Op
from archspec.ops.composite import SHARED_FIELDS, own_fields
from archspec.ops.fields import FieldSpec, either
from archspec.ops.shapes import Fault
from archspec.ops.size_dependent import expressions_in

L = TypeVar("L", bound=Layer)
_BY_AXES = re.compile(r"[0-9]+(\s*[x×,]\s*[0-9]+)+")


class Settings:
    """One written layer's fields, sorted once so that each expansion evaluates only what varies.

    `held` are the fields that hold layers or names. `unknown` are problems that stand whatever the
    params; the layer has no reliable settings then. But an operator's field that is only `misspelt`
    is read as it was meant, so that the layers after it are still checked.
    """

    __slots__ = (
        "_constant",
        "_specs",
        "_varying",
        "entry",
        "held",
        "layer",
        "misspelt",
        "reads_channels",
        "unknown",
        "written",
    )

    def __init__(self, entry: Entry, layer: type[Layer], defaults: Mapping[str, Pair]) -> None:
        self.entry = entry
        self.layer = layer
        self._specs = specs = own_fields(layer)
        self.unknown: list[Problem] = []
        self.misspelt: list[Problem] = []
        own = {}
        for name, (key, value) in entry.fields.items():
            if name in specs:
                own[name] = value
            elif name not in SHARED_FIELDS:
                problem = unknown_field(entry, key, layer, specs)
                meant = _respelt(problem)
                if issubclass(layer, Op) and meant in specs and meant not in own:
                    own[meant] = value
                    self.misspelt.append(problem)
                else:
                    self.unknown.append(problem)
        if entry.lone is not None and layer.main_field is None:
            needed = [name for name, spec in specs.items() if spec.required] or list(specs)[:1]
            fields = ", ".join(f"{name}: ..." for name in needed)
            example = f": write `{layer.keyword}: {{{fields}}}`" if specs else ""
            message = f"`{layer.keyword}` takes no lone value{example}"
            self.unknown.append(Problem("bad-value", message, entry.lone.span))
        elif entry.lone is not None and layer.main_field in specs:
            own[layer.main_field] = entry.lone
        chosen = any(name in own for name in layer.exclusive)
        self.written = {
            name: pair.value
            for name, pair in defaults.items()
            if name in specs and not (chosen and name in layer.exclusive)
        } | own
        self.held = {name: value for name, value in self.written.items() if specs[name].holds}
        self._constant: dict[str, Any] = {}
        self._varying: dict[str, Syntax] = {}
        for name, value in self.written.items():
            if name in self.held:
                continue
            if isinstance(value, Scalar) and not isinstance(value.value, str):
                if value.value is not None:
                    self._constant[name] = value.value
            else:
                self._varying[name] = value
        self.reads_channels = any("in" in params_read(value) for value in self._varying.values())

    def default(self, field: str) -> object:
        return self._specs[field].default

    def values(self, bindings: Bindings) -> dict[str, Any]:
        """The fields' values, not yet validated. `none` leaves a field at its built-in default."""
        values, problems = dict(self._constant), list[Failure](self.unknown)
        for name, syntax in self._varying.items():
            try:
                value = _field_value(syntax, self._specs[name], bindings)
            except Fatal:
                raise
            except Failure as problem:
                problems.append(problem)
            else:
                if value is not None:
                    values[name] = value
        if problems:
            values = {k: value for k, value in values.items() if not any(expressions_in(value))}
            failed = self._varying.keys() - values.keys()
            try:
                self.layer.model_validate(values)
            except ValidationError as error:
                problems += self._problems(error, values, bindings, failed)
            except Fault:
                pass  # A rule over several fields says nothing while one of them is missing.
            raise Problems(problems)
        return values

    def check_defaults(self, bindings: Bindings, reporter: Reporter) -> None:
        """Report each bad value under `defaults`, though no layer may ever take it.

        What depends on a layer, such as `$in`, is left to the layers.
        """
        reporter.absorb(Problems([*self.misspelt, *self.unknown]))
        values = dict(self._constant)
        for name, syntax in self._varying.items():
            if params_read(syntax) <= bindings.params.keys():
                with reporter.catching():
                    values[name] = _field_value(syntax, self._specs[name], bindings)
        values = {name: value for name, value in values.items() if value is not None}
        try:
            self.layer.model_validate(values)
        except ValidationError as error:
            for name in dict.fromkeys(
                str(each["loc"][0]) for each in error.errors() if each["loc"]
            ):
                if name in values:
                    reporter.add(self._bad_value(self._specs[name], values[name], bindings))
        except Fault:
            pass  # A rule over several fields, of which a layer may set the others.

    def validate(self, layer: type[L], values: dict[str, Any], bindings: Bindings) -> L:
        with self.validating(values, bindings):
            return layer.model_validate(values)

    @contextmanager
    def validating(self, values: dict[str, Any], bindings: Bindings) -> Iterator[None]:
        """Turns what validating these values raises into problems at their fields."""
        if len(given := [name for name in self.layer.exclusive if name in values]) > 1:
            message = f"give {either([f'`{name}`' for name in given])}, not both"
            raise Problem("bad-value", message, self.written[given[-1]].span)
        try:
            yield
        except ValidationError as error:
            raise Problems(self._problems(error, values, bindings, set())) from None
        except Fault as fault:
            raise self.problem(fault) from None

    def _problems(
        self, error: ValidationError, values: dict[str, Any], bindings: Bindings, failed: set[str]
    ) -> list[Problem]:
        problems, missing = [], []
        misspelt = self.entry.fields.keys() - self._specs.keys() if self.unknown else ()
        meant = {closest(name, self._specs) for name in misspelt}
        details = {
            str(detail["loc"][0]) if detail["loc"] else "": detail for detail in error.errors()
        }
        for name, detail in details.items():
            spec = self._specs.get(name)
            if spec is None:  # An own operator's rule over several fields.
                reason = detail.get("ctx", {}).get("error", detail["msg"])
                problems.append(Problem("bad-value", str(reason), self.entry.span))
            elif spec.holds and name in self.held:
                continue
            elif name in values:
                problems.append(self._bad_value(spec, values[name], bindings))
            elif name not in failed | meant and not (self.unknown and self.entry.lone):
                missing.append(f"`{name}` ({spec.expects})")
        if missing:
            message = f"`{self.layer.keyword}` needs {either(missing, 'and')}"
            problems.append(Problem("missing-field", message, self.entry.type.span))
        return problems

    def _bad_value(self, spec: FieldSpec, value: object, bindings: Bindings) -> Problem:
        syntax = self.written.get(spec.name, self.entry.syntax)
        problem = bindings.bad_value(spec.name, spec.expects, value, syntax, spec.keywords)
        if isinstance(value, str) and _BY_AXES.fullmatch(value):
            listed = flow_text(re.findall("[0-9]+", value))
            edit = Edit(problem.span.start, problem.span.end, listed)
            problem.fixes = (Fix(f"write `{listed}`", (edit,), "spelling"),)
        return problem

    def problem(self, fault: Fault, message: str | None = None) -> Problem:
        """An operator's fault, at its field or at the layer, with its remedies as fixes."""
        span = self.written[fault.field].span if fault.field in self.written else self.entry.span
        fixes = [self.fix(dict(remedy)) for remedy in fault.remedies]
        here = span.source is self.entry.span.source and not self.entry.is_altered
        return Problem(fault.code, message or fault.message, span, fixes if here else ())

    def fix(self, values: dict[str, object]) -> Fix:
        edits = set_fields(self.entry, self.layer.main_field, values)
        return Fix(f"set {brief(flow_text(values)[1:-1])}", tuple(edits))


def _respelt(problem: Problem) -> str:
    """The word that a problem's fix puts in the place of a slip of the hand, if it has one."""
    return next((fix.edits[0].text for fix in problem.fixes if fix.basis == "spelling"), "")


def _field_value(syntax: Syntax, spec: FieldSpec, bindings: Bindings) -> Any:
    """Keywords come first; any other string in a numeric field is an expression."""
    if isinstance(syntax, Seq):
        return tuple([_field_value(item, spec, bindings) for item in syntax.items])
    if isinstance(syntax, Map):
        return {k.lower(): _field_value(p.value, spec, bindings) for k, p in syntax.pairs.items()}
    assert isinstance(syntax, Scalar)
    value = syntax.value
    if isinstance(value, str) and not syntax.evaluated:
        formula = spec.numeric and not value.isidentifier() and not _BY_AXES.fullmatch(value)
        takes_text = not (spec.numeric or spec.boolean or spec.keywords)
        if formula or ("$" in value and (not takes_text or is_expression(value))):
            value = bindings.expression(syntax)
    if not isinstance(value, str):
        return value
    word = value.lower()
    if word in spec.keywords:
        return word
    return BOOLEAN_WORDS[word] if spec.boolean and word in BOOLEAN_WORDS else str(value)
