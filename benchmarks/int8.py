"""The error of int8 files on unseen pictures: `--dtype int8` beside NNCF's defaults.

python -m benchmarks.int8 photos/ timm:resnet18.a1_in1k    # pictures in photos/train/ and test/

Both get the same 256 pictures and the same float32 file. An error is the root mean square of the
outputs' change, over their standard deviation from picture to picture. It needs no labels.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch

import archspec
from archspec.backends.onnx.inference.sessions import settings_for
from archspec.backends.onnx.runtime import onnxruntime
from benchmarks.pictures import prepared
from benchmarks.rows import clock, duration, race, times

_SAMPLES = 256
_COLUMNS = "model", "file", "error", "same best class", "size", "speed", "time to make"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.int8", description=__doc__)
    parser.add_argument("data", type=Path, help="has train/ and test/")
    parser.add_argument("models", nargs="+", help="classifiers with weights")
    arguments = parser.parse_args()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for model in arguments.models:
        with TemporaryDirectory() as folder:
            for cells in _rows(model, arguments.data, Path(folder)):
                print(f"| {' | '.join(cells)} |", flush=True)


def _rows(model: str, data: Path, folder: Path) -> Iterator[list[str]]:
    network = archspec.load(model)
    seen, unseen = (prepared(network, data / part, _SAMPLES) for part in ("train", "test"))
    original = archspec.export_onnx(network, folder / "float32.onnx")
    reference = _session(original)
    wanted = _outputs(reference, unseen)
    makers = {
        "archspec": partial(archspec.export_onnx, network, dtype="int8", calibrate=seen),
        "NNCF": partial(_quantise_with_nncf, original, seen),
    }
    for name, make in makers.items():
        path, start = folder / f"{name}.onnx", clock()
        make(path)
        seconds, session = clock() - start, _session(path)
        got = _outputs(session, unseen)
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted - wanted.mean(0))
        same = np.mean(got.argmax(1) == wanted.argmax(1))
        size = path.stat().st_size / original.stat().st_size
        new, old = race(*(partial(_outputs, x, unseen[:1]) for x in (session, reference)), 2)
        figures = f"{error:.3f}", f"{same:.0%}", f"{size:.0%}", times(old / new), duration(seconds)
        yield [model, name, *figures]


def _quantise_with_nncf(original: Path, samples: np.ndarray, path: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # Or it would report its usage.
    import nncf

    nncf.disable_logging()
    model = onnx.load(original)
    feeds = nncf.Dataset([{model.graph.input[0].name: sample[None]} for sample in samples])
    onnx.save(nncf.quantize(model, feeds, subset_size=len(samples)), path)


def _session(path: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(path, settings_for(torch.get_num_threads()))


def _outputs(session: onnxruntime.InferenceSession, samples: np.ndarray) -> np.ndarray:
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in samples])


if __name__ == "__main__":
    main()
