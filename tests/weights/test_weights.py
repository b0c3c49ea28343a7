"""Weights by name, from files as they are really saved."""

import argparse
import collections
import datetime
import enum
import gzip
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import load_text, responsive

import archspec

SPEC = """
params: {classes: 3}
input: [2, 6, 6]
layers:
  - conv: {out: 4, kernel: 3, norm: batchnorm, act: relu}
  - linear: {name: fc, out: $classes}
"""


@pytest.fixture
def network():
    return load_text(SPEC)


@pytest.fixture
def state(network):
    return responsive(network).state_dict()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(network, weights, state, **options):
    loaded = archspec.build(network, weights=weights, **options).state_dict()
    torch.testing.assert_close({key: loaded[key] for key in state}, dict(state), rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state),
        lambda state: prefixed("module._orig_mod.", state),
        lambda state: {"state_dict": prefixed("model.", state), "epoch": 3, "loss": torch.ones(())},
        lambda state: {"model": state, "args": argparse.Namespace(lr=1), "best": np.float64(0.9)},
        lambda state: {"cnn": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        lambda state: {"generator": state, "loss": torch.ones(()), "epoch": np.int32(3)},
        lambda state: {"model": state, "random": np.random.get_state(), "data": Path("images")},
        lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
    ],
)
def test_checkpoints(wrap, network, state, tmp_path):
    for zipped in True, False:
        torch.save(wrap(state), tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
        assert_loads(network, tmp_path / "last.ckpt", state)
    assert_loads(network, wrap(state), state)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("save", [save_file, torch.save])
def test_other_number_types(dtype, save, network, state, tmp_path):
    cast = {key: value.to(dtype) for key, value in state.items() if value.is_floating_point()}
    save(cast, tmp_path / "weights")
    assert_loads(network, str(tmp_path / "weights"), {k: v.float() for k, v in cast.items()})


@pytest.mark.slow
def test_a_built_module_loads_by_name_through_wrappers(network):
    model = responsive(network)
    for wrapped in model, torch.nn.DataParallel(model), torch.compile(model):
        assert_loads(network, wrapped, model.state_dict())


def test_a_layer_may_be_called_module_or_model():
    network = load_text(
        "input: [4]\nlayers: [group: {name: model, layers: [linear: {name: module, out: 2}]}]"
    )
    state = archspec.build(network).state_dict()
    assert_loads(network, prefixed("module.", state), state)


def test_what_does_not_fit_is_listed(state):
    del state["bn1.bias"]
    state["stray.weight"] = torch.ones(1)
    with pytest.raises(archspec.WeightsError) as caught:
        archspec.build(load_text(SPEC, params={"classes": 5}), weights=state)
    for words in "missing (1): bn1.bias", "fc.weight (given 3×64, needs 5×64)", "stray.weight":
        assert words in str(caught.value)


def test_partial_loading_reports_and_draws_the_rest(state, caplog):
    network = load_text(SPEC, params={"classes": 5})
    model = archspec.build(network, weights=state, partial=True)
    assert torch.equal(model.conv1.weight, state["conv1.weight"])
    assert 0.05 < model.fc.weight.std() < 0.1
    assert "left fresh (2): fc.weight" in caplog.text
    with pytest.raises(archspec.WeightsError, match="none of the weights"):
        archspec.build(network, weights={"other.weight": torch.ones(1)}, partial=True)


def test_one_scope_from_its_own_weights_or_from_the_whole_networks(network, state):
    own = {key: state[f"fc.{key}"] for key in ("weight", "bias")}
    for source in own, state:
        assert_loads(network, {"fc": source}, prefixed("fc.", own))
    with pytest.raises(archspec.WeightsError, match="did you mean `conv1`"):
        archspec.build(network, weights={"conv": "any.pt"})


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Outer:
    class Inner:
        pass


class Settings(dict):
    pass


class Mode(enum.Enum):
    FAST = 1


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_other_objects_stay_inert(protocol, zipped, network, state, tmp_path):
    extras = [
        *(Payload(str(tmp_path / "ran")), Outer.Inner(), {Mode.FAST: {1, 2}}, torch.__version__),
        *(collections.deque([1]), collections.defaultdict(list, a=[1]), datetime.datetime.now()),
        *(torch.nn.Linear(2, 2), np.array(["a", None]), np.random.default_rng(), range(3), b"\xff"),
        *(torch.ones(2).to(torch.float8_e4m3fn), torch.ones(2, device="meta"), torch.float16),
    ]
    checkpoint = Settings(model=state, extras=extras)
    checkpoint["itself"] = checkpoint
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(checkpoint, tmp_path / "last.pt", **options)
    allowed = torch.serialization.get_safe_globals()
    assert_loads(network, tmp_path / "last.pt", state)
    assert not (tmp_path / "ran").exists()
    assert torch.serialization.get_safe_globals() == allowed


def test_a_pickled_module_is_not_run(network, tmp_path):
    torch.save({"model": archspec.build(network)}, tmp_path / "whole.pt")
    with pytest.raises(archspec.WeightsError, match="whole pickled module"):
        archspec.build(network, weights=tmp_path / "whole.pt")


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.t().contiguous().t(),
        lambda w: torch.cat([w, w])[3:],
        lambda w: torch.nn.Parameter(w),
        lambda w: w.to_sparse(),
        lambda w: w.numpy().copy(order="F"),
        lambda w: torch.quantize_per_tensor(w, 0.01, 3, torch.qint8),
        lambda w: torch.quantize_per_channel(w, torch.rand(3) / 9, torch.arange(3), 0, torch.qint8),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_tensors_read_as_torch_reads_them(change, network, state, tmp_path):
    torch.save(state | {"fc.weight": change(state["fc.weight"])}, tmp_path / "w.pt")
    weight = torch.as_tensor(torch.load(tmp_path / "w.pt", weights_only=False)["fc.weight"])
    weight = weight.dequantize() if weight.is_quantized else weight.to_dense()
    assert_loads(network, tmp_path / "w.pt", {"fc.weight": weight})


def test_plain_pickles_and_numpy_1(network, state, tmp_path):
    arrays = {key: value.numpy() for key, value in state.items()}
    old = pickle.dumps({"model": arrays}, 2).replace(b"numpy._core", b"numpy.core")
    for data in old, pickle.dumps(arrays, 5), pickle.dumps(state):
        (tmp_path / "w.pkl").write_bytes(data)
        assert_loads(network, tmp_path / "w.pkl", state)


@pytest.mark.parametrize(
    ("own", "average"),
    [("generator", "ema"), ("G", "G_ema"), ("cnn", "modelEMA"), ("a", "swa_state_dict")],
)
def test_own_weights_come_before_an_average(own, average, network, state, tmp_path):
    other = archspec.build(network).state_dict()
    flat = prefixed(f"{average}.module.", other) | prefixed(f"{own}.", state)
    for checkpoint in {average: other, own: state}, {"state_dict": flat}, {average: state}:
        torch.save(checkpoint, tmp_path / "last.pt")
        assert_loads(network, tmp_path / "last.pt", state)


def test_equally_good_candidates_must_be_chosen(network, state, tmp_path):
    other = archspec.build(network).state_dict()
    torch.save({"student": other, "teacher": state}, path := tmp_path / "last.pt")
    with pytest.raises(archspec.WeightsError, match=r"`student` and `teacher`.*last.pt#student"):
        archspec.build(network, weights=path)
    assert_loads(network, f"{path}#teacher", state)
    assert_loads(network, {"best": dict(state), "last": state}, state)
    assert_loads(network, {"critic": torch.nn.Linear(1, 1).state_dict(), "actor": state}, state)


def test_what_lies_outside_the_prefix_is_mentioned(network, state, caplog):
    assert_loads(network, prefixed("a.b.", state) | {"criterion.weight": torch.ones(3)}, state)
    assert "outside `a.b` (1): criterion.weight" in caplog.text


@pytest.mark.parametrize(("save", "suffix"), [(save_file, "safetensors"), (torch.save, "bin")])
def test_shards(save, suffix, network, state, tmp_path):
    places = {key: f"w-0000{i % 2 + 1}-of-00002.{suffix}" for i, key in enumerate(state)}
    for shard in set(places.values()):
        save({key: state[key] for key in state if places[key] == shard}, tmp_path / shard)
    assert_loads(network, tmp_path, state)
    (index := tmp_path / f"w.{suffix}.index.json").write_text(json.dumps({"weight_map": places}))
    assert_loads(network, index, state)
    assert_loads(network, tmp_path, state)
    (tmp_path / shard).unlink()
    with pytest.raises(archspec.WeightsError, match=f"the shard `{shard}`"):
        archspec.build(network, weights=tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_a_file_that_cannot_be_read_is_called_by_its_format(network, state, tmp_path):
    writers = {
        "NumPy archive": lambda file: np.savez(file, a=np.ones(1)),
        "NumPy array": lambda file: np.save(file, np.ones(1)),
        "TorchScript": lambda file: torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), file),
        "gzip": lambda file: file.write(gzip.compress(b"weights")),
        "HDF5": lambda file: file.write(b"\x89HDF\r\n\x1a\n"),
        "HTML": lambda file: file.write(b"\n<!DOCTYPE html>"),
        "ONNX": lambda file: file.write(
            archspec.export_onnx(network, tmp_path / "m.onnx").read_bytes()
        ),
    }
    for name, write in writers.items():
        with (tmp_path / "weights").open("wb") as file:
            write(file)
        with pytest.raises(archspec.WeightsError, match=f"it is .*{name}"):
            archspec.build(network, weights=tmp_path / "weights")


@pytest.mark.parametrize("save", [save_file, torch.save])
@pytest.mark.parametrize("kept", [0, 5, 100, -10])
def test_truncated_files(save, kept, network, state, tmp_path):
    save(state, path := tmp_path / "weights")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(archspec.WeightsError, match=r"empty|cut short|neither"):
        archspec.build(network, weights=path)


def test_wrong_files(network, tmp_path):
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    torch.save([1, 2], tmp_path / "list")
    cases = {
        "pointer": "Git LFS",
        "list": "no `state_dict`",
        "absent": "No such file",
        "": "directory",
    }
    for name, words in cases.items():
        with pytest.raises(archspec.WeightsError, match=words):
            archspec.build(network, weights=tmp_path / name)


def test_integer_tensors_are_not_taken_for_weights(network, state):
    with pytest.raises(archspec.WeightsError, match=r"`fc.weight` is int8"):
        archspec.build(network, weights=state | {"fc.weight": state["fc.weight"].to(torch.int8)})


def test_shared_weights_may_be_stored_under_both_names_if_they_are_equal():
    network = load_text(
        "input: [2]\nlayers: [linear: {name: a, out: 2}, linear: {name: b, out: 2, share: a}]"
    )
    own = torch.nn.Linear(2, 2).state_dict()
    assert_loads(network, prefixed("a.", own) | prefixed("b.", own), prefixed("a.", own))
    with pytest.raises(archspec.WeightsError, match=r"extra \(2\): b.weight"):
        archspec.build(
            network,
            weights=prefixed("a.", own) | prefixed("b.", torch.nn.Linear(2, 2).state_dict()),
        )
