"""On random specs, `check`, PyTorch, ONNX Runtime and independent references all agree."""

import math
from random import Random

import pytest
import references
import torch
from random_specs import RandomSpec, random_input, random_window
from support import assert_close, assert_onnx_agrees, load_text, random_inputs, responsive

import archspec
from archspec.verify.compare import outputs_of, responds


def expected_fault(x, kind, fields):
    """Which error the window rules call for, by looking at where each window would stand."""
    kernels, strides = (references.each_axis(fields[key], x) for key in ("kernel", "stride"))
    spans = [fields.get("dilation", 1) * (kernel - 1) + 1 for kernel in kernels]
    pairs = references.all_amounts(x, fields["padding"], spans, strides)
    for size, span, stride, (before, after) in zip(x.shape[2:], spans, strides, pairs, strict=True):
        if span > size + before + after:
            return "window-too-large"
        ceil = fields["round"] == "ceil" and fields["padding"] != "same"
        starts = [
            s - before for s in references.window_starts(size, span, stride, (before, after), ceil)
        ]
        if kind != "conv" and (starts[0] + span <= 0 or starts[-1] >= size):
            return "window-too-large"
        spare = {"reflect": size - 1, "circular": size}.get(fields.get("pad_mode"), math.inf)
        if max(before, after) > spare:
            return "window-too-large"
        unread = size - (starts[-1] + max(span, stride))
        remainder = starts[-1] + span != size + after
        cut = {"auto": unread > 0, "exact": remainder}.get(fields["round"])
        if cut and fields["padding"] != "same":
            return "window-misfit"
    return None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(400))
def test_windows_match_their_definitions_or_are_refused(seed, tmp_path):
    random = Random(seed)
    shape = random_input(random, 2)
    kind = random.choice(["conv", "conv", "maxpool", "avgpool", "medianpool"])
    fields = random_window(random, len(shape) - 1)
    if kind == "conv":
        mode = random.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
        fields |= {"out": 3, "dilation": random.randint(1, 2), "pad_mode": mode}
    elif kind != "medianpool" and random.random() < 0.5:
        fields["round"] = "ceil"
    if kind == "avgpool":
        fields["count_pad"] = random.choice([None, True, False])
    spec = {"input": shape, "layers": [{kind: fields | {"name": "layer"}}]}
    x = torch.randn(2, *shape.values(), generator=torch.Generator().manual_seed(seed))
    if code := expected_fault(x, kind, fields):
        with pytest.raises(archspec.SpecError) as caught:
            archspec.build(spec)
        assert [error.code for error in caught.value.diagnostics] == [code]
        return
    network = archspec.load(spec)
    model = responsive(network).requires_grad_(False)

    def reference(x):
        stride, padding = fields["stride"], fields["padding"]
        if kind == "conv":
            weights = model.layer.weight, model.layer.bias
            return references.conv(x, *weights, stride, padding, fields["dilation"], mode)
        statistic = {"maxpool": "max", "avgpool": "mean", "medianpool": "median"}[kind]
        options = fields["round"] == "ceil", fields.get("count_pad")
        return references.pool(x, statistic, fields["kernel"], stride, padding, *options)

    assert list(reference(x).shape[1:]) == network.outputs["output"]
    if not responds(reference(x)):  # A median over mostly padding is always zero.
        assert kind == "medianpool"
        assert model(x).equal(reference(x))
        return
    assert_close([model(x)], [reference(x)])
    assert_onnx_agrees(network, model, tmp_path / "fixed.onnx", [x])
    larger = torch.randn(2, 2, *(size + random.randint(1, 4) for size in x.shape[2:]))
    if expected_fault(larger, kind, fields) != "window-too-large" and responds(reference(larger)):
        assert_close([model(larger)], [reference(larger)])
        assert_onnx_agrees(network, model, tmp_path / "free.onnx", [larger], dynamic=True)


def load_mended(spec):
    """A random spec whose skip connection doesn't fit is mended by the fix that is offered."""
    try:
        return archspec.load(spec)
    except archspec.SpecError as error:
        (mismatch,) = error.diagnostics
    assert mismatch.code == "shape-mismatch"
    return load_text(mismatch.fixes[0].apply(mismatch.span.source.text))


def responsive_network(seed):
    """The first random network from this seed on whose outputs all depend on the input."""
    for attempt in range(seed, seed + 20_000, 1000):
        network = load_mended(RandomSpec(attempt).spec)
        if all(map(responds, outputs_of(responsive(network), random_inputs(network)))):
            return network
    raise AssertionError("twenty random networks in a row ignored their input")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_random_networks_agree_everywhere(seed, tmp_path):
    network = responsive_network(seed)
    model, inputs = responsive(network), random_inputs(network)
    assert [list(y.shape[1:]) for y in outputs_of(model, inputs)] == list(network.outputs.values())
    assert sum(parameter.numel() for parameter in model.parameters()) == network.params
    assert model.state_dict().keys() == network.graph.weights.keys()
    frozen = {key for node in network.graph.layers if node.frozen for key in node.weights}
    assert all(p.requires_grad == (key not in frozen) for key, p in model.named_parameters())
    assert_onnx_agrees(network, model, tmp_path / "model.onnx")
    result = model.train()(*inputs)
    assert len(result if isinstance(result, tuple) else [result]) == len(network.graph.outputs)
