"""Putting a network's inputs and predicted numbers on its data's scale."""

from collections.abc import Sequence

import numpy as np

from archspec.analysis.probabilities import distribution_of
from archspec.data.pictures import WHITE
from archspec.data.ports import NO_PREPROCESS
from archspec.frontend.parse.edits import yaml_text
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Preprocess, Processing
from archspec.models.opening import LoadedModel
from archspec.models.scaling import INPUT_SCALE, OUTPUT_SCALE, scales_its_input, with_scaling
from archspec.network import Network
from archspec.support.display import Display
from archspec.training.dataset import Dataset
from archspec.training.heads import head_layers
from archspec.training.scaling import Moments, input_layer, output_layer
from archspec.training.starting_point import head_keys
from archspec.training.tasks import OBJECTIVES

_MEASURED_SAMPLES, _MEASURED_POSITIONS = 1000, 1000
_FAINTEST = 0.02
"""Pictures that vary less than this are standardised for any task."""
_MOST_DRIFT = 4
"""Signals that an earlier scaling leaves so many times too large or too small have other units."""
_DEVIATIONS_TO_THE_EXTREME = 3


class Standardiser:
    """Measures the `training` entries of a data set. Its `remarks` tell what it has changed."""

    def __init__(self, dataset: Dataset, training: Sequence[int], display: Display) -> None:
        self._dataset, self._training, self._display = dataset, training, display
        self._objective = OBJECTIVES[dataset.reader.task.name]
        self.remarks: list[str] = []

    def standardised(
        self, loaded: LoadedModel, preprocess: Preprocess, keeps_inputs: bool
    ) -> Network:
        """The network with the scaling layers that it needs, and with its processing.

        One that `keeps_inputs` has learned from inputs as they are, so it gets no new scaling.
        """
        network, task = loaded.network, self._dataset.reader.task
        if self._dataset.holds_pictures:
            picture_preprocess = self._for_pictures(network, preprocess, keeps_inputs)
            self.remarks.append(f"preprocess: {yaml_text(picture_preprocess.to_fields())}")
            processing = Processing(picture_preprocess, task.labels, task.name)
        else:
            network = self._for_signals(network, keeps_inputs)
            processing = Processing(None, task.labels, task.name)
        if not head_keys(network.graph) <= loaded.tensors.keys():
            network = self._for_targets(network)
        return network.replace(processing=processing, files=network.files)

    def _for_pictures(
        self, network: Network, preprocess: Preprocess, keeps_inputs: bool
    ) -> Preprocess:
        if keeps_inputs and not network.processing.preprocess:
            self._display.warn(NO_PREPROCESS)
        if not keeps_inputs and _takes_raw_floats(network):
            moments = Moments.of(self._input_rows() / WHITE)
            if self._objective.standardises_pictures or moments.std.max() < _FAINTEST:
                mean, std = moments.written()
                preprocess = preprocess.model_copy(update={"mean": mean, "std": std})
        if any(entry.is_deep for entry in self._dataset.entries):
            preprocess = preprocess.model_copy(update={"bits": 16})
        return preprocess

    def _for_signals(self, network: Network, keeps_inputs: bool) -> Network:
        if not keeps_inputs and _takes_raw_floats(network):
            self.remarks.append(f"the inputs are scaled by the new layer `{INPUT_SCALE}`")
        elif self._has_other_units(network.graph):
            self.remarks.append(
                f"the inputs have other units than before, so `{INPUT_SCALE}` is measured anew"
            )
        else:
            return network
        layer = input_layer(Moments.of(self._input_rows()))
        return with_layer(network, INPUT_SCALE, layer, self._display)

    def _has_other_units(self, graph: Graph) -> bool:
        """Whether the scaling from an earlier run is far from standardising these signals."""
        layer = next((node for node in graph.layers if node.path == INPUT_SCALE), None)
        if not (layer and (affine := layer.op.scale_and_shift({}))):
            return False
        scale, shift = affine
        rows = self._input_rows()
        moments = Moments.of(rows * scale + shift)
        is_off_centre = abs(moments.mean) > _MOST_DRIFT
        is_off_scale = abs(np.log(moments.std)) > np.log(_MOST_DRIFT)
        return bool((is_off_centre | is_off_scale).any())

    def _for_targets(self, network: Network) -> Network:
        graph = network.graph
        output = graph.eval_outputs[0].node
        has_own_scaling = (
            output.path != OUTPUT_SCALE and not output.tensors and output.op.scale_and_shift({})
        )
        if has_own_scaling or distribution_of(graph, output):
            return network
        moments = self._objective.target_moments(self._dataset, self._training)
        if moments is None:
            return network
        if any(node.op.family == "activation" for node in head_layers(graph, whole=False)):
            # Behind a ReLU, a shift would put all that lies below the mean out of reach.
            extreme = abs(moments.mean) + _DEVIATIONS_TO_THE_EXTREME * moments.std
            moments = Moments(np.zeros_like(extreme), extreme)
        self.remarks.append(f"the outputs are scaled by the new layer `{OUTPUT_SCALE}`")
        return with_layer(network, OUTPUT_SCALE, output_layer(moments), self._display)

    def _input_rows(self) -> np.ndarray:
        """The channels at some positions of some samples."""
        random, rows = np.random.default_rng(0), []
        chosen = random.permutation(self._training)[:_MEASURED_SAMPLES]
        for item in self._dataset.items(chosen.tolist()):
            positions = item.values.reshape(-1, item.values.shape[-1])
            if len(positions) > _MEASURED_POSITIONS:
                positions = positions[random.integers(len(positions), size=_MEASURED_POSITIONS)]
            rows.append(positions)
        return np.concatenate(rows)


def _takes_raw_floats(network: Network) -> bool:
    """Whether its input is floats, and neither its `preprocess` nor a layer says how to scale."""
    stated = network.processing.preprocess
    # Even `mean: 0` says how, and so does `preprocess: {}`.
    if stated and (stated.model_fields_set & {"mean", "std"} or not stated.to_fields()):
        return False
    is_float = network.graph.inputs[0].type.dtype == "float"
    return is_float and not scales_its_input(network.graph)


def with_layer(network: Network, name: str, layer: dict[str, object], display: Display) -> Network:
    """The network with this scaling layer, in the place of any of that name."""
    assert network.record
    if record := with_scaling(network.record, name, layer):
        return network.respecified(record)
    display.warn(f"the spec has no place for this layer, so add it yourself: {yaml_text(layer)}")
    return network
