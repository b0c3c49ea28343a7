"""The private names of PyTorch that archspec uses, each with its reason.

PyTorch may rename any of them in a release. So they are used nowhere else, and each is looked up
only when its feature is: losing one raises `PrivateNameMissing` there, and costs nothing else.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from archspec.diagnostics.errors import ArchspecError

if TYPE_CHECKING:
    from torch import Tensor, nn

_OPTIMIZING = "`build(optimize=True)`"


class PrivateNameMissing(ArchspecError):
    """The installed PyTorch lacks a private name that one feature needs."""

    def __init__(self, name: str, feature: str) -> None:
        version = import_module("torch").__version__
        super().__init__(
            f"{feature} needs `{name}`, which PyTorch {version} doesn't have; "
            "install a newer archspec or an older PyTorch"
        )


def dispatch_mode_class() -> Any:
    """`TorchDispatchMode`, the only way to see the operators that a TorchScript function runs.
    PyTorch documents it, but in a private module."""
    feature = "importing a module that calls TorchScript"
    return _global("torch.utils._python_dispatch", "TorchDispatchMode", feature)


def forward_hook_count(module: "nn.Module") -> int:
    """How many hooks run around a module's `forward`. Any may change what it computes, and no
    public call lists them."""
    feature = "taking a built module as a model or as weights"
    tables = (_attribute(module, x, feature) for x in ("_forward_hooks", "_forward_pre_hooks"))
    return sum(map(len, tables))


def operator_schema(overload: object) -> Any:
    """The names, types and defaults of an ATen operator's arguments, which no public call gives."""
    return _attribute(overload, "_schema", "importing a PyTorch module")


def register_named_tuple(kind: type, name: str) -> None:
    """Let `torch.export.save` store a named tuple. It refuses one that isn't registered, and the
    public `register_dataclass` takes no tuples."""
    feature = "`torch.export.save` of a network with several outputs"
    _global("torch.utils._pytree", "_register_namedtuple", feature)(kind, serialized_type_name=name)


def uncompiled(module: "nn.Module") -> "nn.Module":
    """The module inside what `torch.compile` returned, or else the module itself. The wrapper has
    no public accessor. If the name is lost, a compiled module is read through its wrapper."""
    return getattr(module, "_orig_mod", module)


def state_metadata(state: Mapping[Any, Any]) -> object:
    """What modules added to their `state_dict`, by path. PyTorch gives it to hooks, but to nobody
    who only has the mapping. If the name is lost, such weights are matched without their record."""
    return getattr(state, "__dict__", {}).get("_metadata")


def without_tensors_or_children(state: Mapping[str, Any]) -> dict[str, Any]:
    """A pickled module's state, emptied of those. The keys are fixed by pickles that exist."""
    tables: dict[str, Any] = {"_modules": {}, "_parameters": {}, "_buffers": {}}
    return {**state, **tables, "_non_persistent_buffers_set": set()}


def convert_tensors(module: "nn.Module", convert: Callable[["Tensor"], "Tensor"]) -> None:
    """Apply the conversion that `HiddenWeights` is handed. `to` takes no function."""
    _attribute(module, "_apply", _OPTIMIZING)(convert)


class HiddenWeights:
    """A base, before `nn.Module`, for a module whose weights are not its parameters.

    For `to`, `state_dict` and `load_state_dict`, PyTorch calls a private method on each module of a
    tree. No hook tells a child of its parent's `to`, and a hook can't take the place of the other
    two. This class overrides the three, and calls methods of our own.
    """

    def _convert(self, convert: Callable[["Tensor"], "Tensor"]) -> None:
        raise NotImplementedError

    def _save(self, state: dict[str, Any], prefix: str) -> None:
        raise NotImplementedError

    def _check(self, state: Mapping[str, Any], prefix: str) -> None:
        """Raise for weights that mustn't be loaded. The module's load hooks run after this."""
        raise NotImplementedError

    def _load(
        self, state: Mapping[str, Any], prefix: str, *, assign: bool
    ) -> tuple[list[str], list[str]]:
        """The missing and the unexpected keys, without the prefix. May raise `RuntimeError`."""
        raise NotImplementedError

    @staticmethod
    def require_support() -> None:
        """An override of a method that PyTorch no longer calls would fail in silence."""
        for name in "_apply", "_save_to_state_dict", "_load_from_state_dict":
            _attribute(import_module("torch.nn").Module(), name, _OPTIMIZING)

    def _apply(self, fn: Callable[["Tensor"], "Tensor"], recurse: bool = True) -> Self:
        self._convert(fn)
        return self

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._save(state, prefix)

    def _load_from_state_dict(
        self,
        state: Mapping[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        self._check(state, prefix)
        # This only runs the hooks. If it were strict, it would find all the keys unexpected.
        earlier_errors = len(errors)
        super()._load_from_state_dict(state, prefix, metadata, False, missing, unexpected, errors)  # type: ignore[misc]
        if len(errors) > earlier_errors:
            return
        try:
            keys = self._load(state, prefix, assign=metadata.get("assign_to_params_buffers", False))
        except RuntimeError as error:
            errors.append(str(error))
            return
        missing.extend(prefix + key for key in keys[0])
        unexpected.extend(prefix + key for key in keys[1])


def _global(module: str, name: str, feature: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise PrivateNameMissing(f"{module}.{name}", feature) from None


def _attribute(owner: object, name: str, feature: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise PrivateNameMissing(f"{type(owner).__name__}.{name}", feature) from None
