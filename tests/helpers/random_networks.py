"""Random specs on which two float32 computations can be expected to agree."""

import copy
from contextlib import suppress

from support import random_inputs, responsive

import archspec
from archspec.verify.compare import error_of, outputs_of, responds


def well_conditioned(specs):
    """The networks of the valid specs, less those that ignore their input, and those that magnify
    their own rounding errors, as a group norm of two nearly equal values does."""
    for spec in specs:
        with suppress(archspec.SpecError):
            network = archspec.load(spec)
            model, inputs = responsive(network), random_inputs(network)
            exact = outputs_of(copy.deepcopy(model).double(), [x.double() for x in inputs])
            is_stable = max(map(error_of, outputs_of(model, inputs), exact)) < 1e-5
            if is_stable and all(map(responds, exact)):
                yield network
