"""Time each command and its Python function, on a small network and on a large one.

python -m benchmarks.commands
"""

import shlex
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import archspec
from benchmarks import peers
from benchmarks.processes import measure
from benchmarks.rows import duration, progress

_NETWORKS = "cbam", "resnext50_32x4d"
_PICTURES_A_CLASS = 32
_MODEL = "best.safetensors"

Job = tuple[str, str, Callable[[], object] | None]
"""A row's title, the command, and the same in Python if there is a function for it."""


def jobs(name: str) -> list[Job]:
    """`train` comes before the jobs that read the model that it saves."""
    prune = partial(archspec.prune, _MODEL, "small.yaml", max_macs="50%", force=True)
    return [
        ("`check`, `load`", f"check {name}", partial(archspec.load, name)),
        ("`sizes`", f"sizes {name}", None),
        ("`diff`", f"diff {name} resnet18", None),
        ("`draw`, a page", f"draw {name} -o page.html --force", None),
        ("`build`", f"build {name}", partial(archspec.build, name)),
        (
            "`sweep`, 100 costs",
            f"sweep {name} --vary classes=1..100",
            partial(archspec.sweep, name, {"classes": "1..100"}),
        ),
        ("`inspect`, noise", f"inspect {name}", partial(archspec.inspect, name)),
        (
            "`train`, an epoch",
            f"train {name} --data data --epochs 1 --force",
            partial(archspec.train, name, "data", epochs=1, force=True),
        ),
        ("`eval`", f"eval {_MODEL} --data data", partial(archspec.evaluate, _MODEL, "data")),
        ("`run`, a picture", f"run {_MODEL} data/a/0.jpg", None),
        (
            "`inspect`, a picture's page",
            f"inspect {_MODEL} data/a/0.jpg -o inside.html --force",
            partial(archspec.inspect, _MODEL, "data/a/0.jpg", output="inside.html", force=True),
        ),
        ("`prune`, no data", f"prune {_MODEL} --max-macs 50% -o small.yaml --force", prune),
        (
            "`prune --data`",
            f"prune {_MODEL} --max-macs 50% --data data -o small.yaml --force",
            partial(prune, data="data"),
        ),
        (
            "`convert --to fused`",
            f"convert {_MODEL} --to fused -o fused.yaml --force",
            partial(archspec.convert, _MODEL, "fused.yaml", to="fused", force=True),
        ),
        (
            "ONNX export",
            f"build {_MODEL} --export onnx -o model.onnx --force",
            partial(archspec.export_onnx, _MODEL, "model.onnx", force=True),
        ),
        (
            "`import` of that file",
            "import model.onnx -o again.yaml --force",
            partial(archspec.import_model, "model.onnx", "again.yaml", force=True),
        ),
    ]


def seconds_of(function: Callable[[], object]) -> float:
    """Of the second call, since the first one imports."""
    function()
    start = perf_counter()
    function()
    return perf_counter() - start


def main() -> None:
    cells: dict[str, list[str]] = {}
    for name in _NETWORKS:
        with TemporaryDirectory() as folder, chdir(folder):
            peers.write_class_folders({Path("data"): _PICTURES_A_CLASS})
            for title, command, function in jobs(name):
                process = measure(["-m", "archspec", *shlex.split(command)], folder)
                times = [
                    duration(process.seconds),
                    duration(seconds_of(function)) if function else "",
                ]
                cells.setdefault(title, []).extend(times)
                progress(f"{name}, {title}: {', '.join(times)}")
    header = ["Job", *(column for name in _NETWORKS for column in (name, "in Python"))]
    rows = [header, ["---"] * len(header), *([title, *row] for title, row in cells.items())]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
