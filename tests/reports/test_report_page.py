"""The page that `draw` writes, in a real browser."""

import shutil
from itertools import combinations

import pytest
from playwright.sync_api import sync_playwright

import archspec
from archspec.frontend.draft import Options
from archspec.network import draft_of
from archspec.reports.page import page
from archspec.reports.subject import subject_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium isn't on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a spec's page. No page may raise an error or ask for anything but itself."""
    tab = browser.new_page(viewport={"width": 1440, "height": 900})
    path, troubles = tmp_path / "page.html", []
    tab.on("pageerror", troubles.append)
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("request", lambda asked: asked.url == path.as_uri() or troubles.append(asked.url))

    def open_page(spec, depth=None):
        path.write_bytes(page(subject_of(draft_of(spec, Options())), depth))
        tab.goto(path.as_uri())
        return tab

    yield open_page
    tab.close()
    assert not troubles


def part(tab, path):
    return tab.locator(f'#diagram [data-path="{path}"]')


def row(tab, path):
    return tab.get_by_role("cell", name=path, exact=True)


def chosen(tab):
    """What the diagram and the table mark."""
    rows = tab.locator("tr.chosen td:first-child").all_inner_texts()
    return tab.locator("#diagram .chosen").get_attribute("data-path"), rows


def is_in_sight(tab, selector, pane):
    inner, outer = tab.locator(selector).first.bounding_box(), tab.locator(pane).bounding_box()
    return outer["y"] <= inner["y"] < outer["y"] + outer["height"]


def test_blocks_open_and_close(visit):
    tab = visit("resnet50")
    assert "×5" in part(tab, "layer3.1–5").text_content()
    assert part(tab, "layer3.4").count() == 0
    part(tab, "layer3.1–5").click()
    part(tab, "layer3.4").click()
    assert "conv 3×3" in part(tab, "layer3.4.conv2").text_content()
    part(tab, "layer3").locator("> .head .title").click()
    assert part(tab, "layer3.0").count() == 0
    tab.click("#close-all")
    assert tab.locator(".frame").count() == 0
    tab.click("#open-level")
    assert tab.locator(".frame").count() == 4


def test_a_row_leads_to_its_box_its_line_and_its_formula(visit):
    tab = visit("resnet50")
    row(tab, "layer4.0.conv2").click()
    assert chosen(tab) == ("layer4.0.conv2", ["layer4.0.conv2"])
    assert "kernel: 3" in tab.inner_text(".line.chosen")
    assert any("name: layer4" in line for line in tab.locator(".line.caller").all_inner_texts())
    assert "height: (14 − 3 + 2) / 2 + 1 = 7.5 → 7" in tab.inner_text("#details")
    assert is_in_sight(tab, "#diagram .chosen", "#canvas")
    assert is_in_sight(tab, ".line.chosen", "#source")
    tab.keyboard.press("ArrowDown")
    assert chosen(tab) == ("layer4.0.conv2", ["layer4.0.bn2"])


def test_a_box_leads_to_its_row(visit):
    tab = visit("resnet50")
    part(tab, "fc").click()
    assert chosen(tab) == ("fc", ["fc"]) and is_in_sight(tab, "tr.chosen", "#layers")
    assert "2,049,000" in tab.inner_text("#details")


def test_a_line_leads_to_each_of_its_uses_across_files(visit, tmp_path):
    (tmp_path / "lib.yaml").write_text(
        "blocks:\n  unit:\n    layers:\n      - tanh\n      - maxpool:\n          kernel: 2\n\n"
        "      # Last.\n      - sigmoid\n"
    )
    (tmp_path / "net.yaml").write_text("use: [lib.yaml]\ninput: [3, 8, 8]\nlayers: [unit, unit]\n")
    tab = visit(tmp_path / "net.yaml")
    assert tab.locator("#source h3").all_inner_texts() == ["net.yaml", "lib.yaml"]
    for unit in "unit1", "unit2", "unit1":
        tab.locator(".line", has_text="kernel: 2").click()
        assert chosen(tab) == (f"{unit}.maxpool1", [f"{unit}.maxpool1"])
    assert tab.locator(".line.chosen").count() == 2
    assert str(tmp_path) not in tab.content()


def test_the_table_and_the_charts_hold_the_networks_figures(visit):
    tab, network = visit("vgg16"), archspec.load("vgg16")
    names = tab.locator("#rows td:first-child").all_inner_texts()
    assert names == ["input", *(layer.name for layer in network.layers)]
    assert "138,357,544" in tab.inner_text("#totals")
    peaks = ["max 103M", "max 1.85G", "max 12.8 MB", "max 212"]
    assert tab.locator("figcaption small").all_inner_texts() == peaks
    chart = tab.locator("figure svg").first
    largest = max(network.layers, key=lambda layer: layer.params).name
    x = chart.bounding_box()["width"] * (names.index(largest) + 0.5) / len(names)
    chart.click(position={"x": x, "y": 30})
    assert chosen(tab)[1] == [largest]
    assert tab.locator("figcaption p").first.inner_text() == f"103M {largest}"


@pytest.mark.parametrize("name", ["googlenet", "unet", "yolo", "siamese", "mobilenet_v2", "fpn"])
def test_with_all_open_every_layer_has_a_box_and_none_overlap(visit, name):
    tab = visit(name)
    for _ in range(6):
        tab.click("#open-level")
    rectangles = "boxes => boxes.map(box => box.getBoundingClientRect().toJSON())"
    for a, b in combinations(tab.locator(".box > rect").evaluate_all(rectangles), 2):
        is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    convs = sum(layer.op.startswith("conv") for layer in archspec.load(name).layers)
    assert tab.locator(".box.conv").count() == convs


def test_light_and_dark(visit):
    tab = visit("lenet5")

    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert not is_dark()
    tab.click("#theme")
    assert is_dark()
    tab.emulate_media(color_scheme="dark")
    tab.reload()
    assert is_dark()


def test_free_text_stays_text(visit, tmp_path):
    text = "</script><!-- <script><img src=x onerror=alert(1)> $script &amp;"
    path = tmp_path / "<i>&.yaml"
    path.write_text(f"name: net\ndescription: '{text}'\ninput: [4]\nlayers: [relu]  # {text}\n")
    tab = visit(path)
    assert tab.inner_text("#description") == text
    assert tab.inner_text("#source h3") == path.name
    assert tab.locator(".line").all_text_contents() == path.read_text().splitlines()
    assert tab.locator("img, i").count() == 0


def test_a_faulty_layer_is_chosen_and_explained(visit):
    pool = {"maxpool": {"kernel": 3, "stride": 2}}
    tab = visit({"input": [3, 10, 10], "layers": [{"group": ["relu", pool]}, "tanh"]}, depth=1)
    assert chosen(tab) == ("group1.maxpool1", ["group1.maxpool1"])
    assert "4.5" in tab.inner_text("#fault") and "tanh" not in tab.inner_text("#rows")
    stroke = tab.locator(".box.fault > rect").evaluate("box => getComputedStyle(box).stroke")
    assert stroke == "rgb(220, 38, 38)"


def test_a_long_network_opens_only_as_far_as_needed(visit):
    tab = visit({"input": [4], "layers": [{"linear": {"name": "x", "out": 4, "repeat": 3000}}]})
    assert tab.locator(".box").count() == 3
    tab.locator("#rows tr").nth(2346).click()
    assert chosen(tab) == ("x.2345", ["x.2345"]) and tab.locator(".box").count() < 130


def test_a_page_past_the_limit_is_refused():
    draft = draft_of({"input": [4], "layers": [{"relu": {"repeat": 20_001}}]}, Options())
    with pytest.raises(archspec.ArchspecError, match="20,001 layers, and the limit is 20,000"):
        page(subject_of(draft))
