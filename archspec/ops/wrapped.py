"""Any `nn.Module` as an operator, whose rules come from running it on the meta device.

    class Gate(nn.Module):                       - gate: 4
        def __init__(self, channels, ratio=2):   →   # Gate(channels=64, ratio=4) on 64 channels

Only a program that has such a class gets here, so torch is imported where it is needed.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, Union, get_args, get_origin

from pydantic import Field, PrivateAttr, create_model

from archspec.ops.base import Draw, Op, Weight
from archspec.ops.composite import COMMON_FIELDS
from archspec.ops.fields import Count, Expects
from archspec.ops.registry import operators, register
from archspec.ops.shapes import MAX_AXES, Fault, Free, Shape, at_other_sizes, show
from archspec.ops.torch_site import Helper, Module, TorchSite
from archspec.ops.types import DType, Layout, Type

Importer = Callable[[Any, Sequence[Type]], Any]
"""From a module and its inputs' types to an equal graph of built-in layers, with its tensors."""

_CHANNELS = (
    *("channels", "in_channels", "num_channels", "in_chans", "in_chs", "in_ch", "in_planes"),
    *(
        "inplanes",
        "in_features",
        "num_features",
        "features",
        "dim",
        "in_dim",
        "embed_dim",
        "d_model",
    ),
)
"""What constructors call their input's width. Without a default, it is filled in."""
_SCALARS = (bool, int, float, str, NoneType)
_Scalar = bool | int | float | str | None
_Anything = Annotated[
    _Scalar | tuple[_Scalar | tuple[_Scalar, ...], ...],
    Expects("a number, a word, true or false, or a list of these"),
]
_BATCH = 7
"""Unlike most sizes, so that a module which moves or reduces the batch shows."""
_MOST_VALUES = 2**22
"""In a sample, for trying other sizes on a module that has to run on real tensors."""


class MetaRun(NamedTuple):
    """What one run of a module showed. `shape` is that of its result, after the batch."""

    shape: Shape
    dtype: DType
    weights: tuple[Weight, ...]
    macs: int
    uncounted: tuple[str, ...]
    device: str


class Wrapped(Op):
    """A layer that is an instance of `module_class`, and gets each tensor as it is stored."""

    storage = "raw"
    dtypes = ("float", "int")
    takes_scalars = True
    spans_positions = True  # Nothing is known of what it reads.

    module_class: ClassVar[type]
    importer: ClassVar[Importer]
    width_field: ClassVar[str | None]
    """The field that defaults to the channels of the first input."""

    _input_dtypes: tuple[DType, ...] = PrivateAttr(default=())
    _input_layout: Layout = PrivateAttr(default="channels_first")

    @property
    def arguments(self) -> dict[str, Any]:
        """What the spec passes to the constructor, which keeps its own defaults."""
        return self.model_dump(by_alias=True, exclude_defaults=True)

    def bound(self, inputs: Sequence[Type]) -> Self:
        field = self.width_field
        is_open = field and getattr(self, field) is None and inputs[0].shape
        op = self.model_copy(update={str(field): inputs[0].shape[0]} if is_open else None)
        op._input_dtypes = tuple(each.dtype for each in inputs)
        op._input_layout = inputs[0].layout
        return op

    def output_type(self, *inputs: Type) -> Type:
        op = self.bound(inputs)
        run = _trial(op, self.shapes_of(inputs))
        return Type.of_stored(run.shape, op._layout(inputs[0].shape, run.shape), run.dtype)

    def _layout(self, x: Shape, out: Shape) -> Layout:
        """Channels stay last for as long as the value keeps its axes. Integers have none, and
        what is looked up for them is new channels at the end."""
        if self._input_dtypes[:1] == ("int",) and len(out) == len(x) + 1:
            return "channels_last"
        return self._input_layout if len(out) == len(x) else "channels_first"

    def output_shape(self, *inputs: Shape) -> Shape:
        return _trial(self, inputs).shape

    def weight_rule(self, inputs: Sequence[Shape]) -> tuple[Weight, ...]:
        return _trial(self, tuple(inputs)).weights

    def cost_rule(self, inputs: Sequence[Shape], out: Shape) -> int:
        return _trial(self, tuple(inputs)).macs

    def uncounted(self, inputs: Sequence[Shape]) -> tuple[str, ...]:
        return _trial(self, tuple(inputs)).uncounted

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        """Those that change when the free axes of its inputs grow."""
        out = self.output_shape(*inputs)
        sizes = [{size} for size in out]
        takes_memory = _trial(self, tuple(inputs)).device != "meta"
        for shapes in at_other_sizes(inputs, free):
            if takes_memory and max(map(prod, shapes)) > _MOST_VALUES:
                continue
            with suppress(Fault):
                for seen, size in zip(sizes, self.output_shape(*shapes), strict=False):
                    seen.add(size)
        changes = tuple(int(len(seen) > 1) for seen in sizes)
        return tuple(map(bool, Type.of_stored(changes, self._layout(inputs[0], out)).shape))

    def to_torch(self, site: TorchSite) -> Module:
        return Module(_factory(self.keyword, self.module_class), **self.arguments)

    def decomposed(self, inputs: Sequence[Type], weights: Mapping[str, Any]) -> Any:
        import torch

        with torch.random.fork_rng(devices=[]):
            module = self.module_class(**self.arguments)
            module.load_state_dict({name: torch.tensor(x.read()) for name, x in weights.items()})
            return type(self).importer(module, inputs)


def wrap(keyword: str, module_class: type, importer: Importer) -> type[Wrapped]:
    """Register an operator for a subclass of `nn.Module`."""
    from torch import nn

    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        what = module_class.__name__ if isinstance(module_class, type) else "an instance"
        raise TypeError(f"`{keyword}` needs a subclass of `nn.Module`, not {what}")
    parameters = [*_settable(module_class)]
    required = [each.name for each in parameters if each.default is each.empty]
    width = next((name for name in required if name in _CHANNELS), None)
    fields: Any = {_attribute(each.name): _field(each, each.name == width) for each in parameters}
    summary = inspect.cleandoc(module_class.__doc__ or f"`{module_class.__name__}`").split("\n\n")[
        0
    ]
    op: type[Wrapped] = create_model(
        module_class.__name__,
        __base__=Wrapped,
        __module__=module_class.__module__,
        __doc__=summary,
        **fields,
    )
    op.keyword, op.module_class, op.importer = keyword, module_class, importer
    op.width_field, op.arity = width, _arity(module_class)
    others = [name for name in (*required, *(each.name for each in parameters)) if name != width]
    op.main_field = next(iter(others), "from" if op.arity[0] > 1 else None)
    return register(op)


def registered_class(keyword: str) -> type:
    """Generated source and pickles name this function, for classes that can't be imported."""
    op = operators().get(keyword)
    if op is None or not issubclass(op, Wrapped):
        raise LookupError(f'call `archspec.register_module("{keyword}", ...)` first')
    return op.module_class


# Fields from the constructor's signature


def _settable(module_class: Any) -> Iterator[inspect.Parameter]:
    """The constructor's parameters that a spec can give. Any other needs a default."""
    try:
        signature = inspect.signature(module_class.__init__, eval_str=True)
    except (NameError, AttributeError, TypeError):  # Names that only a type checker sees.
        signature = inspect.signature(module_class.__init__)
    for each in [*signature.parameters.values()][1:]:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name in ("device", "dtype"):
            continue
        is_named = each.kind != each.POSITIONAL_ONLY and each.name not in COMMON_FIELDS
        if is_named and (each.default is each.empty or _is_plain(each.default)):
            yield each
        elif each.default is each.empty:
            raise ValueError(
                f"a spec can't give `{each.name}` to {module_class.__name__}; give that parameter "
                "a default or another name"
            )


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) in (tuple, list) else type(value) in _SCALARS  # type: ignore[call-overload]


def _attribute(name: str) -> str:
    """The field's name in Python, where the constructor's word is one that operators use."""
    is_taken = hasattr(Wrapped, name) or name in Wrapped.__class_vars__ or name.startswith("_")
    return f"argument_{name}" if is_taken else name


def _field(parameter: inspect.Parameter, is_width: bool) -> tuple[Any, Any]:
    if is_width:
        return Count | None, Field(None, description="By default the channels of its input.")
    default = ... if parameter.default is parameter.empty else parameter.default
    default = tuple(default) if isinstance(default, list) else default
    annotation = parameter.annotation if _is_simple(parameter.annotation) else _Anything
    return annotation, Field(default, alias=parameter.name, description="Passed to the module.")


def _is_simple(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_simple, get_args(annotation)))
    is_choice = get_origin(annotation) is Literal and _is_plain(get_args(annotation))
    return is_choice or annotation in _SCALARS


def _arity(module_class: Any) -> tuple[int, int | None]:
    _, *parameters = inspect.signature(module_class.forward).parameters.values()
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    least = max(sum(each.default is each.empty for each in positional), 1)
    is_open = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return least, None if is_open else max(len(positional), 1)


# Rules from a run


@lru_cache(maxsize=1024)
def _trial(op: Wrapped, inputs: tuple[Shape, ...]) -> MetaRun:
    try:
        try:
            return _run(op, inputs, "meta")
        except (NotImplementedError, RuntimeError, TypeError) as error:
            if "meta" not in str(error).lower():
                raise
        return _run(op, inputs, "cpu")  # It reads a tensor's values, which only real ones have.
    except Fault:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        given = " and ".join(map(show, inputs))
        raise Fault(
            "shape-mismatch", f"{op.module_class.__name__} fails on {given}: {reason}"
        ) from None


def _run(op: Wrapped, inputs: Sequence[Shape], device: str) -> MetaRun:
    import torch

    from archspec.ops.mac_counter import run_counted

    name, dtypes = op.module_class.__name__, op._input_dtypes or ("float",) * len(inputs)
    with torch.random.fork_rng(devices=[]), torch.device(device):
        try:
            module = op.module_class(**op.arguments).eval()
        except (AssertionError, ValueError) as error:
            raise Fault("bad-value", f"{name} refuses its arguments: {error}") from None
        if any(map(torch.nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            raise Fault("bad-value", f"{name} is lazy; give it its sizes, as with `$in`")
        kinds = [torch.int64 if each == "int" else torch.float32 for each in dtypes]
        tensors = [
            torch.zeros(_BATCH, *x, dtype=kind) for x, kind in zip(inputs, kinds, strict=True)
        ]
        result, cost = run_counted(module, tensors)
    if not isinstance(result, torch.Tensor):
        raise Fault("bad-value", f"{name} must return one tensor, not a {type(result).__name__}")
    if result.shape[:1] != (_BATCH,) or not result.numel() or result.ndim > MAX_AXES + 1:
        message = f"{name} must keep the batch as its first axis, with 0 to {MAX_AXES} more"
        raise Fault("shape-mismatch", f"{message}; for {_BATCH} samples it gives {[*result.shape]}")
    dtype: DType = "float" if result.is_floating_point() else "int"
    weights = tuple(_weights(op, module))
    shape, macs = tuple(result.shape[1:]), cost.macs // _BATCH
    return MetaRun(shape, dtype, weights, macs, cost.uncounted, device)


def _weights(op: Wrapped, module: Any) -> Iterator[Weight]:
    learned = dict(module.named_parameters())
    for name, tensor in module.state_dict().items():
        stored = "statistic" if tensor.is_floating_point() else "counter"
        role: Any = "parameter" if name in learned else stored
        yield Weight(name, tuple(tensor.shape), Draw("own", 0, _Initial(op, name)), role)


@dataclass(frozen=True)
class _Initial:
    """One tensor of a module, as the module itself starts it from a seed."""

    op: Wrapped
    name: str

    def __call__(self, seed: int) -> Any:
        return _initial_state(self.op, seed)[self.name].numpy()


@lru_cache(maxsize=1)
def _initial_state(op: Wrapped, seed: int) -> Any:
    import torch

    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        return op.module_class(**op.arguments).state_dict()


def _factory(keyword: str, module_class: type) -> Helper:
    """A function that makes the module. It looks the class up when it runs, so that one which is
    defined again, as in a notebook, takes effect."""
    home, name = module_class.__module__, module_class.__name__
    if not (getattr(sys.modules.get(home), name, None) is module_class and name.isidentifier()):
        home, name, call = __name__, registered_class.__name__, f'registered_class("{keyword}")'
    elif not all(word.isidentifier() for word in home.split(".")):  # As in `my-layers.py`
        home, name, call = "importlib", "import_module", f"import_module({home!r}).{name}"
    else:
        call = name
    return Helper(f"""
        def make_{keyword}(**arguments) -> nn.Module:
            from {home} import {name}

            return {call}(**arguments)
    """)
