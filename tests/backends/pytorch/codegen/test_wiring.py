"""Generated modules pass values as the graph says: layouts, modes, and classes that serve many."""

import pytest
import torch
import torch.nn.functional as F
from random_graphs import RandomSeries
from support import assert_close, load_text, random_inputs, responsive

import archspec
from archspec.backends.pytorch.codegen.helpers import Helpers
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.ir.builder import flattened
from archspec.network import Network
from archspec.ops.torch_site import Helper, Module
from archspec.verify.compare import outputs_of


@pytest.mark.parametrize("seed", range(160, 195))
def test_shared_classes_build_what_each_layer_would_alone(seed):
    """A flat graph has no classes, arguments or loops, so nothing in it is inferred."""
    network = archspec.load(RandomSeries(seed).data)
    flat, _ = flattened(network.graph, lambda node: f"layer_{node.index}")
    model, alone = archspec.build(network), archspec.build(Network(flat))
    for node in network.graph.layers:
        if node.tensors and not node.owner:
            ours, theirs = (
                model.get_submodule(node.path),
                alone.get_submodule(f"layer_{node.index}"),
            )
            assert repr(ours) == repr(theirs)
            theirs.load_state_dict(ours.state_dict())
    results = []
    for each in model, alone:
        torch.manual_seed(0)
        results.append(outputs_of(each, random_inputs(network, batch=4)))
    assert_close(*results)


@pytest.mark.parametrize("seed", range(160, 175))
def test_the_layout_changes_no_value(seed):
    data = RandomSeries(seed).data
    first = archspec.load(data)
    sizes = {"height": 8, "width": 8, "channels": 4, "layout": "channels_last"}
    model, (x,) = responsive(first), random_inputs(first)
    last = archspec.build({**data, "input": sizes}).eval()
    weights = zip(last.state_dict().values(), model.state_dict().values(), strict=True)
    for ours, theirs in weights:  # On tokens, a projection is a linear layer.
        ours.copy_(theirs.view_as(ours))
    got = [each.movedim(-1, 1) for each in outputs_of(last, [x.movedim(1, -1)])]
    assert_close(got, outputs_of(model, [x]))


def test_axes_move_only_where_a_module_needs_it():
    network = load_text("""
        input: {length: 6, channels: 4, layout: channels_last}
        blocks:
          mix:
            layers:
              - residual: [layernorm, conv: {out: 4, kernel: 3, padding: 1, norm: batchnorm}]
        layers:
          - mix: {name: mix, repeat: 2}
          - conv: {name: last, out: 4, kernel: 1, repeat: 2}
    """)
    model, (x,) = responsive(network), random_inputs(network)
    wanted = x
    for block in model.mix:
        normalised = F.layer_norm(wanted, [4], block.layernorm1.weight, block.layernorm1.bias)
        wanted = wanted + block.bn1(block.conv1(normalised.mT)).mT
    first, second = model.last.children()
    assert_close([model(x)], [second(first(wanted.mT)).mT])
    assert torch_source(network.graph).count(".mT") == 4


def test_a_channels_last_map_comes_back_channels_last():
    network = load_text("""
        input: {height: 5, width: 6, channels: 3, layout: channels_last}
        layers: [conv: {name: conv, out: 4, kernel: 3}]
    """)
    model, (x,) = responsive(network), random_inputs(network)
    assert_close([model(x)], [model.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)])


def test_a_scope_of_learned_tensors_takes_only_the_batch_size():
    network = load_text("""
        input: [4]
        blocks:
          query:
            params: {out: 4}
            layers: [parameter: {name: start, shape: [3]}, linear: {name: fc, out: $out}]
        layers:
          - tanh: {name: x}
          - query: {name: a}
          - query: {name: b, out: 2}
          - concat: [x, a, b]
    """)
    model, (x,) = responsive(network), random_inputs(network, batch=5)
    a, b = (each.fc(*each.start.parameters()).expand(5, -1) for each in (model.a, model.b))
    assert_close([model(x)], [torch.cat([x.tanh(), a, b], 1)])


def test_each_mode_runs_only_what_it_returns():
    network = load_text("""
        input: [4]
        outputs: [raw, {name: aux, train_only: true}, {name: decoded, eval_only: true}]
        layers:
          - linear: {name: raw, out: 3}
          - sigmoid: {name: decoded}
          - linear: {name: aux, from: input, out: 2}
    """)
    model, (x,), ran = responsive(network), random_inputs(network), []
    for name, module in model.named_children():
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
    in_eval, in_training = model.eval()(x), model.train()(x)
    assert ran == ["raw", "decoded", "raw", "aux"]
    assert (in_eval._fields, in_training._fields) == (("raw", "decoded"), ("raw", "aux"))
    assert_close([in_eval.decoded, in_training.aux], [model.raw(x).sigmoid(), model.aux(x)])


def test_a_block_gets_all_its_inputs_though_one_mode_needs_only_some():
    network = load_text("""
        input: [4]
        outputs: [pair.main, {name: pair.aux, train_only: true}]
        blocks:
          pair:
            inputs: [x, y]
            outputs: [main, aux]
            layers: [tanh: {name: main}, relu: {name: aux, from: y}]
        layers: [sigmoid: {name: extra}, pair: {name: pair, from: [input, extra]}]
    """)
    (x,) = random_inputs(network)
    assert_close([archspec.build(network).eval()(x)], [x.tanh()])


def test_helpers_of_one_name_stay_apart():
    helpers, names = Helpers(["Model"]), {}
    for number in 1, 2:
        inner = Helper(f"def amount(): return {number}")
        outer = Helper("def Model(): return amount()", needs=(inner,))
        names[number] = helpers.resolved(Module(outer)).callee
    defined = {}
    exec("\n".join(helpers.sources), defined)
    assert {number: defined[name]() for number, name in names.items()} == {1: 1, 2: 2}
    assert "Model" not in defined


def test_series_that_no_loop_runs_are_lists():
    network = load_text("""
        inputs: {a: [4], b: [4]}
        blocks:
          pair:
            inputs: [x, y]
            outputs: [p, q]
            layers: [linear: {name: p, out: 4}, sub: {name: q, from: [p, y]}]
        layers:
          - linear: {name: heads, each: [b, a], out: 4}
          - pair: {name: both, from: heads, repeat: 3, carry: [p, q]}
          - linear: {name: tied, each: [both.p, both.q], out: 2, share: true}
          - concat: tied
    """)
    model, (a, b) = responsive(network), random_inputs(network)
    assert type(model.heads) is type(model.tied) is torch.nn.ModuleList
    x, y = model.heads[0](b), model.heads[1](a)
    for block in model.both.children():
        x = block.p(x)
        y = x - y
    assert_close([model(a, b)], [torch.cat([model.tied[0](x), model.tied[0](y)], 1)])
    assert "for layer in self.children():" in torch_source(network.graph)


def test_a_chain_stays_a_module_when_some_of_its_values_are_read():
    network = load_text(
        "input: [4]\nlayers: [linear: {name: x, out: 4, repeat: 3}, sub: [x.2, x.1]]"
    )
    model, (x,) = responsive(network), random_inputs(network)
    first, second, third = model.x.children()
    assert_close(model.x(x), [second(first(x)), third(second(first(x)))])


def test_a_layer_with_its_norm_loops_over_several_values():
    network = load_text("""
        inputs: {a: [4], b: [3]}
        layers: [linear: {name: fc, each: [b, a, b], out: 2, norm: layernorm, act: tanh}, concat]
    """)
    model, (a, b) = responsive(network), random_inputs(network)
    parts = [
        model.get_submodule(f"fc.{i}_norm")(model.get_submodule(f"fc.{i}")(x)).tanh()
        for i, x in enumerate([b, a, b])
    ]
    assert_close([model(a, b)], [torch.cat(parts, 1)])
    assert "enumerate(" in torch_source(network.graph)
