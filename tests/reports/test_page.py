"""The page that `draw` writes, in real browsers."""

import re
import shutil
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from support import ROOT, cli, responsive

import archspec
from archspec.frontend.draft import Options, draft_of
from archspec.models.opening import open_model
from archspec.reports.page import page
from archspec.reports.subject import subject_of
from archspec.runtime.insides.writing import InsidesWriter

pytestmark = pytest.mark.slow

PROGRAMS = {"chromium": ["chromium", "chromium-browser"], "firefox": ["firefox-esr", "firefox"]}
OFFLINE_FIREFOX = {
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "toolkit.telemetry.enabled": False,
}
WIDTHS = [390, 800, 1024, 1280]
QUERIES = """\
input: [3, 8, 8]
layers:
  - conv: {out: 8, kernel: 1}
  - tokens: {name: memory}
  - group: [parameter: {shape: [5, 8], layout: channels_last}, linear: 8]
  - attention: {from: [prev, memory], heads: 2}
"""
MISTAKES = """\
params: {spare: 1}
input: [3, 10, 10]
layers:
  - conv: {out: 8, kernel: 3, padding: 1}
  - maxpol: 2
  - conv: {out: 8, kernl: 3}
  - linear: {out: 2, from: conv9}
"""


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    """Playwright starts Chromium without background networking, and drives Firefox by BiDi."""
    program = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if program is None:
        pytest.skip(f"{request.param} isn't on PATH")
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": OFFLINE_FIREFOX}
    options = firefox if request.param == "firefox" else {}
    with sync_playwright() as playwright:
        browser = getattr(playwright, request.param).launch(executable_path=program, **options)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a spec's page. No page may raise an error or ask for anything but itself."""
    tab = browser.new_page()
    path, troubles = tmp_path / "page.html", []

    def is_own(url):
        return url == path.as_uri() or url.startswith("data:")

    tab.on("pageerror", lambda error: troubles.append(error.message))
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("request", lambda asked: is_own(asked.url) or troubles.append(asked.url))

    def open_page(spec, depth=None, width=1440, height=None, **options):
        """`spec` may also be the bytes of a page."""
        if not isinstance(spec, bytes):
            spec = page(subject_of(draft_of(spec, Options(**options))), depth)
        path.write_bytes(spec)
        tab.set_viewport_size({"width": width, "height": height or (900 if width > 1280 else 760)})
        tab.goto(path.as_uri())
        return tab

    yield open_page
    tab.close()
    assert not troubles


def part(tab, path):
    return tab.locator(f'#diagram [data-path="{path}"]')


def row(tab, path):
    return tab.locator("#rows td:first-child").get_by_text(path, exact=True)


def chosen(tab):
    """What the diagram and the table mark."""
    rows = tab.locator("tr.chosen td:first-child").all_text_contents()
    return tab.locator("#diagram .chosen").get_attribute("data-path"), rows


def selection(tab):
    return tab.inner_text("#details h3")


def bounds(element):
    return element.first.evaluate("element => element.getBoundingClientRect().toJSON()")


def is_within(inner, outer):
    starts = all(inner[side] >= outer[side] - 1 for side in ("left", "top"))
    return starts and all(inner[side] <= outer[side] + 1 for side in ("right", "bottom"))


def is_in_sight(tab, selector, pane):
    return is_within(bounds(tab.locator(selector)), bounds(tab.locator(pane)))


def smallest_type(tab):
    """The diagram's smallest text, in pixels on the screen."""
    scale = "Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)"
    size = f"text => parseFloat(getComputedStyle(text).fontSize) * {scale}"
    return min(tab.locator("#diagram text").evaluate_all(f"texts => texts.map({size})"))


def tab_to(tab, selector):
    for _ in range(80):
        tab.keyboard.press("Tab")
        if tab.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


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
    assert "= 7.5 → 7" in tab.inner_text("#details")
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
    names = tab.locator("#rows td:first-child").all_text_contents()
    assert names == ["input", *(layer.name for layer in network.layers)]
    assert "138,357,544" in tab.inner_text("#totals")
    peaks = ["max 103M", "max 1.85G", "max 12.8 MB", "max 212"]
    assert tab.locator("figcaption b").all_inner_texts() == peaks
    chart = tab.locator("figure svg").first
    largest = max(network.layers, key=lambda layer: layer.params).name
    x = chart.bounding_box()["width"] * (names.index(largest) + 0.5) / len(names)
    chart.click(position={"x": x, "y": 30})
    assert chosen(tab)[1] == [largest]
    assert tab.locator("figure p").first.inner_text() == f"103M {largest}"


@pytest.mark.parametrize("name", ["googlenet", "unet", "siamese", "detector", "vae", "queries"])
def test_with_all_open_every_layer_has_a_box_and_none_overlap(visit, name):
    spec = QUERIES if name == "queries" else name
    tab = visit(spec)
    for _ in range(6):
        tab.click("#open-level")
    rectangles = "boxes => boxes.map(box => box.getBoundingClientRect().toJSON())"
    for a, b in combinations(tab.locator(".box > rect").evaluate_all(rectangles), 2):
        is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    convs = sum(layer.op.startswith("conv") for layer in archspec.load(spec).layers)
    assert tab.locator(".box.conv").count() == convs


def test_light_and_dark(visit, browser):
    tab = visit("lenet5")

    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert not is_dark()
    tab.click("#theme")
    assert is_dark()
    if browser.browser_type.name == "chromium":  # Firefox can't be told the system's setting.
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
    assert "4.5" in tab.inner_text("#problems") and "tanh" not in tab.inner_text("#rows")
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


@pytest.mark.parametrize(
    "text",
    [
        MISTAKES,
        "input: [3, 10, 10]\nlayers: [relu, maxpool: {kernel: 3, stride: 2}]\n",
        "params: {spare: 1}\ninput: [4]\nlayers: [linear: 4, linear: 2]\n",
        "input: [4]\nlayers: [relu, tanh: {from: input}]\n",
        "input: [4\n  layers: ]]\n",
    ],
    ids=["several", "misfit", "warnings", "no layer to blame", "no YAML"],
)
def test_the_page_holds_all_that_check_prints_once(visit, tmp_path, text):
    (tmp_path / "net.yaml").write_text(text)
    printed = cli("check", "net.yaml", cwd=tmp_path).stderr.replace("`", "").splitlines()
    wanted = [line for line in printed if re.match(r"(error|warning|note)\[|fix", line)]
    tab = visit(tmp_path / "net.yaml")
    shown = tab.locator(".problem > p:not(.note)").all_inner_texts()
    assert wanted and shown == wanted
    assert tab.inner_text("body").count(wanted[0].partition(": ")[2]) == 1
    assert "`" not in tab.inner_text("body") and str(tmp_path) not in tab.content()
    tab.locator(".problem button").last.click()
    line = tab.locator(".line.chosen").first.get_attribute("data-line")
    assert tab.locator(".problem button").last.inner_text().startswith(f"net.yaml:{line}:")


@pytest.mark.parametrize(
    ("field", "errors", "unchecked"), [("kernal", [3, 6], []), ("zzz", [3], [4, 5, 6])]
)
def test_a_mismatch_after_a_mistake_is_shown_or_called_unchecked(
    visit, tmp_path, field, errors, unchecked
):
    (tmp_path / "net.yaml").write_text(
        f"input: [3, 32, 32]\nlayers:\n  - conv: {{out: 8, {field}: 3}}\n"
        "  - relu: {name: a}\n  - maxpool: 2\n  - add: [prev, a]\n"
    )
    tab = visit(tmp_path / "net.yaml")
    numbers = "lines => lines.map(line => Number(line.dataset.line))"
    assert tab.locator(".line.error").evaluate_all(numbers) == errors
    assert tab.locator(".line.unchecked").evaluate_all(numbers) == unchecked
    assert tab.get_attribute(".box.fault", "data-path") == "conv1"
    note = "note: from net.yaml:4 on, shapes are unchecked"
    for text in tab.inner_text("#problems"), cli("check", "net.yaml", cwd=tmp_path).stderr:
        assert (note in text) == bool(unchecked)


def test_a_misspelt_layer_is_called_what_the_spec_calls_it(visit, tmp_path):
    (tmp_path / "net.yaml").write_text(MISTAKES)
    tab = visit(tmp_path / "net.yaml")
    assert selection(tab) == "maxpol" and "maxpol" in tab.text_content(".box.fault")
    assert "?" not in tab.inner_text("main")


def test_the_title_says_what_was_changed(visit):
    tab = visit("efficientnet_b0", variant="b4", params={"classes": 10}, input="3x64x64")
    for title in tab.title(), tab.inner_text("h1"):
        assert "efficientnet_b0" in title and "variant b4, classes=10, input 3x64x64" in title


def test_the_keyboard_selects_opens_and_closes_blocks(visit):
    tab = visit("resnet18", depth=1)
    tab_to(tab, '[data-path="conv1"]')
    for key in "ArrowDown", "ArrowDown", "ArrowDown", "Enter":
        tab.keyboard.press(key)
    assert selection(tab) == "layer2" and part(tab, "layer2.0").count() == 1
    for key in "ArrowDown", "ArrowRight", "ArrowDown":
        tab.keyboard.press(key)
    assert chosen(tab) == ("layer2.0.conv1", ["layer2.0.conv1"])
    for key in "ArrowLeft", "ArrowLeft":
        tab.keyboard.press(key)
    assert selection(tab) == "layer2.0" and part(tab, "layer2.0.conv1").count() == 0
    for key in "ArrowUp", "Space":
        tab.keyboard.press(key)
    assert tab.locator(".frame").count() == 0


def test_the_keyboard_works_lines_rows_and_bars(visit):
    tab = visit("lenet5")
    tab_to(tab, ".line")
    for key in "ArrowDown", "Enter":
        tab.keyboard.press(key)
    names = [layer.name for layer in archspec.load("lenet5").layers]
    assert selection(tab) == names[2]
    tab_to(tab, "#rows tr")
    tab.keyboard.press("ArrowUp")
    assert selection(tab) == names[1]
    tab_to(tab, "figure svg")
    tab.keyboard.press("ArrowRight")
    assert selection(tab) == "conv2"


def test_four_ways_to_the_layer_with_the_most_macs(visit):
    tab, layers = visit("efficientnet_b0"), archspec.load("efficientnet_b0").layers
    most = max(layers, key=lambda layer: layer.macs)
    tab.locator("th button", has_text="MACs").click()
    assert tab.locator("#rows td").first.text_content() == most.name
    chart = tab.locator("figure", has_text="MACs")
    assert most.name in chart.locator("button").inner_text()
    chart.locator("button").click()
    assert selection(tab) == most.name
    tab.click("#search")
    tab.keyboard.type("STAGE3.0 conv 5x5")
    assert tab.locator("#rows td:first-child").all_text_contents() == ["stage3.0.depthwise"]
    tab.keyboard.press("Enter")
    assert selection(tab) == "stage3.0.depthwise"
    plot = bounds(chart.locator("svg"))
    x = plot["width"] * (layers.index(most) + 1.5) / (len(layers) + 1)
    chart.locator("svg").click(position={"x": x + 3, "y": 1})
    assert selection(tab) == most.name
    assert bounds(chart.locator(".marker"))["top"] >= plot["bottom"]


@pytest.mark.parametrize("width", [1024, 1280, 1440])
def test_an_opened_block_is_legible_and_zoom_keeps_it_in_view(visit, width):
    tab, block = visit("googlenet", width=width), '[data-path="inception4c"]'
    tab.click(block)
    assert smallest_type(tab) > 9.5 and is_in_sight(tab, block, "#canvas")
    before = bounds(tab.locator(block))["width"]
    for _ in range(4):
        tab.click("#zoom-in")
    inner, pane = bounds(tab.locator(block)), bounds(tab.locator("#canvas"))
    assert inner["width"] > 2 * before
    assert inner["left"] < pane["x"] + pane["width"] / 2 < inner["right"]
    assert inner["top"] < pane["y"] + pane["height"] / 2 < inner["bottom"]
    tab.click("#fit")
    assert is_in_sight(tab, block, "#canvas")
    tab.click("#zoom-out")
    assert is_in_sight(tab, block, "#canvas")


@pytest.mark.parametrize(("line", "ending"), [("- residual:", ""), ("act: relu", ".act")])
def test_each_click_on_a_line_goes_to_the_next_call(visit, line, ending):
    tab = visit("resnet50")
    target = tab.locator(".line", has_text=re.compile(f"^ *{line}$"))
    target.scroll_into_view_if_needed()
    place, found = bounds(target), []
    for _ in range(17):
        tab.mouse.click(place["x"] + place["width"] - 30, place["y"] + 5)
        found.append(selection(tab))
    depths = enumerate([3, 4, 6, 3], 1)
    calls = [f"layer{stage}.{index}{ending}" for stage, depth in depths for index in range(depth)]
    assert found == [*calls, calls[0]]


def test_a_layer_that_shares_a_box_or_a_line_is_marked(visit):
    tab = visit("densenet121")
    tab.locator(".line", has_text=re.compile("^      - relu$")).click()
    assert chosen(tab) == ("block1.0.norm", ["block1.0.relu1"])
    tab.locator(".line", has_text=re.compile("^  - relu$")).click()
    assert chosen(tab) == ("norm", ["relu1"])
    tab.locator(".line", has_text="avgpool: 2]").get_by_text("avgpool", exact=True).click()
    assert selection(tab) == "transition1.avgpool1"


def test_a_container_without_a_scope_of_its_own_marks_all_that_it_holds(visit, tmp_path):
    (tmp_path / "net.yaml").write_text(
        "input: [4]\nlayers: [unit]\nblocks:\n  unit:\n    layers:\n"
        "      - residual:\n          - linear: 4\n      - dropout\n"
    )
    tab = visit(tmp_path / "net.yaml")
    tab.locator(".line", has_text="residual").click()
    rows = tab.locator("tr.chosen td:first-child").all_text_contents()
    assert rows == ["unit1.linear1", "unit1.add"] and tab.locator(".box.chosen").count() == 2


@pytest.mark.parametrize("width", WIDTHS)
def test_at_any_width_figures_names_and_the_formula_are_in_sight(visit, width):
    tab = visit("efficientnet_b0", width=width)
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for figure in tab.locator("figure").all():
        assert is_within(bounds(figure.locator("figcaption b")), bounds(figure.locator("button")))
    row(tab, "stage6.0.depthwise").click()
    window = {"left": 0, "top": 0, "right": width, "bottom": 760}
    assert is_within(bounds(tab.locator(".formula")), window)
    assert is_in_sight(tab, ".formula", "#details")
    tab.locator("#layers").evaluate("pane => pane.scrollLeft = pane.scrollWidth")
    for cell in "first", "last":
        assert is_in_sight(tab, f"tr.chosen td:{cell}-child", "#layers")


def test_a_formula_names_its_numbers(visit):
    conv = {"out": 4, "kernel": 3, "stride": 2, "padding": 5, "dilation": 4}
    layers = [{"conv": conv}, {"upsample": 3}, {"crop": {"size": 20}}]
    tab = visit({"input": [3, 17, 17], "layers": layers})
    for name, terms in {
        "conv1": ["input 17", "kernel 3", "stride 2", "padding 2·5", "dilation 4", "= 10"],
        "upsample1": ["input 10", "scale 3", "= 30"],
        "crop1": ["input 30", "= 20"],
    }.items():
        row(tab, name).click()
        assert [term for term in terms if term not in tab.inner_text(".formula")] == []


def test_the_table_adds_up_to_the_header(visit):
    tab = visit("googlenet", params={"aux": True})
    network = archspec.load("googlenet", params={"aux": True})
    scales = {"K": 1e3, "M": 1e6, "G": 1e9}
    cells = filter(None, tab.locator("#rows td:nth-child(5)").all_text_contents())
    macs = sum(float(cell[:-1]) * scales[cell[-1]] for cell in cells)
    assert macs == pytest.approx(network.macs, abs=2e6)
    total, more = (each.locator("td").all_text_contents() for each in tab.locator("#sums tr").all())
    assert [total[3], total[4], total[6]] == tab.locator("#totals dd").all_inner_texts()[:3]
    assert total[3] == f"{network.params:,}" and more[4] == "8.37M"


def fact(tab, name):
    """The lines of one of the selection's facts."""
    term = tab.locator("#details dt", has_text=re.compile(f"^{name}$"))
    return term.locator("+ dd").inner_text().splitlines()


def wire(tab, name):
    return tab.locator(".wire", has=tab.locator("title", has_text=name))


def click_on_wire(tab, element):
    """The canvas is scrolled here, since Firefox doesn't scroll a part of an SVG into view."""
    x, y = element.locator(".path").evaluate("""path => {
        const { x, y } = path.getPointAtLength(path.getTotalLength() / 2);
        const middle = () => new DOMPoint(x, y).matrixTransform(path.getScreenCTM());
        const canvas = document.getElementById("canvas"), box = canvas.getBoundingClientRect();
        canvas.scrollBy(middle().x - box.x - box.width / 2, middle().y - box.y - box.height / 2);
        return [middle().x, middle().y];
    }""")
    tab.mouse.click(x, y)


@pytest.mark.parametrize(
    ("name", "box", "shapes"),
    [
        ("hrnet_w18", "stage4", ["18×56×56", "36×28×28", "72×14×14", "144×7×7"]),
        ("detector", "maps", ["84×32×32", "84×16×16", "84×8×8"]),
    ],
)
def test_values_on_one_path_are_one_thick_wire_with_all_shapes(visit, name, box, shapes):
    tab = visit(name, depth=1)
    assert part(tab, box).locator("text").all_text_contents()[-len(shapes) :] == shapes
    paths = tab.locator(".wire .path").evaluate_all("all => all.map(x => x.getAttribute('d'))")
    assert len(set(paths)) == len(paths)
    thick = wire(tab, re.compile(f"^{box}[^ ]* {shapes[0]}")).and_(tab.locator(".thick"))
    assert [line.split()[1] for line in thick.text_content().splitlines()] == shapes
    click_on_wire(tab, thick)
    assert selection(tab) == box and [line.split()[1] for line in fact(tab, "Gives")] == shapes


def test_a_skip_is_named_and_leads_to_its_ends(visit):
    tab = visit("diffusion_unet", depth=1)
    names = [text.split()[0] for text in tab.locator(".shape.name").all_text_contents()]
    assert sorted(names) == ["encoder.0", "encoder.1", "encoder.2", "time"]
    tab.locator(".shape.name", has_text="encoder.0").click()
    assert selection(tab) == "encoder.0" and tab.locator(".frame").count() == 0
    assert set(tab.locator(".wire.given title").all_text_contents()) == {"encoder.0 64×32×32"}
    assert fact(tab, "Reads") == ["stem 64×32×32", "time 256"]
    assert fact(tab, "Read by") == ["encoder.1", "decoder"]
    tab.locator("#details button", has_text="decoder").click()
    assert selection(tab) == "decoder"
    assert {"encoder.0 64×32×32", "middle 128×8×8"} < set(fact(tab, "Reads"))
    click_on_wire(tab, wire(tab, "middle"))
    assert selection(tab) == "middle"


@pytest.mark.parametrize("width", [1024, 1366, 1440])
def test_siblings_stand_in_order_and_all_within_the_pane(visit, width):
    tab = visit("detector", width=width)
    outputs = tab.locator(".terminal:not([data-path])")
    for boxes in (
        [part(tab, f"maps.{index}") for index in range(3)],
        [part(tab, f"decode1.{index}") for index in range(3)],
        [outputs.filter(has_text=f"maps.{index}") for index in range(3)],
    ):
        lefts = [bounds(box)["left"] for box in boxes]
        assert lefts == sorted(set(lefts))
    pane = bounds(tab.locator("#canvas"))
    for box in map(bounds, tab.locator(".box").all()):
        assert pane["left"] <= box["left"] and box["right"] <= pane["right"]


@pytest.mark.parametrize(("name", "width"), [("fpn", 1440), ("detector", 390)])
def test_a_fresh_page_opens_no_further_than_keeps_its_outputs_in_the_pane(visit, name, width):
    tab = visit(name, width=width)
    pane, ends = bounds(tab.locator("#canvas")), tab.locator(".terminal").all()
    assert len(ends) > 4 and all(bounds(end)["right"] <= pane["right"] for end in ends)


@pytest.mark.parametrize(
    ("name", "before", "field", "first"),
    [
        ("vit_tiny", "blocks.0.attend.layernorm1", "16×16", "blocks.0.attend.attention1"),
        (
            "swin_tiny",
            "stages.0.blocks.1.attend.attention1",
            "56×56",
            "stages.3.blocks.0.attend.attention1",
        ),
        ("diffusion_unet", "stem", "3×3", "encoder.1.0.attend.attention1"),
    ],
)
def test_attention_sees_the_whole_input(visit, name, before, field, first):
    tab = visit(name)
    row(tab, before).click()
    assert fact(tab, "Receptive field") == [field]
    maximum = tab.locator("figure", has_text="Receptive field").locator("button")
    assert maximum.text_content() == f"the whole input {first}"
    maximum.click()
    assert fact(tab, "Receptive field") == ["the whole input"]
    assert tab.locator("#rows tr:last-child td:nth-child(6)").text_content() == "whole"


def test_the_page_says_where_tracking_ends_and_what_a_field_leaves_out(visit):
    conv = {"conv": {"out": 8, "kernel": 3, "padding": 1}}
    layers = [conv, {"groupnorm": 2}, {"permute": [1, 0, 2]}, conv]
    tab = visit({"input": [8, 8, 8], "layers": layers})
    assert "not tracked past permute1" in tab.locator("figcaption").last.text_content()
    row(tab, "conv2").click()
    assert fact(tab, "Receptive field") == ["not tracked past permute1"]
    row(tab, "groupnorm1").click()
    assert fact(tab, "Receptive field") == ["3×3, besides statistics of the whole input"]


def test_an_attention_tells_its_tokens_windows_and_costs(visit):
    tab = visit("swin_tiny")
    row(tab, "stages.0.blocks.1.attend.attention1").click()
    facts = [fact(tab, name)[0] for name in ("Tokens", "Heads", "Window", "Shift")]
    assert facts == ["3,136 (56×56)", "3, of 32 channels", "7×7, 64 in all", "3×3"]
    # 3,136 tokens times 96 channels, times 3·96, 49, 49 and 96.
    costs = [fact(tab, f"MACs of {step}")[0] for step in ("qkv", "scores", "mixing", "proj")]
    assert costs == ["86.7M (60%)", "14.8M (10%)", "14.8M (10%)", "28.9M (20%)"]
    assert "shifted" in tab.inner_text("#details hgroup")
    row(tab, "stages.3.blocks.1.attend.attention1").click()
    assert fact(tab, "Shift") == ["none"]


@pytest.mark.parametrize("width", [390, 800])
@pytest.mark.parametrize("start", ["#diagram *", "#rows tr"])
def test_the_panel_never_covers_what_the_keyboard_selects(visit, width, start):
    tab = visit("vgg16", depth=3, width=width, height=700)
    tab_to(tab, start)
    for _ in range(14):
        tab.keyboard.press("ArrowDown")
        focused, panel = bounds(tab.locator(":focus")), bounds(tab.locator(".details"))
        assert focused["top"] >= 0 and focused["bottom"] <= panel["top"]
        assert panel["bottom"] <= 701 and is_in_sight(tab, ".costs", "#details")


def test_a_low_window_shows_a_convs_costs_and_formula(visit):
    tab = visit("resnet50", width=1366, height=650)
    row(tab, "layer4.0.conv2").click()
    window = {"left": 0, "top": 0, "right": 1366, "bottom": 650}
    for selector in ".costs", ".formula":
        assert is_in_sight(tab, selector, "#details")
        assert is_within(bounds(tab.locator(selector)), window)


def test_opening_a_level_or_resizing_keeps_the_place(visit):
    tab = visit("resnet152", depth=2)
    tab.click("#open-level")
    part(tab, "layer4.0").evaluate("block => block.scrollIntoView({block: 'center'})")
    assert not is_in_sight(tab, "#diagram .chosen", "#canvas")
    head = '[data-path="layer4.0"] > .head'
    tab.set_viewport_size({"width": 1440, "height": 860})
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert is_in_sight(tab, head, "#canvas")
    tab.click("#open-level")
    assert is_in_sight(tab, head, "#canvas")


def test_the_search_finds_blocks_by_their_type(visit):
    tab = visit("resnet50")
    tab.fill("#search", "bottleneck")
    depths = enumerate([3, 4, 6, 3], 1)
    blocks = [f"layer{stage}.{index}" for stage, depth in depths for index in range(depth)]
    assert tab.locator("#rows td:first-child").all_text_contents() == blocks
    layers = archspec.load("resnet50").layers
    params = sum(layer.params for layer in layers if layer.name.startswith("layer"))
    assert f"{params:,}" in tab.inner_text("#sums")
    row(tab, "layer3.2").click()
    assert chosen(tab) == ("layer3.2", ["layer3.2"])


@pytest.mark.parametrize("name", ["resnet50", "siamese"])
def test_fit_shows_a_fresh_page_whole(visit, name):
    tab = visit(name)
    before = bounds(tab.locator("#diagram"))["height"]
    tab.click("#fit")
    assert is_in_sight(tab, "#diagram", "#canvas")
    assert abs(bounds(tab.locator("#diagram"))["height"] - before) > 20


@pytest.mark.parametrize("width", [390, 1024, 1366])
def test_no_name_breaks_within_a_word(visit, tmp_path, width):
    spec = (ROOT / "specs/swin_tiny.yaml").read_text("utf-8")
    (path := tmp_path / "swin_tiny_patch4_window7_224_ms_in1k.yaml").write_text(spec, "utf-8")
    tab = visit(path, width=width)
    row(tab, "stages.2.blocks.1.attend.attention1").click()
    broken = tab.evaluate("""() => {
        const broken = [];
        for (const root of document.querySelectorAll("h1, #details, figcaption, #rows")) {
            const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
            for (let text; (text = walker.nextNode()); ) {
                for (const word of text.data.matchAll(/[a-z0-9]+/gi)) {
                    const range = new Range();
                    range.setStart(text, word.index);
                    range.setEnd(text, word.index + word[0].length);
                    const boxes = [...range.getClientRects()].filter((box) => box.width);
                    if (new Set(boxes.map((box) => box.top)).size > 1) broken.push(word[0]);
                }
            }
        }
        return broken;
    }""")
    assert broken == []


def test_the_diagram_is_one_tab_stop(visit):
    tab = visit("resnet50")
    part(tab, "fc").click()
    tab.focus("#fit")
    tab.keyboard.press("Tab")
    assert tab.locator(":focus").get_attribute("data-path") == "fc"
    tab.keyboard.press("Tab")
    assert tab.locator("#diagram :focus").count() == 0


def insides_page(tmp_path, spec, file):
    InsidesWriter(
        open_model(responsive(archspec.load(spec))), [file], tmp_path / "insides.html"
    ).write()
    return (tmp_path / "insides.html").read_bytes()


def outlined(tab):
    """The outline's left, top, right and bottom, as shares of the sample."""
    inner, outer = bounds(tab.locator("#outline")), bounds(tab.locator("#sample"))
    across = [(inner[side] - outer["left"]) / outer["width"] for side in ("left", "right")]
    down = [(inner[side] - outer["top"]) / outer["height"] for side in ("top", "bottom")]
    return across[0], down[0], across[1], down[1]


@pytest.mark.parametrize("width", [390, 800, 1440])
def test_pointing_at_a_feature_map_outlines_its_field_on_the_picture(visit, tmp_path, width):
    name, label = "<img src=x onerror=alert(1)>.png", "</script><b>cat"
    Image.effect_noise((200, 100), 60).convert("RGB").save(tmp_path / name)
    conv = {"conv": {"out": 6, "kernel": 5, "stride": 2, "padding": 2}}
    spec = {"input": [3, 32, 32], "labels": [label, "dog"], "preprocess": {"resize": 40}}
    spec["layers"] = [conv, conv, "global_avgpool", {"linear": 2}]
    tab = visit(insides_page(tmp_path, spec, tmp_path / name), width=width)
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert tab.inner_text("#sample-name") == name and label in tab.inner_text("#classes")
    assert tab.locator("#filters .tile").count() == tab.locator("#maps .tile").count() == 6
    part(tab, "conv2").click()
    assert tab.locator("#filters").count() == 0 and "384 values" in tab.inner_text("#values")
    tile = tab.locator("#maps .tile").nth(1)
    side = bounds(tile)["width"] / 8
    tile.hover(position={"x": 5.5 * side, "y": 0.5 * side})
    assert "Position 0, 5 sees rows 0 to 6 and columns 14 to 26" in tab.inner_text("#reading")
    # The picture is resized to 40×80, and the input starts at row 4 and column 24 of that.
    assert outlined(tab) == pytest.approx((38 / 80, 4 / 40, 51 / 80, 11 / 40), abs=0.005)
    tab.focus("#maps")
    tab.keyboard.press("ArrowDown")
    assert "Position 1, 5 sees rows 0 to 10" in tab.inner_text("#reading")
    plain = tab.get_attribute("#shown img", "src")
    tab.locator("#classes button", has_text="dog").click()
    assert tab.get_attribute("#shown img", "src") != plain
    assert "Grad-CAM at conv2" in tab.inner_text("#heat-note")
    part(tab, "linear1").click()
    assert tab.inner_text("#reading") == "Each value sees the whole input."


def test_a_box_leads_to_the_values_after_its_norm_and_its_activation(visit, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(3, 8, 8)))
    conv = {"conv": {"out": 4, "kernel": 3, "norm": "batchnorm", "act": "relu"}}
    tab = visit(insides_page(tmp_path, {"input": [3, 8, 8], "layers": [conv]}, tmp_path / "x.npy"))
    steps = tab.locator("#inside-steps button")
    assert steps.all_inner_texts() == ["conv", "batchnorm", "relu"]
    assert "are 0" not in tab.inner_text("#histogram")
    steps.last.click()
    assert selection(tab) == "conv1_act" and "are 0" in tab.inner_text("#histogram")
    assert tab.locator(":focus").inner_text() == "relu"


def test_signals_are_curves(visit, tmp_path):
    np.save(tmp_path / "x.npy", np.sin(np.arange(2 * 64, dtype=np.float32) / 5).reshape(2, 64))
    layers = [{"conv": {"out": 4, "kernel": 9}}, "global_avgpool", {"linear": 3}]
    spec = {"task": "classify", "input": [2, 64], "layers": layers}
    tab = visit(insides_page(tmp_path, spec, tmp_path / "x.npy"))
    counts = [tab.locator(f"{where} .curve").count() for where in ("#sample", "#filters", "#maps")]
    assert counts == [2, 4, 4]
    points = tab.locator("#sample .curve").first.get_attribute("points").split()
    heights = [float(point.split(",")[1]) for point in points]
    assert np.corrcoef(heights, np.load(tmp_path / "x.npy")[0])[0, 1] < -0.999
    tab.locator("#maps .strip").first.hover(position={"x": 2, "y": 9})
    assert "sees steps 0 to 8" in tab.inner_text("#reading")
    assert outlined(tab) == pytest.approx((0, 0, 9 / 64, 1), abs=0.005)


@pytest.mark.parametrize(
    ("inputs", "layers"),
    [
        ({"x": [1, 6, 8, 8]}, [{"conv": {"out": 2, "kernel": 3}}, "global_avgpool", {"linear": 3}]),
        ({"x": [3, 8, 8]}, ["tokens", "class_token", "attention", {"select": 0}, {"linear": 3}]),
        ({"x": [4, 8, 8]}, [{"permute": [1, 0, 2]}, {"conv": {"out": 3, "kernel": 1}}]),
        ({"x": [5], "t": []}, [{"sinusoidal": {"out": 4, "from": "t"}}, {"concat": ["prev", "x"]}]),
    ],
    ids=["volume", "tokens", "untracked", "no positions"],
)
def test_every_kind_of_value_can_be_selected(visit, tmp_path, inputs, layers):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "x.npz", **{name: random.normal(size=x) for name, x in inputs.items()})
    spec = {"inputs": inputs, "layers": layers}
    if "linear" in layers[-1]:
        spec["task"] = "classify"
    tab = visit(insides_page(tmp_path, spec, tmp_path / "x.npz"))
    assert tab.locator("#classes img").count() == (3 if "task" in spec else 0)
    for each in tab.locator("#rows tr").all():
        each.click()
        tab.locator("#maps :is(.tile, .strip)").first.hover()
        assert tab.inner_text("#inside-name") == selection(tab)
        assert not re.search("undefined|NaN", tab.inner_text(".inside"))
