"""Trains ResNet-20 in PyTorch on CIFAR-10's image files, and prints the test accuracy.

It follows models/cifar10_resnet20, with the schedule scaled to the given number of steps.
"""

import argparse
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

BATCH = 128
MEAN, DEVIATION = torch.tensor([125.3, 123.0, 113.9]), torch.tensor([63.0, 62.1, 66.7])


def read(folder: Path) -> tuple[Tensor, Tensor]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [(path, label) for label, each in enumerate(classes) for path in sorted(each.glob("*.jpg"))]
    pixels = torch.from_numpy(numpy.stack([numpy.asarray(Image.open(path)) for path, _ in files]))
    return (pixels - MEAN) / DEVIATION, torch.tensor([label for _, label in files])


def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.branch = nn.Sequential(
            unit(inputs, outputs, outputs // inputs), nn.ReLU(), unit(outputs, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return torch.relu(self.branch(x) + shortcut)


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    head = nn.Linear(64, 10)
    nn.init.normal_(head.weight, std=0.01)
    nn.init.zeros_(head.bias)
    blocks = map(Block, widths, widths[1:])
    return nn.Sequential(unit(3, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def augmented(images: Tensor) -> Tensor:
    padded = functional.pad(images, (0, 0, 4, 4, 4, 4))
    corners = torch.randint(9, (len(images), 2)).tolist()
    crops = [image[y : y + 32, x : x + 32] for image, (y, x) in zip(padded, corners, strict=True)]
    return torch.stack([crop.flip(1) if torch.rand(()) < 0.5 else crop for crop in crops])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("seed", type=int)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    images, labels = read(options.folder / "train")
    net = resnet20().to(memory_format=torch.channels_last)
    norms = [p for module in net.modules() if isinstance(module, nn.BatchNorm2d) for p in module.parameters()]
    decayed = [p for p in net.parameters() if all(p is not norm for norm in norms)]
    groups = [{"params": decayed, "weight_decay": 1e-4}, {"params": norms}]
    optimiser = torch.optim.SGD(groups, lr=0.1, momentum=0.9)
    drops = [options.steps // 2, options.steps * 3 // 4]
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, drops, 0.1)
    epochs = -(-options.steps * BATCH // len(images))
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    for batch in order.split(BATCH)[: options.steps]:
        optimiser.zero_grad()
        functional.cross_entropy(net(augmented(images[batch]).permute(0, 3, 1, 2)), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    images, labels = read(options.folder / "test")
    net.eval()
    with torch.no_grad():
        found = torch.cat([net(part.permute(0, 3, 1, 2)).argmax(1) for part in images.split(500)])
    print((found == labels).double().mean().item())


if __name__ == "__main__":
    main()
