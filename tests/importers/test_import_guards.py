"""Past a branch on a size, a spec follows its source, refuses the size, or isn't written."""

import builtins
import math
import threading
from collections import OrderedDict
from functools import lru_cache

import onnx
import pytest
import torch
from import_cases import Net, assert_equals_module, built_from
from onnx import helper
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.run import ImportRequest, run_import

SHAPE = (3, 64, 64)


def imported(function, folder, shape=SHAPE):
    source, path = Net(function, conv=nn.Conv2d(3, 4, 1)).eval(), folder / "new.yaml"
    run_import(source, path, ImportRequest(shape))
    return source, path


def repeated(m, x):
    for _ in range(x.shape[3] // 256):
        x = x.tanh()
    return m.conv(x)


def halved_while_large(m, x):
    while x.shape[3] > 500:
        x = F.avg_pool2d(x, (1, 2))
    return m.conv(x)


def negated_if(test):
    return lambda m, x: -m.conv(x) if test(*x.shape) else m.conv(x)


ORDERED = OrderedDict({333: True})


def only_333(width):
    try:
        return ORDERED[width]
    except KeyError:
        return False


def pooled_if_it_can_be(m, x):
    try:
        return m.conv(F.avg_pool2d(x, (1, 200), 1))
    except RuntimeError:
        return m.conv(x)


HELD = {
    "an f-string": (negated_if(lambda b, c, h, w: f"w{w}" in {"w333"}), (70, 64), (64, 333)),
    "a count": (lambda m, x: -x if len(x.unbind(-1)) > 300 else m.conv(x), (9, 64), (9, 301)),
    "a like size": (
        lambda m, x: -x if x[:, 0].is_same_size(x.new_empty(len(x), 64, 333)) else m.conv(x),
        *((64, 64), (64, 333)),
    ),
    "far above": (negated_if(lambda b, c, h, w: w > 1024), (9, 1024), (9, 1025)),
    "far below": (negated_if(lambda b, c, h, w: h < 8), (8, 3), (7, 64)),
    "near": (negated_if(lambda b, c, h, w: w >= 70), (200, 69), (64, 70)),
    "the larger": (negated_if(lambda b, c, h, w: max(h, w) > 1024), (1024, 5), (5, 1025)),
    "an area": (negated_if(lambda b, c, h, w: h * w > 40_000), (100, 100), (201, 201)),
    "both": (negated_if(lambda b, c, h, w: h > 200 and w > 200), (200, 300), (201, 201)),
    "one size": (negated_if(lambda b, c, h, w: w == 333), (70, 332), (64, 333)),
    "a set": (negated_if(lambda b, c, h, w: w in {333, 777}), (70, 332), (64, 333)),
    "a dict": (negated_if(lambda b, c, h, w: {333: True}.get(w)), (70, 332), (64, 333)),
    "a subscript": (negated_if(lambda b, c, h, w: only_333(w)), (70, 332), (64, 333)),
    "other mappings": (negated_if(lambda b, c, h, w: ORDERED.get(w)), (70, 332), (64, 333)),
    "keys": (negated_if(lambda b, c, h, w: w in ORDERED.keys()), (70, 332), (64, 333)),  # noqa: SIM118
    "pairs": (negated_if(lambda b, c, h, w: (h, w) in [(99, 99), (5, 7)]), (70, 70), (99, 99)),
    "even and wide": (negated_if(lambda b, c, h, w: w % 2 == 0 and w > 500), (9, 500), (9, 502)),
    "a power of 2": (negated_if(lambda b, c, h, w: not w & w - 1 and w > 300), (9, 256), (9, 512)),
    "text": (negated_if(lambda b, c, h, w: str(w) == "333"), (70, 64), (64, 333)),
    "bytes": (lambda m, x: -x if x.nbytes > 12 * 2**16 * len(x) else x, (99, 99), (257, 257)),
    "a remainder": (negated_if(lambda b, c, h, w: w % 100 == 99), (9, 98), (64, 199)),
    "a quotient": (negated_if(lambda b, c, h, w: w // 512 > 2), (9, 1535), (9, 1536)),
    "a truth value": (negated_if(lambda b, c, h, w: divmod(w, 700)[0]), (9, 699), (9, 700)),
    "an index": (negated_if(lambda b, c, h, w: [0, 0, 1][w // 400]), (9, 399), (9, 800)),
    "a list's length": (negated_if(lambda b, c, h, w: [1] * (w // 400)), (9, 399), (9, 400)),
    "bits": (negated_if(lambda b, c, h, w: w.bit_length() > 10), (9, 64), (9, 1024)),
    "a tensor": (negated_if(lambda b, c, h, w: torch.tensor(w) > 900), (9, 64), (9, 901)),
    "with the batch": (negated_if(lambda b, c, h, w: w > 300 and b > 4), (9, 300), (9, 301)),
    "too large to run": (negated_if(lambda b, c, h, w: h * w > 2**34), (99, 999), (2**18,) * 2),
    "range": (repeated, (300, 255), (64, 256)),
    "a loop": (halved_while_large, (9, 500), (9, 502)),
    "a later value": (
        lambda m, x: negated_if(lambda b, c, h, w: w > 300)(m, F.max_pool2d(x, 4)),
        *((64, 1200), (64, 1204)),
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_a_spec_is_held_to_the_range_in_which_its_guards_hold(name, tmp_path):
    function, inside, outside = HELD[name]
    source, path = imported(function, tmp_path)
    assert_equals_module(path, source, (3, *inside))
    with pytest.raises(archspec.SpecError, match="it takes sizes"):
        archspec.load(path, input=(3, *outside))
    with pytest.raises(ValueError, match="the network takes sizes"):
        built_from(path)(torch.zeros(()).expand(1, 3, *outside))


@pytest.mark.parametrize(
    "function",
    [pooled_if_it_can_be, lambda m, x: -x if x.stride(2) > 300 else m.conv(x)],
    ids=["a caught error", "a stride"],
)
def test_a_spec_is_held_to_one_size_if_its_source_may_act_on_any(function, tmp_path):
    source, path = imported(function, tmp_path)
    assert_equals_module(path, source, SHAPE)
    with pytest.raises(archspec.SpecError, match="as a plain number"):
        archspec.load(path, input=(3, 64, 301))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_torchscript_holds_a_spec_only_if_it_reads_sizes(tmp_path):
    def negated_if_wide(x):
        return -x if x.size(3) > 300 else x * 2

    def doubled(x):
        return x * 2

    for function, is_held in (negated_if_wide, True), (doubled, False):
        (folder := tmp_path / function.__name__).mkdir()
        script = torch.jit.script(function)
        source, path = imported(lambda m, x, script=script: script(m.conv(x)), folder)
        assert_equals_module(path, source, SHAPE)
        assert ("require_size" in path.read_text()) == is_held


def asserting(m, x):
    assert 0 < x.shape[0] <= 100_000, f"{x.shape[0]} samples are too many"
    assert 4 <= x.shape[2] <= 2**19
    torch._assert(x.shape[3] > 0, f"a width of {x.shape[3]} is too small")
    return m.conv(x)


@lru_cache
def half_of(size):
    return int(size * 0.5)


class Factors(dict):
    def get(self, key):
        return super().get(str(key))


class Halving:
    def sizes(self, x):
        return tuple(map(int, (x.shape[2] / 2, x.shape[3] / 2)))


class Resizing:
    def __init__(self, height):
        self.height = int(height * 0.5)

    def __call__(self, x):
        return F.interpolate(x, (self.height, int(x.shape[3] * 0.5)))


FOLLOWED = {
    "clamped below": lambda m, x: F.adaptive_avg_pool2d(x, [min(n, 16) for n in x.shape[2:]]),
    "clamped above": lambda m, x: F.interpolate(x, (8, min(x.shape[3], 1024))),
    "a long slice": lambda m, x: m.conv(x[..., :1024]),
    "a rare step": lambda m, x: m.conv(x) * (1 + x.shape[3] // 1024),
    "assertions": asserting,
    "an idle branch": lambda m, x: m.conv(x.mT.contiguous() if x.numel() > 2**33 else x.mT),
    "chunks": lambda m, x: torch.cat([*map(m.conv, x.split(4))]) if len(x) > 4 else m.conv(x),
    "a squeeze": lambda m, x: m.conv(x).mean((2, 3), True).squeeze() if len(x) else x,
    "PyTorch's checks": lambda m, x: F.group_norm(F.instance_norm(m.conv(x)), 2),
    "an own get": lambda m, x: m.conv(x) * x.shape[2] * Factors({"1": 0.5}).get(1),
    "a cache": lambda m, x: F.interpolate(x, [half_of(n) for n in x.shape[2:]]),
    "a method": lambda m, x: F.interpolate(x, Halving().sizes(x)),
    "an object": lambda m, x: Resizing(x.shape[2])(x),
    "a decorator": lambda m, x: F.interpolate(x, torch.no_grad()(Halving().sizes)(x)),
    "types": lambda m, x: m.conv(x) if type(x.shape[2]) is int is int else x,
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_spec_follows_its_source_past_a_guard(name, tmp_path):
    source, path = imported(FOLLOWED[name], tmp_path)
    assert "require_size" not in path.read_text()
    for size in (14, 14), (64, 1300), (5, 40):
        assert_equals_module(path, source, (3, *size))


@pytest.mark.parametrize(
    "function",
    [
        negated_if(lambda b, c, h, w: b == 1),
        negated_if(lambda b, c, h, w: b > 16),
        negated_if(lambda b, c, h, w: b % 8 == 0),
        negated_if(lambda b, c, h, w: b > 500_000),
        negated_if(lambda b, c, h, w: b * h * w > 100_000),
        negated_if(lambda b, c, h, w: len(range(b // 8))),
        lambda m, x: m.conv(x) * max(len(x), 8),
        lambda m, x: m.conv(x[:8]),
        lambda m, x: m.conv(x) if x.flatten(0, 1).shape[0] < 30 else -m.conv(x),
    ],
)
def test_a_result_that_depends_on_the_batch_size_is_refused(function, tmp_path):
    with pytest.raises(archspec.ArchspecError, match=r"looks at the batch size .*guards\.py:\d+"):
        imported(function, tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("comparison", "batch", "other_side"),
    [("Greater", 4, "Neg"), ("Equal", 1, "Neg"), ("Equal", 7, "Neg"), ("Greater", 100, "Identity")],
)
def test_an_onnx_files_branch_on_the_batch_is_probed(comparison, batch, other_side, tmp_path):
    def port(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 3])

    def branch(kind, name):
        return helper.make_graph([helper.make_node(kind, ["r"], [name])], name, [], [port(name)])

    branches = {"then_branch": branch(other_side, "a"), "else_branch": branch("Identity", "b")}
    nodes = [
        helper.make_node("Relu", ["x"], ["r"]),
        helper.make_node("Shape", ["r"], ["batch"], end=1),
        helper.make_node("Constant", [], ["limit"], value_ints=[batch]),
        helper.make_node(comparison, ["batch", "limit"], ["test"]),
        helper.make_node("If", ["test"], ["y"], **branches),
    ]
    graph = helper.make_graph(nodes, "branching", [port("x")], [port("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    onnx.save(model, path := tmp_path / "branching.onnx")
    if other_side == "Identity":
        assert [x.op for x in archspec.import_model(path, tmp_path / "new.yaml").layers] == ["relu"]
    else:
        with pytest.raises(archspec.ArchspecError, match="looks at the batch size in `y`"):
            archspec.import_model(path, tmp_path / "new.yaml")


def test_a_range_holds_in_a_dynamic_onnx_file(tmp_path):
    from archspec.backends.onnx.runtime import open_session, run_session

    text = "{input: [2, 8, 8], layers: [require_size: {min: [4, 1], max: [any, 12]}, relu]}"
    session = open_session(archspec.export_onnx(text, tmp_path / "m.onnx", dynamic=True))
    x = torch.randn(3, 2, 40, 12)
    assert (run_session(session, [x.numpy()])[0] == x.relu().numpy()).all()
    for size in (3, 8), (8, 13):
        with pytest.raises(Exception, match="Reshape"):
            run_session(session, [torch.zeros(1, 2, *size).numpy()])


class VolumeAttention(nn.Module):
    def __init__(self, counts):
        super().__init__()
        self.count = counts.append

    def forward(self, x):
        tokens = x.flatten(2).transpose(1, 2)[:, None].contiguous()
        self.count(torch.ones_like(tokens[0, 0, :, 0]).detach().numpy().size)
        return F.scaled_dot_product_attention(tokens, tokens, tokens)[:, 0]


def test_trial_sizes_stay_within_a_budget(tmp_path):
    counts = []
    result = run_import(VolumeAttention(counts), tmp_path / "new.yaml", ImportRequest((4, 5, 5, 5)))
    assert "other sizes" in result.checks[-1]
    assert 125 < max(counts) < 10_000


def test_no_thread_sees_other_builtins_while_a_source_is_read(tmp_path):
    seen = []

    def look():
        shadowed = globals().keys() & {"int", "float", "min", "max"}
        seen.append((int is int is builtins.int, type(math) is type(torch), not shadowed))

    def forward(m, x):
        look()
        other = threading.Thread(target=look)
        other.start()
        other.join()
        return F.interpolate(x, (int(x.shape[2] * 0.5), math.isqrt(x.shape[3])))

    source, path = imported(forward, tmp_path)
    assert set(seen) == {(True, True, True)}
    assert_equals_module(path, source, (3, 31, 100))


def test_code_without_a_file_follows_sizes_too(tmp_path):
    names = {"F": F, "math": math, "__name__": "typed"}
    exec("def half(n): return int(n * 0.5)", names)
    exec("def f(m, x): return F.interpolate(x, (half(x.size(2)), math.isqrt(x.size(3))))", names)
    source, path = imported(names["f"], tmp_path)
    assert_equals_module(path, source, (3, 31, 100))
    assert "int" not in names


def test_an_older_pytorch_without_redispatch_records_the_same(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.overrides, "redispatch_function", raising=False)
    source, path = imported(
        lambda m, x: F.max_pool2d(F.interpolate(F.relu(x), scale_factor=0.5, mode="area"), 3),
        tmp_path,
    )
    assert_equals_module(path, source, (3, 31, 100))


class Folded(nn.Module):
    def forward(self, x):
        window = {"kernel_size": 3, "padding": 1, "stride": 2}
        return nn.functional.fold(nn.functional.unfold(x, **window), x.shape[2:], **window)


def test_padding_that_cuts_at_other_sizes_takes_them(tmp_path):
    archspec.import_model(Folded(), tmp_path / "new.yaml", input=[2, 8, 8])
    x = torch.randn(2, 2, 9, 11)
    built = archspec.build(tmp_path / "new.safetensors", input=[2, 9, 11])
    assert torch.allclose(built(x), Folded()(x))
