"""Caffe files of our own with random weights, against OpenCV and against Caffe's formulas."""

import numpy as np
import pytest
import torch
from support import assert_close, outputs_of

import archspec
from archspec import ArchspecError
from archspec.importers.formats.config_file import read_config

cv2 = pytest.importorskip("cv2")

RANDOM = np.random.default_rng(0)
INPUT = 'input: "data" input_shape { dim: 1 dim: 4 dim: 12 dim: 9 }\n'
X = torch.randn(2, 4, 12, 9, generator=torch.Generator().manual_seed(0))


def layer(name, kind, bottoms="data", settings="", tops=None):
    ports = [f'bottom: "{x}"' for x in bottoms.split()] + [
        f'top: "{x}"' for x in (tops or name).split()
    ]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {settings} }}\n'


def conv(name, bottom, settings, kind="Convolution"):
    return layer(name, kind, bottom, f"convolution_param {{ {settings} }}")


def pool(name, bottom, settings):
    return layer(name, "Pooling", bottom, f"pooling_param {{ {settings} }}")


def normal(*shape):
    return RANDOM.normal(0, 0.5, shape).astype("f")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, content):
    """Protocol buffers' wire form, written out here so that it owes nothing to the importer."""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def caffemodel(weights, old=False):
    def blob(array):
        four = enumerate((1,) * (4 - array.ndim) + array.shape, 1)
        shape = (
            b"".join(field(*each) for each in four)
            if old
            else field(7, field(1, b"".join(map(varint, array.shape))))
        )
        return shape + field(5, array.astype("<f4").tobytes())

    outer, name_field, blobs_field = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(
        field(
            outer,
            field(name_field, name.encode())
            + b"".join(field(blobs_field, blob(a)) for a in arrays),
        )
        for name, arrays in weights.items()
    )


def write(folder, text, weights=None, old=False):
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(caffemodel(weights or {}, old))
    return folder / "net.prototxt", folder / "net.caffemodel" if weights else None


def imported(prototxt, weights=None, **options):
    spec = prototxt.with_suffix(".yaml")
    archspec.import_model(prototxt, spec, weights=weights, **options)
    return archspec.build(spec, weights=weights and spec.with_suffix(".safetensors")).eval()


def opencv(prototxt, weights):
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(weights or ""))
    net.setInput(X.numpy())
    return torch.from_numpy(net.forward())


NORM = [normal(4), normal(4) ** 2 + 1, np.float32([3])]
NETWORKS = {
    "convs": (
        conv("a", "data", "num_output: 6 kernel_size: 3 stride: 2 pad: 1 group: 2 dilation: 2")
        + layer("r", "ReLU", "a", "relu_param { negative_slope: 0.2 }", tops="a")
        + conv("b", "a", "num_output: 2 kernel_h: 1 kernel_w: 2 pad_h: 0 pad_w: 1 bias_term: false")
        + conv("c", "b", "num_output: 3 kernel_size: 4 stride: 2 pad: 1", "Deconvolution"),
        {
            "a": [normal(6, 2, 3, 3), normal(6)],
            "b": [normal(2, 6, 1, 2)],
            "c": [normal(2, 3, 4, 4), normal(3)],
        },
    ),
    "max pool": (pool("a", "data", "pool: MAX kernel_size: 3 stride: 2"), {}),
    "average pool": (pool("a", "data", "pool: AVE kernel_size: 3 stride: 2 pad: 1"), {}),
    "global pool": (pool("a", "data", "pool: AVE global_pooling: true"), {}),
    "batch norm and scale": (
        layer("a", "BatchNorm")
        + layer("b", "Scale", "a", "scale_param { bias_term: true }", tops="a")
        + layer("c", "BatchNorm", "a", "batch_norm_param { eps: 0.1 }")
        + layer("d", "Scale", "c"),
        {"a": NORM, "b": [normal(4), normal(4)], "c": NORM, "d": [normal(4)]},
    ),
    "a batch norm that is read twice": (
        layer("a", "BatchNorm")
        + layer("b", "Scale", "a", "scale_param { bias_term: true }")
        + layer("c", "Eltwise", "a b"),
        {"a": NORM, "b": [normal(4), normal(4)]},
    ),
    "lrn": (layer("a", "LRN", settings="lrn_param { local_size: 3 alpha: 0.5 beta: 0.75 }"), {}),
    "merges": (
        layer("s", "Slice", settings="slice_param { slice_point: [1, 2] }", tops="a b c")
        + layer("d", "Eltwise", "a b", "eltwise_param { coeff: 2 coeff: -1 }")
        + layer("e", "Eltwise", "d a", "eltwise_param { operation: MAX }")
        + layer("f", "Eltwise", "e b", "eltwise_param { operation: PROD }")
        + layer("g", "Concat", "f c"),
        {},
    ),
    "functions": (
        layer("a", "PReLU")
        + layer("b", "TanH", "a")
        + layer("c", "Exp", "b", "exp_param { base: 2 scale: 3 }")
        + layer("d", "Power", "c", "power_param { power: 2 scale: 0.5 shift: -1 }")
        + layer("e", "ELU", "d")
        + layer("f", "BNLL", "e")
        + layer("g", "AbsVal", "f"),
        {"a": [normal(4)]},
    ),
    "gate": (
        pool("a", "data", "pool: AVE global_pooling: true")
        + layer("b", "Sigmoid", "a")
        + layer("c", "Reshape", "b", "reshape_param { shape { dim: 0 dim: 0 } }")
        + layer("d", "Scale", "data c", "scale_param { axis: 0 }"),
        {},
    ),
    "classifier": (
        layer("a", "Permute", settings="permute_param { order: [0, 2, 3, 1] }")
        + layer("b", "Flatten", "a")
        + layer("c", "InnerProduct", "b", "inner_product_param { num_output: 5 }")
        + layer("d", "Dropout", "c", tops="c")
        + layer("e", "Softmax", "c"),
        {"c": [normal(5, 432) / 8, normal(5)]},
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_equals_opencvs(name, tmp_path):
    text, weights = NETWORKS[name]
    files = write(tmp_path, INPUT + text, weights)
    assert_close(outputs_of(imported(*files), [X]), [opencv(*files)])


def test_the_first_version_of_both_files(tmp_path):
    text = """input: "data" input_dim: 1 input_dim: 4 input_dim: 12 input_dim: 9
        layers { name: "a" type: INNER_PRODUCT bottom: "data" top: "a" blobs_lr: 1
                 inner_product_param { num_output: 3 } }
        layers { name: "b" type: RELU bottom: "a" top: "a" }"""
    weight, bias = normal(3, 432), normal(3)
    model = imported(*write(tmp_path, text, {"a": [weight, bias]}, old=True))
    assert_close(
        outputs_of(model, [X]), [torch.tensor(X.flatten(1).numpy() @ weight.T + bias).relu()]
    )


def test_axpy_is_as_senet_defines_it(tmp_path):
    """OpenCV's is wrong, so it is no reference here."""
    text = (
        pool("a", "data", "global_pooling: true")
        + layer("y", "TanH")
        + layer("z", "Axpy", "a data y")
    )
    wanted = X.amax((2, 3), keepdim=True) * X + X.tanh()
    assert_close(outputs_of(imported(*write(tmp_path, INPUT + text)), [X]), [wanted])


def test_lrn_within_a_channel_is_as_caffe_defines_it(tmp_path):
    text = layer("a", "LRN", settings="lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }")
    sums = torch.conv2d(X**2, torch.ones(4, 1, 3, 3), padding=1, groups=4)
    model = imported(*write(tmp_path, INPUT + text))
    assert_close(outputs_of(model, [X]), [X / (1 + sums / 9) ** 0.75])


def test_a_net_for_training_gives_what_its_loss_reads(tmp_path):
    shared = 'param { name: "w" lr_mult: 0 } '
    shared += "convolution_param { num_output: 4 kernel_size: 1 bias_term: false }"
    text = "".join(
        [
            layer("data", "Data", "", "include { phase: TRAIN }", tops="data label"),
            layer("data", "Data", "", "include { phase: TEST }", tops="data label"),
            layer("noise", "Custom", "data", "include: { phase: TRAIN }", tops="data"),
            layer("a", "Convolution", "data", shared),
            layer("b", "Convolution", "a", shared),
            layer("accuracy", "Accuracy", "b label"),
            layer("loss", "SoftmaxWithLoss", "b label"),
        ]
    )
    weight = normal(4, 4, 1, 1)
    files = write(tmp_path, text, {"a": [weight], "b": [weight]})
    with pytest.raises(ArchspecError, match="--input"):
        imported(*files)
    model, weight = imported(*files, input=[4, 12, 9]), torch.tensor(weight)
    assert_close(outputs_of(model, [X]), [torch.conv2d(torch.conv2d(X, weight), weight)])
    assert [each.requires_grad for each in model.parameters()] == [False]


@pytest.mark.parametrize(
    ("params", "dilation", "stored"),
    [
        ('param { name: "w" } param { name: "b" }', 1, 2),
        ('param { name: "w" }', 1, 3),
        ('param { } param { name: "b" }', 1, 3),
        ('param { name: "w" } param { name: "b" }', 2, 4),
    ],
)
def test_each_array_is_shared_by_its_own_name(params, dilation, stored, tmp_path):
    text, first = INPUT, [normal(4, 4, 3, 3), normal(4)]
    for name, bottom, rate in ("a", "data", 1), ("b", "a", dilation):
        window = f"num_output: 4 kernel_size: 3 pad: {rate} dilation: {rate}"
        text += layer(name, "Convolution", bottom, f"{params} convolution_param {{ {window} }}")
    second = [
        x if f'"{name}"' in params else normal(*x.shape)
        for name, x in zip("wb", first, strict=True)
    ]
    model = imported(*write(tmp_path, text, {"a": first, "b": second}))
    wanted = torch.conv2d(X, *map(torch.tensor, first), padding=1)
    wanted = torch.conv2d(wanted, *map(torch.tensor, second), padding=dilation, dilation=dilation)
    assert_close(outputs_of(model, [X]), [wanted])
    assert len([*model.parameters()]) == stored
    assert ("has a copy" in (tmp_path / "net.yaml").read_text()) == (dilation == 2)


def test_a_weight_that_is_shared_transposed(tmp_path):
    text, weight = 'input: "data" input_shape { dim: 1 dim: 3 }', normal(3, 3)
    for name, bottom, flag in ("a", "data", "false"), ("b", "a", "true"):
        settings = f"inner_product_param {{ num_output: 3 bias_term: false transpose: {flag} }}"
        text += layer(name, "InnerProduct", bottom, 'param { name: "w" } ' + settings)
    model, x = imported(*write(tmp_path, text, {"a": [weight], "b": [weight]})), X[:, 0, 0, :3]
    assert_close(outputs_of(model, [x]), [x @ torch.tensor(weight.T @ weight)])


def test_what_caffe_keeps_fixed_is_frozen(tmp_path):
    fixed = "param { lr_mult: 0 } "
    text = (
        layer("a", "Convolution", "data", fixed + "convolution_param {num_output:4 kernel_size:1}")
        + layer("b", "BatchNorm", "a", "batch_norm_param { use_global_stats: true }")
        + layer("c", "Scale", "b", 2 * fixed + "scale_param { bias_term: true }", tops="b")
    )
    model = imported(*write(tmp_path, INPUT + text))
    assert [x.shape for x in model.parameters() if x.requires_grad] == [(4,)]
    assert_close(outputs_of(model.train(), [X]), outputs_of(model.eval(), [X]))


def test_pooling_can_round_down_by_the_enums_number(tmp_path):
    text = pool("a", "data", "kernel_size: 3 stride: 2 round_mode: 1")
    model = imported(*write(tmp_path, INPUT + text))
    assert_close(outputs_of(model, [X]), [torch.max_pool2d(X, 3, 2)])


SCORES = layer("a", "InnerProduct", settings="inner_product_param { num_output: 3 }")


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (SCORES + layer("b", "Softmax", "a"), "classify"),
        (SCORES + layer("b", "SoftmaxWithLoss", "a label"), "classify"),
        (SCORES + layer("b", "EuclideanLoss", "a label"), None),
        (SCORES + layer("b", "Softmax", "a") + layer("boxes", "ReLU", "a"), None),
        (layer("a", "Softmax"), None),
    ],
)
def test_only_a_classifier_has_a_task(text, task, tmp_path):
    assert read_config(write(tmp_path, INPUT + text)[0], None, None, "net").processing.task == task


def test_layers_named_alike_become_a_block(tmp_path):
    text, x = INPUT, "data"
    for name in "fire2", "fire3":
        text += conv(f"{name}/squeeze", x, "num_output: 2 kernel_size: 1")
        text += conv(f"{name}/1x1", f"{name}/squeeze", "num_output: 4 kernel_size: 1")
        text += conv(f"{name}/3x3", f"{name}/squeeze", "num_output: 4 kernel_size: 3 pad: 1")
        text += layer(x := f"{name}/concat", "Concat", f"{name}/1x1 {name}/3x3")
    assert "fire3.conv3x3.weight" in imported(*write(tmp_path, text)).state_dict()
    assert (tmp_path / "net.yaml").read_text().count("conv:") == 3


ONE = conv("a", "data", "num_output: 2 kernel_size: 1")


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        (INPUT + ONE[:-3], {}, "net.prototxt:2: the file ends inside this `layer`"),
        (INPUT + ONE + "}", {}, "net.prototxt:3: a field's name belongs here"),
        (INPUT + layer("a", "Python"), {}, r"`a` \(Python\) can't be imported"),
        (INPUT + layer("a", "ReLU", "typo"), {}, "it reads `typo`"),
        (INPUT + conv("a", "data", "num_output: 2"), {}, "`kernel`"),
        (
            INPUT + conv("a", "data", "num_output: 2 kernel_size: 1 hole: 2"),
            {},
            "`hole` isn't known",
        ),
        (INPUT + pool("a", "data", "kernel_size: 1 stride: 2"), {}, "beyond the input"),
        (INPUT + layer("a", "Concat", "data data", "concat_param { axis: 0 }"), {}, "batch"),
        ('net: "train.prototxt" base_lr: 0.1', {}, "this is a solver"),
        ("layer: 3", {}, "braces"),
        *(
            (INPUT + layer("a", kind, bottoms, settings), {}, message)
            for kind, bottoms, settings, message in [
                ("BatchNorm", "data", "batch_norm_param { use_global_stats: false }", "own stat"),
                ("Dropout", "data", "phase: TRAIN", "always acts as in training"),
                ("ReLU", "data", "quantization_param { bits: 8 }", "`quantization_param` isn't"),
                ("PReLU", "data", "blobs { data: 1 }", "`blobs` isn't known"),
                ("ReLU", "data data", "", "2 bottoms"),
                ("Eltwise", "data data", "eltwise_param { operation: MAX coeff: [1, 2] }", "SUM"),
                ("LRN", "data", "lrn_param { norm_region: BOTH }", "must be one of"),
                ("Exp", "data", "exp_param { base: 0 }", "`base`"),
            ]
        ),
        (INPUT + ONE, {"b": [normal(2)]}, "nothing for `a`"),
        (INPUT + ONE, {"a": [normal(4, 2, 1, 1), normal(2)]}, "has 4×2×1×1, 2 .* needs 2×4×1×1, 2"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(text, weights, message, tmp_path):
    with pytest.raises(ArchspecError, match=message):
        imported(*write(tmp_path, text, weights))


def test_weights_that_are_cut_short(tmp_path):
    prototxt, weights = write(tmp_path, INPUT + ONE, {"a": [normal(2, 4, 1, 1), normal(2)]})
    weights.write_bytes(weights.read_bytes()[:-3])
    with pytest.raises(ArchspecError, match="cut short"):
        imported(prototxt, weights)
