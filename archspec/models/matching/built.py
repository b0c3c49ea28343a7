"""A built module knows its spec, and whether Python code has changed it since.

It carries its record, and a snapshot of how each submodule was built. Its `state_dict` passes the
record on, and `load_state_dict` checks one. Pickles name the two hooks, so they keep their place.
"""

import logging
from collections.abc import Container, Iterator, Mapping
from copy import copy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.models.matching.by_record import layers_under, pairs_by_path, unchecked
from archspec.models.matching.changes import Changes
from archspec.models.matching.drawn import (
    drawn_after_loading,
    drawn_now,
    scored_weights,
    watch_replacements,
)
from archspec.models.matching.history import samples_seen
from archspec.models.matching.report import Difference
from archspec.models.matching.scaling import lacked_scaling
from archspec.models.matching.target import Target
from archspec.support.torch_private import PrivateNameMissing, forward_hook_count, uncompiled
from archspec.weights.drawn import Drawn
from archspec.weights.record import MODULE_ATTRIBUTE, RECORD_KEY, Record

_AS_BUILT = "_archspec_as_built"
_TRAINING_ONLY = {"training", "momentum"}
"""Attributes that change nothing in eval mode."""
_DROPOUTS = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d
_WRAPPERS = "DataParallel", "DistributedDataParallel", "AveragedModel"
"""torch's modules that compute just what their child `module` does."""


def attach_record(module: nn.Module, record: Record) -> None:
    """Give a module that was just built its record, and the hooks that keep it."""
    scored = {} if record.is_optimized else scored_weights(module, record.training)
    vars(module)[MODULE_ATTRIBUTE] = record._replace(scored=scored).to_json()
    vars(module)[_AS_BUILT] = {} if record.is_optimized else _as_built(module)
    watch_replacements(module)
    module.register_state_dict_post_hook(write_record)  # type: ignore[no-untyped-call]
    module.register_load_state_dict_pre_hook(check_record)  # type: ignore[no-untyped-call]


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside `DataParallel`, `torch.compile` and the like."""
    kind = type(module)
    if not kind.__module__.startswith("torch.") or _hooks(module):
        return module
    inner = module.get_submodule("module") if kind.__name__ in _WRAPPERS else uncompiled(module)
    return module if inner is module else unwrapped(inner)


def record_of(module: nn.Module) -> Record | None:
    """The record of a module that archspec built, with what has been changed in it since."""
    if MODULE_ATTRIBUTE not in vars(module):
        return None
    forward_hook_count(module)  # It raises if hooks can't be seen, as then no module is sure.
    record = _current_record(module)
    edited = dict.fromkeys([*record.edited, *_with_other_constants(module)])
    return record._replace(edited=tuple(edited))


def write_record(module: nn.Module, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """The hook of `state_dict`: it puts the record into the metadata."""
    metadata[RECORD_KEY] = _current_record(module).to_json()


def check_record(
    module: nn.Module,
    state: Any,
    prefix: str,
    metadata: Mapping[str, Any],
    strict: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    """The hook of `load_state_dict`: it compares the state's record with the module's own.

    torch always says `strict` here. A difference is reported among the unexpected keys, since
    that is what `strict=False` then lets pass.
    """
    ours, theirs = _current_record(module), _readable_record(metadata)
    if theirs and ours.is_optimized != theirs.is_optimized:
        errors.append(
            "a module built with `optimize=True` has fused weights, so it and a plain one "
            "can't load each other's; use `archspec.build(spec, weights=plain, optimize=True)`"
        )
        return
    change = None
    if theirs:
        edited = list(dict.fromkeys([*theirs.edited, *ours.edited]))
        change = _first_change(theirs, ours, edited)
        if change and (lack := _lack_of_scaling(theirs, ours, edited)):
            unexpected.append(lack)
            logging.getLogger("archspec").warning("load_state_dict: %s", lack)
        elif change:
            unexpected.append(
                f"the weights of another network: {change}; strict=False lets that pass"
            )
        for note in unchecked(edited, hooked=()):
            logging.getLogger("archspec").warning("load_state_dict: %s", note)
    drawn = theirs.drawn if theirs else None
    if not ours.is_optimized:
        given = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        drawn = drawn_after_loading(module, ours.drawn, given, drawn)
    training = theirs.training if theirs else None
    if change:
        training = samples_seen([training])
    _note(module, drawn=drawn, training=training, scored=theirs.scored if theirs else {})


def note_new_weights(
    module: nn.Module, drawn: Drawn | None, training: Mapping[str, object] | None
) -> None:
    """Put what is known of a module's new weights into its record."""
    _note(module, drawn=drawn, training=training, scored=scored_weights(module, training))


def _note(module: nn.Module, **fields: Any) -> None:
    record = Record.from_json(vars(module)[MODULE_ATTRIBUTE], "the module")
    vars(module)[MODULE_ATTRIBUTE] = record._replace(**fields).to_json()
    watch_replacements(module)  # `drawn` covers those so far.


def _current_record(module: nn.Module) -> Record:
    """The module's record, as far as it can be brought up to date without reading any tensor.

    Tracers call `state_dict` too, with tensors that have no values.
    """
    record = Record.from_json(vars(module)[MODULE_ATTRIBUTE], "the module")
    parts = dict(module.named_modules(remove_duplicate=False))
    edited, hooked = [], []
    for path, (structure, settings, _) in vars(module)[_AS_BUILT].items():
        *code, hooks = structure
        part = parts.get(path)
        if part is None or _code(part) != tuple(code) or not _has(vars(part), settings):
            edited.append(path)
        elif _hooks(part) != hooks:
            hooked.append(path)
    drawn = drawn_now(module, record.drawn)
    return record._replace(edited=tuple(edited), hooked=tuple(hooked), drawn=drawn)


def _readable_record(metadata: Mapping[str, Any]) -> Record | None:
    """A `state_dict`'s record. One that is damaged or too new doesn't keep it from loading."""
    if RECORD_KEY not in metadata:
        return None
    try:
        return Record.from_json(metadata[RECORD_KEY], "the state_dict")
    except ArchspecError:
        return None


def _first_change(theirs: Record, ours: Record, edited: list[str]) -> Difference | None:
    """The first difference between two recorded networks, outside the `edited` layers."""
    if theirs.has_same_spec(ours):
        return None
    try:
        old, new = theirs.draft().graph, ours.draft().graph
    except ArchspecError:
        return None
    if not (old and new):
        return None
    pairs = pairs_by_path(old, new)  # That is how torch will load them.
    unknown = layers_under(old, edited) | layers_under(new, edited)
    return next(iter(Changes(old, new, pairs, unknown).listed()), None)


def _lack_of_scaling(theirs: Record, ours: Record, edited: list[str]) -> str | None:
    """What to say if their network has scaling layers from `train`, and ours doesn't."""
    old, new = theirs.draft().graph, ours.draft().graph
    layers = lacked_scaling(theirs, Target(old), new) if old and new else []
    names = [f"`{layer.node.path}`" for layer in layers if layer.node.path not in edited]
    if not names:
        return None
    return (
        f"the weights need {' and '.join(names)}, which training added to their network and a "
        "built module can't get; use `archspec.build(spec, weights=...)` in place of this call"
    )


def _as_built(module: nn.Module) -> dict[str, Any]:
    """For each submodule its code and count of hooks, its settings and its constants.

    Pickles hold this, so it is plain data and keeps its form.
    """
    keys = module.state_dict(keep_vars=True).keys()
    return {
        path: ((*_code(part), _hooks(part)), _settings(part), _constants(part, path, keys))
        for path, part in module.named_modules(remove_duplicate=False)
    }


def _code(part: nn.Module) -> tuple[object, ...]:
    """What decides which code runs."""
    children: tuple[str, ...] = ()
    if isinstance(part, nn.Sequential | nn.ModuleList):
        paths = (path for path, _ in part.named_modules(remove_duplicate=False))
        children = tuple(path for path in paths if path and "." not in path)
    kind: type = type(part)
    is_patched = not _methods(kind).isdisjoint(vars(part))
    return kind.__module__, kind.__name__, children, is_patched


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))


def _hooks(part: nn.Module) -> int:
    """How many forward hooks a submodule has. Building doesn't depend on knowing that."""
    try:
        return forward_hook_count(part)
    except PrivateNameMissing:
        return 0


def _settings(part: nn.Module) -> dict[str, Any]:
    """The attributes that bear on what a submodule computes in eval mode."""
    if isinstance(part, _DROPOUTS):
        return {}
    return {
        name: copy(value) if type(value) is list else value
        for name, value in vars(part).items()
        if name[0] != "_" and name not in _TRAINING_ONLY and not isinstance(value, Tensor)
    }


def _constants(part: nn.Module, path: str, keys: Container[str]) -> dict[str, Tensor]:
    """Copies of a submodule's tensors that aren't among the `keys` of the `state_dict`."""
    prefix = f"{path}." if path else ""
    buffers = part.named_buffers(recurse=False)
    held = {name: tensor for name, tensor in buffers if prefix + name not in keys}
    if not _hooks(part):  # A hook may set its own at every call.
        held |= {name: value for name, value in vars(part).items() if name[0] != "_"}
    return {name: each.detach().clone() for name, each in held.items() if isinstance(each, Tensor)}


def _has(attributes: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Whether the settings are unchanged. An added attribute doesn't count: no layer reads it."""
    for name, value in settings.items():
        now = attributes.get(name, ...)
        if now is not value and (now != value) is not False:
            return False
    return True


def _with_other_constants(module: nn.Module) -> Iterator[str]:
    """The paths of the submodules whose constants have got other values."""
    parts = dict(module.named_modules(remove_duplicate=False))
    for path, (_, _, constants) in vars(module)[_AS_BUILT].items():
        for name, built in constants.items():
            now = getattr(parts.get(path), name, None)
            if not isinstance(now, Tensor) or not (
                built.is_meta or now.is_meta or _is_rounded(now, built)
            ):
                yield path


def _is_rounded(now: Tensor, built: Tensor) -> bool:
    """Whether `now` is `built`, perhaps after a time in half precision."""
    now, built = now.cpu(), built.cpu()
    kinds = built.dtype, torch.float16, torch.bfloat16
    return any(torch.equal(now, built.to(kind).to(now.dtype)) for kind in kinds)
