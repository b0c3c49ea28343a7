"""The stable codes of diagnostics. `docs/errors.md` explains each."""

from typing import Literal

Code = Literal[
    "yaml-syntax",
    "duplicate-key",
    "unknown-file",
    "unknown-layer",
    "unknown-field",
    "missing-field",
    "bad-value",
    "bad-expression",
    "unknown-name",
    "bad-name",
    "channels-last",
    "ambiguous-input",
    "window-misfit",
    "window-too-large",
    "shape-mismatch",
    "unused-layer",
    "cycle",
    "limit",
    "over-budget",
    "unsupported",
    "unused-param",
    "unused-labels",
    "stacked-linear",
    "constant-softmax",
]
