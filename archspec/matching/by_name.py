"""Fitting named tensors to a graph's weights."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from archspec.diagnostics.errors import WeightsError
from archspec.matching.report import Loaded, Misfit
from archspec.matching.target import Target
from archspec.ops.base import Weight
from archspec.weights.tensors import Tensor, Tensors

_WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_OUTER = re.compile(r"(?:module|model|net)\.")


def match_by_name(target: Target, given: Tensors) -> Loaded:
    """The given names may start with the target's scope, or lack it."""
    wanted = target.weights
    names = _unwrapped(given, wanted, target.prefix)
    loaded = Loaded()
    for key, weight in wanted.items():
        tensor = given.get(names.pop(key, ""))
        if tensor and tensor.shape == weight.shape:
            loaded.tensors[key] = tensor if weight.role == "counter" else _real(key, tensor)
        elif weight.role == "counter":
            continue
        elif tensor:
            loaded.misfits.append(Misfit(key, tensor.shape, weight.shape))
        else:
            loaded.missing.append(key)
    for node in target.nodes:  # PyTorch stores a module that is registered twice under both names.
        for key, weight in node.weights.items() if node.owner else ():
            alias, tensor = f"{node.path}.{weight.name}", loaded.tensors.get(key)
            if (
                tensor
                and alias in names
                and np.array_equal(given[names[alias]].read(), tensor.read())
            ):
                del names[alias]
    # A checkpoint of the whole network can fill one scope; the other scopes' tensors aren't extra.
    others = target.graph.weights.keys() if target.scope else set[str]()
    loaded.unused += [
        name
        for key, name in names.items()
        if not name.endswith("num_batches_tracked") and key not in others
    ]
    return loaded


def _real(key: str, tensor: Tensor) -> Tensor:
    def read() -> np.ndarray:
        array = tensor.read()
        if array.dtype.kind in "iubc":
            raise WeightsError(f"`{key}` is {array.dtype}; quantised weights can't be loaded")
        return array

    return Tensor(tensor.shape, read)


def _unwrapped(given: Tensors, wanted: Mapping[str, Weight], prefix: str) -> dict[str, str]:
    """The given names by our keys, without what `DataParallel`, `torch.compile` and trainers put
    before them. A layer can really be called `module`, so the reading that fits most wins."""
    readings = [{_WRAPPER.sub("", name): name for name in given}]
    while outer := Counter(m[0] for key in readings[-1] if (m := _OUTER.match(key))):
        word = outer.most_common(1)[0][0]
        readings.append({key.removeprefix(word): name for key, name in readings[-1].items()})
    candidates = [{prefix + key: name for key, name in each.items()} for each in readings]
    best = max(candidates + readings, key=lambda names: len(names.keys() & wanted.keys()))
    return best if len(best) == len(given) else {name: name for name in given}
