"""Whatever is done to a spec, the result is a network or located diagnostics.

For a longer run: FUZZ_SEEDS=100000 pytest tests/frontend/test_fuzz.py
"""

import os
import re
from random import Random

import pytest

import archspec
from archspec.diagnostics.render import render
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.library import BUNDLED, bundled_names
from archspec.frontend.parse.reader import decode
from archspec.frontend.problems import Problem
from archspec.frontend.repair.autofix import safely_fixed
from archspec.network import network_of

BATCH = 50
BATCHES = range(int(os.environ.get("FUZZ_SEEDS", "1000")) // BATCH)
STRAY = [
    *"{}[](),:-#&*!|>'\"$?%@`\t\n：，×\\",
    *[
        "0",
        "-1",
        "1e9",
        "0.5",
        "none",
        "true",
        "$i",
        "$in",
        "prev",
        "input",
        "x.*",
        "[]",
        "{}",
        "<<",
    ],
    *[
        "repeat",
        "if",
        "from",
        "share",
        "name",
        "freeze",
        "like",
        "norm",
        "layers",
        "outputs",
        "---",
    ],
    *[
        "&a ",
        "*a",
        "!!str ",
        "required",
        "same",
        "group",
        "residual",
        "add",
        "until",
        "inputs",
        "use",
    ],
]
OPERANDS = [
    "$a",
    "$xs",
    "$word",
    "$in",
    "$prev.width",
    "$input.size",
    "$no",
    "0",
    "-3",
    "2.5",
    "1e300",
    "10**18",
    "'s'",
    "null",
    "[]",
    "x",
]
FORMS = [
    *(
        f"% {sign} %"
        for sign in ["+", "-", "*", "/", "//", "%", "**", "<", "==", "in", "and", "or"]
        if sign != "%"
    ),
    *(
        f"{name}(%)"
        for name in [
            "min",
            "max",
            "abs",
            "round",
            "floor",
            "ceil",
            "int",
            "len",
            "sum",
            "divisible",
            "range",
            "sqrt",
            "log",
        ]
    ),
    *[
        "max(%, %)",
        "round(%, %)",
        "divisible(%, %)",
        "range(%, %, %)",
        "not %",
        "-%",
        "(%)",
        "[%, %]",
    ],
    *[
        "%[%]",
        "%[%:%:%]",
        "% if % else %",
        "[% for x in % if %]",
        "%.real",
        "%.height",
        "log(%, %)",
        "%(%)",
        "% %",
    ],
]


WIRED = """\
params: {cfg: {out: 4}, n: 2}
inputs: {x: [4, 8, 8], ids: {length: 5, dtype: int}, t: []}
outputs: [heads, {name: s.ya, eval_only: true}]
labels: [a, b]
preprocess: {resize: 8, mean: [0, 0, 0, 0]}
defaults: {conv: {kernel: 1, act: {elu: 1}}}
blocks:
  pair:
    inputs: [a, b]
    params: {w: $a.width}
    outputs: [ya, yb]
    layers: [add: {name: ya, from: [a, b]}, upsample: {name: yb, size: $w}]
layers:
  - embedding: {name: e, from: ids, count: 9, out: 4}
  - sinusoidal: {name: time, from: t, out: 4}
  - parameter: {name: p, shape: [4, 1, 1]}
  - attention: {from: [x, e], heads: 2}
  - conv: {name: enc, out: $cfg.out, repeat: $n, share: true}
  - split: {parts: [1, -1], axis: width}
  - concat: {axis: width}
  - mul: {from: [prev, "enc[1 - $i]", p], repeat: 2}
  - pair: {name: s, from: [prev, x], repeat: 2, carry: [ya, yb], recompute: true}
  - residual:
      name: heads
      each: [s.yb, "enc[:1]"]
      body: [conv: 6, affine: {mul: 1 / sqrt($prev.height)}]
      shortcut: project
      swap: {batchnorm: {groupnorm: 2}}
      set: {"**.0": {bias: true}, conv1: {out: $in * 2}}
  - relu: {from: time, if: false}
"""
FOREIGN = """\
model:
  - Input(shape=(28, 28, 1))
  - Conv2D: {filters: 32, kernel_size: (3, 3), activation: relu, use_bias: false}
  - type: BatchNormalization
    momentum: 0.9
    axis: -1
  - nn.ZeroPad2d((1, 2, 3, 4))
  - DepthwiseConv2D:
      kernel_size: 3  # wide
      depth_multiplier: 2
  - MaxPooling2D
  - Activation: relu
  - nn.Flatten
  - nn.Linear: [64 * 15 * 13, 10]
  - nn.Softmax: {dim: 1}
loss: mse
"""


def mutated(text, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        by_line = random.random() < 0.3
        parts = text.splitlines(keepends=True) if by_line else re.findall(r"\w+|\s+|.", text)
        a, b = (random.randrange(len(parts)) for _ in "ab")
        match random.randrange(6):
            case 0:
                del parts[a]
            case 1:
                parts[a], parts[b] = parts[b], parts[a]
            case 2:
                parts.insert(a, parts[b])
            case 3:
                at = random.randrange(len(parts[a]))
                parts[a] = parts[a][:at] + parts[a][at + 1 :]
            case 4:
                parts[a] = " " + parts[a] if by_line else random.choice(STRAY)
            case 5:
                parts.insert(a, random.choice(STRAY))
        text = "".join(parts) or text
    return text


def assert_network_or_diagnostics(source):
    try:
        network = network_of(Draft(source, Options()))
    except archspec.SpecError as error:
        assert error.diagnostics
        for each in error.diagnostics:
            assert 1 <= each.line <= len(each.span.source.lines)
            assert each.column >= 1
            assert not re.search("pydantic|Input should|while parsing|while scanning", render(each))
    else:
        assert all(min(row.shape, default=1) > 0 for row in network.layers)


@pytest.mark.slow
@pytest.mark.parametrize("text", [WIRED, FOREIGN], ids=["wired", "foreign"])
@pytest.mark.parametrize("batch", BATCHES[::4])
def test_mutated_wiring_and_foreign_words(batch, text):
    assert safely_fixed(Draft(Source("whole", text), Options()))[0].graph
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        random = Random(seed)
        source = Source(f"seed {seed}", mutated(text, random))
        assert_network_or_diagnostics(source)
        draft, offset = Draft(source, Options()), random.randrange(len(source.text))
        draft.index.definition(source, offset)
        draft.index.names_at(source, offset)
        assert_network_or_diagnostics(safely_fixed(draft)[0].source)


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES)
def test_mutated_specs(batch):
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        random = Random(seed)
        text = (BUNDLED / f"{random.choice(bundled_names())}.yaml").read_text("utf-8")
        text = re.sub(r"description: .*\n| *#.*", "", text)
        assert_network_or_diagnostics(Source(f"seed {seed}", mutated(text, random)))


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES)
def test_stray_characters_and_bytes(batch):
    random = Random(batch)
    for _ in range(BATCH * 3):
        words = random.choices(
            [*STRAY, " ", " ", "\n  ", "\n- ", ": ", "conv", "relu"], k=random.randint(1, 14)
        )
        data = (random.choice(["", "input: [3, 8, 8]\nlayers:\n  - "]) + "".join(words)).encode()
        if random.random() < 0.1:
            data = data[: random.randrange(len(data))] + random.randbytes(2)
        try:
            source = decode(data, repr(data))
        except Problem as problem:
            assert problem.code == "yaml-syntax"
        else:
            assert_network_or_diagnostics(source)


def expression(random, depth):
    if not depth or random.random() < 0.25:
        return random.choice(OPERANDS)
    return re.sub("%", lambda _: expression(random, depth - 1), random.choice(FORMS))


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES)
def test_random_expressions(batch):
    random = Random(batch)
    fields = [
        "conv: {kernel: 1, out",
        "conv: {out: 1, kernel",
        "relu: {if",
        "relu: {repeat",
        "relu: {from",
    ]
    fields += [
        "conv: {out: 1, kernel: 1, act",
        "affine: {mul",
        "upsample: {scale",
        "group: {layers",
        "pad: {padding",
    ]
    for _ in range(BATCH * 3):
        layer = f'{random.choice(fields)}: "{expression(random, 3)}"}}'
        text = f"params: {{a: 6, xs: [1, 2], word: relu}}\ninput: [3, 8, 8]\nlayers:\n  - {layer}"
        assert_network_or_diagnostics(Source(layer, text))
