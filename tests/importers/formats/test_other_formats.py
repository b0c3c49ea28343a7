"""Files that can't be imported as they are get the route that works."""

import pytest

import archspec


@pytest.mark.parametrize(
    ("name", "content", "route"),
    [
        ("model.json", '{"class_name": "Sequential", "config": {"layers": []}}', "Keras.*onnx"),
        ("model.yml", "class_name: Model\nconfig:\n  layers: []", "Keras.*onnx"),
        ("model.keras", "PK", "Keras.*onnx"),
        (
            "n.yaml",
            "nc: 2\nbackbone:\n  - [-1, 1, Conv, [8]]\nhead: []",
            "yolo export model=n.yaml",
        ),
        ("a.weights", "", r"\.cfg.*--weights a.weights"),
        ("a.caffemodel", "", r"\.prototxt.*--weights a.caffemodel"),
        ("mine.yaml", "input: [3]\nlayers: [relu]", "a spec already"),
    ],
)
def test_the_message_gives_the_route(name, content, route, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(archspec.ArchspecError, match=route):
        archspec.import_model(tmp_path / name, tmp_path / "new.yaml")
