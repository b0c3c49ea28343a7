"""Import the smallest member of every classification family in torchvision and timm.

    nice python benchmarks/import_survey.py --results survey.json
    python benchmarks/import_survey.py timm:resnest14d torchvision:googlenet

Models are untrained; each import is verified as `archspec import` does it. With `--results`, a run
that was interrupted goes on where it stopped, and `--retry` takes the failures again.
"""

import argparse
import json
import re
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
import torchvision

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.run import ImportRequest, run_import
from archspec.importers.torch.factories import OpenedModule, opened

SMALL_INPUT = (3, 96, 96)
GOOD = "exact", "exact, at its one size"
_PREFIXES = "tf|dm|nf|eca|ese|legacy|test"
_KINDS = r"(?<=v)\d|_v\d|_next|_resnet|_cc|_lite"
_FAMILY = re.compile(rf"(({_PREFIXES})_)?(cs3|res2)?[a-z]+({_KINDS})?")


def families() -> dict[str, list[str]]:
    """Sources by family: the start of the name, up to where the size begins."""
    classifiers = torchvision.models.list_models(torchvision.models)
    members = defaultdict(list)
    for library, names in ("torchvision", classifiers), ("timm", timm.list_models()):
        for name in names:
            stem = _FAMILY.match(name)
            members[f"{library}:{stem[0] if stem else name}"].append(f"{library}:{name}")
    return members


def parameter_count(source: str) -> float:
    """Counted without weights, which makes looking at a thousand models quick."""
    try:
        with torch.device("meta"):
            module = opened(source, pretrained=False).module
    except (ArchspecError, NotImplementedError):
        module = opened(source, pretrained=False).module
    return sum(each.numel() for each in module.parameters())


def smallest_members() -> list[str]:
    return [
        min(sources, key=parameter_count) if sources[1:] else sources[0]
        for sources in families().values()
    ]


def input_for(model: OpenedModule) -> tuple[int, ...]:
    """A small one, unless the model takes only its own."""
    try:
        with torch.no_grad():
            model.module.eval()(torch.zeros(1, *SMALL_INPUT))
    except (RuntimeError, AssertionError, ValueError):
        return next(iter(model.inputs.values())).shape
    return SMALL_INPUT


def outcome(source: str) -> str:
    """One of `GOOD`, or what went wrong."""
    model = opened(source, pretrained=False)
    with TemporaryDirectory() as folder:
        try:
            request = ImportRequest(input_for(model))
            _, _, checks, notes = run_import(model.module, Path(folder, "model.yaml"), request)
        except ArchspecError as error:
            return str(error).splitlines()[0]
    doubts = "shows little", "wasn't compared", "refuses that size", "gradients differ"
    for line in *checks, *notes:
        is_held = "is held to" in line and "no other size" not in line
        if is_held or any(doubt in line for doubt in doubts):
            return line
    return GOOD[any("no other size" in line for line in checks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", nargs="*", help="only these, instead of every family")
    parser.add_argument("--results", type=Path, help="a JSON file in which to keep progress")
    parser.add_argument("--retry", action="store_true", help="import the failures again")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    kept = arguments.results and arguments.results.exists()
    results = json.loads(arguments.results.read_text()) if kept else {}
    results = results or dict.fromkeys(arguments.sources or smallest_members())
    for source, known in results.items():
        if not known or (arguments.retry and known not in GOOD):
            results[source] = outcome(source)
        if arguments.results:
            arguments.results.write_text(json.dumps(results, indent=1))
        print(f"{source:42} {results[source]}", flush=True)
    exact = sum(each in GOOD for each in results.values())
    held = sum("is held to" in each and each not in GOOD for each in results.values())
    print(f"{exact} of {len(results)} exact ({exact / len(results):.1%}), {held} held to sizes")


if __name__ == "__main__":
    main()
