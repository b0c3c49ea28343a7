"""Training in one's own loop: the example scripts, DistributedDataParallel and Hydra."""

import re

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from support import ROOT

pytestmark = pytest.mark.slow


def last_accuracy(output):
    return float(re.findall(r"([\d.]+)% of held-out", output)[-1])


def test_lenet5_learns_digits_and_its_export_predicts_the_same(one_process):
    output = one_process(ROOT / "examples/train_lenet.py")
    assert last_accuracy(output) >= 95
    assert "the same prediction for 1000 of 1000 digits" in output


def test_the_distributed_example_learns(two_processes):
    assert last_accuracy(two_processes(ROOT / "examples/train_distributed.py")) > 90


def test_the_hydra_example_learns(one_process):
    output = one_process(ROOT / "examples/train_hydra.py", "epochs=3")
    assert last_accuracy(output) > 90


def test_hydra_can_hold_the_options_or_the_whole_spec():
    config = OmegaConf.create("""
        classes: 7
        named:
          _target_: archspec.build
          spec: efficientnet_b0
          variant: b1
          input: [1, 32, 32]
          params: {classes: "${classes}", depths: [1, 1, 1, 1, 1, 1, 1]}
        inline:
          _target_: archspec.build
          spec:
            params: {width: 4}
            input: [1, 32, 32]
            layers:
              - conv: {out: $width, kernel: [3, 5], act: relu}
              - linear: ${classes}
    """)
    for model in config.named, config.inline:
        assert instantiate(model)(torch.randn(2, 1, 32, 32)).shape == (2, 7)


def test_distributed_training_equals_one_process_on_the_joined_batch(
    tmp_path, one_process, two_processes
):
    # Batch norms would use each process's own statistics, so only a frozen one is here.
    (tmp_path / "spec.yaml").write_text("""
input: [3, 8, 8]
outputs: [prev, {name: aux, train_only: true}]
layers:
  - conv: {out: 8, kernel: 3, padding: same, norm: batchnorm, act: relu, freeze: true}
  - residual: {repeat: 2, body: [conv: {out: 8, kernel: 3, padding: same, norm: layernorm}, se: 2]}
  - conv: {name: mix, out: 8, kernel: 1, act: gelu}
  - linear: {name: aux, out: 4}
  - conv: {from: mix, share: mix, out: 8, kernel: 1, act: gelu}
  - linear: 4
""")
    (tmp_path / "train.py").write_text("""
import os, torch, archspec
from torch import distributed

rank, processes = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
torch.manual_seed(rank)
model = wrapped = archspec.build("spec.yaml").double()
if processes > 1:
    distributed.init_process_group("gloo")
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
torch.manual_seed(5)
for batch in torch.randn(4, 6, 3, 8, 8).double():
    optimizer.zero_grad()
    sum(out.sin().mean() for out in wrapped(batch[rank::processes])).backward()
    optimizer.step()
torch.save((before, model.state_dict()), f"{rank}_of_{processes}.pt")
if processes > 1:
    distributed.destroy_process_group()
""")
    one_process("train.py")
    two_processes("train.py")
    before, alone = torch.load(tmp_path / "0_of_1.pt")
    unchanged = {key.split(".")[0] for key in alone if torch.equal(before[key], alone[key])}
    assert unchanged == {"conv1", "bn1"}
    for rank in 0, 1:
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}_of_2.pt")[1], alone)
