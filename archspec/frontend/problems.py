"""Raising and collecting the mistakes in a spec."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from archspec.diagnostics.codes import Code
from archspec.diagnostics.record import Diagnostic, Fix, Note, Severity
from archspec.diagnostics.source import Span
from archspec.ir.graph import Scope


class Failure(Exception):
    """Why a part of a spec has no meaning. Checking goes on with the next part."""


class Problem(Failure):
    """A mistake. Its `fixes` are candidates, which are checked before they are offered.

    Problems with the same `cause` are one mistake showing in several places.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        span: Span,
        fixes: Iterable[Fix] = (),
        *,
        notes: Iterable[Note] = (),
        cause: Hashable = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.span = span
        self.fixes = tuple(fixes)
        self.notes = tuple(notes)
        self.cause = cause


class Fatal(Problem):
    """A mistake after which checking stops."""


class Unknown(Failure):
    """This can't be worked out, because of a mistake that is already reported."""


class Problems(Failure):
    """Several failures found together, such as all that is wrong with one layer's fields."""

    def __init__(self, failures: Iterable[Failure]) -> None:
        self.failures = list(failures)


class Reporter:
    """Keeps one diagnostic for each mistake, however often its place is expanded."""

    def __init__(self, most_errors: int) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.error_count = 0
        self._most_errors = most_errors
        self._seen: set[Hashable] = set()

    def add(
        self,
        problem: Problem,
        scope: Scope | None = None,
        name: str | None = None,
        severity: Severity = "error",
    ) -> Diagnostic | None:
        """Report a problem of the layer `name` in `scope`, unless it is already reported."""
        keys = {(problem.code, problem.span), problem.cause} - {None}
        if keys & self._seen:
            return None
        self._seen |= keys
        layer = (scope.path_of(name) if name else scope.path or None) if scope else None
        message = f"{layer}: {problem.message}" if layer else problem.message
        notes = (*problem.notes, *_calls(scope, name, problem.span))
        diagnostic = Diagnostic(
            problem.code, message, problem.span, layer, severity, problem.fixes, notes
        )
        self.diagnostics.append(diagnostic)
        self.error_count += severity == "error"
        if self.error_count == self._most_errors and severity == "error":
            raise Fatal("limit", f"checking stopped after {self._most_errors} errors", problem.span)
        return diagnostic

    @contextmanager
    def catching(self, scope: Scope | None = None, name: str | None = None) -> Iterator[None]:
        """Report a problem raised inside, and carry on after the `with`."""
        try:
            yield
        except Failure as failure:
            self.absorb(failure, scope, name)

    def absorb(self, failure: Failure, scope: Scope | None = None, name: str | None = None) -> None:
        """Report a failure that was caught, unless it ends checking."""
        if isinstance(failure, Fatal):
            raise failure
        if isinstance(failure, Problem):
            self.add(failure, scope, name)
        elif isinstance(failure, Problems):
            for each in failure.failures:
                self.absorb(each, scope, name)


def _calls(scope: Scope | None, name: str | None, at: Span) -> Iterator[Note]:
    """The block calls and repetitions that led to a mistake `at` some place, innermost first.

    A call on the mistake's own line is left out, unless it tells which repetition this is.
    """
    if scope is None:
        return
    if scope.span and scope.kind == "repeat" and name and name.isdigit():
        yield Note(f"in repetition {name} of `{scope.path}`", scope.span)
    for outer in reversed(scope.lineage()):
        if outer.span is None:
            continue
        call = f", a call of `{outer.label}`" if outer.kind == "block" else ""
        is_elsewhere = outer.span.source is not at.source or outer.span.line != at.line
        if outer.name.isdigit():
            yield Note(f"in `{outer.path}`{call}, repetition {outer.name}", outer.span)
        elif call and is_elsewhere:
            yield Note(f"in `{outer.path}`{call}", outer.span)


def brief(text: str, longest: int = 60) -> str:
    """Users' text, in backticks and short enough for a message."""
    text = " ".join(text[:200].split())
    return f"`{text if len(text) <= longest else text[: longest - 3] + '...'}`"
