"""Checkpoints saved with a release keep loading: a bundled spec's keys and shapes never change."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

import archspec
from archspec.frontend.parse.library import bundled_names

RELEASED = json.loads(Path(__file__).with_name("released_keys.json").read_text())


def fingerprint(name):
    shapes = {key: weight.shape for key, weight in archspec.load(name).graph.weights.items()}
    return sha256(json.dumps(shapes, sort_keys=True).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", sorted({*RELEASED, *bundled_names()}))
def test_keys_are_as_released(name):
    assert RELEASED.get(name) == fingerprint(name)
