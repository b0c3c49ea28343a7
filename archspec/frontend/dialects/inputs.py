"""An input's shape as Keras or PyTorch states it, put into our `input`."""

import re
from typing import Any

from archspec.diagnostics.record import Edit
from archspec.frontend.dialects.calls import calls_of
from archspec.frontend.dialects.keras import KERAS
from archspec.frontend.dialects.pytorch import PYTORCH
from archspec.frontend.dialects.rules import Refusal
from archspec.frontend.dialects.survey import Survey
from archspec.frontend.parse.edits import data_of, replace_value, set_section
from archspec.frontend.parse.syntax import flow_text, resolve
from archspec.ops.shapes import MAX_AXES, axis_names

_SECTION_NAMES = ("input_shape", "input_size")
_COLOURS = (1, 3, 4)


def input_edits(found: Survey) -> list[Edit]:
    """The edits that give a file its `input`, if it states its input in another way."""
    body = found.document.body
    section = body.pairs.get("input")
    if section is None:
        shape = None if found.document.inputs else _stated_by_first_layer(found)
        text = _input_text(shape, found, channels_last=True) if shape else None
        return [set_section(body, "input", text)] if text else []
    key, value = section
    shape = _sizes(data_of(value))
    if key.text in _SECTION_NAMES:
        channels_last = _has_channels_last(shape, found)
    elif found.framework is KERAS and shape[:1] in ([None], [-1]):  # As Keras's summary shows it.
        shape, channels_last = shape[1:], _has_channels_last(shape[1:], found)
    else:
        return []
    if channels_last is None or not (text := _input_text(shape, found, channels_last)):
        return []
    renamed = Edit(key.start, key.end, "input")
    if not channels_last and shape == data_of(value) and found.framework is None:
        return [renamed]
    return [renamed, replace_value(value, text)]


def require_clear_order(found: Survey) -> None:
    """Refuse an `input` among Keras's layers that may as well have its channels last."""
    section = found.document.body.pairs.get("input")
    if found.framework is not KERAS or section is None or section.key.text != "input":
        return
    shape = _sizes(data_of(section.value))
    if shape[:1] not in ([None], [-1]) and not _starts_with_channels(shape):
        raise Refusal(
            "`input` has the channels first, and Keras has them last; write `input_shape` for "
            "Keras's order, or name the axes, as in `input: {channels: 3, length: 100}`"
        )


def _starts_with_channels(shape: list[Any]) -> bool:
    """Whether nothing in these sizes suggests that the channels are last."""
    if len(shape) < 2 or not all(type(size) is int for size in shape):
        return True
    return len(set(shape)) == 1 or bool(shape[0] < shape[1] and shape[0] <= shape[-1])


def _sizes(value: Any) -> list[Any]:
    if isinstance(value, str) and "$" not in value:
        return [resolve(part.strip()) for part in re.split("[x×,]", value)]
    return value if isinstance(value, list) else [value]


def _has_channels_last(shape: list[Any], found: Survey) -> bool | None:
    """Where the channels of a stated shape are; None if that would be a guess."""
    if found.framework is PYTORCH or len(shape) == 1:
        return False
    if found.framework is KERAS:
        return None if _sets_channels_first(found) else True
    if len(shape) == 3 and (shape[0] in _COLOURS) != (shape[-1] in _COLOURS):
        return shape[-1] in _COLOURS
    return None


def _sets_channels_first(found: Survey) -> bool:
    return any("channels_first" in each.entry.span.text for each in found.layers)


def _stated_by_first_layer(found: Survey) -> list[Any] | None:
    written = found.document.layers[:1]
    first = next((each for each in found.layers if each.entry.syntax in written), None)
    if first is None or _sets_channels_first(found):
        return None
    for reading in first.readings:
        given = reading.arguments | reading.common
        size_name = "input_dim" if reading.foreign.name == "Dense" else "input_length"
        if shape := given.get("input_shape") or given.get("shape") or given.get(size_name):
            return _sizes(shape)
    for call in calls_of(first.entry):  # It may have no reading because of another argument.
        if shape := call.named.get("input_shape"):
            return _sizes(shape)
    return None


def _input_text(shape: list[Any], found: Survey, channels_last: bool) -> str | None:
    """A shape as `input` takes it, with the axes named wherever a list could be doubted."""
    is_known = all(type(size) is int or str(size).startswith("$") for size in shape)
    if not (is_known and 0 < len(shape) <= MAX_AXES):
        return None
    if len(shape) == 1 and _starts_with_embedding(found):
        return flow_text({"length": shape[0], "dtype": "int"}, quoting=True)
    if channels_last:
        shape = [shape[-1], *shape[:-1]]
    is_picture = len(shape) == 3 and shape[-1] not in _COLOURS and _starts_with_channels(shape)
    may_have_a_batch = len(shape) == MAX_AXES and not channels_last
    if len(shape) == 1 or is_picture or may_have_a_batch:
        return flow_text(shape, quoting=True)
    return flow_text(dict(zip(axis_names((1,) * len(shape)), shape, strict=True)), quoting=True)


def _starts_with_embedding(found: Survey) -> bool:
    names = [each.classes[0].name for each in found.layers]
    return [name for name in names if not name.startswith("Input")][:1] == ["Embedding"]
