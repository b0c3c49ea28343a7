"""The Python functions, in a process that has done its imports."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import archspec
from archspec.support.timing import take_turns
from benchmarks import peers
from benchmarks.rows import Row, compared

_NETWORKS = ("mobilenet_v3_small", "resnet50", "densenet121")


def race(ours: Callable[[], object], theirs: Callable[[], object], seconds: float) -> list[float]:
    """The two median times."""
    times = take_turns({"ours": ours, "theirs": theirs}, seconds)
    return [median(each) for each in times.values()]


def load(networks: Sequence[str] = _NETWORKS) -> Iterator[Row]:
    def costs(name: str) -> object:
        network = archspec.load(name)
        return network.params, network.macs, network.layers

    for name in networks:
        seconds = race(partial(costs, name), partial(peers.check, name), 2)
        yield compared("`load` with costs", name, *seconds)


def export_onnx(networks: Sequence[str] = ("resnet50",)) -> Iterator[Row]:
    for name in networks:
        with TemporaryDirectory() as folder, chdir(folder):
            ours = partial(archspec.export_onnx, name, "ours.onnx")
            yield compared("`export_onnx`", name, *race(ours, partial(peers.export, name), 2))


def build(networks: Sequence[str] = _NETWORKS) -> Iterator[Row]:
    def loaded_twin(name: str, weights: Any) -> object:
        return peers.twin(name).load_state_dict(weights)

    for name in networks:
        seconds = race(partial(archspec.build, name), partial(peers.twin, name), 2)
        yield compared("`build`", name, *seconds)
    for name in networks:
        ours = partial(archspec.build, name, weights=archspec.build(name).state_dict())
        theirs = partial(loaded_twin, name, peers.twin(name).state_dict())
        yield compared("`build` with weights", name, *race(ours, theirs, 2))
