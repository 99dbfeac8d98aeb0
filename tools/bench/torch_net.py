"""Turns a net's description into the PyTorch module that a user of PyTorch would write for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import Fields, Net, listed

Function = Callable[..., Any]
SOURCES = ("Data", "DummyData", "TextData")


def convolution(layer: Fields, x: Tensor) -> Function:
    p = layer["convolution_param"]
    kind = f"Conv{'Transpose' if layer['type'] == 'Deconvolution' else ''}{x.dim() - 2}d"
    sides = [p.get(name, usual) for name, usual in (("kernel_size", 0), ("stride", 1), ("pad", 0))]
    others = {"groups": p.get("group", 1), "dilation": p.get("dilation", 1), "bias": p.get("bias_term", True)}
    module: Function = getattr(nn, kind)(x.shape[1], p["num_output"], *sides, **others)
    return module


def inner_product(layer: Fields, x: Tensor) -> Function:
    p = layer["inner_product_param"]
    axis = p.get("axis", 1)
    module: Function = nn.Linear(x.flatten(axis).shape[-1], p["num_output"])
    return module if x.dim() == axis + 1 else nn.Sequential(nn.Flatten(axis), module)


def pooling(layer: Fields, x: Tensor) -> Function:
    p = layer["pooling_param"]
    if p.get("global_pooling"):
        return lambda x: functional.adaptive_avg_pool2d(x, 1)
    pool = getattr(functional, f"{'max' if p['pool'] == 'MAX' else 'avg'}_pool{x.dim() - 2}d")
    kernel, stride = (p[f"{name}_shape"]["dim"] for name in ("kernel", "stride")) if x.dim() == 5 else (0, 0)
    window = (p.get("kernel_size", kernel), p.get("stride", stride or 1), p.get("pad", 0))
    return lambda x: pool(x, *window, ceil_mode=p.get("round_mode") != "FLOOR")


def shuffle(layer: Fields, _: Tensor) -> Function:
    """As in torchvision, or with PyTorch's own function where that keeps the memory format."""
    groups = layer["shuffle_channel_param"]["group"]
    return lambda x: (
        x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)
        if x.is_contiguous()
        else functional.channel_shuffle(x, groups)
    )


class Lstm(nn.Module):
    """Its state goes on from one batch to the next."""

    def __init__(self, layer: Fields, x: Tensor) -> None:
        super().__init__()
        self.cells = nn.LSTM(x.shape[-1], layer["recurrent_param"]["num_output"], batch_first=True)
        self.state: tuple[Tensor, ...] | None = None

    def forward(self, x: Tensor, _: Tensor) -> Tensor:
        y, state = self.cells(x, self.state)
        self.state = tuple(part.detach() for part in state)
        return y


class SoftArgmax(nn.Module):
    def __init__(self, layer: Fields, x: Tensor) -> None:
        super().__init__()
        self.beta = layer["soft_argmax_param"]["beta"]
        grid = torch.cartesian_prod(*[torch.arange(float(side)) for side in x.shape[2:]])
        self.register_buffer("grid", grid, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.beta * x.flatten(2)).softmax(2) @ self.grid


def cross_entropy(layer: Fields, _: Tensor) -> Function:
    if layer["softmax_param"]["axis"] == 1:
        return lambda scores, labels: functional.cross_entropy(scores, labels)
    return lambda scores, labels: functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def lrn(layer: Fields, _: Tensor) -> Function:
    p = layer["lrn_param"]
    return lambda x: functional.local_response_norm(x, p["local_size"], p["alpha"], p["beta"])


# For each type of layer, makes its function from the layer and its first bottom.
LAYERS: dict[str, Callable[[Fields, Tensor], Function]] = {
    "Convolution": convolution,
    "Deconvolution": convolution,
    "InnerProduct": inner_product,
    "Pooling": pooling,
    "ShuffleChannel": shuffle,
    "LSTM": Lstm,
    "SoftArgmax": SoftArgmax,
    "SoftmaxWithLoss": cross_entropy,
    "LRN": lrn,
    "BatchNorm": lambda _, x: getattr(nn, f"BatchNorm{x.dim() - 2}d")(x.shape[1]),
    "Scale": lambda *_: lambda x, gate: x * gate[:, :, None, None],
    "ReLU": lambda layer, _: (
        nn.LeakyReLU(layer["relu_param"]["negative_slope"], inplace=True)
        if "relu_param" in layer
        else torch.relu_
    ),
    "ReLU6": lambda *_: nn.ReLU6(inplace=True),
    "Swish": lambda *_: nn.SiLU(inplace=True),
    "Sigmoid": lambda *_: torch.sigmoid,
    "Dropout": lambda *_: nn.Dropout(),
    "Eltwise": lambda *_: lambda first, *others: sum(others, first),
    "Concat": lambda *_: lambda *parts: torch.cat(parts, 1),
    "Slice": lambda layer, _: lambda x: x.chunk(len(layer["top"]), 1),
    "Power": lambda layer, _: lambda x: x * layer["power_param"]["scale"],
    "Permute": lambda layer, _: lambda x: x.permute(layer["permute_param"]["order"]),
    "Flatten": lambda *_: lambda x: x.flatten(1),
    "Upsample": lambda layer, _: nn.Upsample(scale_factor=layer["upsample_param"]["scale"]),
    "Embed": lambda layer, _: nn.Embedding(
        layer["embed_param"]["input_dim"], layer["embed_param"]["num_output"]
    ),
    "Reduction": lambda layer, _: lambda x: layer["loss_weight"] * x.square().sum(),
}


def does_work(layer: Fields) -> bool:
    """PyTorch's BatchNorm includes the Scale after it."""
    is_learned_scale = layer["type"] == "Scale" and len(listed(layer["bottom"])) == 1
    return layer["type"] not in (*SOURCES, "Silence") and not is_learned_scale


class TorchNet(nn.Module):
    """Returns the sum of the losses. It lets go of each blob after its last use."""

    def __init__(self, net: Net, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        layers = list(filter(does_work, net.layers))
        last_reader = {name: layer for layer in layers for name in listed(layer["bottom"])}
        self.steps: list[tuple[Function, list[str], list[str], set[str]]] = []
        self.learned = nn.ModuleList()
        blobs = dict(inputs)
        writers: dict[str, str] = {}
        for layer in layers:
            bottoms, tops = listed(layer["bottom"]), listed(layer["top"])
            done = {name for name in bottoms if last_reader[name] is layer and name not in tops}
            function = LAYERS[layer["type"]](layer, blobs[bottoms[0]])
            if layer["type"] == "Eltwise" and len(bottoms) == 2 and writers[bottoms[0]] == "BatchNorm":
                function = torch.Tensor.add_ if bottoms[0] in done else function
            if isinstance(function, nn.Module):
                self.learned.append(function)
            self.steps.append((function, bottoms, tops, done))
            writers |= dict.fromkeys(tops, str(layer["type"]))
            with torch.no_grad():
                self.apply_step(blobs, *self.steps[-1])
        self.losses = [name for name in blobs if name not in inputs and blobs[name].dim() == 0]

    @staticmethod
    def apply_step(
        blobs: dict[str, Tensor], function: Function, bottoms: list[str], tops: list[str], done: set[str]
    ) -> None:
        result = function(*[blobs[name] for name in bottoms])
        blobs.update(zip(tops, result if len(tops) > 1 else [result], strict=True))
        for name in done:
            del blobs[name]

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        blobs = dict(inputs)
        for step in self.steps:
            self.apply_step(blobs, *step)
        return sum((blobs[name] for name in self.losses[1:]), blobs[self.losses[0]])
