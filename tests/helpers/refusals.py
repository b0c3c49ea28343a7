"""What each release of OpenCV and OpenVINO refuses: the keys of the cases, in `refusals.json`."""

import json
from functools import cache
from pathlib import Path

_FILE = Path(__file__).parents[1] / "backends/onnx/runtimes/refusals.json"


@cache
def pinned():
    """By release, such as `OpenCV 4.14`."""
    return {release: set(keys) for release, keys in json.loads(_FILE.read_text("utf-8")).items()}


def pin(release, key, *, is_refused):
    if release in pinned() and (key in pinned()[release]) == is_refused:
        return
    keys = pinned().setdefault(release, set())
    if is_refused:
        keys.add(key)
    else:
        keys.discard(key)
    listed = {name: sorted(pinned()[name]) for name in sorted(pinned(), key=_order)}
    draft = _FILE.with_suffix(".new")  # An interrupted run leaves the list whole.
    draft.write_text(json.dumps(listed, indent=1) + "\n", "utf-8")
    draft.replace(_FILE)


def nearest_release(release):
    """That runtime's latest pinned release up to this one, or else its earliest."""
    own = sorted((each for each in pinned() if _order(each)[0] == _order(release)[0]), key=_order)
    earlier = [each for each in own if _order(each) <= _order(release)]
    return earlier[-1] if earlier else own[0]


def _order(release):
    name, version = release.split()
    return name, [int(part) for part in version.split(".")]
