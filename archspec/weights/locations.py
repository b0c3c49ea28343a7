"""From the name of a checkpoint to its files: one file, shards, a folder or a repository."""

import json
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from archspec.diagnostics.errors import WeightsError
from archspec.weights.hub import HUB, HubPath

Fetch = Callable[[str], Path | None]
"""The files of a folder or a repository, by name."""

_INDEX = ".index.json"
_USUAL_NAMES = [
    name + ending
    for name in ("model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors")
    for ending in ("", _INDEX)
]
_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")


class Location(NamedTuple):
    """A checkpoint's files. A published model has `configs` beside them."""

    files: list[Path]
    configs: Fetch | None = None


def locate(name: str) -> Location:
    """The files of the checkpoint with this path or address, downloaded if need be."""
    if name.startswith(HUB):
        return _on_the_hub(HubPath.parse(name))
    path = Path(name)
    if not os.path.isdir(path):  # noqa: PTH112 (it never raises)
        return Location(_shards(path, _in_folder(path.parent), name))
    fetch = _in_folder(path)
    listing = [each.name for each in path.iterdir()]
    files = _by_usual_name(fetch, name) or _only_checkpoint(fetch, listing, name)
    if not files:
        raise WeightsError(f"the directory `{name}` holds no weights file")
    return Location(files, fetch)


def _on_the_hub(hub: HubPath) -> Location:
    """The file that an address names, or else the checkpoint in its folder."""
    name = hub.address
    path = hub.fetch(hub.file) if hub.file else None
    if hub.file is None or path is None:
        fetch = hub.fetch_inside
        if files := _by_usual_name(fetch, name) or _only_checkpoint(fetch, hub.listing(), name):
            return Location(files, fetch)
        if hub.file:
            raise hub.lacks(f"file `{hub.file}`, and no such folder with weights")
        error = hub.lacks("model.safetensors or pytorch_model.bin")
        raise WeightsError(f"{error}; name another file after a `/`")
    folder = PurePosixPath(hub.file).parent

    def beside(other: str) -> Path | None:
        return hub.fetch(str(folder / other))

    return Location(_shards(path, beside, name), beside)


def _in_folder(folder: Path) -> Fetch:
    return lambda name: folder / name if (folder / name).is_file() else None


def _by_usual_name(fetch: Fetch, name: str) -> list[Path]:
    path = next(filter(None, map(fetch, _USUAL_NAMES)), None)
    return _shards(path, fetch, name) if path else []


def _only_checkpoint(fetch: Fetch, listing: list[str], name: str) -> list[Path]:
    """The one checkpoint among files with other names than the usual ones."""
    for endings in (_INDEX,), _SUFFIXES[:1], _SUFFIXES:
        found = sorted(each for each in listing if each.endswith(endings))
        if _are_numbered_shards(found):
            return [path for each in found if (path := fetch(each))]
        if len(found) > 1:
            raise WeightsError(
                f"`{name}` holds several weights files ({', '.join(found[:8])}); name one, as in "
                f"`{name.rstrip('/')}/{found[0]}`"
            )
        if found and (path := fetch(found[0])):
            return _shards(path, fetch, name)
    return []


def _are_numbered_shards(names: list[str]) -> bool:
    """Whether they are one series, as from `model-00001-of-00002.safetensors` on."""
    return len(names) > 1 and len({name.partition("-of-")[2] or name for name in names}) == 1


def _shards(path: Path, fetch: Fetch, name: str) -> list[Path]:
    """The files that an index lists; any other file is its own only shard."""
    if not path.name.endswith(_INDEX) or not path.is_file():
        return [path]
    try:
        listed = sorted(
            {str(each) for each in json.loads(path.read_bytes())["weight_map"].values()}
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise WeightsError(
            f"`{path.name}` of `{name}` is no index: it needs a `weight_map`"
        ) from None
    shards = []
    for each in listed:
        shard = fetch(each) if Path(each).name == each else None
        if shard is None:
            raise WeightsError(f"the shard `{each}` of `{name}` isn't beside its index")
        shards.append(shard)
    return shards
