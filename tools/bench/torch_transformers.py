"""ConvNeXt and ViT in the form that is usual in PyTorch, with its fused attention and linear layers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 1000


def perceptron(width: int) -> list[nn.Module]:
    return [nn.LayerNorm(width, 1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]


class ByPixel(nn.Sequential):
    """Its modules see the channels as the last axis."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(width, width, 7, 1, 3, groups=width), ByPixel(*perceptron(width))
        )
        self.gain = nn.Parameter(torch.full((width, 1, 1), 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) * self.gain + x


def convnext_tiny() -> list[nn.Module]:
    parts: list[nn.Module] = [nn.Conv2d(3, 96, 4, 4), ByPixel(nn.LayerNorm(96, 1e-6))]
    for width, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            parts += [ByPixel(nn.LayerNorm(width // 2, 1e-6)), nn.Conv2d(width // 2, width, 2, 2)]
        parts += [ConvNextBlock(width) for _ in range(depth)]
    return [*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(768, 1e-6), nn.Linear(768, CLASSES)]


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.operands = nn.Sequential(nn.LayerNorm(width, 1e-6), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.perceptron = nn.Sequential(*perceptron(width))

    def forward(self, x: Tensor) -> Tensor:
        operands = self.operands(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(*operands)
        x = x + self.projection(mixed.transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 197, width))
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(12)))
        self.head = nn.Sequential(nn.LayerNorm(width, 1e-6), nn.Linear(width, CLASSES))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.blocks(x + self.positions)[:, 0])


class WithLoss(nn.Module):
    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.scores = nn.Sequential(*parts)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return functional.cross_entropy(self.scores(inputs["data"]), inputs["label"])


WRITTEN: dict[str, Callable[[], nn.Module]] = {
    "convnext_tiny": lambda: WithLoss(*convnext_tiny()),
    "vit_small": lambda: WithLoss(Transformer(384)),
    "vit_base": lambda: WithLoss(Transformer(768)),
}
