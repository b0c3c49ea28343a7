"""Files that describe a network but can't be imported as they are, and the advice for each."""

import re
from pathlib import Path

_MOST_READ = 2**20
_KERAS = (
    'is a Keras model. Export it with `model.export("model.onnx", format="onnx")` (Keras 3) or '
    "with tf2onnx (Keras 2), and import that file"
)
_ULTRALYTICS = (
    "is an Ultralytics model, whose layers are defined by that package's code. Export it with "
    "`yolo export model={name} format=onnx`, and import the `.onnx` file"
)
_BY_SUFFIX = {
    ".weights": "holds only Darknet's weights; import the `.cfg`, with `--weights {name}`",
    ".caffemodel": "holds Caffe's weights; import the `.prototxt`, with `--weights {name}`",
    ".h5": _KERAS,
    ".hdf5": _KERAS,
    ".keras": _KERAS,
}
_BY_CONTENT = {
    _KERAS: (rb"""["']?class_name["']?\s*:""", rb"""["']?config["']?\s*:"""),
    _ULTRALYTICS: (rb"(?m)^backbone\s*:", rb"(?m)^head\s*:"),
    "is a spec already; give it to `archspec check` or `archspec build`": (rb"(?m)^\W*layers\W*:",),
}


def advice_for(path: Path) -> str:
    """What to do with this file, as the rest of a sentence; nothing if it isn't one of these."""
    advice = _BY_SUFFIX.get(path.suffix.lower(), "")
    if path.suffix.lower() in (".json", ".yaml", ".yml") and path.is_file():
        with path.open("rb") as file:
            content = file.read(_MOST_READ)
        known = (
            text for text, marks in _BY_CONTENT.items() if all(re.search(m, content) for m in marks)
        )
        advice = next(known, "")
    return advice.replace("{name}", path.name)
