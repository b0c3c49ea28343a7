"""The shapes under `input` and `inputs`, and what overrides them."""

import re
from collections.abc import Iterator

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Problem
from archspec.frontend.diagnose.unknown import unknown_key
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.parse.document import as_items
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax, flow_text, resolve, syntax_of
from archspec.ir.graph import MAX_SIZE
from archspec.ops.shapes import MAX_AXES, Shape, axis_names, show

_SEPARATOR = re.compile(r"\s*[xX×,]\s*")
_FORMS = "a shape without the batch, such as `[3, 224, 224]` or `3x224x224`"
_AXES = ("channels", "length", "depth", "height", "width")


def input_shape(syntax: Syntax, bindings: Bindings, replaces: Shape | None = None) -> Shape:
    """`replaces` is the spec's own shape when this one overrides it, which settles most doubts."""
    written, syntax = syntax, _split(syntax) or bindings.resolved(syntax)
    is_text = isinstance(syntax, Scalar)
    items = _sizes(syntax)
    if len(items) > 1 and getattr(items[0], "value", 0) in (None, -1):
        raise _ambiguous("starts with the batch", [tuple(map(bindings.value, items[1:]))], written)
    shape = tuple(_size(item, bindings, written) for item in items)
    if replaces and len(shape) != len(replaces):
        message = f"the input must keep its {len(replaces)} axes, as in {show(replaces)}"
        raise Problem("bad-value", f"{message}, but {show(shape)} has {len(shape)}", written.span)
    if not isinstance(syntax, Map):
        _refuse_doubtful(shape, is_text, replaces, written)
    if not 1 <= len(shape) <= MAX_AXES:
        raise bindings.bad_value("input", f"1 to {MAX_AXES} sizes: {_FORMS}", shape, written)
    return shape


def _split(syntax: Syntax) -> Seq | None:
    """`3x$size x $size` as a list of its parts."""
    if not isinstance(syntax, Scalar) or not syntax.is_expression or set("['") & set(syntax.text):
        return None
    sequence = Seq(*syntax.span)
    parts = re.split(r"(?<=[0-9])x|\s+x\s+|×|x(?=\$)", syntax.text)
    sequence.items = [Scalar(*syntax.span, part, resolve(part)) for part in parts]
    return sequence if len(parts) > 1 else None


def _sizes(syntax: Syntax) -> list[Syntax]:
    if isinstance(syntax, Scalar):
        parts = _SEPARATOR.split(syntax.text.strip())
        return [syntax_of(resolve(part), syntax.span) for part in parts]
    return _mapped(syntax) if isinstance(syntax, Map) else as_items(syntax)


def _mapped(mapping: Map) -> list[Syntax]:
    for key, _ in mapping.pairs.values():
        if key.text not in _AXES:
            raise unknown_key(key, "an input", _AXES, mapping.pairs)
    axes = axis_names((0,) * min(max(len(mapping.pairs), 1), MAX_AXES))
    if set(axes) != set(mapping.pairs):
        message = (
            "an input has `channels`, and then `length`, or `height` and `width` (and `depth`)"
        )
        raise Problem("missing-field", message, mapping.span)
    return [mapping.pairs[axis].value for axis in axes]


def _size(item: Syntax, bindings: Bindings, written: Syntax) -> int:
    value = bindings.number(item)
    if type(value) is not int or value < 1:
        if item.span == written.span:
            raise bindings.bad_value("input", _FORMS, bindings.value(written), written)
        raise bindings.bad_value("input", "made of whole numbers above 0", value, item)
    if value > MAX_SIZE:
        raise limits.exceeded(f"an input axis of {value:,} is too large", MAX_SIZE, item.span)
    return value


def _refuse_doubtful(shape: Shape, is_text: bool, replaces: Shape | None, written: Syntax) -> None:
    if replaces and shape[0] == replaces[0]:
        return
    if len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) > 4:
        reordered = (shape[2], *shape[:2])
        message = (
            f"{show(shape)} looks channels-last, but shapes put the channels first: write "
            f"`{flow_text(reordered)}`, or `{_named(shape)}` if it is meant as it stands"
        )
        choices = [flow_text(reordered), _named(reordered)]
        raise Problem("channels-last", message, written.span, _rewrites(choices, written))
    if len(shape) == 2 and (is_text or shape[0] == shape[1]):
        raise _ambiguous("seems to lack the channels", [(1, *shape), (3, *shape)], written, shape)
    if len(shape) == 4 and shape[:2] in ((1, 1), (1, 3)):
        raise _ambiguous("seems to start with the batch", [shape[1:]], written, shape)


def _ambiguous(
    why: str, meant: list[Shape], written: Syntax, shape: Shape | None = None
) -> Problem:
    choices = [flow_text(each) for each in meant]
    message = f"the input {why}; a shape has the channels first and no batch: write `{choices[0]}`"
    if shape:
        choices.append(_named(shape))
        message += f", or `{choices[-1]}` if it is meant as it stands"
    return Problem("ambiguous-input", message, written.span, _rewrites(choices, written))


def _named(shape: Shape) -> str:
    return flow_text(dict(zip(axis_names(shape), shape, strict=True)))


def _rewrites(choices: list[str], written: Syntax) -> Iterator[Fix]:
    for choice in choices:
        yield Fix(f"write `{choice}`", (_replace(written, choice),))


def _replace(written: Syntax, text: str) -> Edit:
    """A value on lines of its own moves up beside its key."""
    if isinstance(written, Seq | Map) and not written.flow:
        return Edit(written.source.text.rfind(":", 0, written.start) + 1, written.end, f" {text}")
    return Edit(written.start, written.end, text)


def resize_edits(written: Syntax, shape: Shape, bindings: Bindings) -> list[Edit]:
    """The edits that make an input this shape, through its params where it reads some."""
    if isinstance(written, Scalar):
        return [_replace(written, show(shape).replace("×", "x"))]
    places = [bindings.origin(item) for item in _sizes(written)[1:]]
    edits = {Edit(at.start, at.end, str(size)) for at, size in zip(places, shape[1:], strict=True)}
    if len(edits) == len(set(places)) and all(at.source is written.source for at in places):
        return sorted(edits)
    return [_replace(written, flow_text(shape))]
