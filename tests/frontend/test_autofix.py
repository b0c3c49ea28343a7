"""Safe fixes, applied until none is left."""

import textwrap

import pytest
from support import errors_in, load_text

from archspec.frontend.draft import Options, draft_of
from archspec.frontend.repair.autofix import safely_fixed

MNIST = """\
input: [1, 28, 28]
layers:
  - conv: {out: 32, kernel: 3, act: relu}
  - maxpool: 2
  - conv: {out: 64, kernel: 3, act: relu}
  - maxpool: 2
  - flatten
  - dropout: 0.5
  - linear: {out: 10, act: softmax}
"""
SPELLINGS = {
    "Keras's mappings": """
        input_shape: (28, 28, 1)
        layers:
          - Conv2D: {filters: 32, kernel_size: (3, 3), activation: relu}
          - MaxPooling2D: {pool_size: (2, 2)}
          - Conv2D:
              filters: 64
              kernel_size: 3
              activation: relu
          - MaxPooling2D
          - Flatten
          - Dropout: {rate: 0.5}
          - Dense: {units: 10, activation: softmax}
        loss: categorical_crossentropy
        epochs: 15
    """,
    "Keras's calls": """
        model:
          - keras.Input(shape=(28, 28, 1)),
          - layers.Conv2D(32, kernel_size=(3, 3), activation="relu"),
          - layers.MaxPooling2D(pool_size=(2, 2)),
          - layers.Conv2D(64, (3, 3))
          - Activation('relu')
          - MaxPool2D()
          - Flatten()
          - Dropout(0.5)
          - Dense(10, activation='softmax')
    """,
    "types as fields": """
        layers:
          - type: Conv2D
            filters: 32
            kernel_size: [3, 3]
            input_shape: [28, 28, 1]
          - type: ReLU
          - {type: MaxPooling2D, pool_size: 2}
          - {type: Conv2D, filters: 64, kernel_size: 3, activation: linear}
          - Activation: relu
          - MaxPooling2D: 2
          - Flatten: {}
          - Dropout: 0.5
          - Dense: 10
          - Softmax
    """,
    "PyTorch's": """
        input: [1, 1, 28, 28]
        layers:
          - nn.Conv2d: {kernel_size: 3, out_channels: 32, in_channels: 1}
          - nn.ReLU: {inplace: true}
          - nn.MaxPool2d(2, 2)
          - nn.Conv2d: [32, 64, 3]
          - ReLU:
              inplace: True
          - MaxPool2d: {kernel_size: 2, stride: 2, ceil_mode: false}
          - nn.Flatten: {start_dim: 1, end_dim: -1}
          - nn.Dropout: {p: 0.5, inplace: false}
          - nn.Linear(64 * 5 * 5, 10)
          - nn.Softmax: {dim: 1}
    """,
}


def fixed(text):
    return safely_fixed(draft_of(text, Options()))[0].source.text


def meaning(text):
    layers = load_text(text).graph.layers
    return [(node.op.eval_meaning(node.input_shape), node.shape) for node in layers]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_another_frameworks_words_become_the_same_network(name, newline):
    text = fixed(textwrap.dedent(SPELLINGS[name]).lstrip().replace("\n", newline))
    order = "" if name == "PyTorch's" else "  - channels_last\n"
    expected = MNIST.replace("  - flatten", f"{order}  - flatten")
    assert meaning(text) == meaning("round: floor\n" + expected)
    assert text.count("\n") == text.count(newline)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("nn.Dropout2d: {p: 0.1}", "channel_dropout: {p: 0.1}"),
        (
            "BatchNormalization: {momentum: 0.8, epsilon: 0.001}",
            "batchnorm: {momentum: 0.2, eps: 0.001}",
        ),
        ("nn.BatchNorm2d: {num_features: 4, momentum: 0.9}", "batchnorm: {momentum: 0.9}"),
        ("BatchNorm2d: 4", "batchnorm"),
        ("UpSampling2D: {size: 2}", "upsample: {scale: 2}"),
        ("nn.ZeroPad2d((1, 2, 3, 4))", "pad: [[3, 4], [1, 2]]"),
        ("nn.ReflectionPad2d: 1", "pad: {padding: 1, pad_mode: reflect}"),
        ("DepthwiseConv2D: {kernel_size: 3}", "conv: {kernel: 3, out: $in, groups: depthwise}"),
        ("Conv2DTranspose(2, 3, strides=2)", "conv_transpose: {out: 2, kernel: 3, stride: 2}"),
        ("Flatten: {data_format: channels_last}  # all", "channels_last\n  - flatten  # all"),
        ("group: [ReLU(6.), Flatten]", "group: [relu6, channels_last, flatten]"),
        (
            "conv: {out: 2, kernel_size: 3, padding: half}",
            "conv: {out: 2, kernel: 3, padding: half}",
        ),
        ("flatten\n  - linear: {units: 2}", "flatten\n  - linear: {out: 2}"),
        ("nn.GroupNorm(2, 4)", "groupnorm: 2"),
        ("nn.AdaptiveAvgPool2d: {output_size: [1, 1]}", "adaptive_avgpool: {size: [1, 1]}"),
        ("LeakyReLU: {alpha: 0.2}", "leaky_relu: {slope: 0.2}"),
        ("nn.Softmax(dim=2)", "softmax: 1"),
        (
            "tokens\n  - MultiheadAttention: {embed_dim: 4, num_heads: 2, batch_first: true}",
            "tokens\n  - attention: {heads: 2}",
        ),
        ("Rescaling(1./255)", "affine: {mul: 1.0 / 255}"),
        ("tokens\n  - LSTM: {units: 3}", "tokens\n  - lstm: {out: 3, last: true}"),
        ("tokens\n  - GRU: {units: 3, return_sequences: true}", "tokens\n  - gru: {out: 3}"),
        ("tokens\n  - nn.LSTM(4, 3, 2, batch_first=True)", "tokens\n  - lstm: {out: 3, layers: 2}"),
        ("nn.Sequential:\n    - Swish  # smooth", "group:\n    - silu  # smooth"),
        ("conv: {out: 2, kernal: 3, act: rleu}", "conv: {out: 2, kernel: 3, act: relu}"),
        (
            "Conv2d:  # stem\n      in_channels: 4  # RGBA\n      # wide\n      out_channels: 2\n"
            "      kernel_size: 1\n      stride: 1",
            "conv:  # stem\n      # RGBA\n      # wide\n      out: 2\n      kernel: 1",
        ),
    ],
)
def test_translations_keep_the_meaning_and_the_layout(theirs, ours):
    head = "input: [4, 8, 8]  # small\nlayers:\n  - "
    assert fixed(f"{head}{theirs}\n") == f"{head}{ours}\n"
    assert load_text(f"{head}{ours}\n")


@pytest.mark.parametrize(
    "layer",
    [
        "celu",
        "geglu",
        "rrelu",
        "softmin",
        "minpool: 2",
        "unflatten",
        "Cropping2D: 1",
        "maxpool: 3",
        "conv: {out: 2, size: 3}",
        "relu: {name: enc1}\n  - add: [enc1, enc2]",
        "residual: [conv: {out: 2, kernel: 1}]",
    ],
)
def test_a_guess_is_not_made(layer):
    text = f"input: [4, 8, 8]\nlayers:\n  - {layer}\n"
    assert fixed(text) == text
    assert not any(fix.safe for error in errors_in(text) for fix in error.fixes)


@pytest.mark.parametrize(
    ("written", "layer", "right"),
    [
        ("[None, $n, $n, 3]", "relu", "[3, $n, $n]"),
        ("[$n, $n, 1]", "relu", "[1, $n, $n]"),
        ("[100]", "Embedding: {input_dim: 9, output_dim: 2}", "{length: 100, dtype: int}"),
    ],
)
def test_inputs_are_fixed_as_they_are_written(written, layer, right):
    text = fixed(f"params: {{n: 8}}\ninput: {written}\nlayers: [{layer}]")
    assert f"input: {right}\n" in text
    assert load_text(text).layers


def test_a_misfit_leads_with_what_pytorch_and_keras_do():
    (error,) = errors_in(MNIST)
    network = load_text(error.fixes[0].apply(MNIST))
    assert (network.inputs, network.params) == ({"input": [1, 28, 28]}, 34_826)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("loss: mse\ninput: [4]\nlayers: [relu]", "`archspec train"),
        ("input: [4]\nlayers: [capsule]", "register_module"),
        ("input: [4]\nlayers: [Cropping2D]", "`crop`"),
    ],
)
def test_messages_point_the_way(text, words):
    (error,) = errors_in(text)
    assert words in error.message
