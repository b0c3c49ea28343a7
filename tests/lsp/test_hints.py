import archspec
from archspec.frontend.parse.library import BUNDLED


def hints(file):
    return [line.strip(" -") for line in file.hinted() if "⟨" in line]


def test_each_layer_of_resnet50_has_its_shape_at_the_end_of_its_line(opened):
    lines = hints(opened((BUNDLED / "resnet50.yaml").read_text("utf-8")))
    labels = [line[line.index("⟨") + 1 : -1] for line in lines]
    rows = {row.name: "×".join(map(str, row.shape)) for row in archspec.load("resnet50").layers}
    ends = ["layer1.2.act", "layer2.3.act", "layer3.5.act", "layer4.2.act", "global_avgpool1", "fc"]
    assert labels[-8:] == ["64×112×112", "64×56×56", *map(rows.get, ends)]
    assert lines[0] == "residual: ⟨256×56×56 … 2048×7×7⟩" and len(lines) == 13


def test_layers_that_share_a_line_or_span_several(opened):
    file = opened("""
        input: [3, 8, 8]
        defaults: {conv: {norm: batchnorm}}
        layers:
          - conv:  # 😀
              out: 4
              kernel: 3
              act: relu
          - group: [relu, maxpool: 2]
          - group:
              [upsample: 2, flatten]
          - tanh: {if: false}
        """)
    assert hints(file) == [
        "conv:  # 😀 ⟨4×6×6⟩",
        "group: [relu, maxpool: 2] ⟨4×3×3⟩",
        "group: ⟨144⟩",
        "[upsample: 2 ⟨4×6×6⟩, flatten] ⟨144⟩",
    ]


def test_tokens_integers_and_several_values(opened):
    file = opened("""
        input: {length: 7, dtype: int}
        layers:
          - identity
          - embedding: {count: 10, out: 16}
          - split: 2
          - mul
        """)
    assert [line.partition("⟨")[2] for line in hints(file)] == [
        "7 int⟩",
        "7×16⟩",
        "7×8, 7×8⟩",
        "7×8⟩",
    ]


def test_no_shape_is_a_guess(opened):
    file = opened("""
        input: [3, 8, 8]
        blocks: {spare: {layers: [relu]}}
        layers:
          - maxpool: 2
          - cnov: 8
          - relu
        """)
    assert hints(file) == ["maxpool: 2 ⟨3×4×4⟩"]


def test_the_shapes_above_a_half_typed_line_stay(opened):
    file = opened("""
        input: [3, 8, 8]
        layers:
          - maxpool: 2
          - conv: {out: "8, [
          - relu
        """)
    assert hints(file) == ["maxpool: 2 ⟨3×4×4⟩"]
