"""A family's members with their costs, and why some of them needn't be trained."""

import inspect
import math
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from itertools import product
from statistics import median
from uuid import uuid4

from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.source import Source, Span
from archspec.frontend.draft import Draft
from archspec.frontend.evaluate.inputs import INPUT_FIELDS
from archspec.frontend.suggest import respell
from archspec.ir.graph import Graph
from archspec.models.opening import Opened
from archspec.network import Network
from archspec.ops.types import in_layout
from archspec.passes.pruning.budget import Budget, Measure
from archspec.support.display import Display
from archspec.support.timing import take_turns
from archspec.training.sweep.axes import MOST_VARIANTS, Axis, as_text

_INPUT, _VARIANT, _RATE, _LEARNING_RATE = "input", "variant", "rate", "learning_rate"
_SECONDS_A_TIMING = 0.3

Settings = Mapping[str, str]
"""A value for each axis."""


@dataclass
class Candidate:
    """One combination of values. `options` are the command line's words for it.

    Those with one `key` train alike. One that is `left_out` has the reason there.
    """

    settings: Settings
    options: str
    key: str = ""
    costs: dict[Measure, float] = field(default_factory=dict)
    left_out: str | None = None


class Family:
    """A spec, and the axes along which it varies. A param wins over an option of its name."""

    def __init__(self, opened: Opened, axes: Sequence[Axis]) -> None:
        self._opened, self.axes = opened, axes
        if opened.draft.document is None:
            opened.network()  # Raises the spec's errors.
        assert opened.draft.document
        self._params = opened.draft.document.params
        self.fixed_params: dict[str, object] = {}
        self.size = math.prod(len(axis.values) for axis in axes)
        self._check_axes()

    def _check_axes(self) -> None:
        names = [axis.name for axis in self.axes]
        known = [*self._params, _INPUT, _VARIANT, _RATE, _LEARNING_RATE]
        for axis in self.axes:
            if axis.name not in known:
                guess = respell(axis.name, known, Span(Source("", ""), 0, 0))[0]
                raise ArchspecError(f"the spec has no param `{axis.name}` to vary{guess}")
            if names.count(axis.name) > 1:
                raise ArchspecError(f"`{axis.name}` is varied twice; list its values once")
            for value in axis.values:
                self.rate({axis.name: value})
        if self.size > MOST_VARIANTS:
            raise ArchspecError(
                f"that makes {self.size:,} variants, over the limit of {MOST_VARIANTS:,}"
            )

    def members(self) -> Iterator[Settings]:
        names = [axis.name for axis in self.axes]
        for values in product(*(axis.values for axis in self.axes)):
            yield dict(zip(names, values, strict=True))

    def draft(self, settings: Settings) -> Draft:
        base = self._opened.draft
        options, params = base.options._replace(notes=False), dict(base.options.params)
        for name, value in settings.items():
            if name in self._params:
                params[name] = Source(f"--vary {name}", value)
            elif name == _INPUT:
                options = options._replace(input=Source("--vary input", self._shape(value)))
            elif name == _VARIANT:
                options = options._replace(variant=value)
        return Draft(base.source, options._replace(params=params | self.fixed_params))

    def network(self, settings: Settings) -> Network:
        """Raises `SpecError` if it doesn't check."""
        return self._opened._replace(draft=self.draft(settings)).network()

    def that_check(self) -> Iterator[Network]:
        return (self.network(each) for each in self.members() if self.draft(each).graph)

    def first_that_checks(self) -> Network:
        """Raises the first member's errors if there is none."""
        return next(self.that_check(), None) or self.network(next(self.members()))

    def rate(self, settings: Settings) -> float | None:
        """The learning rate, if that varies."""
        for name in settings.keys() & {_RATE, _LEARNING_RATE} - self._params.keys():
            with suppress(ValueError):
                if 0 < (rate := float(settings[name])) < math.inf:
                    return rate
            raise ArchspecError(f"a learning rate is a number above 0, not `{settings[name]}`")
        return None

    def options(self, settings: Settings) -> str:
        """The command line's words for a member, with those that hold for all members."""
        words = [*self._fixed_words]
        for name, value in settings.items():
            if name in self._params:
                words += ["--set", f"{name}={value}"]
            elif name == _INPUT:
                words += ["--input", self._shape(value)]
            else:
                words += ["--variant" if name == _VARIANT else "--rate", value]
        return shlex.join(words)

    @cached_property
    def _fixed_words(self) -> list[str]:
        """The words for the spec's options that no axis overrides."""
        fixed, varied = self._opened.draft.options, {axis.name for axis in self.axes}
        varied_options = varied - self._params.keys()
        words = []
        for name, given in fixed.params.items():
            if name not in varied:
                words += ["--set", f"{name}={as_text(given)}"]
        if fixed.variant is not None and _VARIANT not in varied_options:
            words += ["--variant", str(fixed.variant)]
        if fixed.input is not None and _INPUT not in varied_options:
            words += _input_words(fixed.input)
        return words

    def _shape(self, value: str) -> str:
        """One number stands for every side of the input."""
        inputs = self._opened.draft.inputs
        if not (value.isdecimal() and len(inputs) == 1 and len(inputs[0].shape) > 1):
            return value
        channels, *sides = inputs[0].shape
        shape = in_layout((channels, *[int(value)] * len(sides)), inputs[0].type.layout)
        return "x".join(map(str, shape))


def _input_words(given: object) -> list[str]:
    if not isinstance(given, Mapping) or given.keys() <= {*INPUT_FIELDS}:
        return ["--input", as_text(given)]
    return [word for name, x in given.items() for word in ("--input", f"{name}={as_text(x)}")]


class Screen:
    """Measures each member of a family, and leaves out what fails, costs too much or repeats."""

    def __init__(self, family: Family, budgets: Sequence[Budget], times: bool) -> None:
        """With `times`, latency is measured. A share is one of the spec as it is written."""
        self._family, self._times = family, times
        self._limits = [(budget, budget.limit(self._original(budget))) for budget in budgets]
        self._first_with: dict[str, Candidate] = {}
        self._latencies: dict[str, float] = {}

    def _original(self, budget: Budget) -> float:
        if not budget.is_share:
            return math.nan
        graph = self._family.network({}).graph
        return _latency(graph) if budget.measure == "latency" else getattr(graph, budget.measure)

    def candidates(self, display: Display) -> list[Candidate]:
        result = []
        with display.bar("checking", self._family.size) as advance:
            for settings in self._family.members():
                candidate = Candidate(settings, self._family.options(settings))
                candidate.left_out = self._objection(candidate)
                result.append(candidate)
                advance()
        return result

    def _objection(self, candidate: Candidate) -> str | None:
        draft = self._family.draft(candidate.settings)
        if (graph := draft.graph) is None:
            error = next(each for each in draft.diagnostics if each.severity == "error")
            return f"doesn't check: {error.message}"
        candidate.costs["params"] = graph.params
        if not graph.uncounted_layers:
            candidate.costs["macs"] = graph.macs
        network_key = _fingerprint(graph, draft.processing)
        rate = self._family.rate(candidate.settings)
        candidate.key = network_key if rate is None else f"{network_key}-{rate:g}"
        if excess := self._excess(candidate, ("macs", "params")):
            return excess
        if (first := self._first_with.setdefault(candidate.key, candidate)) is not candidate:
            return f"equals {first.options}"
        if self._times:
            if network_key not in self._latencies:
                self._latencies[network_key] = _latency(graph)
            candidate.costs["latency"] = self._latencies[network_key]
        return self._excess(candidate, ("latency",))

    def _excess(self, candidate: Candidate, measures: Sequence[Measure]) -> str | None:
        for budget, limit in self._limits:
            if budget.measure in measures:
                cost = candidate.costs.get(budget.measure)
                if cost is None:
                    return "has a layer whose MACs aren't known, so it meets no budget of them"
                if cost > limit:
                    return f"over the budget of {budget.shown(limit)}, with {budget.shown(cost)}"
        return None


def _fingerprint(graph: Graph, processing: object) -> str:
    """Equal for networks that train alike, whatever their layers are called, in any process."""
    layers: list[object] = [node.type for node in graph.inputs]
    meanings: dict[int, str] = {}  # Repeated layers share one inference.
    for node in graph.layers:
        if id(node.inference) not in meanings:
            meaning = ascii(node.op.meaning(node.input_shape))
            meanings[id(node.inference)] = meaning + _own_code(type(node.op))
        wiring = [source.index for source in node.inputs], node.owner and node.owner.index
        layers.append((meanings[id(node.inference)], wiring, node.frozen))
    outputs = [(each.node.index, each.train_only, each.eval_only) for each in graph.outputs]
    return sha256(ascii([layers, outputs, processing]).encode()).hexdigest()[:16]


@cache
def _own_code(op: type) -> str:
    """For a user's own layer, a digest of its file. A notebook's has none, and equals no other."""
    if op.__module__.startswith("archspec."):
        return ""
    try:
        return sha256(inspect.getsource(sys.modules[op.__module__]).encode()).hexdigest()
    except (KeyError, OSError, TypeError):
        return uuid4().hex


def _latency(graph: Graph) -> float:
    """The seconds for one sample in ONNX Runtime, as `bench` measures them."""
    from archspec.runtime.profiling.runners import Runners

    return median(take_turns({"": Runners(graph, {}, 1).onnx()}, _SECONDS_A_TIMING)[""])
