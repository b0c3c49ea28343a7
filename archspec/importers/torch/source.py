"""A module as something to import and to verify against."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from archspec.diagnostics.errors import ArchspecError
from archspec.importers import verify
from archspec.importers.core.assemble import Imported
from archspec.importers.torch.tracing import brief, pass_by_keyword, trace, working_copy
from archspec.importers.torch.translate import translate
from archspec.ops.shapes import Shape
from archspec.verify.compare import make_responsive


class TorchSource:
    def __init__(self, module: nn.Module, shapes: Mapping[str, Shape], name: str) -> None:
        self.shapes = shapes
        self._name = name
        self._module = working_copy(module)
        pass_by_keyword(self._module, list(shapes))
        self._program = trace(self._module, shapes)

    def capture(self) -> Imported:
        return translate(self._program, self._module, self.shapes, self._name)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        is_precise = inputs[0].dtype == torch.float64
        module = deepcopy(self._module).double() if is_precise else self._module
        try:
            with torch.no_grad():
                result = module(*(x.clone() for x in inputs))
        except Exception as error:
            message = f"the module fails on a batch of {len(inputs[0])}: {brief(error)}"
            raise ArchspecError(message) from None
        return [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]

    def look_inside(self, imported: Imported, spec: verify.Spec) -> str:
        """Scales near zero and fresh statistics hide whole branches, so import a lively twin."""
        if not spec.graph.weights:
            return ""
        twin = copy(self)
        twin._module = deepcopy(self._module)
        make_responsive(twin._module, verify.probes(self.shapes.values(), seed=1))
        agreement = verify.compare_outputs(twin, verify.spec_of(twin.capture()))
        if not agreement.responds:
            return "with other weights too they hardly depend on the input, so that shows little"
        return f"and with weights under which every layer counts, {agreement}"
