"""`recompute` keeps less in memory, and changes nothing else."""

import copy
import pickle

import pytest
import torch
from support import load_text, random_inputs

import archspec

SPEC = """
    params: {lean: false, nested: false}
    input: [4, 8, 8]
    blocks:
      unit:
        layers:
          - residual:
              body:
                - conv: {out: 4, kernel: 3, padding: 1, norm: batchnorm, act: relu}
                - dropout: 0.3
                - conv: {out: 4, kernel: 1, reparam: spectral, act: tanh}
              drop_path: 0.2
      stage:
        layers: [unit: {repeat: 2, recompute: $nested}]
    layers:
      - batchnorm: {name: norm}
      - unit: {name: units, repeat: 2, recompute: $lean}
      - stage: {recompute: $lean}
      - group: {layers: [batchnorm: {share: norm}, gelu], recompute: $lean}
      - linear: 3
"""


def built(**params):
    torch.manual_seed(0)
    return archspec.build(load_text(SPEC, params=params))


@pytest.fixture
def x():
    return random_inputs(load_text(SPEC), batch=4)[0]


def after_two_steps(model, x):
    """All that training leaves: outputs, gradients, statistics and the next random number."""
    torch.manual_seed(1)
    outputs = [model(x), model(x.flip(0))]
    loss = sum(output.sin().sum() for output in outputs)
    loss.backward(retain_graph=True)
    loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return outputs, gradients, model.state_dict(), torch.rand(1)


@pytest.mark.parametrize("nested", [False, True])
def test_training_is_the_same_to_the_bit(x, nested):
    wanted = after_two_steps(built(), x)
    assert all(gradient.any() for name, gradient in wanted[1].items() if "weight" in name)
    got = after_two_steps(built(lean=True, nested=nested), x)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("has_still_norms", [False, True])
def test_a_change_of_mode_before_the_backward_pass_changes_nothing(x, nested, has_still_norms):
    def after_a_step(model):
        for module in model.modules():
            if has_still_norms and isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        loss = model(x).sin().sum()
        model.train(has_still_norms)
        loss.backward()
        assert {module.training for module in model.modules()} == {has_still_norms}
        return [weight.grad for weight in model.parameters()], model.state_dict()

    got, wanted = after_a_step(built(lean=True, nested=nested)), after_a_step(built())
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_less_is_kept_for_the_backward_pass(x):
    def kept(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            model(x)
        return sum(sizes)

    assert kept(built(lean=True)) < kept(built()) / 3


def test_copies_and_traces_train_alike(x):
    wanted = after_two_steps(built(), x)
    for clone in copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)):
        torch.testing.assert_close(after_two_steps(clone(built(lean=True)), x), wanted)
    traces = [torch.fx.symbolic_trace(built(lean=lean)) for lean in (False, True)]
    assert traces[0].code == traces[1].code


@pytest.mark.slow
def test_a_compiled_model_updates_its_statistics_once(x):
    text = """
        params: {lean: false}
        input: [4, 8, 8]
        layers: [group: {layers: [conv: {out: 4, kernel: 3, norm: batchnorm}], recompute: $lean}]
    """
    results = []
    for lean in False, True:
        torch.manual_seed(0)
        model = archspec.build(load_text(text, params={"lean": lean}))
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager") if lean else model
        compiled(x).sin().sum().backward()
        results.append((model.state_dict(), [weight.grad for weight in model.parameters()]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
