"""What people do without archspec. As a script: `peers.py JOB NETWORK ...`, as a whole process.

With `--imports` it prints the seconds that it spent importing, late imports included.
"""

import builtins
import importlib
import itertools
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import Any

_FROM_TIMM = {
    **{name: name for name in ("convnextv2_atto", "hrnet_w18", "mobilevit_xxs")},
    **{name: name for name in ("repvgg_a0", "seresnet50")},
    "swin_tiny": "swin_tiny_patch4_window7_224",
    "vit_tiny": "vit_tiny_patch16_224",
}
_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def library_model(name: str) -> Any:
    """The library's model with the same layers as the bundled spec."""
    if name in _FROM_TIMM:
        import timm

        return timm.create_model(_FROM_TIMM[name])
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if name in _WITH_AUXILIARY_HEADS else {}
    if name.startswith("deeplab"):
        options = {"weights_backbone": None}
    return torchvision.models.get_model(name, **options)


def images(name: str, batch: int = 1) -> Any:
    import torch

    size = 299 if name == "inception_v3" else 224
    return torch.randn(batch, 3, size, size)


def check(name: str) -> str:
    import torchinfo

    return str(torchinfo.summary(library_model(name), input_data=images(name), verbose=0))


def export(name: str) -> None:
    export_model(library_model(name).eval(), images(name), Path("peer.onnx"))


def export_model(model: Any, example: Any, path: Path) -> None:
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), path, verbose=False)


def convert(name: str) -> None:
    from safetensors.torch import load_file, save_file
    from timm.utils import reparameterize_model

    model = library_model(name).eval()
    model.load_state_dict(load_file("peer.safetensors"))
    save_file(reparameterize_model(model, inplace=True).state_dict(), "peer-fused.safetensors")


def run(name: str) -> None:
    import timm
    import torch
    from PIL import Image

    model = timm.create_model(_FROM_TIMM.get(name, name), checkpoint_path="peer.safetensors").eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        print(model(transform(Image.open("photo.jpg").convert("RGB"))[None]).softmax(1).topk(5))


def train(name: str, size: str, epochs: str) -> None:
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets, models, transforms

    steps = [transforms.Resize(int(size)), transforms.CenterCrop(int(size)), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(0.45, 0.225)])
    folders = [datasets.ImageFolder(f"data/{part}", transform) for part in ("train", "val")]
    training, validation = (DataLoader(folder, 32, shuffle=True) for folder in folders)
    model = models.get_model(name, num_classes=len(folders[0].classes))
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(int(epochs)):
        model.train()
        for x, labels in training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model.eval()(x).argmax(1) == labels).sum() for x, labels in validation)
        torch.save(model.state_dict(), "peer.pt")
        print(f"epoch {epoch + 1}: {right} right", flush=True)


def photo(seed: int, size: tuple[int, int]) -> Any:
    """Smooth colours under grain, which as a JPEG weighs about what a photograph does."""
    import numpy as np
    from PIL import Image

    random = np.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(0, 230, (12, 16, 3), np.uint8)).resize(size)
    return Image.fromarray(np.asarray(smooth) + random.integers(0, 24, (*size[::-1], 1), np.uint8))


def write_class_folders(counts: dict[Path, int]) -> None:
    """Two classes in each folder, with so many photos each. No two photos are the same."""
    seeds = itertools.count()
    for (folder, count), label in itertools.product(counts.items(), "ab"):
        (folder / label).mkdir(parents=True)
        for number in range(count):
            photo(next(seeds), (500, 375)).save(folder / label / f"{number}.jpg", quality=90)


def prepare(name: str) -> None:
    """What `convert` and `run` start from."""
    from safetensors.torch import save_file

    import archspec

    save_file(library_model(name).state_dict(), "peer.safetensors")
    preprocess = {"resize": 256, "crop": 224, "mean": [0.45] * 3, "std": [0.225] * 3}
    archspec.save(archspec.build(name), "ours.safetensors", preprocess=preprocess)
    photo(0, (4000, 3000)).save("photo.jpg", quality=90)


class ImportClock:
    """Adds up the CPU time inside outermost imports."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._running = False
        builtins.__import__ = self._timed(builtins.__import__)
        importlib.import_module = self._timed(importlib.import_module)

    def _timed(self, importer: Callable[..., Any]) -> Callable[..., Any]:
        def timed(name: str, *arguments: Any, **keywords: Any) -> Any:
            if self._running or name in sys.modules:
                return importer(name, *arguments, **keywords)
            self._running, start = True, process_time()
            try:
                return importer(name, *arguments, **keywords)
            finally:
                self._running = False
                self.seconds += process_time() - start

        return timed


if __name__ == "__main__":
    # The clock slows every import statement a little, so timed runs go without it.
    clock = ImportClock() if "--imports" in sys.argv else None
    job, *arguments = (word for word in sys.argv[1:] if word != "--imports")
    globals()[job](*arguments)
    if clock:
        print(clock.seconds)
