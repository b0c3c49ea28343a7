"""The usual script for training a classifier, which `train` is compared with. It needs no archspec.

python usual_script.py SOURCE.py WEIGHTS.pt DATA CHANNELS SIZE EPOCHS RATE
"""

import runpy
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def loader(folder: Path, channels: int, size: int, *, augment: bool = False) -> DataLoader:
    steps = [transforms.Grayscale()] if channels == 1 else []
    steps.append(transforms.Resize((size, size)))
    if augment:
        steps += [transforms.RandomCrop(size, size // 8), transforms.RandomHorizontalFlip()]
    mean, std = IMAGENET if channels == 3 else (0.5, 0.25)
    steps += [transforms.ToTensor(), transforms.Normalize(mean, std)]
    pictures = ImageFolder(folder, transforms.Compose(steps))
    batch = 64 if len(pictures) >= 3200 else 32
    return DataLoader(pictures, batch, shuffle=augment, drop_last=augment)


@torch.no_grad()
def accuracy(model: torch.nn.Module, batches: DataLoader) -> float:
    model.eval()
    right = sum(int((model(x).argmax(1) == y).sum()) for x, y in batches)
    return right / len(batches.dataset)


def main(source: str, weights: str, data: Path, channels: int, size: int, epochs: int, rate: float):
    torch.manual_seed(0)
    model = runpy.run_path(source)["Model"]()
    model.load_state_dict(torch.load(weights))
    training = loader(data / "train", channels, size, augment=True)
    validation = loader(data / "val", channels, size) if (data / "val").is_dir() else None
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * len(training))
    for epoch in range(1, epochs + 1):
        model.train()
        for x, y in training:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: {accuracy(model, validation) if validation else ''}", flush=True)
    torch.save(model.state_dict(), "script.pt")
    print("trained", flush=True)
    print(f"test accuracy {accuracy(model, loader(data / 'test', channels, size))}")


if __name__ == "__main__":
    source, weights, data, channels, size, epochs, rate = sys.argv[1:]
    main(source, weights, Path(data), int(channels), int(size), int(epochs), float(rate))
