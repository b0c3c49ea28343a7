"""From a float model and samples to all the numbers of its quantised form."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.quantising.calibration import Calibration
from archspec.backends.onnx.quantising.equalising import Equalisation, equalise
from archspec.backends.onnx.quantising.ranges import LEVELS, Encoding, Range, encoding_of, range_of
from archspec.backends.onnx.quantising.regions import Regions, Site
from archspec.backends.onnx.quantising.weights import Rounded, Use, round_products


class Plan(NamedTuple):
    """It holds whichever products are then left in float. `work` has their multiply-adds."""

    regions: Regions
    equalisation: Equalisation
    encodings: Mapping[Site, Encoding]
    weights: Mapping[str, Rounded]
    work: Mapping[str, int]


def plan_for(regions: Regions, calibration: Calibration, levels: Container[str]) -> Plan:
    """`levels` are the values that hold whole numbers from 0 to 255."""
    ranges = {}
    for site, extremes in calibration.extremes.items():
        ranges[site] = range_of(site, extremes, regions)
        if site.value in levels:
            ones = np.ones_like(ranges[site].high)
            ranges[site] = Range(0 * ones, LEVELS * ones)
    equalisation = equalise(regions, ranges)
    factors, encodings = {}, {}
    for site in regions.sites:
        bounds = ranges[regions.origin(site)]
        factors[site] = equalisation.factors.get(site, np.ones(len(bounds.high), np.float32))
        encodings[site] = encoding_of(bounds, factors[site])
    uses, work = [], {}
    for name, product in regions.products.items():
        (x,), moments = regions.steps[name].operands, calibration.moments[name]
        uses.append(Use(product, moments, factors[x], encodings[x].step))
        work[name] = moments.positions * product.kernel.size
    return Plan(regions, equalisation, encodings, round_products(uses), work)
