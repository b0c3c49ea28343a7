"""Checking the preprocessing inside an ONNX file against Pillow."""

from pathlib import Path

import numpy as np
import onnx
import torch

from archspec.backends.onnx.runtime import open_session
from archspec.data.pictures import LEVELS_OF_16_BITS, scale_and_shift
from archspec.data.ports import Port
from archspec.data.samples import SampleReader
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess
from archspec.verify.compare import ONNX_RUNTIME_SCALE, Mismatch, compare
from archspec.verify.export import TOLERANCES, outputs_in

_LEVELS_ALLOWED = 2
"""Pillow rounds to bytes after each axis, in fixed point, so each may end one level apart."""
_MIDDLE_LEVELS = 80, 176
"""These can't overshoot a byte, which would make it matter which axis Pillow takes first."""


def verify_frames(
    whole: Path, front: onnx.ModelProto, rest: Path, port: Port, preprocess: Preprocess, dtype: str
) -> str:
    """Show that `front` prepares frames as Pillow does, and that `whole` is `front`, then `rest`.

    Raises if not.
    """
    assert port.size
    height, width = port.size
    reader = SampleReader([port], preprocess)
    level = scale_and_shift(preprocess)[0]
    if not port.channels_last:
        level = level.reshape(-1, 1, 1)
    preparing = open_session(front.SerializeToString())
    sessions = open_session(whole), open_session(rest)
    names = [output.name for output in sessions[0].get_outputs()]
    # With odd sides, no pixel's centre falls on the border between two.
    sizes = [(2 * height + 1, 3 * width | 1), (height | 1, width // 2 | 1)]
    if not preprocess.crop:  # Frames keep their size, so the network must take it.
        sizes = [port.size]
    random, worst = np.random.default_rng(0), 0
    for size in sizes:
        frames = random.integers(*_MIDDLE_LEVELS, (2, *size, port.channels or 0), np.uint8)
        if preprocess.bits == 16:
            fractions = random.integers(0, LEVELS_OF_16_BITS, frames.shape, np.uint16)
            frames = frames.astype(np.uint16) * LEVELS_OF_16_BITS + fractions
        (prepared,) = outputs_in(preparing, [torch.from_numpy(frames)])
        difference = prepared.float().numpy() - reader.of_frames(frames).inputs[0]
        worst = max(worst, round(float(np.abs(difference / level).max())))
        if worst > _LEVELS_ALLOWED:
            raise ArchspecError(f"the file's preprocessing is {worst} of 255 levels from Pillow's")
        got = outputs_in(sessions[0], [torch.from_numpy(frames)])
        wanted = outputs_in(sessions[1], [prepared])
        try:
            compare(names, got, wanted, tolerance=TOLERANCES[dtype], least_scale=ONNX_RUNTIME_SCALE)
        except Mismatch as mismatch:
            raise ArchspecError(f"with preprocessing inside, the file differs {mismatch}") from None
    shown = " and ".join(f"{rows}×{columns}" for rows, columns in sizes)
    closeness = f"within {worst} of 255 levels" if worst else "exactly"
    return f"verified: its preprocessing equals Pillow's {closeness} on frames of {shown}"
