"""The Python functions, in a process that has done its imports."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import archspec
from benchmarks import peers
from benchmarks.rows import Row, compared, race

_NETWORKS = ("mobilenet_v3_small", "resnet50", "densenet121")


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


def import_model(networks: Sequence[str] = (*_NETWORKS, "vit_tiny")) -> Iterator[Row]:
    for name in networks:
        model, image = peers.library_model(name).eval(), peers.images(name)
        with TemporaryDirectory() as folder, chdir(folder):
            shape = list(image.shape[1:])
            ours = partial(archspec.import_model, model, "ours.yaml", input=shape, force=True)
            theirs = partial(peers.export_model, model, image, Path("peer.onnx"))
            yield compared("`import_model`", name, *race(ours, theirs, 2))


def build(networks: Sequence[str] = _NETWORKS) -> Iterator[Row]:
    def loaded_library_model(name: str, weights: Any) -> object:
        return peers.library_model(name).load_state_dict(weights)

    for name in networks:
        seconds = race(partial(archspec.build, name), partial(peers.library_model, name), 2)
        yield compared("`build`", name, *seconds)
    for name in networks:
        ours = partial(archspec.build, name, weights=archspec.build(name).state_dict())
        theirs = partial(loaded_library_model, name, peers.library_model(name).state_dict())
        yield compared("`build` with weights", name, *race(ours, theirs, 2))
