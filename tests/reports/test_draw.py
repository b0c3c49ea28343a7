import json
import re
import sys
from collections import Counter
from xml.etree import ElementTree

import pygraphviz
import pytest
from operator_cases import CASES, spec_for
from PIL import Image
from pypdf import PdfReader
from support import ROOT, cli, load_text

import archspec
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.library import bundled_names
from archspec.reports.page import page
from archspec.reports.parts import outline
from archspec.reports.picture import picture
from archspec.reports.scene import Fork, scene_of
from archspec.reports.subject import Subject, subject_of

FAULTY = """\
input: [3, 10, 10]
layers:
  - conv: {out: 8, kernel: 3, padding: 1, act: relu}
  - group: {name: stem, layers: [relu, maxpool: {kernel: 3, stride: 2}, tanh]}
  - linear: {name: classifier, out: 2}
"""
UNIT = """\
blocks:
  unit:
    params: {dilation: 1}
    layers: [relu, conv: {out: 4, kernel: 3, padding: same, dilation: $dilation}]
"""


def bundled(name):
    return Subject(archspec.load(name).graph)


def of_layers(layers, more=UNIT):
    return Subject(load_text(f"input: [4, 8, 8]\n{more}\nlayers: [{layers}]").graph)


def texts(svg):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [" ".join("".join(element.itertext()).split()) for element in elements]


def drawn(subject, depth=None):
    return texts(picture(subject, "svg", depth))


def folds(subject, depth=1):
    return [
        (box.label, len(box.copies)) for box in scene_of(outline(subject), subject, depth).boxes
    ]


def test_resnet50_fits_a_page_with_its_repeats_folded():
    svg = picture(bundled("resnet50"), "svg")
    words = texts(svg)
    assert [word for word in words if re.fullmatch(r"×\d+", word)] == ["×2", "×3", "×5", "×2"]
    assert {"bottleneck ×6", "conv1 · batchnorm · relu", "1024×14×14", "add"} <= set(words)
    assert "layer3.0 · projection · 1.51M params" in words
    height = float(ElementTree.fromstring(svg).get("viewBox").split()[3])
    assert 9 * 842 / height > 6, "the smallest type is under 6 points on A4"


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_spec_draws(name):
    subject = bundled(name)
    words = drawn(subject)
    graph = subject.graph
    assert {name, *(x.name for x in graph.inputs), *(x.name for x in graph.outputs)} <= set(words)
    assert str(graph.outputs[0].node.type) in words


@pytest.mark.parametrize(
    "name", ["googlenet", "unet", "yolo", "siamese", "fpn", "vit_tiny", "detector"]
)
@pytest.mark.parametrize("depth", [1, 2, 9])
def test_arrows_are_the_dataflow_between_boxes(name, depth):
    subject = bundled(name)
    scene = scene_of(outline(subject), subject, depth)
    for box in scene.boxes:
        start = box.nodes[0].index
        read = (node.inputs[: len(node.inputs) - node.op.measured_inputs] for node in box.nodes)
        wanted = {x for inputs in read for x in inputs if x.index < start}
        assert {arrow.value for arrow in scene.arrows if arrow.head is box} == wanted
    tails = Counter(arrow.tail for arrow in scene.arrows)
    assert all(tails[head] > 1 for _, head, _ in scene.arrows if isinstance(head, Fork))
    for tail, _, value in scene.arrows:
        if tail in scene.boxes and not tail.holds(value):
            assert any(x.copies and x.holds(value) and x.holds(tail.nodes[0]) for x in scene.frames)


@pytest.mark.parametrize("keyword", CASES)
def test_every_operator_has_a_box_with_its_shape(keyword):
    case = CASES[keyword][0]
    subject = Subject(load_text(spec_for(keyword, case, max(case.ranks))).graph)
    (node,) = [node for node in subject.graph.layers if node.name == "layer"]
    dot = picture(subject, "dot", 1, is_sideways=True).decode()
    assert keyword in dot and json.dumps(str(node.type)).encode() in page(subject)


def test_values_are_shown_as_they_are_stored_and_outputs_with_their_mode():
    assert {"197×192", "attention 3 heads"} <= set(drawn(bundled("vit_tiny")))
    assert {"in training", "in eval"} <= set(drawn(bundled("detector")))
    assert "scalar" in drawn(bundled("diffusion_unet"))


def test_a_learned_tensor_stands_beside_its_reader():
    layers = "relu, tanh, sigmoid, tanh, parameter: {name: p, shape: [4, 8, 8]}, add: [tanh2, p]"
    subject = of_layers(layers)
    scene = scene_of(outline(subject), subject, 1)
    assert {scene.length(arrow) for arrow in scene.arrows} == {1}
    assert any(word.startswith("parameter") for word in drawn(subject))


def test_depth_opens_blocks():
    subject = bundled("resnet50")
    assert "conv 3×3 s2 p1" not in drawn(subject, 2)
    assert drawn(subject, 3).count("conv 3×3 s2 p1") == 3
    assert not any("layer1.0" in word for word in drawn(subject, 1))


@pytest.mark.parametrize(
    ("layers", "wanted"),
    [
        ("unit: {repeat: 6}", [("unit1", 6)]),
        ("unit, unit, unit: {dilation: 2}", [("unit1–unit2", 2), ("unit3", 0)]),
        ("unit: {name: u, repeat: 3, dilation: $i + 1}", [("u", 0)]),
        ("unit, unit: {freeze: true}", [("unit1", 0), ("unit2", 0)]),
        ("unit, unit: {share: unit1}", [("unit1", 0), ("unit2", 0)]),
        ("maxpool: 2, maxpool: 2", [("maxpool1", 0), ("maxpool2", 0)]),
        ("unit, unit, add: [unit1, unit2]", [("unit1", 0), ("unit2", 0), ("add1", 0)]),
        (
            "unit, unit: {from: input}, add: [unit1, prev]",
            [("unit1", 0), ("unit2", 0), ("add1", 0)],
        ),
    ],
)
def test_only_a_chain_of_likes_is_folded(layers, wanted):
    assert folds(of_layers(layers)) == wanted


def test_a_value_that_something_else_reads_ends_its_box():
    conv = "conv: {out: 4, kernel: 1}"
    assert folds(of_layers(f"{conv}, batchnorm, relu")) == [("conv1", 0)]
    assert len(folds(of_layers(f"{conv}, relu, add: [conv1, prev]"))) == 3


def test_a_skip_starts_inside_the_block_that_repeats():
    subject = of_layers("residual: {repeat: 3, body: [conv: {out: 4, kernel: 1}]}")
    graph = pygraphviz.AGraph(string=picture(subject, "dot").decode())
    (block,) = graph.subgraphs()
    assert "×3" in block.graph_attr["label"]
    assert sum(head in block and tail not in block for tail, head in graph.edges()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        "unit: {repeat: 10000}",
        "unit: {repeat: 5000, dilation: $i % 2 + 1}",
        "unit: {name: u, repeat: 3000}, concat: u.*",
        "relu, tanh, " * 3000,
    ],
    ids=["alike", "unlike", "all read", "flat"],
)
def test_a_vast_network_gets_a_small_picture(layers):
    assert len(drawn(of_layers(layers))) < 200


@pytest.mark.slow
def test_a_picture_too_large_to_lay_out_is_refused():
    subject = of_layers("unit: {repeat: 5000, dilation: $i % 2 + 1}")
    with pytest.raises(archspec.ArchspecError, match="a smaller --depth"):
        picture(subject, "svg", 9)


def test_free_text_stays_text():
    text = r"""</font><img src="x"/> &amp; "} \N \G \\ ]]>"""
    network = archspec.load({"description": text + "\a", "input": [4], "layers": ["relu"]})
    network.graph.name = "a<b>&\\N"
    assert {text + "?", "a<b>&\\N"} <= set(drawn(Subject(network.graph)))
    assert "<img" not in network._repr_html_() and "<b>&" not in network._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["svg", "png", "dot"])
def test_a_shape_error_still_draws_and_fails(tmp_path, suffix):
    (tmp_path / "spec.yaml").write_text(FAULTY)
    done = cli("draw", "-o", f"out.{suffix}", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith("error[window-misfit]")
    assert "up to the fault in stem.maxpool1" in done.stdout
    if suffix == "png":
        colours = Image.open(tmp_path / "out.png").convert("RGB").getcolors(2**24)
        assert (0xDC, 0x26, 0x26) in [colour for _, colour in colours]
    else:
        assert "#dc2626" in (tmp_path / f"out.{suffix}").read_text("utf-8")


def test_the_picture_stops_at_the_faulty_layer():
    words = " ".join(drawn(subject_of(Draft(Source("spec.yaml", FAULTY), Options())), 1))
    assert "maxpool 3×3 s2" in words and "4.5" in words and "8×10×10" in words
    assert "tanh" not in words and "classifier" not in words


@pytest.mark.parametrize(
    "layers",
    [
        "conv: {out: 4, kernel: [1, 1, 1]}",
        "flatten, maxpool: 2",
        "maxpool: 2, add: [input, prev]",
        "residual: [conv: {out: 5, kernel: 1}]",
        "reshape: [7, -1]",
        "upsample: {scale: [2, 2, 2]}",
        "relu, cnov: 3",
        "relu, tanh: {from: nowhere}",
    ],
)
def test_any_faulty_layer_draws(layers):
    draft = Draft(Source("spec.yaml", f"input: [4, 8, 8]\nlayers: [{layers}]"), Options())
    words = " ".join(drawn(subject_of(draft)))
    assert re.findall(r"\w+", draft.diagnostics[0].message)[-1] in words and "`" not in words


@pytest.mark.slow
def test_a_mistake_of_no_layer_gets_a_page_but_no_picture(tmp_path):
    (tmp_path / "spec.yaml").write_text("input: [4]\nlayers: [relu, tanh: {from: input}]\n")
    for name in "out.svg", "out.html":
        done = cli("draw", "-o", name, cwd=tmp_path)
        assert done.returncode == 1 and "unused-layer" in done.stderr
    assert [path.name for path in tmp_path.glob("out.*")] == ["out.html"]


@pytest.mark.slow
def test_a_picture_says_what_was_changed(tmp_path):
    changes = "--variant", "b4", "--set", "classes=10", "--input", "3x64x64"
    cli("draw", "efficientnet_b0", *changes, "-o", "out.svg", cwd=tmp_path)
    assert "variant b4, classes=10, input 3x64x64" in texts((tmp_path / "out.svg").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run.safetensors", "net.onnx"])
def test_any_model_draws(tmp_path, name):
    archspec.save(archspec.build("lenet5"), tmp_path / "run.safetensors")
    archspec.export_onnx("lenet5", tmp_path / "net.onnx")
    assert cli("draw", tmp_path / name, "-o", "out.html", cwd=tmp_path).returncode == 0
    html = (tmp_path / "out.html").read_text("utf-8")
    assert json.dumps("16×10×10") in html and str(tmp_path) not in html


def test_left_to_right():
    svg = picture(bundled("lenet5"), "svg", is_sideways=True)
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    places = {x.text: (float(x.get("x")), float(x.get("y"))) for x in elements}
    xs, ys = zip(*map(places.get, ["1×32×32", "6×28×28", "16×10×10", "output"]), strict=True)
    assert list(xs) == sorted(set(xs)) and max(ys) - min(ys) < 40


@pytest.mark.slow
def test_a_pdf_is_one_page_of_text_and_curves(tmp_path):
    assert cli("draw", "lenet5", "--left-to-right", "-o", "out.pdf", cwd=tmp_path).returncode == 0
    (sheet,) = PdfReader(tmp_path / "out.pdf").pages
    assert "6×28×28" in sheet.extract_text() and not sheet.images
    assert sheet.mediabox.width > 2 * sheet.mediabox.height


@pytest.mark.slow
def test_nothing_is_replaced_without_force(tmp_path):
    path = tmp_path / "lenet5.html"
    path.write_text("mine")
    done = cli("draw", "lenet5", cwd=tmp_path)
    assert done.returncode == 1 and "--force" in done.stderr and path.read_text() == "mine"
    assert cli("draw", "lenet5", "--force", cwd=tmp_path).returncode == 0
    assert path.read_text("utf-8").startswith("<!doctype html>")
    (tmp_path / "spec.dot").write_text("input: [4]\nlayers: [relu]")
    done = cli("draw", "spec.dot", "-o", "spec.dot", "--force", cwd=tmp_path)
    assert done.returncode == 1 and "one of the inputs" in done.stderr


@pytest.mark.slow
def test_wrong_calls_write_nothing(tmp_path):
    assert cli("draw", "lenet5", "-o", "x.jpg", cwd=tmp_path).returncode == 2
    assert cli("draw", "lenet5", "--left-to-right", cwd=tmp_path).returncode == 2
    assert cli("draw", "nowhere.yaml", cwd=tmp_path).returncode == 1
    assert not list(tmp_path.iterdir())


def test_a_notebook_shows_the_diagram_and_the_totals():
    html = archspec.load("lenet5")._repr_html_()
    assert "61,706 parameters" in html and "<?xml" not in html
    assert "6×28×28" in texts(html[html.index("<svg") : html.index("</svg>") + 6])


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    html = archspec.load("lenet5")._repr_html_()
    assert "61,706 parameters" in html and "6×28×28" in html and "pip install" in html
    assert picture(bundled("lenet5"), "dot").startswith(b"digraph")


@pytest.mark.parametrize("path", sorted((ROOT / "docs/images").glob("*.svg")), ids=lambda x: x.stem)
def test_the_manuals_pictures_are_current(path):
    command = f"archspec draw {path.stem} -o docs/images/{path.name} --force"
    assert sorted(texts(path.read_bytes())) == sorted(drawn(bundled(path.stem))), f"run: {command}"
