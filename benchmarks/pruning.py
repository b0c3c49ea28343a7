"""Accuracy after pruning, with no training: `archspec prune` beside Torch-Pruning.

python -m benchmarks.pruning photos/ best.safetensors     # class folders in photos/train/ and test/

The peer ranks channels by magnitude, for each layer and for the whole network, and gets fresh
batch-norm statistics from as many pictures as we refit on. Its best test score counts.
"""

import argparse
import random
from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
import torch_pruning
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.models.opening import open_model
from archspec.runtime.profiling.runners import Runners
from benchmarks.pictures import prepared
from benchmarks.rows import clock, duration, progress, race, times

_SAMPLES, _BATCH, _BISECTIONS = 1024, 64, 8
_COLUMNS = "model", "MACs", "original", "archspec", "Torch-Pruning", "with fresh statistics"
_COLUMNS += "loss, of the peer's", "speed-up", "time"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pruning", description=__doc__)
    parser.add_argument("data", type=Path, help="has train/ and test/")
    parser.add_argument("models", type=Path, nargs="+", help="saved classifiers")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.5], help="of the MACs")
    arguments = parser.parse_args()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for path in arguments.models:
        for cells in _rows(path, arguments.data, arguments.shares):
            print(f"| {' | '.join(cells)} |", flush=True)


def _rows(path: Path, data: Path, shares: list[float]) -> Iterator[list[str]]:
    network = archspec.load(path)
    model = archspec.build(network).eval()
    training = random.Random(0).sample(sorted(data.glob("train/*/*")), _SAMPLES)
    testing = sorted(data.glob("test/*/*"))
    samples, inputs = (torch.from_numpy(prepared(network, x, len(x))) for x in (training, testing))
    labels = torch.tensor([network.labels.index(file.parent.name) for file in testing])
    original = _accuracy(model, inputs, labels)
    peers_model = _timms_vit(model, samples[:2]) if network.name == "vit_tiny" else model
    for share in shares:
        with TemporaryDirectory() as folder:
            start = clock()
            small = archspec.prune(path, Path(folder, "small.yaml"), max_macs=share, data=training)
            seconds = clock() - start
            ours = _accuracy(archspec.build(small), inputs, labels)
            new, old = race(_in_onnx_runtime(small), _in_onnx_runtime(network), 3)
        stale = fresh = 0.0
        for pruned in _peers_results(peers_model, samples[:1], share):
            score = _accuracy(pruned, inputs, labels)
            stale = max(stale, score)
            if any(isinstance(layer, nn.BatchNorm2d) for layer in pruned.modules()):
                with torch.no_grad():
                    update_bn(samples.split(_BATCH), pruned)
                score = _accuracy(pruned, inputs, labels)
            fresh = max(fresh, score)
        scores = [f"{score:.1%}" for score in (original, ours, stale, fresh)]
        loss = f"{(original - ours) / (original - fresh):.2f}"
        macs = f"{small.macs / network.macs:.1%}"
        yield [path.stem, macs, *scores, loss, times(old / new), duration(seconds)]


@torch.no_grad()
def _accuracy(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    scores = torch.cat([model.eval()(batch) for batch in inputs.split(_BATCH)])
    return float((scores.argmax(1) == labels).float().mean())


def _in_onnx_runtime(network: archspec.Network):
    return Runners(network.graph, open_model(network).tensors, 1).onnx()


@torch.no_grad()
def _timms_vit(model: nn.Module, example: Tensor) -> nn.Module:
    """The same network as timm's module. The peer doesn't finish on the one that we build."""
    positions = []  # Our table is resized to the input as it is added.
    with model.position1.register_forward_hook(lambda _, x, y: positions.append((y - x[0])[:1])):
        wanted = model(example)
    options = {"img_size": example.shape[-1], "num_classes": wanted.shape[1]}
    twin = timm.create_model("vit_tiny_patch16_224", **options).eval()
    weight, bias, token, _, *rest = model.state_dict().values()
    tensors = token, *positions, weight, bias, *rest
    for target, tensor in zip(twin.state_dict().values(), tensors, strict=True):
        target.copy_(tensor)
    torch.testing.assert_close(twin(example), wanted, atol=1e-3, rtol=0)
    return twin


def _peers_results(model: nn.Module, example: Tensor, share: float) -> Iterator[nn.Module]:
    """Its largest network within the budget, under each of its settings that works."""
    budget = share * _flops(model, example)
    has_attention = any(hasattr(layer, "qkv") for layer in model.modules())
    for is_global, only_mlps in product((False, True), {False, has_attention}):
        low, high, best = 0.0, 1.0, None
        try:
            for _ in range(_BISECTIONS):
                ratio = (low + high) / 2
                pruned = _peer_pruned(model, example, ratio, is_global, only_mlps)
                if _flops(pruned, example) <= budget:
                    high, best = ratio, pruned
                else:
                    low = ratio
        except (RuntimeError, IndexError) as error:
            progress(f"  the peer fails with {is_global=}, {only_mlps=}: {error}")
        if best:
            yield best


def _peer_pruned(
    model: nn.Module, example: Tensor, ratio: float, is_global: bool, only_mlps: bool
) -> nn.Module:
    model = deepcopy(model)
    attentions = [layer for layer in model.modules() if hasattr(layer, "qkv")]
    heads = {layer.qkv: layer.num_heads for layer in attentions}
    matrices = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    ignored = [matrices[-1], matrices[0], *heads] if only_mlps else [matrices[-1]]
    torch_pruning.pruner.BasePruner(
        model,
        example,
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        global_pruning=is_global,
        pruning_ratio=ratio,
        ignored_layers=ignored,
        num_heads=heads,
    ).step()
    for layer in attentions:  # The peer leaves these to its user.
        layer.attn_dim = layer.qkv.out_features // 3
        layer.head_dim = layer.attn_dim // layer.num_heads
    return model


def _flops(model: nn.Module, example: Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(example)
    return counter.get_total_flops()


if __name__ == "__main__":
    main()
