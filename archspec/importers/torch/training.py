"""What a module does in training that its trace in eval mode doesn't show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from torch import Tensor, nn

from archspec.importers.source import listing
from archspec.importers.torch.aten.dispatch import draws, only_moves
from archspec.importers.torch.calling import Caller
from archspec.importers.torch.numbers import value_of
from archspec.importers.torch.trace import Call, Trace, WholeLayer, refs_in
from archspec.importers.torch.tracing import training_trace

_UNEXAMINED = (
    "the source doesn't run in training mode on an input alone, so the spec has only what it does "
    "in eval mode"
)
_ATTENTION = "scaled_dot_product_attention"
_RANDOM_WITHOUT_LAYER = "alpha_dropout", "feature_alpha_dropout", "rrelu"


class TrainingMode:
    """Which of a module's tensors learn, and how its trace in training differs from `in_eval`.

    `fixed` are the keys of the parameters that don't require gradients.
    """

    def __init__(
        self,
        module: nn.Module,
        fixed: set[str],
        in_eval: Trace,
        caller: Caller,
        inputs: Sequence[Tensor],
    ) -> None:
        parameters = {key for key, _ in module.named_parameters(remove_duplicate=False)}
        # A network that is frozen as a whole was only being used, and says nothing of training.
        self._learned = (parameters - fixed) or parameters
        self._in_eval = in_eval
        self._in_training: Trace | None = None
        with suppress(Exception):
            self._in_training = training_trace(module, caller, inputs, in_eval)

    def learns(self, key: str) -> bool:
        return key in self._learned

    def rate(self, path: str) -> float:
        """The dropout of the attention in this module."""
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
        ours = self._in_eval.needed()
        kept = [call.path for call in ours if isinstance(call.function, WholeLayer)]
        theirs = [call for call in training.needed() if not _is_within(call.path, kept)]
        usual = Counter(map(_signature, self._in_eval.calls))
        random = [c.path for c in theirs if draws(c) or c.name in _RANDOM_WITHOUT_LAYER]
        used = {ref.key for call in ours for ref in refs_in((call.args, call.kwargs))}
        extra = [
            ref.key.rpartition(".")[0]
            for call in theirs
            for ref in refs_in((call.args, call.kwargs))
            if self.learns(ref.key) and ref.key not in used
        ]
        surplus = (
            Counter(_signature(call) for call in theirs if call.is_live and not only_moves(call))
            - usual
        )
        del surplus["", ""]
        random += [path for path, name in surplus if "dropout" in name]
        extra, random = _outermost(extra, [call.path for call in ours]), [*dict.fromkeys(random)]
        others = [path for path, _ in surplus if not _is_within(path, extra + random)]
        others = [path for path in dict.fromkeys(others) if not (extra and path == "")]
        frozen = [
            c.path
            for c in theirs
            if c.name == "batch_norm"
            and not c.args[5]
            and any(self.learns(r.key) for r in refs_in(c.args))
        ]
        if random:
            yield f"what {_shown(random)} does at random in training is left out"
        if extra:
            yield f"{_shown(extra)} runs only in training, as auxiliary heads do, and is left out"
        if others:
            yield f"{_shown(others)} computes something else in training; the spec doesn't"
        if frozen:
            yield f"{_shown(frozen)} keeps its statistics in training; here they are updated"


def _signature(call: Call) -> tuple[str, str]:
    is_idle = "dropout" in call.name and not value_of(call.args[1])
    return ("", "") if is_idle else (call.path, call.name)


def _is_within(path: str, modules: Sequence[str]) -> bool:
    return any(path == each or (each and path.startswith(f"{each}.")) for each in modules)


def _outermost(paths: Sequence[str], running: Sequence[str]) -> list[str]:
    """For each path, the largest module around it of which nothing is `running`."""
    busy = {
        ".".join(path.split(".")[:end]) for path in running for end in range(path.count(".") + 2)
    }
    found = []
    for path in paths:
        parents = (".".join(path.split(".")[:end]) for end in range(1, path.count(".") + 2))
        found.append(next((each for each in parents if each not in busy), path))
    return [*dict.fromkeys(found)]


def _shown(paths: Sequence[str]) -> str:
    return listing([path or "forward" for path in paths])
