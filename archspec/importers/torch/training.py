"""What a module does in training that its trace in eval mode doesn't show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from torch import Tensor, nn

from archspec.importers.results import listing
from archspec.importers.torch.aten.dispatch import draws, only_moves
from archspec.importers.torch.calling import Caller
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    TensorRef,
    Trace,
    WholeLayer,
    refs_in,
)
from archspec.importers.torch.recording.tracing import training_trace

_UNEXAMINED = (
    "the source doesn't run in training mode on an input alone, so the spec has only what it does "
    "in eval mode"
)
_ATTENTION = "scaled_dot_product_attention"
_RANDOM_WITHOUT_LAYER = "alpha_dropout", "feature_alpha_dropout", "rrelu"


class TrainingMode:
    """Which of a module's tensors learn, and how its trace in training differs from `in_eval`.

    `frozen` are the keys of the parameters that don't require gradients.
    """

    def __init__(
        self,
        module: nn.Module,
        frozen: set[str],
        in_eval: Trace,
        caller: Caller,
        inputs: Sequence[Tensor],
    ) -> None:
        parameters = {key for key, _ in module.named_parameters(remove_duplicate=False)}
        # A network that is frozen as a whole was only being used, and says nothing of training.
        self._learned = (parameters - frozen) or parameters
        self._in_eval = in_eval
        self._in_training: Trace | None = None
        with suppress(Exception):
            self._in_training = training_trace(module, caller, inputs, in_eval)

    def learns(self, key: str) -> bool:
        return key in self._learned

    def rate(self, path: str) -> float:
        """The dropout rate, in training, of the attention in the module at `path`."""
        return self._rates.get(path, 0.0)

    @cached_property
    def _rates(self) -> dict[str, float]:
        calls = self._in_training.calls if self._in_training else ()
        return {
            call.path: call.kwargs.get("dropout_p", [*call.args[4:], 0.0][0])
            for call in calls
            if call.name == _ATTENTION
        }

    @cached_property
    def notes(self) -> list[str]:
        if self._in_training is None:
            return [_UNEXAMINED]
        return [*self._differences(self._in_training)]

    def _differences(self, training: Trace) -> Iterator[str]:
        """A note for each kind of step in training that the spec lacks or does differently."""
        ours = self._in_eval.needed()
        whole = [call.path for call in ours if isinstance(call.function, WholeLayer)]
        theirs = [call for call in training.needed() if not _is_within(call.path, whole)]
        added = _steps(theirs) - _steps(self._in_eval.calls)
        dropped = _steps(c for c in ours if c.path not in whole) - _steps(training.calls)
        random = [c.path for c in theirs if draws(c) or c.name in _RANDOM_WITHOUT_LAYER]
        random += [path for path, name in added if "dropout" in name]
        unused = self._learning_modules(theirs) - self._learning_modules(ours)
        extra = _outermost(sorted(unused), [call.path for call in ours])
        random = [path for path in random if not _is_within(path, extra)]
        explained = [*extra, *random, *(each.rpartition(".")[0] for each in extra)]
        others = [p for p, _ in added + dropped if p not in explained and not _is_within(p, extra)]
        norms = [call for call in theirs if call.name == "batch_norm" and call.is_live]
        frozen_statistics = [
            call.path for call in norms if not call.args[5] and self._learning_modules([call])
        ]
        updated_statistics = [
            call.path
            for call in norms
            if call.args[5]
            and isinstance(call.args[1], TensorRef)
            and not self._learning_modules([call])
        ]
        for paths, difference in (
            (random, "what {} does at random in training is left out"),
            (extra, "{} runs only in training, as auxiliary heads do, and is left out"),
            (others, "{} computes something else in training; the spec doesn't"),
            (frozen_statistics, "{} keeps its statistics in training; here they are updated"),
            (
                updated_statistics,
                "{} updates its statistics in training; here it is frozen as a whole",
            ),
        ):
            if paths:
                yield difference.format(
                    listing([path or "forward" for path in dict.fromkeys(paths)])
                )

    def _learning_modules(self, calls: Sequence[RecordedCall]) -> set[str]:
        """The modules whose learned tensors these calls read."""
        keys = (ref.key for call in calls for ref in refs_in((call.args, call.kwargs)))
        return {key.rpartition(".")[0] for key in keys if self.learns(key)}


def _steps(calls: Iterable[RecordedCall]) -> Counter[tuple[str, str]]:
    """How often each module does each thing to the input's values."""
    return Counter(
        (call.path, call.name)
        for call in calls
        if call.is_live and not only_moves(call)
        if "dropout" not in call.name or call.args[1]
    )


def _is_within(path: str, modules: Sequence[str]) -> bool:
    return any(path == each or (each and path.startswith(f"{each}.")) for each in modules)


def _outermost(paths: Sequence[str], running: Sequence[str]) -> list[str]:
    """For each path that has one, the largest module around it of which nothing is `running`."""
    busy = {
        ".".join(path.split(".")[:end]) for path in running for end in range(path.count(".") + 2)
    }
    found = []
    for path in paths:
        parents = (".".join(path.split(".")[:end]) for end in range(1, path.count(".") + 2))
        found += [each for each in parents if each not in busy][:1]
    return [*dict.fromkeys(found)]
