"""Times PyTorch's training step on models/lstm_lm or models/voxelpose, and prints the result as JSON."""

import argparse
import json
import time

import torch
from torch import Tensor, nn


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm, self.scores = (
            nn.Embedding(10000, 200),
            nn.LSTM(200, 200, 2),
            nn.Linear(200, 10000),
        )
        self.state: tuple[Tensor, ...] | None = None

    def batch(self) -> tuple[Tensor, Tensor]:
        return torch.randint(10000, (20, 20)), torch.randint(10000, (400,))

    def forward(self, words: Tensor, targets: Tensor) -> Tensor:
        hidden, state = self.lstm(self.embed(words), self.state)
        self.state = tuple(part.detach() for part in state)
        return nn.functional.cross_entropy(self.scores(hidden.flatten(0, 1)), targets)


def unit(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm3d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else unit(inputs, outputs, 1)
        self.branch = nn.Sequential(
            unit(inputs, outputs, 3), nn.ReLU(inplace=True), unit(outputs, outputs, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class Level(nn.Module):
    """Halves its volume, applies `inner`, and doubles it."""

    def __init__(self, width: int, inner: nn.Module) -> None:
        super().__init__()
        self.skip = Residual(width, width)
        down = [nn.MaxPool3d(2), Residual(width, 2 * width), inner, Residual(2 * width, 2 * width)]
        doubled = nn.ConvTranspose3d(2 * width, width, 2, 2, bias=False)
        self.branch = nn.Sequential(*down, doubled, nn.BatchNorm3d(width), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.skip(x)


class VoxelPose(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        front = [unit(15, 16, 7), nn.ReLU(inplace=True), Residual(16, 32)]
        self.maps = nn.Sequential(*front, Level(32, Level(64, Residual(128, 128))), nn.Conv3d(32, 15, 1))
        self.register_buffer("grid", torch.cartesian_prod(*[torch.arange(64.0)] * 3), persistent=False)

    def batch(self) -> tuple[Tensor, Tensor]:
        return torch.rand(2, 15, 64, 64, 64), 64 * torch.rand(2, 15, 3)

    def forward(self, volumes: Tensor, joints: Tensor) -> Tensor:
        odds = (100 * self.maps(volumes).flatten(2)).softmax(2)
        return nn.functional.l1_loss(odds @ self.grid, joints)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=("lstm_lm", "voxelpose"))
    parser.add_argument("memory_format", choices=("contiguous_format", "channels_last_3d"))
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("iterations", type=int)
    options = parser.parse_args()

    torch.set_flush_denormal(True)  # A sharp softmax makes many.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    place = {"device": options.device, "memory_format": getattr(torch, options.memory_format)}
    net: nn.Module = LanguageModel() if options.net == "lstm_lm" else VoxelPose()
    net.to(**place)
    inputs, targets = net.batch()
    inputs, targets = inputs.to(**place), targets.to(options.device)
    # A rate of 0, as in `learner time`: the work is the same, and the values stay ordinary.
    optimiser = torch.optim.SGD(net.parameters(), lr=0, momentum=0.9, weight_decay=5e-4, fused=True)

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimiser.zero_grad()
            net(inputs, targets).backward()
            optimiser.step()
        if options.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(max(1, options.iterations // 5))
    # Caffe's LSTM has one bias where PyTorch's has two.
    counts = [tensor.numel() for name, tensor in net.state_dict().items() if "bias_hh" not in name]
    milliseconds = 1000 * seconds_for(options.iterations) / options.iterations
    print(json.dumps({"milliseconds": milliseconds, "parameters": sum(counts)}))


if __name__ == "__main__":
    main()
