"""Working out an imported spec's `source_keys` from the provenance of its weights.

Each imported tensor names the source's tensors that it was made from (`Tensor.source_keys`). Its
values then show how: whole, transposed, as a range of elements, or laid end to end.

    qkv.bias, made from q_bias and v_bias  →  q_bias + zeros[0:64] + v_bias

A source's own values may not show that, since a fresh bias is all zeros. So they are read from the
copy with random weights on which the import was verified, and then checked on the source's own.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import prod

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.parse.edits import yaml_text
from archspec.importers.checks.verification import captured
from archspec.importers.results import LoadedSpec
from archspec.importers.torch.torch_source import TorchSource
from archspec.ops.shapes import Shape
from archspec.weights.checkpoints import from_mapping
from archspec.weights.source_keys import KeyTerm, Terms, joined, transposed
from archspec.weights.source_keys_writer import section_for
from archspec.weights.tensors import Tensor, Tensors

_MOST_TERMS = 6
"""A weight that takes more pieces than this counts as computed."""
_MOST_STARTS = 16
"""How many places with a range's first value are tried as its start."""
_LINE_LENGTH = 120


def source_keys_section(source: TorchSource, spec: LoadedSpec) -> str:
    """The lines that end the spec of an imported module. There are none if no key changed."""
    try:
        section = _section(source, spec)
    except ArchspecError:  # The module's `state_dict` has no tensors that can be read.
        return ""
    if not section:
        return ""
    lines = ["source_keys: {"]
    for theirs, ours in section.items():
        entry = f"{yaml_text(theirs)}: {yaml_text(ours)},"
        if len(lines[-1]) + len(entry) >= _LINE_LENGTH:
            lines.append(" ")
        lines[-1] += entry if lines[-1].endswith("{") else f" {entry}"
    return "\n".join(lines).removesuffix(",") + "}\n"


def _section(source: TorchSource, spec: LoadedSpec) -> dict[str, str]:
    if not spec.graph.weights:
        return {}
    state = from_mapping(source.module.state_dict(), "the module")
    randomised = source.with_responsive_weights()
    random_state = from_mapping(randomised.module.state_dict(), "the module")
    counterparts = _counterparts(spec.tensors, captured(randomised)[1].tensors)
    found: dict[str, Terms] = {}
    for key, tensor in spec.tensors.items():
        terms = _terms_of(counterparts[key], random_state) if key in counterparts else ()
        if not _reproduces(terms, state, tensor):
            values = tensor.read()
            is_uniform = (values == values.reshape(-1)[:1]).all()
            terms = () if is_uniform else _terms_of(tensor, state)
        if terms:
            found[key] = terms
    origins = _made_distinct({key: found[key] for key in spec.graph.weights if key in found}, state)
    if origins == {key: (KeyTerm(key),) for key in {*state, *spec.graph.weights}}:
        return {}
    return section_for(origins, spec.graph.weights, state)


def _counterparts(ours: Tensors, others: Tensors) -> dict[str, Tensor]:
    """For our keys, the tensors of another import of the source that have the same provenance.

    Keys can't pair them: the source may have been read at another size, and named otherwise.
    """

    def by_provenance(tensors: Tensors) -> dict[object, list[str]]:
        groups: dict[object, list[str]] = {}
        for key, tensor in tensors.items():
            groups.setdefault((tensor.source_keys, prod(tensor.shape)), []).append(key)
        return groups

    pairs: dict[str, Tensor] = {}
    theirs = by_provenance(others)
    for provenance, keys in by_provenance(ours).items():
        if len(theirs.get(provenance, ())) == len(keys):
            pairs.update(zip(keys, (others[key] for key in theirs[provenance]), strict=True))
    return pairs


def _reproduces(terms: Terms, state: Tensors, tensor: Tensor) -> bool:
    """Whether these pieces of the source's tensors give exactly this tensor."""
    if not terms:
        return False
    return np.array_equal(joined(terms, state, tensor.shape).read(), tensor.read(), equal_nan=True)


def _made_distinct(origins: Mapping[str, Terms], state: Tensors) -> dict[str, Terms]:
    """Other terms for each further use of a tied tensor, since a section's keys must differ.

    table, table, table  →  table, table[0:64], table[0:1] + table[1:64]
    """
    uses = Counter[Terms]()
    distinct = {}
    for key, terms in origins.items():
        first, earlier = terms[0], uses[terms]
        uses[terms] += 1
        if earlier:
            start, stop = first.elements or (0, prod(state[first.name or ""].shape))
            cut = start + earlier if first.elements else start + earlier - 1
            cuts = sorted({start, min(cut, stop), stop})
            terms = (*(first._replace(elements=each) for each in pairwise(cuts)), *terms[1:])
        distinct[key] = terms
    return distinct


def _terms_of(tensor: Tensor, state: Tensors) -> Terms:
    """The pieces of the source's tensors that make up this one, or none if it is computed."""
    sources = {key: state[key].read() for key in tensor.source_keys if key in state}
    values = tensor.read().reshape(-1)
    terms: list[KeyTerm] = []
    while values.size and len(terms) < _MOST_TERMS:
        count, term = 0, KeyTerm(None)
        for length, candidate in _leading_terms(values, sources, tensor.shape):
            if length > count:
                count, term = length, candidate
            if count == values.size:
                break
        if not count:
            return ()
        terms.append(term)
        values = values[count:]
    return () if values.size else tuple(terms)


def _leading_terms(
    values: np.ndarray, sources: Mapping[str, np.ndarray], shape: Shape
) -> Iterator[tuple[int, KeyTerm]]:
    """Terms with which `values` may begin, the plainest first, each with how many it covers."""
    for is_transposed in False, True:
        for key, array in sources.items():
            rearranged = transposed(array, shape) if is_transposed else array
            if rearranged is None:
                continue
            flat = rearranged.reshape(-1)
            if np.array_equal(flat, values[: flat.size]):
                yield flat.size, KeyTerm(key, is_transposed)
                continue
            for start in map(int, np.flatnonzero(flat == values[0])[:_MOST_STARTS]):
                count = _common_length(flat[start:], values)
                yield count, KeyTerm(key, is_transposed, (start, start + count))
    count = _common_length(np.zeros_like(values), values)
    yield count, KeyTerm(None, elements=(0, count))


def _common_length(first: np.ndarray, second: np.ndarray) -> int:
    """For how many elements two flat arrays begin alike."""
    size = min(first.size, second.size)
    differs = first[:size] != second[:size]
    return int(differs.argmax()) if differs.any() else size
