"""What people do without archspec. As a script: `peers.py JOB NETWORK`, as a whole process.

With `--imports` it prints the seconds that it spent importing, late imports included.
"""

import builtins
import importlib
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

_FROM_TIMM = ("seresnet50", "repvgg_a0")
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def twin(name: str) -> Any:
    """The library's model with the same layers as the bundled spec."""
    if name in _FROM_TIMM:
        import timm

        return timm.create_model(name)
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if name in _WITH_AUXILIARY_HEADS else {}
    return torchvision.models.get_model(name, **options)


def images(name: str, batch: int = 1) -> Any:
    import torch

    size = 299 if name == "inception_v3" else 224
    return torch.randn(batch, 3, size, size)


def check(name: str) -> str:
    import torchinfo

    return str(torchinfo.summary(twin(name), input_data=images(name), verbose=0))


def export(name: str) -> None:
    export_model(twin(name).eval(), images(name), Path("peer.onnx"))


def export_model(model: Any, example: Any, path: Path) -> None:
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), path, verbose=False)


def convert(name: str) -> None:
    from safetensors.torch import load_file, save_file
    from timm.utils import reparameterize_model

    model = twin(name).eval()
    model.load_state_dict(load_file("peer.safetensors"))
    save_file(reparameterize_model(model, inplace=True).state_dict(), "peer-fused.safetensors")


def prepare(name: str) -> None:
    """The weights that `convert` starts from."""
    from safetensors.torch import save_file

    import archspec

    save_file(twin(name).state_dict(), "peer.safetensors")
    save_file(archspec.build(name).state_dict(), "ours.safetensors")


class ImportClock:
    """Adds up the time inside outermost imports."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._running = False
        builtins.__import__ = self._timed(builtins.__import__)
        importlib.import_module = self._timed(importlib.import_module)

    def _timed(self, importer: Callable[..., Any]) -> Callable[..., Any]:
        def timed(name: str, *arguments: Any, **keywords: Any) -> Any:
            if self._running or name in sys.modules:
                return importer(name, *arguments, **keywords)
            self._running, start = True, perf_counter()
            try:
                return importer(name, *arguments, **keywords)
            finally:
                self._running = False
                self.seconds += perf_counter() - start

        return timed


if __name__ == "__main__":
    # The clock slows every import statement a little, so timed runs go without it.
    clock = ImportClock() if sys.argv[3:] == ["--imports"] else None
    globals()[sys.argv[1]](sys.argv[2])
    if clock:
        print(clock.seconds)
