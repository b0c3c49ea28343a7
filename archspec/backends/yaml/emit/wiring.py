"""The fields in which a layer names what it reads: `from`, `each`, `like` and size formulas."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from archspec.backends.yaml.fold.references import PREV
from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.values import SizedFormula
from archspec.ir.structure.parameters import Formula
from archspec.ir.structure.ramps import ramp_of


def wired(slot: Slot, fields: dict[str, Any]) -> dict[str, Any]:
    """The slot's other fields, with those that name values."""
    sample, sources = slot.sample, list(slot.sources)
    if sample.formulas:
        fields = _with_names(fields, [*map(str, sources)])
    for role in reversed(sample.roles):
        source = sources.pop()
        fields |= {role: str(source)} if role else {}
    unread = iter(sources)
    operands = [[*islice(unread, count)] for count in sample.operands or [1] * len(sources)]
    if sample.is_plural and fields.pop("repeat", None):
        own = [each for each in operands if len(each) > 1]
        listed = [*map(_listed, zip(*own, strict=True))] if own[1:] else _listed(own[0])
        fields["each"], operands = listed, operands[len(own) :]
    elif operands == [[PREV]]:
        operands = []
    if operands:
        fields["from"] = _listed([x[0] if len(x) == 1 else _by_index(x) for x in operands])
    if slot.share:
        fields["share"] = str(slot.share)
    return fields


def _with_names(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_names(item, names) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_with_names(item, names) for item in value)
    return Formula(value.template.format(*names)) if isinstance(value, SizedFormula) else value


def _listed(sources: Sequence[Reference | Formula]) -> Any:
    """One name, or a list of them, in which all the values of a series are `x.*`."""
    items: list[Any] = []
    at = 0
    while at < len(sources):
        source, every = sources[at], _series_from(sources[at])
        if len(every) > 1 and list(sources[at : at + len(every)]) == every:
            items.append(Formula(f"{every[0]}".removesuffix("0") + "*"))
            at += len(every)
        else:
            items.append(source if isinstance(source, Formula) else str(source))
            at += 1
    return items if len(items) > 1 else items[0]


def _series_from(source: Reference | Formula) -> list[Reference]:
    """All the values of the series of which this is the first, if they are as many in each call."""
    if isinstance(source, Formula) or isinstance(source.target, str) or source.member != "0":
        return []
    first, *others = (tuple(filter(str.isdecimal, x.members)) for x in source.target.present)
    is_whole = (
        all(each == first for each in others) and source.target.fields.get("if", True) is True
    )
    return [Reference(source.target, number) for number in first] if is_whole else []


def _by_index(sources: Sequence[Reference]) -> Formula:
    """A name for each repetition: `enc[3 - $i].skip`, or else an item of a list of them."""
    numbers, _, rests = zip(*(source.member.partition(".") for source in sources), strict=True)
    is_series = len({*(x.target for x in sources)}) == len({*rests}) == 1
    if is_series and all(map(str.isdecimal, numbers)) and (ramp := ramp_of([[*map(int, numbers)]])):
        index = ramp.text(str(ramp.starts[0]), "$i")
        return Formula(f"{Reference(sources[0].target)}[{index}].{rests[0]}".rstrip("."))
    return Formula(f"{[str(source) for source in sources]}[$i]")
