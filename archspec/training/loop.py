"""Epochs of training and of evaluation, on whatever devices and processes Accelerate finds."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from archspec.data.pictures import scale_and_shift
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ops.capabilities import Distribution
from archspec.training.classifier import distribution_of, scores_of
from archspec.training.folders import Example
from archspec.training.pictures import Batch, Pictures
from archspec.training.progress import Progress
from archspec.training.settings import Hyperparameters

AUXILIARY_WEIGHT = 0.3
"""The share with which further class scores add to the loss, as in GoogLeNet."""
FRESH_RATE_FACTOR = 10
"""In fine-tuning, how much faster the layers that start at random learn."""

_WEIGHT_DECAY = 0.01
_WARM_UP_SHARE = 0.1
_STATISTICS_RENEWALS, _MOST_MOMENTUM = 5, 0.3
"""How often an epoch at least renews a batch norm's statistics, as far as that is steady."""
_STEPS_BETWEEN_CHECKS = 10
"""Reading the loss makes a GPU and the other processes wait, so it isn't read at every step."""


class Diverged(ArchspecError):
    """The loss is no longer a finite number."""


def make_accelerator() -> Accelerator:
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Accelerator(mixed_precision="bf16" if native else "fp16")
    # Accelerate joins several processes on the CPU only if it is told to use that.
    return Accelerator(cpu=not torch.accelerator.is_available())


def loss_of(output: Tensor, gives: Distribution | None, labels: Tensor) -> Tensor:
    """The mean cross-entropy, from logits or from whatever distribution the network ends in."""
    scores = output.float().reshape(len(labels), -1)
    if gives == "independent_probabilities":
        wanted = F.one_hot(labels, scores.shape[1]).float()
        logits = scores.logit(torch.finfo().eps)
        return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / len(labels)
    if gives == "probabilities":
        scores = scores.clamp_min(torch.finfo().tiny).log()
    return F.cross_entropy(scores, labels)  # Log-probabilities are their own logits.


def rate_factor(share: float) -> float:
    """The learning rate when this share of the run is done: a ramp up, then half a cosine down."""
    if share < _WARM_UP_SHARE:
        return share / _WARM_UP_SHARE
    return (1 + math.cos(math.pi * (share - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2


def steps_an_epoch(count: int, batch: int, processes: int) -> int:
    return math.ceil(count / (math.ceil(batch / processes) * processes))


def batches_of(count: int, settings: Hyperparameters, epoch: int, processes: int) -> np.ndarray:
    """The examples' indices for an epoch, as steps × processes × each one's share.

    A few come twice, so that all batches are equal: a last batch of one would break batch norms.
    """
    steps = steps_an_epoch(count, settings.batch, processes)
    order = np.random.default_rng([settings.seed, epoch]).permutation(count)
    return np.resize(order, (steps, processes, math.ceil(count / (steps * processes))))


class Trainer:
    """A module with its optimiser, as `progress` left them."""

    def __init__(
        self,
        accelerator: Accelerator,
        graph: Graph,
        module: nn.Module,
        pictures: Pictures,
        progress: Progress,
    ) -> None:
        self._accelerator, self._graph, self._pictures = accelerator, graph, pictures
        self._settings, self._scores = progress.settings, scores_of(graph)
        device = accelerator.device
        self._scale, self._shift = (
            torch.from_numpy(x).to(device) for x in scale_and_shift(pictures.preprocess)
        )
        self.module = module.to(device)
        if progress.model:
            module.load_state_dict(dict(progress.model))
        for parameter in module.parameters():
            if parameter.ndim == 4:  # Convs are fastest so, and pictures come so.
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        optimizer = _optimizer(module, progress.pretrained, device)
        if progress.optimizer:
            optimizer.load_state_dict(progress.optimizer)
        self._model, self.optimizer = accelerator.prepare(module, optimizer)

    def train(self, examples: Sequence[Example], epoch: int, advance: Callable[[], None]) -> float:
        """One epoch, counted from 0, and its mean loss. It depends only on the state before it."""
        accelerator, settings = self._accelerator, self._settings
        rank = accelerator.process_index
        shares = batches_of(len(examples), settings, epoch, accelerator.num_processes)[:, rank]
        torch.manual_seed(np.random.SeedSequence([settings.seed, epoch, rank]).generate_state(1)[0])
        _keep_statistics_current(self._model.train(), len(shares))
        total, mean = torch.zeros((), device=accelerator.device), 0.0
        batches = self._pictures.batches([examples[index] for index in each] for each in shares)
        for step, batch in enumerate(batches, 1):
            factor = rate_factor((epoch + (step - 0.5) / len(shares)) / settings.epochs)
            with _blaming_the_batch(settings.batch):
                total += self._step(batch, settings.rate * factor)
            if step % _STEPS_BETWEEN_CHECKS == 0 or step == len(shares):
                mean = _finite(float(accelerator.reduce(total, "mean")) / step)
            advance()
        return mean

    def _step(self, batch: Batch, rate: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        x, labels = self._on_device(batch)
        outputs = self._model(x)
        main, *auxiliary = (loss_of(_named(outputs, n), gives, labels) for n, gives in self._scores)
        self._accelerator.backward(main + AUXILIARY_WEIGHT * sum(auxiliary))
        self.optimizer.step()
        self.optimizer.zero_grad()
        return main.detach()

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> tuple[float, Counter[tuple[int, int]]]:
        """The mean loss, and how often each (true, predicted) pair of classes came."""
        accelerator, first = self._accelerator, self._graph.eval_outputs[0]
        if accelerator.num_processes > 1:  # Only the first process's statistics are saved.
            for buffer in self.module.buffers():
                torch.distributed.broadcast(buffer, 0)
        share = examples[accelerator.process_index :: accelerator.num_processes]
        size = math.ceil(self._settings.batch / accelerator.num_processes)
        total, confusion = 0.0, Counter[tuple[int, int]]()
        self.module.eval()
        for batch in self._pictures.batches(
            share[n : n + size] for n in range(0, len(share), size)
        ):
            x, labels = self._on_device(batch)
            scores = _named(self.module(x), first.name)
            total += float(loss_of(scores, distribution_of(first.node), labels)) * len(labels)
            predicted = scores.reshape(len(labels), -1).argmax(1)
            confusion.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        totals, confusions = zip(*gather_object([(total, confusion)]), strict=True)
        return _finite(sum(totals) / len(examples)), sum(confusions, Counter())

    def _on_device(self, batch: Batch) -> tuple[Tensor, Tensor]:
        pixels, labels = (torch.from_numpy(each).to(self._accelerator.device) for each in batch)
        x = pixels.float().mul_(self._scale).add_(self._shift)
        is_last = self._graph.inputs[0].type.layout == "channels_last"
        return x if is_last else x.permute(0, 3, 1, 2), labels


def _optimizer(module: nn.Module, pretrained: Sequence[str], device: torch.device) -> Any:
    """AdamW, with groups that each have a `factor` on the rate. Biases and norms don't decay."""
    groups: dict[tuple[int, float], list[nn.Parameter]] = {}
    given = set(pretrained)
    for key, parameter in module.named_parameters():
        if parameter.requires_grad:
            factor = FRESH_RATE_FACTOR if given and key not in given else 1
            groups.setdefault((factor, _WEIGHT_DECAY * (parameter.ndim > 1)), []).append(parameter)
    if not groups:
        raise ArchspecError(
            "the network has no weights that can learn: it has none, or all are frozen"
        )
    return torch.optim.AdamW(
        [{"params": p, "factor": f, "weight_decay": decay} for (f, decay), p in groups.items()],
        fused=device.type in ("cpu", "cuda"),
    )


def _keep_statistics_current(module: nn.Module, steps: int) -> None:
    """A momentum that is meant for ImageNet's 5,000 steps an epoch would leave a small data set's
    running statistics near their start, and the model useless in eval mode."""
    least = min(_STATISTICS_RENEWALS / steps, _MOST_MOMENTUM)
    for norm in module.modules():
        if hasattr(norm, "running_var") and (momentum := getattr(norm, "momentum", None)):
            vars(norm)["momentum"] = max(momentum, least)


@contextmanager
def _blaming_the_batch(batch: int) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise ArchspecError(f"a batch of {batch} doesn't fit in memory; lower --batch") from None
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise ArchspecError(
            "a batch norm needs two pictures or more in each process; raise --batch"
        ) from None


def _named(outputs: Any, name: str) -> Tensor:
    """One of a module's outputs. Where there is only one, it comes bare."""
    output: Tensor = outputs if isinstance(outputs, Tensor) else getattr(outputs, name)
    return output


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise Diverged(f"the loss became {'NaN' if math.isnan(loss) else 'infinite'}")
    return loss
