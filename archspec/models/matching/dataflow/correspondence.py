"""Which of a module's tensors are which of a network's weights."""

from collections.abc import Mapping, Sequence
from math import prod

import torch
from torch import Tensor, nn

from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.frontend.draft import Options
from archspec.importers.results import brief
from archspec.importers.torch.calling import Caller
from archspec.importers.torch.copies import working_copy
from archspec.ir.graph import Graph
from archspec.models.matching.dataflow.explain import difference_at, difference_at_the_end
from archspec.models.matching.dataflow.pairing import Pairing
from archspec.models.matching.dataflow.pieces import Piece, assembled
from archspec.models.matching.dataflow.trace import TracedValue, ValueTrace, equal
from archspec.models.matching.target import Target
from archspec.ops.shapes import show
from archspec.verify.compare import Agreement, compare_module
from archspec.verify.inputs import random_inputs
from archspec.weights.tensors import Tensor as LazyTensor
from archspec.weights.tensors import Tensors


class Correspondence:
    """Which tensors of a module are which weights of a target. The module is left as it was.

    `pieces` are by the target's key. `differences` are in words, from the input on. `graph` is the
    target as it was matched: at the module's own input, if that takes no other.
    """

    def __init__(self, target: Target, module: nn.Module) -> None:
        self.module = module
        self._target = target
        self.graph, self._trace = self._traced()
        pairing = Pairing(self.graph, self._trace, target.prefix, self._ends_alike)
        self.differences = [difference_at(node, pairing) for node in pairing.unfitted]
        if not (self.differences or self._ends_alike(pairing)):
            self.differences = [difference_at_the_end(self.graph, pairing)]
        self.pieces = {
            key: proposal[weight.name]
            for node, proposal in pairing.pairs.items()
            for key, weight in node.weights.items()
            if weight.name in proposal
        }
        self._add_by_name()

    def tensors(self) -> dict[str, LazyTensor]:
        """The module's own values for the weights that were paired."""
        is_computed = any(p.step and p.step.operands for ps in self.pieces.values() for p in ps)
        trace = self._run(self.graph, randomise=False) if is_computed else None
        state = working_copy(self.module).state_dict()

        def constant(step: TracedValue) -> Tensor:
            step = trace.steps[step.index] if trace else step
            return state[step.key] if step.key else step.tensor

        weights = self.graph.weights
        return {
            key: LazyTensor.of(assembled(pieces, weights[key].shape, constant).numpy())
            for key, pieces in self.pieces.items()
        }

    def unused(self) -> list[str]:
        """The keys of the weights that the module ran with, and that went into no pair."""
        steps = [piece.step for pieces in self.pieces.values() for piece in pieces if piece.step]
        for step in steps:
            steps += step.operands
        taken = set(steps)
        learned = self._trace.by_key.items()
        return [key for key, x in learned if x.is_learned and x.readers and x not in taken]

    @property
    def has_further_outputs(self) -> bool:
        return len(self._trace.outputs) > len(self.graph.eval_outputs)

    def verify(self, tensors: Tensors, state: Mapping[str, Tensor] = {}) -> Agreement:
        """Check that both give the same outputs with real weights. Raises `Mismatch`.

        `state` replaces tensors of the module's.
        """
        module = working_copy(self.module)
        held = module.state_dict(keep_vars=True)
        for key, tensor in state.items():
            held[key].data = tensor.to("cpu", held[key].dtype)
        outputs = self.graph.eval_outputs

        def reference(inputs: Sequence[Tensor]) -> list[Tensor]:
            is_precise = any(x.dtype == torch.float64 for x in inputs)
            results = self._call(module.double() if is_precise else module, inputs)
            pairs = zip(outputs, results, strict=False)
            return [y.reshape(len(y), *output.node.type.stored) for output, y in pairs]

        with torch.random.fork_rng(devices=[]):
            model = build_module(self.graph, tensors).eval()
        names = [output.name for output in outputs]
        return compare_module(names, model, reference, random_inputs(self.graph, batch=2))

    def _call(self, module: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The module's outputs. Raises `CannotRun`."""
        nodes = self._target.nodes
        if self._target.scope and nodes[0].op.flattens and isinstance(module, nn.Linear):
            inputs = [x.flatten(1) for x in inputs]
        caller = Caller([node.name for node in self._target.alone.inputs])
        try:
            with torch.no_grad():
                return list(caller(module, [x.clone() for x in inputs]).values())
        except Exception as error:
            shapes = ", ".join(show(x.shape) for x in inputs)
            raise CannotRun(
                f"it fails on {shapes}: {type(error).__name__}: {brief(error)}"
            ) from None

    def _run(self, graph: Graph, *, randomise: bool) -> ValueTrace:
        inputs = random_inputs(graph, batch=1)
        with torch.random.fork_rng(devices=[]):
            return ValueTrace(working_copy(self.module), self._call, inputs, randomise=randomise)

    def _traced(self) -> tuple[Graph, ValueTrace]:
        """The target's graph, and a trace of the module on an input that both take."""
        target = self._target
        try:
            try:
                return target.alone, self._run(target.alone, randomise=True)
            except CannotRun:
                if (graph := self._at_its_own_input()) is None:
                    raise
                return graph, self._run(graph, randomise=True)
        except ArchspecError as error:
            raise WeightsError(
                f"the module can't be matched with `{target.name}` by dataflow: {error}\n"
                "If its names are the spec's, give its `state_dict()` instead."
            ) from None

    def _at_its_own_input(self) -> Graph | None:
        """The target for the channels and the size that the module declares, where it does."""
        target = self._target
        own = list(target.graph.inputs[0].shape)
        convs = (x for x in self.module.modules() if hasattr(x, "in_channels"))
        weighted = (x for x in convs if any(True for _ in x.parameters(recurse=False)))
        config = getattr(self.module, "pretrained_cfg", None) or {}
        size = getattr(self.module, "image_size", None)
        sizes = config.get("input_size", ())[1:] or ([size] * 2 if isinstance(size, int) else ())
        shape = [getattr(next(weighted, None), "in_channels", own[0]), *(sizes or own[1:])]
        if target.record is None or shape == own:
            return None
        graph = target.record.draft(Options(input=shape)).graph
        return graph and Target(graph, target.scope).alone

    def _ends_alike(self, pairing: Pairing) -> bool:
        """Whether the target gives the module's first outputs. A backbone may end anywhere."""
        ours = [pairing.outcomes[output.node] for output in self.graph.eval_outputs]
        if self._target.is_backbone:
            return all(each.equal_steps and not each.is_reordered for each in ours)
        values, theirs = [each.value for each in ours], self._trace.outputs
        if self._target.scope:
            return all(x is not None and any(equal(x, y) for y in theirs) for x in values)
        pairs = zip(values, theirs, strict=False)
        return len(values) <= len(theirs) and all(x is not None and equal(x, y) for x, y in pairs)

    def _add_by_name(self) -> None:
        """Pair by name the tensors that no traced value depends on.

        Batch counters go with their layers. Layers that only training runs pair by name if every
        other layer turned out to.
        """
        prefix, by_key = self._target.prefix, self._trace.by_key
        names = {key: p.step.key for key, (p, *_) in self.pieces.items() if p.step and p.step.key}
        has_our_names = all(key == prefix + name for key, name in names.items())
        in_eval = set(self.graph.eval_nodes)
        for node in self.graph.layers:
            paired = [names[key] for key in node.weights if key in names]
            for key, weight in node.weights.items():
                name = None
                if weight.role == "counter" and paired:
                    name = f"{paired[0].rpartition('.')[0]}.{weight.name}".lstrip(".")
                elif node not in in_eval and has_our_names and not self.differences:
                    name = key.removeprefix(prefix)
                step = by_key.get(name or "")
                if step and step.tensor.shape == weight.shape:
                    self.pieces.setdefault(key, (Piece(step, 0, prod(weight.shape)),))


class CannotRun(ArchspecError):
    """The module refuses its inputs."""
