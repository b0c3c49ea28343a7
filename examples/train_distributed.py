"""Train LeNet-5 in several processes. Each builds the spec and takes a share of every batch.

Run: torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/train_distributed.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from digits import accuracy, load_digits
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import archspec

EPOCHS = 3
BATCH = 64  # Over all processes.


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    train, held_out = load_digits()
    model = DistributedDataParallel(archspec.build("lenet5"))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    sampler = DistributedSampler(train)
    batches = DataLoader(train, batch_size=BATCH // dist.get_world_size(), sampler=sampler)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for images, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()  # Averages over the processes.
            optimizer.step()

    if dist.get_rank() == 0:
        archspec.save(model.module, "lenet5.safetensors")
        print(f"{accuracy(model.module, held_out):.1%} of held-out digits right")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
