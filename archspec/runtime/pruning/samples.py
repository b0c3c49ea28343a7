"""The samples on which a network is pruned, kept apart from those on which it is scored."""

import os
import random
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from archspec.data.examples import DataOptions, Example, Part
from archspec.data.files import Unreadable, is_table
from archspec.data.layouts import DataSet
from archspec.data.ports import ports_of, preprocess_for
from archspec.data.samples import SampleReader, real_inputs
from archspec.data.splits import HELD_OUT_SHARE
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.network import Network
from archspec.runtime.evaluation import Evaluation, report_unreadable
from archspec.runtime.pruning.matrices import Batches
from archspec.support.display import Display

_MOST_SAMPLES, _FEWEST_SAMPLES = 1024, 64
_MOST_INPUT_VALUES = 2**26
_LARGEST_BATCH, _VALUES_A_BATCH = 64, 2**25
"""A backward pass holds all the values of a batch."""
_MOST_COMPARED, _COMPARED_SHARE = 64, 1 / 8


class Samples(NamedTuple):
    """Shuffled batches to fit on, and some others on which the results are `compared`.

    `names` are those of the data set's examples that may be among the `fitted`.
    """

    fitted: Batches
    compared: Batches
    names: frozenset[str]


def default_sample_count(graph: Graph) -> int:
    """The samples are held at once, so large ones are fewer."""
    values = sum(prod(node.shape) for node in graph.inputs)
    return min(max(_MOST_INPUT_VALUES // values, _FEWEST_SAMPLES), _MOST_SAMPLES)


def data_set_at(data: Any, network: Network, options: DataOptions) -> DataSet | None:
    """None for arrays and for single files, which have no labels."""
    if not isinstance(data, str | os.PathLike) or len(network.graph.inputs) > 1:
        return None
    path = Path(data)
    if path.is_file() and not is_table(path):
        return None
    return DataSet(path, options, prefer_table=network.task in ("multilabel", "regress"))


def fitting_part(data_set: DataSet) -> Part | None:
    """The training part, if there is one. None if the files are laid out as no data set is."""
    with suppress(ArchspecError):
        return data_set.part("train") or data_set.part("val") or data_set.part("test")
    return None


def read_samples(
    data: Any,
    part: Part | None,
    scored: Evaluation | None,
    network: Network,
    most: int,
    display: Display,
) -> Samples:
    """At most so many samples to fit on: of a data set's `part`, or else of all the `data`."""
    inputs, outputs = ports_of(network.graph)
    stated = network.processing.preprocess
    reader = SampleReader(inputs, preprocess_for(stated, inputs, outputs), bool(stated))
    wanted, examples = most + _MOST_COMPARED, []
    if part:
        examples = _unscored(part, scored)
        examples = random.Random(0).sample(examples, min(wanted, len(examples)))
    if scored and examples:
        arrays = _as_scored(examples, scored, reader, display)
    else:
        source = _sources(examples, reader) if examples else _thinned(data, reader, wanted)
        arrays, warnings = real_inputs(source, reader, wanted)
        for warning in warnings:
            display.warn(warning)
    is_scored_part = part and scored and part.place == scored.place
    order = np.random.default_rng(0).permutation(len(arrays[0]))
    compared = min(int(len(order) * _COMPARED_SHARE), _MOST_COMPARED)
    return Samples(
        _batches(arrays, order[compared:][:most], network.graph),
        _batches(arrays, order[:compared], network.graph),
        frozenset(example.name for example in examples if is_scored_part),
    )


def _unscored(part: Part, scored: Evaluation | None) -> list[Example]:
    """A part's examples, less those on which the model is to be scored.

    If the score would take most of them, only a fifth is left to it.
    """
    if scored is None or scored.place != part.place:
        return part.examples
    names = [example.name for example in scored.examples]
    if len(names) > len(part.examples) / 2:
        names = random.Random(0).sample(names, round(HELD_OUT_SHARE * len(names)))
    held_out = set(names)
    return [example for example in part.examples if example.name not in held_out]


def _as_scored(
    examples: Sequence[Example], scored: Evaluation, reader: SampleReader, display: Display
) -> list[np.ndarray]:
    """The inputs that the task makes of examples. To restore a picture, it may first shrink it."""
    item_reader = scored.reader._replace(reader=reader)
    inputs, errors = [], {}
    for example in examples:
        try:
            decoded = item_reader.decode(example)
        except Unreadable as error:
            errors[example.name] = error
            continue
        if isinstance(decoded, np.ndarray):
            inputs.append(reader.ports[0].as_stored(np.moveaxis(decoded, -1, 0)[None]))
        else:
            seen = item_reader.task.model_input(decoded)
            inputs.append(reader.of_picture(seen, example.name).inputs[0])
    report_unreadable(errors, len(examples), (), display)
    return [np.concatenate(inputs)]


def _sources(examples: Sequence[Example], reader: SampleReader) -> object:
    """The examples' files, or else their rows of numbers as one batch."""
    rows = [example.source for example in examples if isinstance(example.source, np.ndarray)]
    if rows:
        return reader.shaped(np.stack(rows), "the table")
    return [example.source for example in examples]


def _thinned(data: Any, reader: SampleReader, most: int) -> object:
    """A large `.npy` file as some of its samples, so that it is never read whole."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".npy":
        with suppress(OSError, ValueError, EOFError):  # `real_inputs` says what is wrong.
            shape = np.load(data, mmap_mode="r").shape
            if len(shape) == len(reader.ports[0].shape) + 1 and shape[0] > most:
                rows = np.linspace(0, shape[0] - 1, most, dtype=int)
                return np.stack([np.load(data, mmap_mode="r")[row].copy() for row in rows])
    return data


def _batches(arrays: Sequence[np.ndarray], rows: np.ndarray, graph: Graph) -> Batches:
    values = sum(prod(node.shape) for node in graph.nodes)
    size = min(max(_VALUES_A_BATCH // values, 1), _LARGEST_BATCH)
    starts = range(0, len(rows), size)
    return [[array[rows[start : start + size]] for array in arrays] for start in starts]
