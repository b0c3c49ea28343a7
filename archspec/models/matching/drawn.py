"""Keeping track of which of a built module's weights were drawn at random.

They are those that `build` wasn't given, and those of a new layer that Python code put in the place
of another, as in `model.fc = nn.Linear(512, 10)`. `weights/drawn.py` judges their fingerprints.
"""

from collections.abc import Collection, Mapping
from math import prod
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from archspec.ir.graph import Graph
from archspec.weights.drawn import Drawn, fingerprint, sample_of
from archspec.weights.origin import Training

if TYPE_CHECKING:
    from archspec.models.opening import LoadedModel

_REPLACEMENTS = "_archspec_replacements"
"""On each container of a built module: for each child that was replaced, its fingerprints."""
_PRECISIONS = torch.float32, torch.float16, torch.bfloat16
_HEADS = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def drawn_by_build(module: nn.Module, model: "LoadedModel") -> Drawn | None:
    """The weights that weren't learned, in a module that was just built from this model."""
    graph, origin = model.network.graph, model.training
    if origin == "trained":
        return None
    learned = model.tensors if model.report.origin == "trained" else {}
    weights = {key: each for node in graph.eval_nodes for key, each in node.weights.items()}
    drawn = [key for key in weights if key not in learned and weights[key].role != "counter"]
    # Running statistics change with any batch in training mode, which trains nothing.
    keys = [key for key in drawn if weights[key].role == "parameter"] or drawn
    state = module.state_dict()
    if any(state[key].is_meta for key in keys):
        return None
    head = tuple(key for key in head_keys(graph) if key in keys)
    return Drawn(origin, {key: _fingerprints(state[key]) for key in keys}, head)


def all_drawn(module: nn.Module, origin: Training) -> Drawn | None:
    """For a module whose parameters all just got values of this origin."""
    if origin == "trained":
        return None
    return Drawn(origin, {key: _fingerprints(each) for key, each in module.named_parameters()})


def scored_weights(module: nn.Module, training: object) -> dict[str, tuple[int, ...]]:
    """The fingerprints of a module's weights, if it has a `training` that holds only for these."""
    state = module.state_dict() if training else {}
    floats = (key for key, each in state.items() if each.is_floating_point() and not each.is_meta)
    return {key: _fingerprints(state[key]) for key in floats}


def watch_replacements(module: nn.Module) -> None:
    """From now on, take the fingerprints of the layers that are put into this module."""
    for part in module.modules():
        if any(True for _ in part.children()):
            vars(part)[_REPLACEMENTS] = {}


def drawn_now(module: nn.Module, drawn: Drawn | None) -> Drawn | None:
    """`drawn`, brought up to date with the layers that were replaced or frozen in Python."""
    inserted: dict[str, tuple[int, ...]] = {}
    for path, part in module.named_modules():
        for name, fingerprints in vars(part).get(_REPLACEMENTS, {}).items():
            prefix = f"{path}.{name}." if path else f"{name}."
            if drawn and drawn.fingerprints:
                drawn = drawn.without(key for key in drawn.fingerprints if key.startswith(prefix))
            inserted |= {prefix + key: each for key, each in fingerprints.items()}
    if inserted:
        earlier = drawn or Drawn("partly trained")
        drawn = Drawn(earlier.origin, {**earlier.fingerprints, **inserted}, tuple(inserted))
    if drawn and _is_held_fixed(module, drawn.head):
        return drawn._replace(head=())
    return drawn


def drawn_after_loading(
    module: nn.Module, ours: Drawn | None, given: Mapping[str, object], theirs: Drawn | None
) -> Drawn | None:
    """What is drawn once a module has loaded the `given` tensors, of which `theirs` are."""
    own: dict[str, Tensor] = dict(module.named_buffers(remove_duplicate=False))
    own |= module.named_parameters(remove_duplicate=False)
    loaded = {
        key: tensor
        for key, tensor in given.items()
        if key in own and isinstance(tensor, Tensor) and tensor.shape == own[key].shape
    }
    if ours and not _are_as_drawn(loaded, ours):
        ours = ours.without(loaded)
        ours = ours and ours._replace(origin="partly trained")
    theirs = theirs and theirs.without(theirs.fingerprints.keys() - loaded.keys())
    if theirs is None:
        return ours
    if ours is None:
        is_whole = all(key in loaded for key, _ in module.named_parameters())
        return theirs if is_whole else theirs._replace(origin="partly trained")
    return Drawn(
        theirs.origin if theirs.origin == ours.origin else "partly trained",
        {**ours.fingerprints, **theirs.fingerprints},
        ours.head or theirs.head,
    )


def _are_as_drawn(tensors: Mapping[str, Tensor], drawn: Drawn) -> bool:
    """Whether these are the drawn values themselves, as in a copy of the module's own state."""
    return all(
        not tensors[key].is_meta and _fingerprints(tensors[key])[0] in known
        for key, known in drawn.fingerprints.items()
        if key in tensors
    )


def _fingerprints(tensor: Tensor) -> tuple[int, ...]:
    sample = sample_of(tensor.detach()).cpu()
    return tuple(fingerprint(sample.to(each).float().numpy()) for each in _PRECISIONS)


def head_keys(graph: Graph) -> list[str]:
    """The keys of the last layers that learn before each output."""
    keys: list[str] = []
    reached = {output.node for output in graph.eval_outputs}
    for node in reversed(graph.eval_nodes):
        if node not in reached:
            continue
        if not node.frozen and any(each.role == "parameter" for each in node.weights.values()):
            keys += node.weights
        else:
            reached.update(node.inputs)
    return keys


def _is_held_fixed(module: nn.Module, head: Collection[str]) -> bool:
    """Whether training leaves the head out on purpose, so that its values say nothing."""
    learning = [key for key, each in module.named_parameters() if each.requires_grad]
    return bool(learning) and not any(key in head for key in learning)


def _note_replacement(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """torch calls this before it gives any module a child; it has no such hook for one module."""
    if _REPLACEMENTS not in vars(parent) or child is None:
        return
    if not (hasattr(parent, name) or isinstance(parent, nn.Sequential)):
        return  # `forward` doesn't use a further attribute.
    held = set(parent.parameters())
    fingerprints = {
        f"{path}.weight".removeprefix("."): _fingerprints(layer.weight)
        for path, layer in child.named_modules()
        if isinstance(layer, _HEADS) and _is_new(layer, held)
    }
    # A new dict, since shallow copies of a module share the old one.
    vars(parent)[_REPLACEMENTS] = {**vars(parent)[_REPLACEMENTS], name: fingerprints}


def _is_new(layer: nn.Module, held: Collection[Tensor]) -> bool:
    """Whether a layer's weight is as its constructor draws it: uniform within ±1/√fan-in."""
    weight = dict(layer.named_parameters(recurse=False)).get("weight")
    if weight is None or nn.parameter.is_lazy(weight) or weight.is_meta or not weight.numel():
        return False
    if weight in held or weight.grad is not None:
        return False
    bound = prod(weight.shape[1:]) ** -0.5
    largest = float(weight.detach().abs().max())
    return bound / 2 < largest <= float(torch.tensor(bound, dtype=weight.dtype))


register_module_module_registration_hook(_note_replacement)
