"""Each rule of the Keras and PyTorch tables, held to the library itself.

A case is Python source. The library evaluates it, `--fix` translates it, the weights are copied
across, and the two must give the same numbers.
"""

import ast
import inspect
from collections import defaultdict

import numpy as np
import pytest
import torch
from support import errors_in, load_text
from torch import nn

import archspec
from archspec.frontend.dialects.keras import ACTIVATIONS, INITIALIZERS, KERAS
from archspec.frontend.dialects.pytorch import PYTORCH
from archspec.frontend.draft import Options, draft_of
from archspec.frontend.repair.autofix import safely_fixed

pytestmark = pytest.mark.filterwarnings("ignore")

FLAT, SEQUENCE, PICTURE, VOLUME = (6,), (11, 4), (9, 11, 4), (5, 7, 9, 4)
BY_RANK = {"1": SEQUENCE, "2": PICTURE, "3": VOLUME}
TOKENS = "Embedding(9, 4)"
LAST = "data_format='channels_last'"


def in_ranks(names, arguments, shapes=BY_RANK, ranks="123"):
    """A case for each name, rank and list of arguments. `#` is the rank, and `(3, ...)` a tuple."""
    return [
        (shapes[rank], f"{name.replace('#', rank)}({uneven(written, int(rank))})")
        for name in names.split()
        for rank in ranks
        for written in arguments
    ]


def uneven(arguments, rank):
    return arguments.replace("(3, ...)", str((3, 2, 1)[:rank]))


def on(shape, *layers):
    return [(shape, each) for each in layers]


# Keras's shapes have the channels last. A case of several layers has `;` between them.
KERAS_CASES = [
    *on(FLAT, "Input((6,)); Dense(3)", "InputLayer(shape=(6,), dtype='float32'); Dense(3)"),
    *on(FLAT, "Dense(3, 'relu', False)", "Dense(3, input_dim=6)", "Dense(3, input_shape=(6,))"),
    *on(FLAT, "Dense(3, name='my-head', trainable=False)", "Identity()"),
    *on(FLAT, *(f"Dense(3, None, True, '{name}', 'zeros')" for name in INITIALIZERS)),
    *on(PICTURE, "Dense(5)", *(f"Activation('{name}')" for name in ACTIVATIONS)),
    *on(SEQUENCE, "Dense(5)", *(f"Dense(5, activation='{name}')" for name in ACTIVATIONS)),
    *in_ranks(
        "Conv#D",
        [
            "3, (3, ...)",
            "3, 3, 2",
            "3, 4, (3, ...), 'same'",
            "6, 2, 1, 'same', 'channels_last', 2, 2, 'softmax', False",
            "3, 1, kernel_initializer='he_normal', bias_initializer='zeros'",
        ],
    ),
    *in_ranks("Convolution#D", ["2, 2"]),
    *on(SEQUENCE, "Conv1D(3, 3, padding='causal', dilation_rate=2)", "Conv1D(3, 4, 2, 'causal')"),
    *on((100, 3), "Conv1D(16, 3)"),
    *on((8, 3, 8), "Conv2D(2, 3)"),
    *in_ranks(
        "Conv#DTranspose",
        [
            f"2, (3, ...), 2, {LAST}, activation='tanh', use_bias=False",
            "2, 2, (3, ...), 'same', kernel_initializer='orthogonal', bias_initializer='zeros'",
        ],
    ),
    *[
        (SEQUENCE, f"Conv1DTranspose(2, {kernel}, {stride}, '{padding}')")
        for kernel in range(1, 6)
        for stride in range(1, 5)
        for padding in ("valid", "same")
    ],
    *in_ranks(
        "DepthwiseConv#D",
        ["3", "2, 2, 'same', 3", "2, 1, 'valid', 1, 'channels_last', 2, 'elu', False"],
        ranks="12",
    ),
    *in_ranks(
        "SeparableConv#D",
        ["5, 3, 2", "5, 2, 1, 'same', 'channels_last', 2, 3, 'relu', False"],
        ranks="12",
    ),
    *in_ranks("MaxPooling#D AveragePooling#D", ["2", "(3, ...), 2", f"3, 2, 'same', {LAST}"]),
    *in_ranks("MaxPool#D AvgPool#D", ["2, padding='same'"]),
    *on(
        PICTURE,
        "MaxPooling2D()",
        "AveragePooling2D(4, 3, 'same')",
        "AveragePooling2D(4, 1, 'same')",
    ),
    *in_ranks("GlobalAveragePooling#D GlobalMaxPooling#D", ["", f"{LAST}, keepdims=True"]),
    *in_ranks("GlobalAvgPool#D GlobalMaxPool#D", [""]),
    *on(FLAT, "BatchNormalization()", "LayerNormalization()", "Softmax()"),
    *on(PICTURE, "BatchNormalization()", "BatchNormalization(3, 0.9, 0.1, False)"),
    *on(PICTURE, "BatchNormalization(center=False, scale=False)"),
    *on(PICTURE, "BatchNormalization(trainable=False)"),
    *on(PICTURE, "LayerNormalization()", "LayerNormalization(3, 0.1, False, False)"),
    *on(PICTURE, "GroupNormalization(2)", "GroupNormalization(-1, -1, 0.1, False, True)"),
    *on((3, 64), "GroupNormalization()"),
    *on(PICTURE, "ReLU()", "ReLU(6.)", "ReLU(1.5)", "ReLU(1.5, 0.1, 0)", "ReLU(negative_slope=.2)"),
    *on(PICTURE, "LeakyReLU()", "LeakyReLU(0.1)", "LeakyReLU(alpha=0.2)", "ELU()", "ELU(0.5)"),
    *on(PICTURE, *(f"Softmax(axis={axis})" for axis in (-3, -2, -1, 1, 2, 3))),
    *on(PICTURE, "Dropout(0.3)", "GaussianNoise(0.3)", "Rescaling(1./255)", "Rescaling(2, -1)"),
    *in_ranks("SpatialDropout#D", ["0.3"]),
    *[(shape, f"Flatten({LAST})") for shape in (FLAT, SEQUENCE, PICTURE, VOLUME, (4, 5, 1))],
    *on((24,), "Reshape((2, 3, 4))", "Reshape((-1, 4))", "Reshape((24,))", "Reshape((24, 1))"),
    *on(PICTURE, "Reshape((-1,))", "Reshape((9, 44))", "Reshape((3, 3, 2, 22))"),
    *in_ranks("UpSampling#D", ["", "3"]),
    *on(PICTURE, "UpSampling2D((2, 3), 'channels_last', 'bilinear')"),
    *on(VOLUME, "UpSampling3D((1, 2, 3), 'channels_last')"),
    *in_ranks("ZeroPadding#D", ["", f"2, {LAST}"]),
    *on(SEQUENCE, "ZeroPadding1D((1, 2))"),
    *on(PICTURE, "ZeroPadding2D((1, 2))", "ZeroPadding2D(((1, 2), (3, 4)))"),
    *on((7,), TOKENS, "Embedding(9, 4, input_length=7); Flatten()", f"{TOKENS}; Dense(3)"),
    *on((7,), f"{TOKENS}; Conv1D(3, 2); Softmax(1)", f"{TOKENS}; GlobalMaxPooling1D()"),
    *[
        (SEQUENCE, each.replace("#", name))
        for name in ("LSTM", "GRU")
        for each in (
            "#(3)",
            "#(3, 'tanh', 'sigmoid', False, dropout=0, recurrent_dropout=0, return_sequences=True)",
            "Bidirectional(#(3))",
            "Bidirectional(#(3, return_sequences=True), 'concat')",
        )
    ],
    *on(SEQUENCE, "MultiHeadAttention(2, 3)", "MultiHeadAttention(2, 3, 5, 0.3, False)"),
    *on(
        (28, 28, 1),
        "Conv2D(4, (3, 3), activation='relu'); MaxPooling2D((2, 2)); Conv2D(6, 3); ReLU(); "
        "MaxPooling2D(); Flatten(); Dropout(0.5); Dense(10, activation='softmax')",
    ),
    *on((28, 28), "Flatten(); Dense(8, activation='relu'); Dense(10)"),
    *on(
        (10,),
        "Dense(3*3*4, use_bias=False); BatchNormalization(); LeakyReLU(); Reshape((3, 3, 4)); "
        "Conv2DTranspose(2, (5, 5), strides=(2, 2), padding='same')",
    ),
]
KERAS_MERGES = ["Add()", "Subtract()", "Multiply()", "Concatenate()", "Concatenate(axis=1)"]

CHANNELS_FIRST = {rank: (shape[-1], *shape[:-1]) for rank, shape in BY_RANK.items()}
MAP = CHANNELS_FIRST["2"]


def in_torch_ranks(names, arguments):
    return in_ranks(names, arguments, CHANNELS_FIRST)


TORCH_CASES = [
    *on(FLAT, "Linear(2 * 3, 4)", "Linear(6, 4, False)", "LazyLinear(4, False)", "BatchNorm1d(6)"),
    *on(MAP, "Linear(11, 3)", "Linear(11, 3); Conv2d(4, 2, 1)", "Linear(11, 3); Flatten()"),
    *in_torch_ranks(
        "Conv#d",
        [
            "4, 3, (3, ...), 2",
            "4, 6, 2, 1, 'same', 1, 2, False",
            "4, 3, 2, padding='valid', dilation=2",
            *(f"4, 3, 3, 2, 1, padding_mode='{x}'" for x in ("reflect", "replicate", "circular")),
        ],
    ),
    *in_torch_ranks("ConvTranspose#d", ["4, 2, 2, 3", "4, 2, (3, ...), 2, 1, 1, 2, False, 2"]),
    *in_torch_ranks(
        "MaxPool#d", ["2", "(3, ...), 2", "3, 2, 1, 2, False, True", "2, ceil_mode=True"]
    ),
    *in_torch_ranks("AvgPool#d", ["2", "3, 2, 1", "2, 2, 1, True, False", "4, 3, 1, True"]),
    *in_torch_ranks("AdaptiveAvgPool#d AdaptiveMaxPool#d", ["1", "(3, ...)"]),
    *in_torch_ranks("BatchNorm#d", ["4", "4, 0.1, 0.9, False, True", "4, momentum=None"]),
    *in_torch_ranks("InstanceNorm#d", ["4", "4, 0.1, affine=True"]),
    *on(MAP, "GroupNorm(2, 4)", "GroupNorm(1, 4, 0.1, False)"),
    *on(MAP, "LayerNorm(11)", "LayerNorm([11], 0.1, True, False)", "LayerNorm(11, 0.1, False)"),
    *on((8, 8, 8), "LayerNorm(8)", "GLU()", "GLU(1)", "GLU(-2)", "Linear(8, 8)"),
    *on(MAP, "RMSNorm(11)", "RMSNorm([11], 0.1, False)"),
    *on(MAP, "LocalResponseNorm(3)", "LocalResponseNorm(2, 0.5, 0.5, 2)"),
    *on(MAP, *(f"{x}(True)" for x in ("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish"))),
    *on(MAP, *(f"{x}()" for x in ("Hardsigmoid", "Sigmoid", "Tanh", "Softplus", "Softsign"))),
    *on(MAP, "Identity()", "LeakyReLU()", "LeakyReLU(0.2, True)", "ELU()", "ELU(0.5, True)"),
    *on(MAP, "GELU()", "GELU('tanh')", "PReLU()", "PReLU(4)", "Hardtanh()", "Hardtanh(0, 2, True)"),
    *on(MAP, "Softmax()", "LogSoftmax(-1)", *(f"Softmax({x})" for x in (-3, -2, -1, 1, 2, 3))),
    *on(MAP, "Dropout()", "Dropout(0.3, True)", "Flatten()", "Flatten(1, 3)"),
    *in_torch_ranks("Dropout#d", ["", "0.3, True"]),
    *on((24,), "Unflatten(1, (2, 3, 4))", "Unflatten(-1, (-1, 4))"),
    *in_torch_ranks("ZeroPad#d ReflectionPad#d ReplicationPad#d", ["2"]),
    *on(MAP, "ZeroPad2d((1, 2, 3, 4))", "Upsample((5, 20))", "Upsample(scale_factor=1.5)"),
    *on(MAP, "Upsample(None, 2, 'bilinear', True)", "Upsample(7, mode='bicubic')"),
    *on((4, 6, 8), "PixelShuffle(2)", "PixelUnshuffle(2)", "ChannelShuffle(2)"),
    *on((7,), TOKENS, "Embedding(9, 4, 0)", f"{TOKENS}; LayerNorm(4); Linear(4, 3); Softmax(1)"),
    *on((7,), f"{TOKENS}; Conv1d(7, 3, 2)", f"{TOKENS}; BatchNorm1d(7)", f"{TOKENS}; Flatten()"),
    *on((7,), f"{TOKENS}; GLU()", f"{TOKENS}; MaxPool1d(2)", f"{TOKENS}; Softmax(-1)"),
    *on(SEQUENCE, "LSTM(4, 3, batch_first=True)", "LSTM(4, 3, 2, False, True, 0.3, True)"),
    *on(SEQUENCE, "GRU(4, 3, batch_first=True)", "GRU(4, 3, 2, False, True, 0.3, True)"),
    *on(SEQUENCE, "MultiheadAttention(4, 2, batch_first=True)"),
    *on(SEQUENCE, "MultiheadAttention(4, 2, 0.3, False, batch_first=True)"),
    *on(
        (1, 28, 28),
        "Conv2d(1, 4, 3); ReLU(inplace=True); MaxPool2d(2, 2); Conv2d(4, 6, 3); BatchNorm2d(6); "
        "MaxPool2d(2); Flatten(); Dropout(0.25); Linear(6 * 5 * 5, 10); LogSoftmax(dim=1)",
    ),
]


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        yield pytest.importorskip("keras")


def fixed(text):
    return safely_fixed(draft_of(text, Options()))[0].source.text


def listed(layers):
    return "layers:\n" + "".join(f"  - {each}\n" for each in layers)


def sample(shape, source):
    torch.manual_seed(0)
    if "Embedding" in source:
        return torch.randint(9, (3, *shape))
    # A small spread shows a wrong epsilon, and a large one a wrong cap.
    spread = 1e-3 if source.startswith("RMS") else 0.02 if "Norm" in source else 5
    return spread * torch.randn(3, *shape)


def assert_same(ours, theirs):
    assert theirs.std() > 0
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() <= 2e-5 * theirs.abs().max()


def tensors_of(model):
    tensors = model.state_dict(keep_vars=True)
    return [tensor for name, tensor in tensors.items() if "num_batches" not in name]


def copy_into(model, values):
    with torch.no_grad():
        for tensor, value in zip(tensors_of(model), values, strict=True):
            assert tensor.shape == value.shape
            tensor.copy_(torch.as_tensor(value))


def assert_same_in_training(ours, theirs, source):
    """Two functions without arguments. Random layers are compared by what they drop or add."""
    if "Attention" in source or "LSTM" in source or "GRU" in source or ";" in source:
        return
    if "Dropout" not in source and "Noise" not in source:
        assert_same(ours(), theirs())
        return
    torch.manual_seed(0)
    a, b = (torch.cat([run() for _ in range(100)]) for run in (ours, theirs))
    assert randomness(a) == pytest.approx(randomness(b), rel=0.1, abs=0.05)


def randomness(runs):
    """The shares of values and of whole channels that are dropped, and how much two runs differ."""
    dropped = runs.flatten(2) == 0
    measures = dropped.float().mean(), dropped.all(2).float().mean(), (runs[3:] - runs[:-3]).std()
    return [float(each) for each in measures]


def random_weights(layer):
    random = np.random.default_rng(0)
    values = [random.normal(0, 0.5, each.shape).astype("f4") for each in layer.weights]
    for index, weight in enumerate(layer.weights):
        if "variance" in weight.name:
            values[index] = np.abs(values[index]) / 100
    layer.set_weights(values)


def in_pytorchs_form(layer):
    """A Keras layer's weights, in the order and the shapes of our module's."""
    kind, weights = type(layer).__name__, layer.get_weights()
    if kind == "Bidirectional":
        return in_pytorchs_form(layer.forward_layer) + in_pytorchs_form(layer.backward_layer)
    if kind == "LSTM":
        biases = [weights[2], 0 * weights[2]] if layer.use_bias else []
        return [weights[0].T, weights[1].T, *biases]
    if kind == "GRU":  # Keras has the update gate before the reset gate.
        matrices = [weights[0].T, weights[1].T, *(weights[2] if layer.use_bias else [])]
        return [np.concatenate([np.split(x, 3)[gate] for gate in (1, 0, 2)]) for x in matrices]
    if kind == "MultiHeadAttention":
        *inner, out = [each for each in weights if each.ndim == 3]
        biases = [each.ravel() for each in weights if each.ndim < 3]
        qkv = np.concatenate([each.reshape(len(each), -1).T for each in inner])
        proj = out.reshape(-1, out.shape[-1]).T
        return [qkv, np.concatenate(biases[:3]), proj, biases[3]] if biases else [qkv, proj]
    if "Depthwise" in kind or "Separable" in kind:
        weights[0] = weights[0].reshape(*weights[0].shape[:-2], 1, -1)
    if kind == "Dense" or "Conv" in kind:
        return [np.moveaxis(x, (-1, -2), (0, 1)).copy() if x.ndim > 1 else x for x in weights]
    return weights


def first_to_last(tensor):
    return tensor.movedim(1, -1)


def last_to_first(tensor):
    return tensor.movedim(-1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "source"), KERAS_CASES, ids=str)
def test_keras_layers_compute_what_keras_does(keras, shape, source):
    calls = source.split("; ")
    names = vars(keras.layers) | {"Input": keras.Input}
    layers = [eval(call, names) for call in calls]
    start = keras.Input(shape)
    if source.startswith("MultiHead"):
        theirs = keras.Model(start, layers[0](start, start))
    else:
        theirs = keras.Sequential(layers if source.startswith("Input") else [start, *layers])
    for layer in theirs.layers:
        random_weights(layer)
    network = load_text(fixed(f"input_shape: {shape}\n" + listed(calls)))
    ours = archspec.build(network)
    copy_into(ours, [each for layer in theirs.layers for each in in_pytorchs_form(layer)])
    x = sample(shape, source)
    is_last = network.graph.outputs[0].node.type.layout == "channels_last"

    def run_ours():
        y = ours(last_to_first(x))
        return last_to_first(y) if is_last else y

    ours.eval()
    assert_same(run_ours(), last_to_first(theirs(x, training=False)))
    assert any(each.requires_grad for each in ours.parameters()) == bool(theirs.trainable_weights)
    ours.train()
    assert_same_in_training(run_ours, lambda: last_to_first(theirs(x, training=True)), source)
    if source.startswith("BatchNormalization"):
        assert_same(ours.batchnorm1.running_mean, layers[0].moving_mean.value)
    if source.startswith("MultiHead"):
        assert network.graph.layers[0].op.dropout == layers[0].dropout


@pytest.mark.slow
@pytest.mark.parametrize("source", KERAS_MERGES)
def test_keras_merges_compute_what_keras_does(keras, source):
    name, _, arguments = source.rstrip(")").partition("(")
    fields = ", ".join(filter(None, ["from: [prev, input]", arguments.replace("=", ": ")]))
    text = f"input_shape: {PICTURE}\n" + listed(["tanh", f"layers.{name}: {{{fields}}}"])
    x = sample(PICTURE, source)
    ours = archspec.build(load_text(fixed(text)))(last_to_first(x))
    assert_same(first_to_last(ours), eval(source, vars(keras.layers))([x.tanh(), x]))


def run_pytorch(modules, x):
    for module in modules:
        x = module(x, x, x) if isinstance(module, nn.MultiheadAttention) else module(x.clone())
        x = x[0] if isinstance(x, tuple) else x
    return x


@pytest.mark.parametrize(("shape", "source"), TORCH_CASES, ids=str)
def test_pytorch_modules_compute_what_pytorch_does(shape, source):
    calls = [f"nn.{each}" for each in source.split("; ")]
    theirs = nn.ModuleList(eval(call) for call in calls).eval()
    x = sample(shape, source)
    run_pytorch(theirs, x)
    values = [torch.rand_like(each) - 0.5 for each in tensors_of(theirs)]
    copy_into(theirs, values)
    for module in theirs:
        if getattr(module, "running_var", None) is not None:
            module.running_var.abs_().div_(100)
    dtype = "int" if "Embedding" in source else "float"
    network = load_text(fixed(f"input: {{shape: {list(shape)}, dtype: {dtype}}}\n" + listed(calls)))
    ours = archspec.build(network).eval()
    copy_into(ours, tensors_of(theirs))
    assert_same(ours(x), run_pytorch(theirs, x))
    ours.train()
    theirs.train()
    assert_same_in_training(lambda: ours(x), lambda: run_pytorch(theirs, x), source)
    if source.startswith("BatchNorm"):
        assert_same(ours.batchnorm1.running_var, theirs[0].running_var)
    op = network.graph.layers[-1].op
    assert getattr(op, "dropout", 0) == getattr(theirs[-1], "dropout", 0)
    assert getattr(op, "padding_index", None) == getattr(theirs[-1], "padding_idx", None)


def parameters_of(rule):
    return list(inspect.signature(rule.translate).parameters.values())[1:]


def function_of(rule):
    return getattr(rule.translate, "func", rule.translate)


@pytest.mark.parametrize(
    ("framework", "sources"),
    [
        (KERAS, [source for _, source in KERAS_CASES] + KERAS_MERGES),
        (PYTORCH, [source for _, source in TORCH_CASES]),
    ],
    ids=["keras", "pytorch"],
)
def test_every_class_and_every_argument_has_a_case(framework, sources):
    calls = [x for each in sources for x in ast.walk(ast.parse(each)) if isinstance(x, ast.Call)]
    assert {call.func.id for call in calls} == framework.rules.keys()
    given = defaultdict(set)
    for call in calls:
        rule = framework.rules[call.func.id]
        by_position = [each.name for each in parameters_of(rule)[: len(call.args)]]
        given[function_of(rule)] |= {*by_position, *(each.arg for each in call.keywords)}
    for name, rule in framework.rules.items():
        assert {each.name for each in parameters_of(rule)} <= given[function_of(rule)], name
    common = list(inspect.signature(framework.common).parameters)[2:]
    assert set(common) <= set().union(*given.values())


def assert_same_positions(rule, constructor):
    ours = [each.name for each in parameters_of(rule) if each.kind != each.KEYWORD_ONLY]
    assert ours == list(inspect.signature(constructor).parameters)[: len(ours)]


@pytest.mark.slow
@pytest.mark.parametrize("name", KERAS.rules)
def test_arguments_stand_in_keras_order(keras, name):
    assert_same_positions(KERAS.rules[name], getattr(keras.layers, name))


# The recurrent modules take `*args`; their cases give every argument by position.
@pytest.mark.parametrize("name", sorted(PYTORCH.rules.keys() - {"LSTM", "GRU"}))
def test_arguments_stand_in_pytorchs_order(name):
    assert_same_positions(PYTORCH.rules[name], getattr(nn, name))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ("Conv2D(2, 3, data_format='channels_first')", "`data_format=channels_first` has no equal"),
        ("Conv2D(2, 3, kernel_regularizer=l2(0.1))", "about training"),
        ("Conv2D(2, 3, activation=tf.nn.relu)", "has no equal"),
        ("Conv2D(2, 3, activation='sparsemax')", "has no equal"),
        ("Conv2D(2, 3, input_shape=(4, 8, 8))", "expects 4×8×8"),
        ("Conv2D(2, 3, filters=3)", "twice"),
        ("Conv1D(2, 3)", "1-D"),
        ("BatchNormalization(axis=1)", "the height"),
        ("BatchNormalization(scale=False)", "`layer_bias`"),
        ("ReLU(threshold=1)", "`threshold=1`"),
        ("keras.layers.PReLU()", "a slope for every value"),
        ("PReLU()", "Keras and PyTorch differ"),
        ("LeakyReLU()", "`keras.LeakyReLU` or `nn.LeakyReLU`"),
        ("LeakyReLU", "`keras.LeakyReLU` or `nn.LeakyReLU`"),
        ("Flatten()", "`keras.Flatten` or `nn.Flatten`"),
        ("MaxPooling2D: [3, 2]", "two ways"),
        ("tokens\n  - LSTM(3, dropout=0.2)", "`dropout=0.2`"),
        ("tokens\n  - LSTM(3, go_backwards=True)", "`go_backwards=true`"),
        ("tokens\n  - nn.LSTM(4, 3)", "`batch_first=True`"),
        ("tokens\n  - nn.Softmax()", "over the batch"),
        ("nn.Conv2d(3, 2, 1)", "expects 3"),
        ("conv: {in_channels: 3, out: 2, kernel: 1}", "expects 3"),
        ("linear: {units: 2}", "`linear: {out: 2, per_position: true}`"),
        ("batchnorm: {momentum: 0.8, epsilon: 0.1}", "momentum"),
        ("nn.Linear(256, 2)", "`nn.Flatten()`"),
        ("nn.Linear: {out_features: 2}", "`nn.Flatten()`"),
        ("nn.LayerNorm([4, 8, 8])", "one axis"),
        ("nn.Flatten(2)", "`rearrange`"),
        ("nn.Softmax(0)", "no axis of one sample"),
        ("nn.Softplus(beta=2)", "`beta=2`"),
        ("nn.BatchNorm2d(4, track_running_stats=False)", "has no equal"),
    ],
)
def test_what_has_no_sure_equal_gets_advice(layer, words):
    text = f"input: [4, 8, 8]\nlayers:\n  - {layer}\n"
    assert fixed(text) == text
    (error,) = errors_in(text)
    assert words in error.message
    assert not any(fix.safe for fix in error.fixes)


def test_a_files_defaults_do_not_change_a_translation():
    text = "input: [4, 8, 8]\ndefaults: {conv: {padding: same}}\n" + listed(["Conv2D(2, 3)"])
    assert fixed(text) == text


def test_a_word_that_all_share_stays_keras_after_the_evidence_is_gone():
    text = fixed("input_shape: (8, 8, 3)\n" + listed(["Conv2D(2, 3)", "PReLU", "Flatten"]))
    layers = ["conv: {out: 2, kernel: 3}", "keras.PReLU", "keras.Flatten"]
    assert text == "input: [3, 8, 8]\n" + listed(layers)
    assert fixed(text.replace("keras.PReLU", "prelu")).endswith("channels_last\n  - flatten\n")


def test_each_safe_fix_is_right_alone():
    text = "input_shape: [8, 8, 3]\n" + listed(["Conv2D(2, 3)", "Flatten", "LeakyReLU()"])
    results = {fix.apply(text) for error in errors_in(text) for fix in error.fixes if fix.safe}
    assert results == {fixed(text)}
    assert "0.3" in fixed(text)


def test_a_block_is_translated_only_if_all_its_calls_agree():
    text = "input: [4, 8, 8]\nblocks: {b: {layers: [Dense: 4, nn.ReLU]}}\nlayers: [%s]\n"
    assert "per_position: true}, relu]" in fixed(text % "b: {repeat: 3}")
    assert "[Dense: 4, nn.ReLU]" in fixed(text % "b, flatten, b")


def test_a_long_list_is_translated():
    text = fixed("input: [4]\n" + listed(["Dense(4)", "ReLU()"] * 60))
    assert len(load_text(text).layers) == 120


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ("[100, 3]", "Conv1D(16, 3)"),
        ("[64, 64, 13]", "Conv2D(4, 3)"),
        ("[8, 8, 3]", "nn.Linear(3, 5)"),
        ("[None, 100, 3]", "relu"),
    ],
)
def test_the_order_of_an_inputs_axes_is_not_guessed(shape, layer):
    text = f"input: {shape}\n" + listed([layer])
    assert fixed(text) == text


def test_a_layer_that_would_pass_as_ours_is_not_left_to_change_its_meaning():
    text = fixed("input: [3, 8, 8]\n" + listed(["Conv2D(2, 3)", "Softmax: {axis: [1, 2]}"]))
    assert [error.code for error in errors_in(text)] == ["unknown-layer"]


def test_merges_keep_what_they_read():
    text = "input: [3, 8, 8]\n" + listed(["Conv2D(2, 1, name='a')", "Concatenate: [a, input]"])
    assert fixed(text).endswith("name: a}\n  - concat: [a, input]\n")


def test_too_long_a_list_is_refused():
    errors = errors_in("input: [4]\n" + listed(["Dense(4)"] * 401))
    assert any("the limit is 400" in error.message for error in errors)
