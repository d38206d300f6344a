"""Prints as JSON the seconds that PyTorch takes on the CPU. pytorch_cpu.py runs it."""

import json
import timeit
from itertools import pairwise

import torch
from torch import nn


def normed(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.body(features) + self.shortcut(features)).relu()


def resnet18() -> nn.Module:
    """The network of He et al., written out so that neither side needs torchvision."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        *(normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(Block(inputs, outputs) for inputs, outputs in pairwise(widths)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    )


def main() -> None:
    torch.manual_seed(0)
    matrix, values = torch.randn(1024, 1024), torch.randn(1 << 22)
    features, filters = torch.randn(8, 64, 56, 56), torch.randn(64, 64, 3, 3)
    model, images = resnet18(), torch.randn(4, 3, 224, 224)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), torch.arange(4)).backward()
        optimiser.step()

    work = {
        "matmul": lambda: matrix @ matrix,
        "convolution": lambda: torch.conv2d(features, filters, padding=1),
        "elementwise": lambda: (values * values + values.tanh()).sigmoid().sum(),
        "ResNet-18 step": step,
    }
    print(json.dumps({name: min(timeit.repeat(each, number=1)) for name, each in work.items()}))


if __name__ == "__main__":
    main()
