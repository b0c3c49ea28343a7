"""The class names that other tools store in an ONNX file's metadata."""

from ast import literal_eval
from collections.abc import Mapping

from archspec.ir.preprocess import Processing

_BOX = "box_x", "box_y", "box_width", "box_height"


def ultralytics_classes(metadata: Mapping[str, str]) -> Processing:
    """The classes of one of Ultralytics' files, which has them as `{0: 'cat', 1: 'dog'}`.

    A detector's channels start with a box. Labels that don't fit the output are dropped later.
    """
    try:
        names = literal_eval(metadata.get("names", ""))
        labels = tuple(str(names[index]) for index in range(len(names)))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        return Processing()
    task = metadata.get("task")
    if task == "detect":
        return Processing(labels=(*_BOX, *labels))
    if task in (None, "classify") and not isinstance(names, str):
        return Processing(labels=labels, task="classify" if task else None)
    return Processing()
