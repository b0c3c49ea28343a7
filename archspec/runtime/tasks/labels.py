"""The order of a data set's classes, and which of a model's outputs each one is."""

from collections.abc import Collection, Sequence
from pathlib import Path

from archspec.data.files import some_of
from archspec.data.table_examples import quoted
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.tasks.base import Context


def class_labels(
    found: Sequence[str], context: Context, place: Path, notes: list[str], least: int
) -> tuple[str, ...]:
    """The label of each output, given the data's own in their natural order.

    A model stands for at `least` so many classes, even with one output.
    """
    known = context.labels
    if not context.is_trained:
        return known if sorted(known) == sorted(found) else tuple(found)
    count = max(context.outputs, least)
    numbers = tuple(map(str, range(count)))
    if set(found) <= set(known):
        return known
    if set(found) <= set(numbers):
        return numbers
    if len(found) == count and set(known).isdisjoint(found):
        notes.append(
            f"the model doesn't name the data's classes, so its outputs are taken to be those in "
            f"this order: {some_of(found, 10)}"
        )
        return tuple(found)
    unknown = [label for label in found if label not in known]
    own = f"has {quoted(known)}" if known else f"names none of its {count:,}"
    raise ArchspecError(f"`{place}` has the classes {quoted(unknown)}, but the model {own}")


def refuse_case_variants(labels: Collection[str], place: Path) -> None:
    """In a table, `Cat` beside `cat` is a slip as likely as not."""
    first_spelling: dict[str, str] = {}
    for label in sorted(labels):
        other = first_spelling.setdefault(label.casefold(), label)
        if other != label and len(label) > 1:
            raise ArchspecError(
                f"`{place}` has both `{other}` and `{label}`; spell a class in one way, or name "
                "two classes so that they differ in more than case"
            )


def listed_labels(what: str, labels: Sequence[str]) -> str:
    return f"{what} ({len(labels):,}): {some_of(labels, 12)}"
