"""The benchmarks' nets in PyTorch, layer for layer as their prototxt files have them."""

import torch
from torch import Tensor, nn


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(800, 500),
        nn.ReLU(inplace=True),
        nn.Linear(500, 10),
    )


def convolve(inputs: int, outputs: int, kernel: int, **window: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, **window), nn.ReLU(inplace=True))


def alexnet() -> nn.Module:
    """Caffe's, with groups and LRN; torchvision's is another net."""

    def connect(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout())

    return nn.Sequential(
        convolve(3, 96, 11, stride=4),
        nn.LocalResponseNorm(5),
        nn.MaxPool2d(3, 2),
        convolve(96, 256, 5, padding=2, groups=2),
        nn.LocalResponseNorm(5),
        nn.MaxPool2d(3, 2),
        convolve(256, 384, 3, padding=1),
        convolve(384, 384, 3, padding=1, groups=2),
        convolve(384, 256, 3, padding=1, groups=2),
        nn.MaxPool2d(3, 2),
        nn.Flatten(),
        connect(9216),
        connect(4096),
        nn.Linear(4096, 1000),
    )


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == 4 * width else unit(inputs, 4 * width, 1, stride)
        self.branch = nn.Sequential(
            unit(inputs, width, 1),
            nn.ReLU(inplace=True),
            unit(width, width, 3, stride),
            nn.ReLU(inplace=True),
            unit(width, 4 * width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet50() -> nn.Module:
    layers = [unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 64 << stage, 2 if block == 0 and stage > 0 else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def halve() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


class Inception(nn.Module):
    def __init__(self, inputs: int, *widths: int) -> None:
        super().__init__()
        one, to_three, three, to_five, five, pooled = widths
        self.branches = nn.ModuleList(
            [
                convolve(inputs, one, 1),
                nn.Sequential(convolve(inputs, to_three, 1), convolve(to_three, three, 3, padding=1)),
                nn.Sequential(convolve(inputs, to_five, 1), convolve(to_five, five, 5, padding=2)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), convolve(inputs, pooled, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def side_classifier(inputs: int) -> nn.Module:
    features = [nn.AvgPool2d(5, 3), convolve(inputs, 128, 1), nn.Flatten(), nn.Linear(2048, 1024)]
    return nn.Sequential(*features, nn.ReLU(inplace=True), nn.Dropout(0.7), nn.Linear(1024, 1000))


class GoogLeNet(nn.Module):
    """BVLC's, with LRN, 5x5 filters and its two side losses."""

    def __init__(self) -> None:
        super().__init__()
        first = nn.Sequential(
            convolve(3, 64, 7, stride=2, padding=3),
            halve(),
            nn.LocalResponseNorm(5),
            convolve(64, 64, 1),
            convolve(64, 192, 3, padding=1),
            nn.LocalResponseNorm(5),
            halve(),
            Inception(192, 64, 96, 128, 16, 32, 32),
            Inception(256, 128, 128, 192, 32, 96, 64),
            halve(),
            Inception(480, 192, 96, 208, 16, 48, 64),
        )
        second = nn.Sequential(
            Inception(512, 160, 112, 224, 24, 64, 64),
            Inception(512, 128, 128, 256, 24, 64, 64),
            Inception(512, 112, 144, 288, 32, 64, 64),
        )
        third = nn.Sequential(
            Inception(528, 256, 160, 320, 32, 128, 128),
            halve(),
            Inception(832, 256, 160, 320, 32, 128, 128),
            Inception(832, 384, 192, 384, 48, 128, 128),
        )
        last = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.4), nn.Linear(1024, 1000))
        self.stages = nn.ModuleList([first, second, third])
        self.classifiers = nn.ModuleList([side_classifier(512), side_classifier(528), last])

    def forward(self, x: Tensor) -> list[tuple[float, Tensor]]:
        """Each loss's weight and scores."""
        scores = []
        for weight, stage, classifier in zip((0.3, 0.3, 1), self.stages, self.classifiers, strict=True):
            x = stage(x)
            scores.append((weight, classifier(x)))
        return scores


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, expansion: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.adds = inputs == outputs
        self.branch = nn.Sequential(
            unit(inputs, wide, 1),
            nn.ReLU(inplace=True),
            unit(wide, wide, 3, stride, groups=wide),
            nn.ReLU(inplace=True),
            unit(wide, outputs, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(x) if self.adds else self.branch(x)


def mobilenet_v2() -> nn.Module:
    """Shicai Yang's for Caffe, which has plain ReLUs and halves its images later than torchvision's."""
    layers = [unit(3, 32, 3, 2), nn.ReLU(inplace=True), InvertedResidual(32, 1, 16, 1)]
    channels = 16
    for outputs, blocks, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 1), (96, 3, 2), (160, 3, 2), (320, 1, 1)):
        for block in range(blocks):
            layers.append(InvertedResidual(channels, 6, outputs, stride if block == 0 else 1))
            channels = outputs
    layers += [unit(channels, 1280, 1), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1280, 1000))


NETS = {
    "lenet": lenet,
    "alexnet": alexnet,
    "resnet50": resnet50,
    "googlenet": GoogLeNet,
    "mobilenet_v2": mobilenet_v2,
}
