"""What operators refuse, and the faults that single settings once had."""

import pytest
import torch
import torch.nn.functional as F
from references import lrn
from support import assert_close, assert_onnx_agrees, errors_in, load_text, responsive, run_onnx

import archspec

IDS = "{length: 6, dtype: int}"
SCALAR = "reduce: {op: sum, axis: [0, 1, 2], keep: false}"


def spec(layers, input="[8, 6, 6]"):
    return f"{{input: {input}, layers: [{layers}]}}"


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("attention: 3", "doesn't divide the 8 channels"),
        ("attention: {shift: true}", "needs `window`"),
        ("attention: {window: 2, shift: 2}", "less than the window"),
        ("attention: {key_dim: 6, rotary: true}", "a pair for each axis"),
        ("attention: {project: false, out: 4}", "the inputs decide"),
        ("attention: {mask: input}", "doesn't fit the scores"),
        ("maxpool: 2, attention: {from: [prev, input], window: 2}", "same positions"),
        ("lstm: 4", "put `tokens` before it"),
        ("class_token", "put `tokens` before it"),
        ("tokens, class_token, to_map: {like: input}", "slice: {axis: length, start: 1}"),
        ("tokens, position: 16", "name the map"),
        ("embedding: {count: 4, out: 2}", "needs integers"),
        ("sinusoidal: 8", "sinusoidal_position"),
        ("rearrange: b c h w -> b c (h w)", "leave out the batch"),
        ("rearrange: c h w -> c h", "`w` must stand once"),
        ("rearrange: c (h p) w -> c h (p w)", "needs a size"),
        ("rearrange: {pattern: c (h p) w -> c h (p w), sizes: {p: 4}}", "doesn't split"),
        ("rearrange: 'c h w -> c h w; import os'", "names the axes"),
        ("einsum: {from: [input, input], equation: 'c h w, h c w -> w'}", "`c` is 8 in the first"),
        ("reduce: {op: sum, axis: [width, 2]}", "each at most once"),
        (f"{SCALAR}, conv: {{out: 1, kernel: 1}}", "one number"),
        ("require_size: {size: 7, reason: a table}", "7×7 only (a table), not 6×6"),
        ("maxpool: 3, maxunpool: {of: input}", "pools to 8×3×3"),
        ("maxpool: {name: p, kernel: 2}, maxunpool: {of: p}", "what the pool received"),
        ("tokens, position: {size: 16, mode: truncate}", "16 positions, too few for 36"),
        ("embedding: 4", "`embedding: {count: ..., out: ...}`"),
        ("linear: 8, mul: [input, prev]", "needs `reshape: [-1, 1, 1]`)"),
        ("linear: 8, add: [input, prev]", "`reshape: [-1, 1, 1]` and `broadcast: true`"),
        ("tokens, rearrange: n c -> c n, linear: 4", "last axis, of 36"),
        (
            "tokens: {name: x}, parameter: {shape: [36, 8]}, add: [x, prev]",
            "36×8 (channels last) and `parameter1` is 36×8 (channels first). If `parameter1` holds",
        ),
        ("reshape: [2, 2, 2, 6, 6], upsample: {size: $input.size}", "at most 3 spatial axes"),
        (f"{SCALAR}, position", "one number a sample"),
        (f"{SCALAR}, attention: {{relative_bias: true}}", "one number a sample"),
        (f"{SCALAR}, position: {{from: input, like: prev}}", "one number a sample"),
        ("upsample: {scale: 2, antialias: true}", "needs `mode: linear`"),
    ],
)
def test_a_mistake_gets_one_error_that_names_it(layers, words):
    (error,) = errors_in(spec(layers))
    assert words in error.message


@pytest.mark.parametrize(
    ("layers", "title"),
    [
        ("maxpool: 3, maxunpool: {of: input}", "set `kernel: 3`"),
        ("tokens, position: {size: 16, mode: truncate}", "set `size: 36`"),
        ("tokens, position: 64", "set `mode: truncate`"),
    ],
)
def test_the_first_fix_keeps_the_input(layers, title):
    (error,) = errors_in(spec(layers))
    assert error.fixes[0].title == title


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ("rearrange: c h w -> (h w) c", [36, 5]),
        ("rearrange: c h w -> w (c h)", [6, 5]),
        ("rearrange: {pattern: (a k) h w -> (h w a) k, sizes: {k: 4}}", [72, 5]),
        ("tokens, rearrange: {pattern: (n p) c -> n (c p), sizes: {p: 2}}", [18, 5]),
        ("rearrange: c h w -> c (h w)", [5]),
        ("rearrange: {pattern: c h w -> (h w) c, layout: channels_first}", [5]),
        ("rearrange: c h w -> 1 (h w) c", [5]),
    ],
)
def test_rearrange_follows_the_channels(layers, shape):
    network = load_text(spec(f"{layers}, linear: 5"))
    assert network.outputs["output"] == shape
    assert list(archspec.build(network)(torch.zeros(2, 8, 6, 6)).shape[1:]) == shape


def test_no_projection_is_suggested_between_tokens_and_a_map():
    (error,) = errors_in(spec("residual: [tokens, attention: 2]"))
    assert "numbers of axes" in error.message
    assert "project" not in error.message


def test_integers_go_to_an_embedding_first():
    (error,) = errors_in(spec("linear: 2", "{length: 5, dtype: int}"))
    assert "`embedding`" in error.message


@pytest.mark.parametrize(
    ("layers", "reference"),
    [
        ("slice: {axis: length, end: -1}", lambda x: x[:, :-1]),
        ("select: 1", lambda x: x[:, 1]),
        (
            "split: {name: x, parts: [2, -1], axis: length}, concat: [x.1, x.0]",
            lambda x: x.roll(-2, 1),
        ),
    ],
)
def test_integers_have_a_length(layers, reference, tmp_path):
    network = load_text(spec(f"{layers}, embedding: {{name: table, count: 20, out: 3}}", IDS))
    model, x = archspec.build(network), torch.arange(18).view(2, 9)
    assert model(x).equal(model.table.weight[reference(x)])
    assert_onnx_agrees(network, model, tmp_path / "model.onnx", [x], dynamic=True)


def test_integers_are_not_joined_to_floats():
    (error,) = errors_in(spec("to_float, concat: [input, prev]", IDS))
    assert "only some operands are integers" in error.message


def test_ones_and_zeros_are_not_added_to_scores_by_accident():
    layers = "to_float, compare: {name: real, op: ne, value: 0}"
    layers += ", embedding: {from: input, count: 9, out: 4}, attention: {mask: real}"
    (error,) = errors_in(text := spec(layers, IDS))
    model, x = archspec.build(load_text(error.fixes[0].apply(text))), torch.tensor([[3, 5, 0, 0]])
    torch.testing.assert_close(model(x)[:, :2], model(x[:, :2]))


def test_a_module_held_to_a_size_says_why():
    model = archspec.build(load_text(spec("require_size: {size: 6, reason: it has a table}")))
    with pytest.raises(ValueError, match=r"6x6 only \(it has a table\), not \(7, 6\)"):
        model(torch.zeros(1, 8, 7, 6))


@pytest.mark.parametrize("statistic", ["norm", "std"])
def test_lengths_have_a_gradient_at_zero(statistic):
    x = torch.zeros(2, 8, 6, 6, requires_grad=True)
    archspec.build(load_text(spec(f"reduce: {{op: {statistic}, axis: positions}}")))(
        x
    ).sum().backward()
    assert x.grad.abs().max() == 0


def test_lrn_takes_bfloat16_and_a_vast_size(tmp_path):
    network = load_text(spec("lrn: {size: 2000000000, alpha: 0.1}"))
    model, x = archspec.build(network), torch.randn(2, 8, 6, 6)
    assert_close([model(x)], [lrn(x, 15, 0.1, 0.75, 2)])
    assert_close([model(x.bfloat16())], [model(x)], 2e-2)
    assert_onnx_agrees(network, model, tmp_path / "model.onnx", [x])


@pytest.mark.parametrize("activation", ["softplus", "mish", "silu", "gelu", "elu", "log_softmax"])
def test_activations_hold_large_values_in_float16(activation, tmp_path):
    network, x = load_text(spec(activation)), 40 * torch.randn(2, 8, 6, 6).half()
    axes = [1] if "max" in activation else []
    for opset in 13, 21:
        path = archspec.export_onnx(network, tmp_path / "half.onnx", dtype="float16", opset=opset)
        assert_close(run_onnx(path, [x]), [getattr(F, activation)(x.float(), *axes)], 2e-3)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("scale", [1.05, 1.25, 2.1, 2.25])
def test_fractional_scales_where_a_size_stays_or_doubles(mode, scale, tmp_path):
    for size in (3, 8), (3, 3), (3, 200):
        network = load_text(spec(f"upsample: {{scale: {scale}, mode: {mode}}}", [4, *size]))
        model, x = archspec.build(network), torch.randn(2, 4, *size)
        wanted = F.interpolate(x, scale_factor=scale, mode=mode)
        assert_close([model(x), model(x.to(memory_format=torch.channels_last))], [wanted, wanted])
        for dynamic in False, True:
            assert_onnx_agrees(network, model, tmp_path / "model.onnx", [x], dynamic=dynamic)


def test_spectral_norm_trains_as_pytorchs_does():
    model = responsive(load_text(spec("conv: {name: layer, out: 4, kernel: 3, reparam: spectral}")))
    plain = torch.nn.utils.spectral_norm(torch.nn.Conv2d(8, 4, 3))
    plain.load_state_dict(dict(model.layer.state_dict()))
    x = torch.randn(2, 8, 6, 6)
    for _ in range(3):
        outputs = [each.train()(x) for each in (model, plain)]
        assert_close(outputs[:1], outputs[1:])
    gradients = torch.autograd.grad(
        sum(outputs).square().sum(), [model.layer.weight_orig, plain.weight_orig]
    )
    assert_close(gradients[:1], gradients[1:])


def test_noise_has_its_deviation_in_training():
    model = archspec.build(
        load_text(spec("abs: {name: scale}, noise: {from: [input, scale], std: 0.5}"))
    )
    torch.manual_seed(0)
    assert model(torch.full((200, 8, 6, 6), 4.0)).std().item() == pytest.approx(2, rel=0.02)
