"""The weights of a release's optimised modules load into today's."""

from pathlib import Path

import pytest
import torch
from support import assert_close, random_inputs

import archspec
from archspec.verify.compare import outputs_of

FOLDER = Path(__file__).parent
PICKLES = sorted(FOLDER.glob("*/*.optimized.pt"))


def sibling(path, suffix):
    return path.with_name(path.name.partition(".")[0] + suffix)


def assert_loads(state, path):
    """A fresh module with these weights computes what the pickled one does."""
    network = archspec.load(sibling(path, ".yaml"))
    fast, inputs = archspec.build(network, optimize=True), random_inputs(network)
    fast.load_state_dict(state)
    old = torch.load(sibling(path, ".optimized.pt"), weights_only=False)
    assert_close(outputs_of(fast, inputs), outputs_of(old, inputs))
    return fast


@pytest.mark.parametrize("name", ["pictures", "sequences"])
def test_an_optimised_state_dict_loads_and_keeps_its_keys(name):
    state = torch.load(path := FOLDER / f"0.2.0/{name}.optimized-state.pt")
    assert list(assert_loads(state, path).state_dict()) == list(state)


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.name)
def test_a_pickled_module_is_sealed_and_gives_its_weights(path, tmp_path):
    torch.save(torch.load(path, weights_only=False), tmp_path / "again.pt")
    old = torch.load(tmp_path / "again.pt", weights_only=False)
    assert [*old.children(), *old.parameters(), *old.buffers()] == []
    assert_loads(old.state_dict(), path)
