"""Train LeNet-5 on real digits, export it to ONNX, and compare the two's predictions.

Run: python examples/train_lenet.py
"""

import onnxruntime
import torch
import torch.nn.functional as F
from digits import accuracy, load_digits
from torch.utils.data import DataLoader

import archspec

EPOCHS = 8


def main() -> None:
    torch.manual_seed(0)
    train, held_out = load_digits()
    network = archspec.load("lenet5")
    model = archspec.build(network)  # An ordinary nn.Module.
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

    for epoch in range(1, EPOCHS + 1):
        model.train()
        for images, labels in DataLoader(train, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        schedule.step()
        print(f"epoch {epoch}: {accuracy(model, held_out):.1%} of held-out digits right")

    archspec.save(model, "lenet5.safetensors")
    archspec.export_onnx(network, "lenet5.onnx", weights=model)

    images = held_out.tensors[0]
    session = onnxruntime.InferenceSession("lenet5.onnx", providers=["CPUExecutionProvider"])
    (scores,) = session.run(None, {"input": images.numpy()})
    same = int((scores.argmax(1) == model(images).argmax(1).numpy()).sum())
    print(f"lenet5.onnx makes the same prediction for {same} of {len(images)} digits")


if __name__ == "__main__":
    main()
