"""Every layer and every way of wiring comes back from the writer, with its structure."""

import pytest
from operator_cases import ROWS, spec_for
from random_graphs import RandomSeries, as_imported
from support import load_text

import archspec
from archspec.backends.yaml.writer import write_spec
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Output
from archspec.ir.preprocess import Preprocess, Processing
from archspec.ops.adaptive import AdaptiveAvgPool
from archspec.ops.arithmetic import Affine
from archspec.ops.size_dependent import size_dependent
from archspec.ops.symbolic import SizeExpr


def written_lines(text, *, imported=False):
    graph = load_text(text).graph
    written = write_spec(as_imported(graph, scopes=False) if imported else graph)
    assert imported or list(written.keys) == list(written.keys.values())
    return [line.strip() for line in written.text.splitlines()]


@pytest.mark.parametrize(("keyword", "case", "rank"), ROWS)
def test_every_operator(keyword, case, rank):
    graph = load_text(spec_for(keyword, case, rank)).graph
    written = write_spec(graph).graph
    assert written.weights == graph.weights
    assert [node.type for node in written.nodes] == [node.type for node in graph.nodes]


@pytest.mark.parametrize("seed", range(165, 185))
def test_random_series(seed):
    graph = archspec.load(RandomSeries(seed).data).graph
    assert list(write_spec(graph).keys.values()) == list(graph.weights)
    for scopes in True, False:
        written = write_spec(as_imported(graph, scopes=scopes, seed=seed)).graph
        assert (written.params, written.macs) == (graph.params, graph.macs)


@pytest.mark.parametrize(
    "line",
    [
        "pad: 0",
        "pad: {padding: 0, pad_mode: reflect}",
        "affine: {mul: 1 / ($prev.height * $prev.width)}",
        "pad: [[0, -$prev.height % 8], [0, -$prev.width % 8]]",
        'upsample: {size: ["max($prev.height // 4, 1)", 5]}',
        'require_size: {size: [9, 9], reason: "it\'s 5: {a}, # b"}',
    ],
)
def test_a_layer_is_written_as_it_was(line):
    assert written_lines(f"input: [3, 9, 9]\nlayers:\n- tanh\n- {line}")[-1] == f"- {line}"


@pytest.mark.parametrize(
    "shape",
    [
        "[]",
        "{shape: [], dtype: int}",
        "{shape: [2, 3, 4, 5, 6]}",
        "{length: 77, dtype: int}",
        "{height: 5, width: 6, dtype: int}",
        "{height: 8, width: 8, channels: 3, layout: channels_last}",
    ],
)
def test_typed_inputs(shape):
    assert f"input: {shape}" in written_lines(f"input: {shape}\nlayers: [identity: {{name: a}}]")


BLOCKS = """
    inputs: {a: [4, 8], b: [4, 8], c: [4, 8]}
    blocks:
      one:
        layers: [conv: {out: 4, kernel: 1}, tanh, softmax]
      pair:
        inputs: [x, y]
        outputs: [p, q]
        layers:
          - conv: {name: p, out: 4, kernel: 1}
          - add: {name: q, from: [p, y]}
      down:
        outputs: [skip, small]
        layers: [conv: {name: skip, out: 4, kernel: 1}, tanh: {name: small}]
      up:
        inputs: [x, skip]
        layers: [concat: [x, skip], conv: {out: 4, kernel: 1}]
    layers:
      - add: {name: abc, from: [a, b, c]}
"""


@pytest.mark.parametrize(
    "lines",
    [
        ["one: {name: heads, each: [a, b, prev]}", "concat: heads.*"],
        ["one: {name: heads, each: [a, prev], share: true}", "sub: [heads.1, heads.0]"],
        ["one: {name: again, repeat: 3, share: true}"],
        ["up: {name: ups, each: [a, b], from: prev}", "add: ups.*"],
        ["up: {name: ups, each: [[a, b], [prev, c]]}", "add: ups.*"],
        ["pair: {name: both, from: [prev, b], carry: [p, q], repeat: 3}", "add: [both.p, both.q]"],
        ["down: {name: enc, repeat: 3}", 'up: {from: [prev, "enc[2 - $i].skip"], repeat: 3}'],
        ["split: {name: halves, parts: 2}", "mul: halves.*"],
        ["split: {name: parts, parts: [1, 3]}", "concat: [parts.1, parts.0]"],
        ["one: {name: lean, repeat: 2, recompute: true}"],
    ],
    ids=lambda lines: lines[0],
)
def test_a_series_stays_one_line(lines):
    written = written_lines(BLOCKS + "".join(f"      - {line}\n" for line in lines))
    assert len(written) - written.index("layers:", -len(lines) - 2) == len(lines) + 2
    assert written[-len(lines)] == f"- {lines[0]}"


def test_a_flat_transformer_is_one_block():
    lines = written_lines(
        """
        input: [3, 32, 32]
        blocks:
          unit:
            layers:
              - residual: [layernorm, attention: {heads: 2}]
              - residual: [layernorm, linear: {out: 32, act: gelu}, linear: 8]
        layers:
          - conv: {out: 8, kernel: 8, stride: 8}
          - tokens
          - class_token
          - unit: {repeat: 6}
          - select: {index: 0}
          - linear: 10
        """,
        imported=True,
    )
    assert "- transformer_block: {repeat: 6}" in lines
    assert lines.count("- residual:") == 2
    assert len(lines) <= 24


def test_flat_stages_of_different_depths_are_one_block():
    lines = written_lines(
        """
        input: [3, 64, 64]
        defaults: {conv: {padding: half, norm: batchnorm, act: mish}}
        blocks:
          unit:
            layers: [residual: [conv: {out: $in, kernel: 1}, conv: {out: $in, kernel: 3}]]
          stage:
            params: {depth: 1}
            layers:
              - conv: {out: $in * 2, kernel: 3, stride: 2}
              - parallel:
                  - [conv: {out: $in // 2, kernel: 1}, unit: {repeat: $depth}]
                  - [conv: {out: $in // 2, kernel: 1}]
              - conv: {out: $in, kernel: 1}
        layers: [conv: {out: 8, kernel: 3}, stage, stage: {depth: 2}, stage: {depth: 4}, linear: 2]
        """,
        imported=True,
    )
    assert lines[-4:-1] == [f"- stage: {{depth: {depth}}}" for depth in (1, 2, 4)]
    assert "defaults: {conv: {padding: half, norm: batchnorm, act: mish}}" in lines


def test_a_sequence_is_flattened_only_where_that_is_written():
    text = "{input: [4, 6], layers: [attention: {heads: 2}, flatten, linear: 3]}"
    assert "- flatten" in written_lines(text, imported=True)


def test_inception_modules_get_their_word():
    line = "inception: {b1: 2, b3: [3, 4], b5: [1, 2], pool: 3, norm: batchnorm}"
    assert written_lines(f"input: [4, 8, 8]\nlayers: [{line}]", imported=True)[-1] == f"- {line}"


def test_a_shortcut_that_is_no_projection_costs_no_blocks():
    graph = load_text("""
        input: [4, 8, 8]
        blocks:
          unit:
            params: {out: 4, shortcut: project}
            layers:
              - residual:
                  body: [conv: {out: $out, kernel: 1}, conv: {out: $out, kernel: 1}]
                  shortcut: $shortcut
        layers:
          - unit
          - unit: {out: 8}
          - unit: {out: 6, shortcut: [conv: {out: 6, kernel: 1, groups: 2}]}
    """).graph
    assert "blocks:" in write_spec(as_imported(graph, scopes=True)).text


def test_notes_preparation_and_labels_stay_text():
    labels = ("no", "007", "null", "$x", "a, b: [c]", "é\n", "True", "cat")
    processing = Processing(Preprocess(resize=10, crop=8, mean=(0.5, 0.4, 0.3)), labels)
    graph = load_text("{input: [3, 8, 8], layers: [linear: 8]}").graph
    text = write_spec(graph, processing, ["lost:\nlayers: []\u2028x", "long " * 40]).text
    assert text.startswith("# lost: layers: [] x\n# long")
    assert load_text(text).processing == processing


def test_a_residual_may_read_a_context_on_the_side():
    lines = written_lines(
        """
        inputs: {x: [8, 6], text: [8, 3]}
        blocks:
          unit:
            inputs: [x, text]
            layers:
              - residual: [layernorm, attention: {heads: 2}]
              - residual: [layernorm, attention: {from: [prev, text], heads: 2}]
        layers: [unit: {from: [x, text], repeat: 4}]
        """,
        imported=True,
    )
    assert lines.count("- residual:") == 2
    assert "- attention: {from: [prev, context], heads: 2}" in lines
    assert lines[-1] == "- transformer_block: {from: [prev, text], repeat: 4}"


def test_how_weights_start_costs_no_container():
    layers = [
        "se: {ratio: 2, bias_init: 0, init: kaiming_out}",
        "residual: {body: [conv: {out: 8, kernel: 1}], shortcut: project, init: xavier}",
    ]
    lines = written_lines(f"input: [4, 8, 8]\nlayers: [{', '.join(layers)}]")
    assert {f"- {layers[0]}", "shortcut: project", "init: xavier"} <= set(lines)


def test_a_size_that_cannot_change_is_a_number():
    builder = GraphBuilder()
    x = builder.input("input", (3, 8, 8))
    pooled = builder.add(AdaptiveAvgPool(size=4), [x], "pool")
    share = SizeExpr.of(pooled, 1) * SizeExpr.of(x, 0) / SizeExpr.of(x, 2)
    op, inputs = size_dependent(Affine, {"mul": share}, [pooled], lambda node: node.type)
    graph = builder.finish("sized", [Output("output", builder.add(op, inputs, "affine"))])
    assert write_spec(graph).text.endswith("- affine: {mul: 12 / $input.width}\n")


def test_the_stream_is_a_blocks_first_input_whichever_it_reads_first():
    graph = load_text("""
        inputs: {x: [8], hint: [8]}
        blocks:
          unit:
            inputs: [x, hint]
            layers: [linear: {from: hint, out: 8}, mul: [x, prev], linear: 8]
        layers: [tanh, unit: {name: units, from: [prev, hint], repeat: 4}, linear: 2]
    """).graph
    text = write_spec(as_imported(graph, scopes=True)).text
    assert "from: [prev, hint], repeat: 4}" in text
