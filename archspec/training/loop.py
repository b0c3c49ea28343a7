"""Epochs of training and of scoring, for any task, on any devices and processes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from archspec.backends.pytorch.gradients import CHANNELS_LAST, build_for_gradients
from archspec.data.pictures import scale_and_shift
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.backends import graph_backend
from archspec.runtime.predictor import NotFinite, Predictor
from archspec.runtime.scoring import Score, outcomes_of
from archspec.training.augmentation import DRAWS, Augmentation
from archspec.training.devices import Processes
from archspec.training.heads import trainable
from archspec.training.optimizer import Optimizer
from archspec.training.precision import keep_fragile_layers_in_float32
from archspec.training.preparation import Plan
from archspec.training.recipe import (
    AUXILIARY_WEIGHT,
    TEACHER_WEIGHT,
    Recipe,
    rate_factor,
    steps_an_epoch,
)

_STATISTICS_RENEWALS, _MOST_MOMENTUM = 10, 0.3
"""How often an epoch at least renews a batch norm's statistics, as far as that is steady."""
_STEPS_BETWEEN_CHECKS = 10
"""Reading the loss makes a GPU and the other processes wait, so it isn't read at every step."""


class Diverged(ArchspecError):
    """The loss is no longer a finite number."""


def batches_of(
    count: int, recipe: Recipe, epoch: int, processes: int
) -> tuple[np.ndarray, np.ndarray]:
    """An epoch's places among so many samples, as steps × processes × each one's share, and their
    draws for augmentation.

    A few come twice, so that all batches are equal: a last batch of one would break batch norms.
    """
    steps = steps_an_epoch(count, recipe.batch, processes)
    random = np.random.default_rng([recipe.seed, epoch])
    shape = steps, processes, math.ceil(count / (steps * processes))
    return np.resize(random.permutation(count), shape), random.random((*shape, DRAWS))


class Trainer:
    """A plan's module with its optimisers, as its progress left them."""

    def __init__(self, plan: Plan, processes: Processes) -> None:
        progress, objective, device = plan.progress, plan.objective, processes.device
        self._plan, self._processes, self._recipe = plan, processes, progress.recipe
        self.graph, self._heads = trainable(plan.network.graph, of_classes=objective.of_classes)
        torch.manual_seed(self._recipe.seed)
        self.module = build_for_gradients(self.graph, plan.tensors).to(device)
        if progress.model:
            self.module.load_state_dict(progress.model)
        for weight in self.module.parameters():
            if weight.ndim in CHANNELS_LAST:  # Convs are fastest so, and samples come so.
                weight.data = weight.data.contiguous(memory_format=CHANNELS_LAST[weight.ndim])
        self.optimizer = Optimizer(
            self.module, self.graph, self._recipe, progress.pretrained, progress.optimizer
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=self._recipe.precision == "float16")
        if progress.scaler:
            self.scaler.load_state_dict(progress.scaler)
        # A layer that moves the input at random is taken out, and applied to the targets too.
        moves = [x for x in self.graph.layers if x.op.moves_at_random and objective.task.gives_maps]
        self._moves = [self.module.get_submodule(node.path) for node in moves]
        if self._recipe.precision != "float32":
            keep_fragile_layers_in_float32(self.module, self.graph)
        self._model = self.module
        if processes.count > 1:
            devices = None if device.type == "cpu" else [device]
            self._model = nn.parallel.DistributedDataParallel(self.module, devices)
        sizing = objective.setting.predictor.sizing
        backend = graph_backend(self.graph, self._forward, sizing)
        self.predictor = Predictor(backend, plan.network.processing)
        if plan.teacher:
            plan.teacher.join(objective, device)

    def train(self, epoch: int, advance: Callable[[], None]) -> float:
        """One epoch, counted from 0, and its mean loss. It depends only on the state before it."""
        recipe, processes, objective = self._recipe, self._processes, self._plan.objective
        entries = np.array(objective.epoch())
        places, draws = batches_of(len(entries), recipe, epoch, processes.count)
        shares = entries[places[:, processes.rank]]
        items = objective.setting.dataset.items(shares.ravel().tolist())
        seeds = np.random.SeedSequence([recipe.seed, epoch, processes.rank])
        torch.manual_seed(seeds.generate_state(1)[0])
        _keep_statistics_current(self._model.train(), len(shares))
        total, mean = torch.zeros((), device=processes.device), 0.0
        for step, own_draws in enumerate(draws[:, processes.rank], 1):
            batch = objective.batch(
                list(islice(items, len(own_draws))), recipe.augmentation, own_draws
            )
            factor = rate_factor((epoch + (step - 0.5) / len(shares)) / recipe.epochs)
            with _blaming_the_batch(recipe.batch):
                total += self._step(*self._on_device(*batch, own_draws), recipe.rate * factor)
            if step % _STEPS_BETWEEN_CHECKS == 0 or step == len(shares):
                mean = _finite(float(np.mean(processes.gathered(float(total)))) / step)
            advance()
        return mean

    def plain_batch(self, count: int) -> Tensor:
        """Some training samples as the module takes them, not augmented, and always the same."""
        objective, random = self._plan.objective, np.random.default_rng(0)
        entries = random.permutation(objective.epoch())[:count].tolist()
        items = list(objective.setting.dataset.items(entries))
        values, _ = objective.batch(items, Augmentation(), random.random((len(items), DRAWS)))
        return self._prepared(self._input_on_device(values))

    def _input_on_device(self, values: np.ndarray) -> Tensor:
        x = torch.from_numpy(values).to(self._processes.device).movedim(-1, 1)
        return x.float() if self.graph.inputs[0].type.dtype == "float" else x

    def _on_device(
        self, values: np.ndarray, truths: np.ndarray, draws: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """A batch's levels or signals with their channels first, and its targets."""
        objective, augmentation = self._plan.objective, self._recipe.augmentation
        if truths.dtype == np.float64:
            truths = truths.astype(np.float32)
        x = self._input_on_device(values)
        targets = torch.from_numpy(truths).to(self._processes.device)
        if augmentation.brightness:
            x = x * x.new_tensor(augmentation.gains(draws)).view(-1, *[1] * (x.ndim - 1))
        if objective.task.gives_maps:
            targets = targets.movedim(-1, 1)
        for layer in self._moves:
            move = _replaying(layer, int(torch.randint(2**62, ())))
            x, targets = move(x), objective.follow(move, targets)
        return x, targets

    def _step(self, values: Tensor, targets: Tensor, rate: float) -> Tensor:
        objective, teacher = self._plan.objective, self._plan.teacher
        precision = self._recipe.precision
        with torch.autocast(values.device.type, getattr(torch, precision), precision != "float32"):
            result = self._model(self._prepared(values))
            taught = teacher(values) if teacher else None
        outputs = [head.output_in(result) for head in self._heads]
        main, *others = (
            objective.loss(y, head, targets) for y, head in zip(outputs, self._heads, strict=True)
        )
        loss = main
        if taught is not None:
            imitation = objective.imitation_loss(outputs[0], self._heads[0], taught)
            loss = main.lerp(imitation, TEACHER_WEIGHT)
        self.scaler.scale(loss + AUXILIARY_WEIGHT * sum(others)).backward()  # type: ignore[no-untyped-call]
        self.scaler.step(cast(Any, self.optimizer), rate)
        self.module.zero_grad()
        self.scaler.update()
        return main.detach()

    def _prepared(self, values: Tensor) -> Tensor:
        reader = self.predictor.reader
        if self._plan.objective.setting.dataset.holds_pictures and reader.preprocess:
            scale, shift = (
                values.new_tensor(x).view(-1, 1, 1) for x in scale_and_shift(reader.preprocess)
            )
            values = torch.addcmul(shift, values, scale)
        return values.movedim(1, -1) if reader.ports[0].channels_last else values

    def score(self, indices: Sequence[int]) -> Score:
        """The figures that `eval` would give for these entries, in float32 as it is."""
        processes, dataset = self._processes, self._plan.objective.setting.dataset
        if processes.count > 1:  # Only the first process's statistics are saved.
            for buffer in self.module.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.module.eval()
        share = np.array_split(indices, processes.count)[processes.rank].tolist()
        reader = dataset.reader._replace(reader=self.predictor.reader)
        try:
            own = [row for _, row in outcomes_of(self.predictor, reader, dataset.items(share))]
        except NotFinite:
            own = None
        shares = processes.gathered(own)
        if any(each is None for each in shares):
            raise Diverged("the outputs became NaN or infinite")
        outcomes = np.array([row for each in shares for row in each or ()])
        return Score(reader.task, [dataset.entries[i].example.name for i in indices], outcomes)

    @torch.no_grad()
    def _forward(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        output = self.module(torch.from_numpy(inputs[0]).to(self._processes.device))
        return [output.cpu().numpy()]


def _replaying(layer: nn.Module, seed: int) -> Callable[[Tensor], Tensor]:
    """A random layer that makes the same draws at each call, and is switched off in between."""

    def move(x: Tensor) -> Tensor:
        torch.manual_seed(seed)
        moved: Tensor = layer.train()(x)
        layer.eval()
        return moved

    return move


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
            "a batch norm needs two samples or more in each process; raise --batch"
        ) from None


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise Diverged(f"the loss became {'NaN' if math.isnan(loss) else 'infinite'}")
    return loss
