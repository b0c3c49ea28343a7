"""Import the smallest member of every purely convolutional family in torchvision and timm.

    nice python benchmarks/import_survey.py --results survey.json
    python benchmarks/import_survey.py timm:resnest14d torchvision:googlenet

Models are untrained; each import is verified as `archspec import` does it. With `--results`, a run
that was interrupted goes on where it stopped.
"""

import argparse
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
import torchvision
from torch import nn
from torch.overrides import TorchFunctionMode

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.run import run_import
from archspec.importers.torch.factories import open_module, usual_input

SMALL_INPUT = (3, 96, 96)
_PREFIXES = "tf|dm|nf|eca|ese|legacy|test"
_KINDS = r"(?<=v)\d|_v\d|_next|_resnet|_cc|_lite"
_FAMILY = re.compile(rf"(({_PREFIXES})_)?(cs3|res2)?[a-z]+({_KINDS})?")
_PRODUCTS = {"matmul", "__matmul__", "bmm", "baddbmm", "einsum"}
_NOT_CONVOLUTIONS = re.compile("attention|lstm|fft")


class Census(TorchFunctionMode):
    """Looks at what a model calls, which owes nothing to the importer."""

    def __init__(self) -> None:
        super().__init__()
        self.attends = False
        self.windows = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_product = name in _PRODUCTS and not any(isinstance(a, nn.Parameter) for a in args)
        self.attends |= is_product or bool(_NOT_CONVOLUTIONS.search(name))
        self.windows += name == "conv2d" and args[1].shape[-1] > 1
        return func(*args, **(kwargs or {}))


def on_meta(source: str) -> nn.Module:
    """Without weights, which makes looking at a thousand models quick."""
    try:
        with torch.device("meta"):
            return open_module(source, pretrained=False).eval()
    except (ArchspecError, NotImplementedError):
        return open_module(source, pretrained=False).eval().to("meta")


def is_convolutional(source: str) -> bool:
    """It has no attention, recurrence or FFT, and more convolutions than a patch embedding."""
    model = on_meta(source)
    if sum(isinstance(module, nn.Conv2d) for module in model.modules()) < 2:
        return False
    with Census() as census, torch.device("meta"):
        model(torch.empty(2, *usual_input(model) or ()))
    return not census.attends and census.windows > 1


def families() -> dict[str, list[str]]:
    """Sources by family: the start of the name, up to where the size begins."""
    classifiers = torchvision.models.list_models(torchvision.models)
    members = defaultdict(list)
    for library, names in ("torchvision", classifiers), ("timm", timm.list_models()):
        for name in names:
            stem = _FAMILY.match(name)
            members[f"{library}:{stem[0] if stem else name}"].append(f"{library}:{name}")
    return members


def smallest_members() -> Iterator[str]:
    for sources in families().values():
        if any(map(is_convolutional, dict.fromkeys([sources[0], sources[-1]]))):
            sizes = {each: sum(p.numel() for p in on_meta(each).parameters()) for each in sources}
            yield next(filter(is_convolutional, sorted(sources, key=sizes.__getitem__)))


def outcome(source: str) -> str:
    """`exact`, or what went wrong."""
    module = open_module(source, pretrained=False).eval()
    try:
        with torch.no_grad():
            module(torch.zeros(1, *SMALL_INPUT))
        shape = SMALL_INPUT
    except (RuntimeError, AssertionError):
        shape = usual_input(module)
    with TemporaryDirectory() as folder:
        try:
            checks = run_import(module, Path(folder, "model.yaml"), input=shape).checks
        except ArchspecError as error:
            return str(error).splitlines()[0]
    return checks[-1] if "shows little" in checks[-1] else "exact"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", nargs="*", help="only these, instead of every family")
    parser.add_argument("--results", type=Path, help="a JSON file in which to keep progress")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    kept = arguments.results and arguments.results.exists()
    results = json.loads(arguments.results.read_text()) if kept else {}
    results = results or dict.fromkeys(arguments.sources or smallest_members())
    for source, known in results.items():
        if arguments.results:
            arguments.results.write_text(json.dumps(results, indent=1))
        results[source] = known or outcome(source)
        print(f"{source:42} {results[source]}", flush=True)
    if arguments.results:
        arguments.results.write_text(json.dumps(results, indent=1))
    exact = [*results.values()].count("exact")
    print(f"{exact} of {len(results)} exact ({exact / len(results):.1%})")


if __name__ == "__main__":
    main()
