"""Time to accuracy: `archspec train` beside the usual script, with the same network.

python -m benchmarks.accuracy photos/             # class folders in photos/train/ and photos/test/
python -m benchmarks.accuracy photos/ --spec resnet18 --size 64 --weights timm:resnet18.a1_in1k
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import archspec
from benchmarks.processes import measure
from benchmarks.rows import duration, times

_HERE = Path(__file__).parent
_SCRIPTS_RATES = {"scratch": 3e-3, "fine-tuning": 1e-3}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="has train/ and test/, and perhaps val/")
    parser.add_argument("--spec", default=str(_HERE / "seven_convs.yaml"))
    parser.add_argument("--weights", help="for fine-tuning")
    parser.add_argument("--channels", type=int, default=3)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--shorter", type=int, nargs="*", default=[4, 5, 6], metavar="EPOCHS")
    arguments = parser.parse_args()
    arguments.data = arguments.data.resolve()
    if Path(arguments.spec).is_file():
        arguments.spec = Path(arguments.spec).resolve()
    with TemporaryDirectory() as folder:
        print("| run | epochs | test accuracy | process | speed |\n|---|---|---|---|---|")
        wanted, seconds = _script(arguments, Path(folder))
        print(f"| script | {arguments.epochs} | {wanted:.1%} | {duration(seconds)} | |", flush=True)
        for epochs in arguments.epochs, *arguments.shorter:
            got, own = _ours(arguments, epochs, Path(folder))
            cells = "`train`", epochs, f"{got:.1%}", duration(own), times(seconds / own)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            if epochs < arguments.epochs and got >= wanted:
                break


def _script(arguments: argparse.Namespace, folder: Path) -> tuple[float, float]:
    """Its test accuracy, and its time up to the saved weights."""
    classes = sum(each.is_dir() for each in (arguments.data / "train").iterdir())
    shape = [arguments.channels, arguments.size, arguments.size]
    options = {"params": {"classes": classes}, "input": shape}
    torch.manual_seed(0)
    model = archspec.build(arguments.spec, weights=arguments.weights, partial=True, **options)
    torch.save(dict(model.state_dict()), folder / "start.pt")
    export = ["--set", f"classes={classes}", "--export", "torch", "-o", "net.py"]
    measure(["-m", "archspec", "build", *_network(arguments), *export], folder)
    rate = _SCRIPTS_RATES["fine-tuning" if arguments.weights else "scratch"]
    settings = arguments.data, arguments.channels, arguments.size, arguments.epochs, rate
    usage = measure(
        [str(_HERE / "usual_script.py"), "net.py", "start.pt", *map(str, settings)], folder
    )
    seconds = next(time for time, line in usage.lines if line.startswith("trained"))
    return float(usage.lines[-1][1].split()[-1]), seconds


def _ours(arguments: argparse.Namespace, epochs: int, folder: Path) -> tuple[float, float]:
    options = ["--data", str(arguments.data), "--epochs", str(epochs), "--force"]
    if arguments.weights:
        options += ["--weights", arguments.weights]
    usage = measure(["-m", "archspec", "train", *_network(arguments), *options], folder)
    score = archspec.evaluate(folder / "best.safetensors", arguments.data)
    return score.metrics["accuracy"], usage.seconds


def _network(arguments: argparse.Namespace) -> list[str]:
    return [
        str(arguments.spec),
        "--input",
        f"{arguments.channels}x{arguments.size}x{arguments.size}",
    ]


if __name__ == "__main__":
    main()
