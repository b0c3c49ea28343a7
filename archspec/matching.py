"""Modules that 0.2.0 pickled name their hooks as `archspec.matching.built`. This leads there."""

import sys

from archspec.models.matching import built

sys.modules[f"{__name__}.built"] = built
