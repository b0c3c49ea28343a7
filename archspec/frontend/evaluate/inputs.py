"""The types under `input` and `inputs`, and what overrides them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from archspec.diagnostics.record import Basis, Edit, Fix
from archspec.frontend import limits
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.parse.document import as_items
from archspec.frontend.parse.edits import replace_value
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax, flow_text, resolve, syntax_of
from archspec.frontend.problems import Problem
from archspec.ir.builder import MAX_SIZE
from archspec.ops.fields import either
from archspec.ops.shapes import MAX_AXES, MAX_NUMBERED_AXES, Shape, axis_names, show
from archspec.ops.types import DType, Layout, Type, in_layout

_SEPARATOR = re.compile(r"\s*[xX×,]\s*")
_FORMS = "a shape without the batch, such as `[3, 224, 224]` or `3x224x224`"
_AXES = ("channels", "length", "depth", "height", "width")
INPUT_FIELDS = (*_AXES, "shape", "dtype", "layout")


def input_type(
    written: Syntax, bindings: Bindings, replaces: Type | None = None
) -> tuple[Type, Problem | None]:
    """An input's type, with a problem to report if its first window shows it to be channels-last.

    `replaces` is the spec's own type when this one overrides it, which answers most doubts.
    """
    syntax = _split(written) or bindings.resolved(written)
    dtype, layout = (replaces.dtype, replaces.layout) if replaces else ("float", "channels_first")
    if isinstance(syntax, Map):
        for key, _ in syntax.pairs.values():
            if key.text not in INPUT_FIELDS:
                raise unknown_key(key, "an input", INPUT_FIELDS, syntax.pairs)
        dtype = _choice(syntax, "dtype", get_args(DType), bindings) or dtype
        layout = _choice(syntax, "layout", get_args(Layout), bindings) or layout
    items = _sizes(syntax, bindings, dtype, layout)
    # A fix keeps the sizes as they are written, which may be expressions.
    texts = [
        item.span.text if item.span != written.span else flow_text(bindings.value(item))
        for item in items
    ]
    if len(items) > 1 and getattr(items[0], "value", 0) in (None, -1):
        rest = texts[1:]
        sample = tuple(_size(item, bindings, written) for item in items[1:])
        if _ends_in_channels(sample):
            rest = [rest[-1], *rest[:-1]]
        starts_with_channels = len(sample) == 1 or (len(sample) == 3 and sample[0] in (1, 3))
        is_clear = starts_with_channels or _ends_in_channels(sample)
        basis: Basis = "translation" if is_clear else "guess"
        raise _ambiguous("starts with the batch", [rest], written, basis)
    stored = tuple(_size(item, bindings, written) for item in items)
    if replaces and len(stored) != len(replaces.shape):
        message = f"the input must keep its {len(replaces.shape)} axes, as in {replaces}"
        raise Problem("bad-value", f"{message}, but {show(stored)} has {len(stored)}", written.span)
    if len(stored) > (MAX_NUMBERED_AXES if replaces or isinstance(syntax, Map) else MAX_AXES):
        raise bindings.bad_value("input", f"up to {MAX_AXES} sizes: {_FORMS}", stored, written)
    type = Type.of_stored(stored, layout, dtype)
    keeps_channels = replaces and type.shape[:1] == replaces.shape[:1]
    if isinstance(syntax, Map) or keeps_channels or dtype == "int":
        return type, None
    if replaces and layout == "channels_last":
        if stored[0] == replaces.shape[0]:
            message = f"this input has its channels last, as in {replaces}"
            raise Problem(
                "channels-last", f"{message}, but {show(stored)} has them first", written.span
            )
        return type, None
    if _ends_in_channels(stored):
        raise _channels_last(stored, texts, written)
    if not replaces:  # An override has the right number of axes.
        _refuse_missing_or_extra_axis(stored, texts, isinstance(syntax, Scalar), written)
    is_short = len(stored) == 2 and stored[0] > 8 and stored[0] >= 3 * stored[1]
    return type, _channels_last(stored, texts, written) if is_short else None


def _choice(mapping: Map, field: str, words: Sequence[str], bindings: Bindings) -> Any:
    if (written := mapping.get(field)) is None or (value := bindings.value(written)) is None:
        return None
    if str(value).lower() not in words:
        raise bindings.bad_value(field, either([f"`{w}`" for w in words]), value, written, words)
    return value.lower()


def _split(syntax: Syntax) -> Seq | None:
    """`3x$size x $size` as a list of its parts."""
    if not isinstance(syntax, Scalar) or not syntax.is_expression or set("['") & set(syntax.text):
        return None
    sequence = Seq(*syntax.span)
    parts = re.split(r"(?<=[0-9])x|\s+x\s+|×|x(?=\$)", syntax.text)
    sequence.items = [syntax.part(part) for part in parts]
    return sequence if len(parts) > 1 else None


def _sizes(syntax: Syntax, bindings: Bindings, dtype: DType, layout: Layout) -> Sequence[Syntax]:
    """The size of each axis, in the order in which they are stored."""
    if isinstance(syntax, Scalar):
        parts = _SEPARATOR.split(syntax.text.strip())
        return [syntax_of(resolve(part), syntax.span) for part in parts]
    if not isinstance(syntax, Map):
        return as_items(syntax)
    given = [axis for axis in _AXES if axis in syntax.pairs]
    shape = syntax.get("shape")
    listed = shape and (_split(shape) or bindings.resolved(shape))
    if listed and not (given or isinstance(listed, Map)):
        return _sizes(listed, bindings, dtype, layout)
    has_channels = dtype == "float" or "channels" in given
    if has_channels:
        axes = axis_names((0,) * min(len(given), MAX_AXES))
    else:
        axes = axis_names((0,) * min(len(given) + 1, MAX_AXES))[1:]
    if set(axes) != set(given) or shape or not syntax.pairs:
        message = (
            "an input has `channels`, and then `length`, or `height` and `width` (and `depth`); "
            "integers need no `channels`, and `shape` lists the sizes instead"
        )
        raise Problem("missing-field", message, syntax.span)
    return [syntax.pairs[axis].value for axis in in_layout(axes, layout)]


def _size(item: Syntax, bindings: Bindings, written: Syntax) -> int:
    value = bindings.number(item)
    if type(value) is not int or value < 1:
        if item.span == written.span:
            raise bindings.bad_value("input", _FORMS, bindings.value(written), written)
        raise bindings.bad_value("input", "made of whole numbers above 0", value, item)
    if value > MAX_SIZE:
        raise limits.exceeded(f"an input axis of {value:,} is too large", MAX_SIZE, item.span)
    return value


def _ends_in_channels(shape: Shape) -> bool:
    """Whether it looks like a picture or a clip with its colours last."""
    smallest = {3: 5, 4: 16}.get(len(shape))
    return bool(smallest and shape[-1] in (1, 3, 4) and min(shape[:-1]) >= smallest)


def _refuse_missing_or_extra_axis(
    shape: Shape, texts: list[str], is_text: bool, written: Syntax
) -> None:
    if len(shape) == 2 and (is_text or shape[0] == shape[1]):
        meant = [["1", *texts], ["3", *texts]]
        raise _ambiguous("seems to lack the channels", meant, written, "guess", shape)
    if len(shape) == 4 and shape[:2] in ((1, 1), (1, 3)):
        raise _ambiguous("seems to start with the batch", [texts[1:]], written, "convention", shape)


def _channels_last(shape: Shape, texts: list[str], written: Syntax) -> Problem:
    reordered, logical = [texts[-1], *texts[:-1]], (shape[-1], *shape[:-1])
    message = (
        f"{show(shape)} looks channels-last, but shapes put the channels first: write "
        f"`{flow_text(reordered)}`, or `{_named(shape)}` if it is meant as it stands"
    )
    fixes = _rewrites([flow_text(reordered), _named(logical)], written, "translation")
    return Problem("channels-last", message, written.span, fixes)


def _ambiguous(
    why: str, meant: list[list[str]], written: Syntax, basis: Basis, shape: Shape | None = None
) -> Problem:
    choices = [flow_text(each) for each in meant]
    message = f"the input {why}; a shape has the channels first and no batch: write `{choices[0]}`"
    if shape:
        choices.append(_named(shape))
        message += f", or `{choices[-1]}` if it is meant as it stands"
    return Problem("ambiguous-input", message, written.span, _rewrites(choices, written, basis))


def _named(shape: Shape) -> str:
    return flow_text(dict(zip(axis_names(shape), shape, strict=True)))


def _rewrites(choices: list[str], written: Syntax, basis: Basis) -> Iterator[Fix]:
    """A fix for each choice, of which only the first has the `basis`."""
    if isinstance(written, Scalar) and written.is_expression:
        basis = "guess"  # It would put numbers in the place of params.
    for number, choice in enumerate(choices):
        yield Fix(
            f"write `{choice}`", (replace_value(written, choice),), "guess" if number else basis
        )


def resize_edits(written: Syntax, old: Type, shape: Shape, bindings: Bindings) -> list[Edit]:
    """The edits that give an input this shape, through its params where it reads some."""
    stored = in_layout(shape, old.layout)
    is_plain = old == Type(old.shape)
    if isinstance(written, Scalar) and is_plain:
        return [replace_value(written, show(stored).replace("×", "x"))]
    if not isinstance(written, Scalar):
        places = map(bindings.origin, _sizes(written, bindings, old.dtype, old.layout))
        sizes = set(zip(places, stored, old.stored, strict=True))
        is_clear = len(sizes) == len({at for at, _, _ in sizes})
        if is_clear and all(at.source is written.source for at, _, _ in sizes):
            return sorted(Edit(at.start, at.end, str(new)) for at, new, was in sizes if new != was)
    fields = {"shape": stored, "dtype": old.dtype, "layout": old.layout}
    return [replace_value(written, flow_text(stored if is_plain else fields))]
