"""Fields that follow the input's size do so in `check`, in the built module and in ONNX."""

import math
from random import Random

import pytest
import torch
import torch.nn.functional as F
from support import assert_close, assert_onnx_agrees, errors_in, load_text

import archspec
from archspec.ops.symbolic import SizeExpr

CASES = {
    "affine: {mul: 1 / sqrt($prev.height * $prev.width), add: 'log($prev.width, 2)'}": (
        lambda x, h, w: x / math.sqrt(h * w) + math.log2(w)
    ),
    "affine: {mul: [$prev.width, 1 / $prev.height]}": (
        lambda x, h, w: x * torch.tensor([w, 1 / h]).view(2, 1, 1)
    ),
    "pad: {padding: [[0, -$prev.height % 8], [1, -$prev.width % 4]], pad_mode: replicate}": (
        lambda x, h, w: F.pad(x, (1, -w % 4, 0, -h % 8), "replicate")
    ),
    "upsample: {size: [$prev.height // 3, ceil($prev.width * 0.7)], mode: linear}": (
        lambda x, h, w: F.interpolate(x, (h // 3, math.ceil(w * 0.7)), mode="bilinear")
    ),
    "upsample: {size: 'max($prev.height, $prev.width)'}": lambda x, h, w: F.interpolate(
        x, max(h, w)
    ),
    "crop: {size: 'min($prev.height, $prev.width) - 2'}": (
        lambda x, h, w: x[..., (h - (n := min(h, w) - 2)) // 2 :, (w - n) // 2 :][..., :n, :n]
    ),
    "slice: {axis: width, start: $prev.width // 4, end: -($prev.height // 3)}": (
        lambda x, h, w: x[..., w // 4 : -(h // 3)]
    ),
    "tokens, to_map: {size: [$input.width, $input.height]}": lambda x, h, w: x.view(-1, 2, w, h),
    "flatten, reshape: [2, $input.height, $input.width], maxpool: 1": lambda x, h, w: x,
    "tokens, rearrange: {pattern: (h w) c -> w h c, sizes: {w: $input.width}}": (
        lambda x, h, w: x.permute(0, 3, 2, 1)
    ),
    "adaptive_avgpool: {size: [$prev.height // 2, 3]}": (
        lambda x, h, w: F.adaptive_avg_pool2d(x, (h // 2, 3))
    ),
    "channels_last, affine: {mul: $prev.height}, channels_first": lambda x, h, w: x * h,
}


def spec(layers):
    return f"{{input: [2, 10, 12], layers: [{layers}]}}"


@pytest.mark.parametrize("layers", CASES)
def test_sizes_are_followed(layers, tmp_path):
    network = load_text(spec(layers))
    model = archspec.build(network)
    traced = torch.fx.symbolic_trace(model)
    for height, width in (10, 12), (17, 9), (24, 31):
        x = torch.randn(2, 2, height, width)
        wanted = CASES[layers](x, height, width)
        assert_close([model(x), traced(x)], [wanted, wanted])
        checked = load_text(spec(layers), input=[2, height, width])
        assert checked.outputs["output"] == list(wanted.shape[1:])
        assert_onnx_agrees(network, model, tmp_path / "free.onnx", [x], dynamic=True, opset=13)
        assert_onnx_agrees(checked, archspec.build(checked), tmp_path / "fixed.onnx", [x])


def test_a_window_follows_in_pytorch_and_is_refused_in_a_dynamic_file(tmp_path):
    network = load_text(spec("avgpool: {kernel: [$prev.height // 2, 1], round: floor}"))
    x = torch.randn(2, 2, 15, 7)
    assert_close([archspec.build(network)(x)], [F.avg_pool2d(x, (7, 1))])
    with pytest.raises(archspec.SpecError, match="windows have fixed sizes"):
        archspec.export_onnx(network, tmp_path / "model.onnx", dynamic=True)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("conv: {out: 2, kernel: $prev.height}", "`kernel` can't follow"),
        ("affine: {mul: 1 / ($prev.height - 10)}", "zero"),
        ("crop: {size: $prev.height - 10}", "above 0"),
        ("crop: {size: $prev.height / 2}", "//"),
    ],
)
def test_what_cannot_follow_is_refused(layers, words):
    (error,) = errors_in(spec(layers))
    assert words in error.message


def random_expression(random, depth):
    if not depth:
        return random.choice([SizeExpr.of("x", 1), SizeExpr.of("x", 2), random.randint(-3, 5) or 7])
    operands = (
        random_expression(random, depth - 1),
        random_expression(random, random.randrange(depth)),
    )
    name = random.choice(["+", "-", "*", "/", "//", "%", "neg", "min"])
    return SizeExpr(name, operands[: 1 if name == "neg" else 2])


def test_printed_expressions_mean_the_same_in_python():
    sizes, compared = (0, 13, 29), 0
    for seed in range(300):
        expression = random_expression(Random(seed), 3)
        try:
            value = expression.evaluate(lambda _, axis: sizes[axis])
        except ZeroDivisionError:
            continue
        assert eval(expression.text(lambda _, axis: f"sizes[{axis}]")) == value
        compared += 1
    assert compared > 200
