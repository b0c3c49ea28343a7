import pytest

from archspec.backends.yaml import writer


@pytest.fixture(autouse=True)
def flat_form(monkeypatch):
    """Fail any test here whose spec is written flat, and give the real fallback to its own test.

    The fallback writes nearly any graph correctly, so it would hide a fault in the other stages.
    """

    def fail(graph, processing):
        pytest.fail(f"`{graph.name}` could only be written flat")

    real = writer._flat
    monkeypatch.setattr(writer, "_flat", fail)
    return real
