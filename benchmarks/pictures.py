"""Pictures as a model's `preprocess` prepares them, for peers that take arrays."""

from pathlib import Path

import numpy as np

import archspec
from archspec.data.ports import ports_of, preprocess_for
from archspec.data.samples import SampleReader, real_inputs


def prepared(network: archspec.Network, files: Path | list[Path], most: int) -> np.ndarray:
    """One batch of at most so many pictures, taken at even steps."""
    inputs, outputs = ports_of(network.graph)
    reader = SampleReader(inputs, preprocess_for(network.processing.preprocess, inputs, outputs))
    return real_inputs(files if isinstance(files, list) else [files], reader, most)[0][0]
