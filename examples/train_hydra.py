"""Train the model that a Hydra config names.

Run: python examples/train_hydra.py optimizer.lr=0.001
"""

import hydra
import torch
import torch.nn.functional as F
from digits import accuracy, load_digits
from hydra.utils import instantiate
from omegaconf import DictConfig
from torch.utils.data import DataLoader


@hydra.main(config_path=".", config_name="train_hydra", version_base=None)
def main(config: DictConfig) -> None:
    torch.manual_seed(0)
    train, held_out = load_digits()
    model = instantiate(config.model)
    optimizer = instantiate(config.optimizer, model.parameters())

    for _ in range(config.epochs):
        for images, labels in DataLoader(train, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
    print(f"{accuracy(model, held_out):.1%} of held-out digits right")


if __name__ == "__main__":
    main()
