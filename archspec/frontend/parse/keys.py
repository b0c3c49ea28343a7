"""Reports of keys that a mapping can't have, with what was probably meant."""

from collections.abc import Collection

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.parse.syntax import Scalar
from archspec.frontend.problems import Problem, brief
from archspec.frontend.suggest import plain, respell

_TRAINING_WORDS = """loss losses criterion optimizer optimiser optim epochs epoch numepochs batch
    batchsize lr learningrate metrics scheduler weightdecay momentum callbacks dataset data train
    training compile fit seed device validationsplit"""


def unknown_key(
    key: Scalar, owner: str, known: Collection[str], written: Collection[str]
) -> Problem:
    """A key that `owner` can't have. Keys that are `written` already aren't suggested."""
    ending, fixes = respell(key.text, [name for name in known if name not in written], key.span)
    return Problem("unknown-field", f"{owner} has no {brief(key.text)}{ending}", key.span, fixes)


def training_section(key: Scalar) -> Problem | None:
    """The report on a top-level key such as `loss`, if it is one."""
    if plain(key.text) not in _TRAINING_WORDS.split():
        return None
    message = (
        f"{brief(key.text)} is about training, and a spec holds only the network; train it with "
        "`archspec train SPEC --data FOLDER --epochs N`, or use `archspec.build` in your own loop"
    )
    edit = Edit(key.start, key.end, f"x-{key.text}")
    fix = Fix(f"write `{edit.text}`, which is ignored", (edit,), "convention")
    return Problem("unknown-field", message, key.span, [fix])
