"""The whole way to a small file: fine-tune, prune, distil and quantise.

python -m benchmarks.shrinking photos/     # class folders in photos/train/ and photos/test/

Each step's model is exported, scored on test/, and timed in ONNX Runtime beside the first.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import archspec
from archspec.backends.onnx.inference.sessions import settings_for
from archspec.backends.onnx.runtime import onnxruntime
from archspec.runtime.profiling.runners import Run, session_run
from benchmarks.rows import clock, duration, race, times

_COLUMNS = "step", "MACs", "file", "test accuracy", "latency", "speed-up", "the step took"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shrinking", description=__doc__)
    parser.add_argument("data", type=Path, help="has train/ and test/")
    parser.add_argument("--spec", default="resnet18")
    parser.add_argument("--weights", default="timm:resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=3, help="of fine-tuning, and of distilling")
    parser.add_argument("--max-macs", default="50%")
    arguments = parser.parse_args()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    with TemporaryDirectory() as folder:
        first, start = None, clock()
        for step, file in _steps(arguments, Path(folder)):
            seconds, first = clock() - start, first or file
            accuracy = archspec.evaluate(file, arguments.data).metrics["accuracy"]
            network = archspec.load(first if step == "fine-tune" else Path(folder, "small.yaml"))
            sample = torch.randn(1, 3, arguments.size, arguments.size)
            new, old = race(_run(file, sample), _run(first, sample), 3)
            sizes = f"{network.macs / 1e6:.0f}M", f"{file.stat().st_size / 1e6:.1f} MB"
            speed = duration(new), times(old / new), duration(seconds)
            print(f"| {' | '.join([step, *sizes, f'{accuracy:.1%}', *speed])} |", flush=True)
            start = clock()


def _steps(arguments: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Path]]:
    """Each step's name and its ONNX file, as soon as it is made."""
    data, epochs = arguments.data, arguments.epochs
    best, small, taught = (folder / f"{name}.safetensors" for name in ("best", "small", "taught"))
    shape = [3, arguments.size, arguments.size]
    archspec.train(
        arguments.spec, data, best, input=shape, weights=arguments.weights, epochs=epochs
    )
    yield "fine-tune", archspec.export_onnx(best, folder / "best.onnx")
    archspec.prune(best, folder / "small.yaml", max_macs=arguments.max_macs, data=data)
    yield "prune", archspec.export_onnx(small, folder / "small.onnx")
    archspec.train(small, data, taught, teacher=best, epochs=epochs)
    yield "distil", archspec.export_onnx(taught, folder / "taught.onnx")
    int8 = archspec.export_onnx(
        taught, folder / "int8.onnx", dtype="int8", calibrate=data / "train"
    )
    yield "quantise", int8


def _run(file: Path, sample: torch.Tensor) -> Run:
    settings = settings_for(torch.get_num_threads())
    return session_run(onnxruntime.InferenceSession(file, settings), [sample])


if __name__ == "__main__":
    main()
