"""`archspec prune`: budgets, what is written, data and its scores, and refusals."""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import archspec
from archspec.analysis.channel_groups import ChannelGroups
from archspec.passes.pruning.budget import Budget, LayerCost, budget_of
from archspec.passes.pruning.choice import Chooser
from archspec.passes.pruning.importance import weight_importance
from archspec.passes.rewriter import Model
from archspec.runtime.pruning import job
from archspec.runtime.pruning.latency import fastest_enough
from archspec.verify.compare import error_of, outputs_of
from archspec.weights.record import read_record
from archspec.weights.tensors import untrained
from tests.helpers.data_sets import noise, put, table, with_square
from tests.helpers.support import assert_close, cli, load_text, random_inputs, responsive

RESIDUAL = """
name: net
params: {classes: 2}
input: [1, 16, 16]
task: classify
labels: [empty, square]
preprocess: {mean: 0.2, std: 0.2}
defaults: {conv: {kernel: 3, padding: 1, norm: batchnorm}}
blocks:
  unit:
    layers:
      - residual: {body: [conv: {out: 32, act: relu}, conv: 32], act: relu}
layers:
  - conv: {name: stem, out: 32, stride: 2, act: relu}
  - unit: {name: stage, repeat: 3}
  - global_maxpool
  - linear: {name: head, out: $classes}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    return responsive(load_text(RESIDUAL))


def squares(folder, seeds):
    for seed in seeds:
        put(f"{folder}/empty/{seed}.png", noise(seed, high=90))
        put(f"{folder}/square/{seed}.png", with_square(seed)[0])


def error_against(model, network):
    inputs = random_inputs(network, 32, seed=7)
    got, wanted = outputs_of(archspec.build(network).eval(), inputs), outputs_of(model, inputs)
    return error_of(got[0], wanted[0])


def samples_for(model, count=256):
    return random_inputs(archspec.load(model), count, seed=3)[0].numpy()


@pytest.mark.parametrize(
    ("measure", "given", "amount", "is_share"),
    [
        ("macs", "50%", 0.5, True),
        ("macs", 0.25, 0.25, True),
        ("macs", "1.5G", 1.5e9, False),
        ("params", 20_000, 20_000, False),
        ("params", 2e6, 2e6, False),
        ("latency", "40 %", 0.4, True),
        ("latency", "0.5ms", 0.0005, False),
        ("latency", "2s", 2, False),
        ("latency", 4, 0.004, False),
    ],
)
def test_budgets_are_read(measure, given, amount, is_share):
    assert budget_of({measure: given}) == Budget(measure, pytest.approx(amount), is_share)


@pytest.mark.parametrize(
    "given",
    [{}, {"macs": "50%", "params": "1M"}, {"latency": 0.5}, {"latency": "3M"}]
    + [{"macs": bad} for bad in ("half", "0%", -1, "4ms", float("nan"), float("inf"))],
)
def test_unclear_budgets_are_refused(given):
    with pytest.raises(archspec.ArchspecError, match="--max-"):
        budget_of(given)


@pytest.mark.parametrize("share", [0.8, 0.5, 0.25])
@pytest.mark.parametrize("measure", ["macs", "params"])
def test_the_budget_is_met_with_little_waste_in_fast_widths(model, measure, share):
    small = archspec.prune(model, "small.yaml", **{f"max_{measure}": share})
    limit = share * getattr(archspec.load(model), measure)
    assert 0.9 * limit <= getattr(small, measure) <= limit
    assert all(layer.shape[0] % 8 == 0 for layer in small.layers if layer.op == "conv")


def test_the_spec_keeps_its_blocks_names_and_meaning(model):
    old, small = archspec.load(model), archspec.prune(model, "small.yaml", max_macs="60%")
    assert small.processing == old.processing == archspec.load("small.yaml").processing
    assert {layer.name for layer in small.layers} <= {layer.name for layer in old.layers}
    assert re.search(r"- unit: \{name: stage, .*repeat: 3", Path("small.yaml").read_text())
    assert archspec.load("small.yaml", params={"classes": 5}).outputs["output"] == [5]


def test_channels_that_carry_nothing_go_first(model):
    state = model.state_dict()
    for block in range(3):
        state[f"stage.{block}.conv2.weight"][:, ::2] = 0
    for data in None, samples_for(model):
        small = archspec.prune(model, "small.yaml", max_macs="51%", data=data, force=True)
        assert error_against(model, small) < 1e-3


def test_a_block_that_adds_nothing_goes_whole(model):
    state = model.state_dict()
    state["stage.1.bn2.weight"].zero_()
    state["stage.1.bn2.bias"].zero_()
    small = archspec.prune(model, "small.yaml", max_macs="67%", data=samples_for(model))
    assert not [layer for layer in small.layers if layer.name.startswith("stage.1")]
    assert "stage.2.conv1" in [layer.name for layer in small.layers]
    assert error_against(model, small) < 1e-3


def test_a_head_that_adds_nothing_goes():
    layers = "[tokens, residual: [attention: {name: mix, heads: 4}], flatten]"
    model = responsive(load_text(f"{{input: [32, 4, 4], layers: {layers}}}"))
    next(x for key, x in model.state_dict().items() if key.endswith("proj.weight"))[:, 8:16] = 0
    small = archspec.prune(model, "small.yaml", max_macs="75%", data=samples_for(model))
    assert "heads: 3" in Path("small.yaml").read_text()
    assert error_against(model, small) < 1e-3


def test_refitting_keeps_more_than_the_weights_alone(model):
    alone = archspec.prune(model, "alone.yaml", max_macs="50%")
    fitted = archspec.prune(model, "fitted.yaml", max_macs="50%", data=samples_for(model))
    assert error_against(model, fitted) < error_against(model, alone)


def test_kept_layers_stay_as_they_are(model):
    data = samples_for(model)
    small = archspec.prune(model, "small.yaml", max_macs="60%", keep="stage.1", data=data)
    new = archspec.build(small).state_dict()
    kept = {key: x for key, x in model.state_dict().items() if key.startswith("stage.1.")}
    assert kept
    assert all(torch.equal(new[key], x) for key, x in kept.items())
    with pytest.raises(archspec.ArchspecError, match="did you mean `stage`"):
        archspec.prune(model, "other.yaml", max_macs="60%", keep="stgae")


def test_a_budget_out_of_reach_gives_the_least_and_what_pins_it(model):
    with pytest.raises(archspec.ArchspecError, match=r"`stage\.0\.conv1`.*--keep") as caught:
        archspec.prune(model, "small.yaml", max_macs="10%", keep="stage.0")
    assert "`stem`, 2% of that: has channels tied to the input" in str(caught.value)
    assert not list(Path().iterdir())
    least = str(caught.value).split("the least possible is ")[1].split()[0]
    small = archspec.prune(model, "small.yaml", max_macs=least, keep="stage.0")
    assert f"{small.macs:,}" == least


def test_a_plug_in_pins_its_channels():
    class Reversed(nn.Module):
        def forward(self, x):
            return x.flip(1)

    archspec.register_module("reversed_channels", Reversed)
    layers = "[linear: 32, reversed_channels, linear: 32, relu, linear: 2]"
    small = archspec.prune(f"{{input: [8], layers: {layers}}}", "small.yaml", max_params="61%")
    assert [layer.shape for layer in small.layers if layer.op == "linear"] == [[32], [16], [2]]


@pytest.mark.parametrize("reparam", ["weight", "spectral"])
def test_weight_norms_are_kept(reparam):
    model = responsive(
        load_text(f"""
            input: [4, 8]
            defaults: {{conv: {{kernel: 1, reparam: {reparam}}}}}
            layers: [conv: {{out: 32, act: relu}}, conv: 3]
        """)
    )
    state = model.state_dict()
    state["conv2.weight_v" if reparam == "weight" else "conv2.weight_orig"][:, :16] = 0
    small = archspec.prune(model, "small.yaml", max_macs="50%", data=samples_for(model))
    assert f"reparam: {reparam}" in Path("small.yaml").read_text()
    assert error_against(model, small) < 1e-3


def test_latency_is_searched_for_by_what_is_measured():
    graph = archspec.load("resnet18", input=[3, 32, 32], params={"classes": 2}).graph
    model, channels = Model(graph, untrained(graph, 0)), ChannelGroups(graph)
    chooser = Chooser(channels, weight_importance(model, channels), LayerCost("latency", graph))

    def share(choice):
        return 0.1 + 0.9 * (choice.cost / chooser.total) ** 0.6

    found = fastest_enough(chooser, 0.5, share)
    assert 0.45 <= found.share == share(found.choice) <= 0.5
    assert fastest_enough(chooser, 0.05, share).choice == chooser.cheapest()


@pytest.mark.slow
def test_a_latency_that_nothing_has_is_refused(model):
    with pytest.raises(archspec.ArchspecError, match=r"the least possible is [\d.]+ ms"):
        archspec.prune(model, "small.yaml", max_latency="0.001us")


@pytest.mark.slow
def test_the_scores_are_those_of_eval_and_the_split_is_kept():
    squares("data", range(60))
    archspec.train(RESIDUAL, "data", "net.safetensors", epochs=3, augment="none")
    done = cli(
        "prune", "net.safetensors", "--max-macs=40%", "--data=data", "-osmall.yaml", "--json"
    )
    printed = json.loads(done.stdout)
    for side, file in ("before", "net.safetensors"), ("after", "small.safetensors"):
        score = archspec.evaluate(file, "data")
        assert (printed[side]["metrics"], printed["scored_samples"]) == (score.metrics, score.count)
    old, new = (read_record(Path(f"{name}.safetensors")).training for name in ("net", "small"))
    assert new["split"] == old["split"]
    assert "archspec train small.safetensors --data data --teacher net.safetensors" in done.stderr


def test_no_sample_is_both_fitted_and_scored(model, monkeypatch, caplog):
    squares("data", range(50))
    fitted, refit = [], job.refit
    monkeypatch.setattr(job, "refit", lambda *given: fitted.extend(given[4]) or refit(*given))
    with caplog.at_level(logging.INFO, "archspec"):
        archspec.prune(model, "small.yaml", max_macs="50%", data="data")
    assert "scored on 20 samples" in caplog.text
    assert 60 < sum(len(x) for (x,) in fitted) <= 80


@pytest.mark.parametrize("data", ["flat", "flat/", "all.npy", "rows.csv", "other_classes"])
def test_data_needs_no_labels(model, data, caplog):
    for seed in range(100):
        put(f"flat/{seed}.png", noise(seed))
        put(f"other_classes/{seed % 3}/{seed}.png", noise(seed))
    put("all.npy", samples_for(model, 100))
    table("rows.csv", [[f"p{i}" for i in range(256)], *samples_for(model, 100).reshape(100, -1)])
    with caplog.at_level(logging.INFO, "archspec"):
        archspec.prune(model, "small.yaml", max_macs="50%", data=data, samples=24)
    assert "refitting on 24 samples" in caplog.text
    assert "the outputs are off by" in caplog.text


def test_several_inputs_and_shared_weights():
    network = archspec.load("siamese")
    model = responsive(network)
    data = dict(zip(network.inputs, map(np.asarray, random_inputs(network, 16)), strict=True))
    small = archspec.prune(model, "small.yaml", max_params="50%", data=data)
    assert small.params <= network.params / 2
    assert "share" in Path("small.yaml").read_text()


def test_a_budget_that_is_met_changes_nothing(model):
    same = archspec.prune(model, "same.yaml", max_macs="100%", data=samples_for(model, 16))
    inputs = random_inputs(same)
    assert_close(outputs_of(archspec.build(same).eval(), inputs), outputs_of(model, inputs), 1e-6)


def test_without_data_it_says_that_training_is_needed_and_replaces_nothing(model):
    archspec.save(model, "net.safetensors")
    command = ["prune", "net.safetensors", "--max-macs", "50%", "-o"]
    assert "needs training" in cli(*command, "small.yaml").stdout
    with pytest.raises(archspec.ArchspecError, match="already exists"):
        archspec.prune("net.safetensors", "small.yaml", max_macs="40%")
    with pytest.raises(archspec.ArchspecError, match="is one of the inputs"):
        archspec.prune("net.safetensors", "net.yaml", max_macs="40%", force=True)


def test_a_spec_without_weights_gives_only_a_spec():
    archspec.prune(RESIDUAL, "small.yaml", max_macs="50%")
    assert [path.name for path in Path().iterdir()] == ["small.yaml"]
    with pytest.raises(archspec.ArchspecError, match="has no weights"):
        archspec.prune(RESIDUAL, "other.yaml", max_macs="50%", data=np.zeros((4, 1, 16, 16)))
