"""Published architectures that the benchmarks time, besides the shipped models.

Each function adds its layers to a net, after the blob "data", and returns the net's result.
"""

from typing import Any

from nets import Net, Word

CLASSES = 1000
MSRA = {"type": "msra"}


def convolve(net: Net, name: str, x: str, outputs: int, kernel: int, **window: int) -> str:
    """With a bias and a ReLU."""
    fields: dict[str, Any] = {"num_output": outputs, "kernel_size": kernel, "pad": kernel // 2, **window}
    return net.relu(net.weighted(name, x, **fields))


def unit(net: Net, name: str, x: str, outputs: int, kernel: int, stride: int = 1, group: int = 1) -> str:
    """With BatchNorm."""
    window = {"num_output": outputs, "kernel_size": kernel, "stride": stride, "pad": kernel // 2}
    return net.normalised(name, x, window | {"group": group})


def activate(net: Net, x: str, kind: str) -> str:
    return net.in_place(f"{x}_{kind.lower()}", kind, x)


def average(net: Net, name: str, x: str, **window: Any) -> str:
    return net.add(name, "Pooling", x, pooling_param={"pool": Word("AVE"), **window})


def resnet_stem(net: Net, width: int = 64, kernel: int = 7) -> str:
    x = net.relu(unit(net, "conv1", "data", width, kernel, 2))
    return net.max_pool("pool1", x, 3, pad=1, round_mode=Word("FLOOR"))


def vgg16(net: Net) -> str:
    """Simonyan and Zisserman (2015)."""
    x = "data"
    for stage, (width, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))):
        for number in range(depth):
            x = convolve(net, f"conv{stage}_{number}", x, width, 3)
        x = net.max_pool(f"pool{stage}", x, 2)
    for name in ("fc6", "fc7"):
        x = activate(net, net.relu(net.weighted(name, x, num_output=4096)), "Dropout")
    return net.weighted("fc8", x, num_output=CLASSES)


def googlenet(net: Net) -> str:
    """Szegedy et al. (2015), without the side classifiers, and without LRN, at which PyTorch is slow."""
    x = net.max_pool("pool1", convolve(net, "conv1", "data", 64, 7, stride=2), 3)
    x = convolve(net, "conv3", convolve(net, "conv2", x, 64, 1), 192, 3)
    modules = {
        "3a": (64, 96, 128, 16, 32, 32),
        "3b": (128, 128, 192, 32, 96, 64),
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
        "5a": (256, 160, 320, 32, 128, 128),
        "5b": (384, 192, 384, 48, 128, 128),
    }
    for name, (one, before_three, three, before_five, five, pooled) in modules.items():
        x = net.max_pool(f"{name}_halved", x, 3) if name.endswith("a") else x
        parts = [
            convolve(net, f"{name}_1", x, one, 1),
            convolve(net, f"{name}_3", convolve(net, f"{name}_3r", x, before_three, 1), three, 3),
            convolve(net, f"{name}_5", convolve(net, f"{name}_5r", x, before_five, 1), five, 5),
            convolve(net, f"{name}_p", net.max_pool(f"{name}_pool", x, 3, stride=1, pad=1), pooled, 1),
        ]
        x = net.add(name, "Concat", parts)
    return net.pooled_scores("pool", x, CLASSES)


def resnet18(net: Net) -> str:
    """He et al. (2016)."""
    x = resnet_stem(net)
    for number in range(8):
        name, width = f"res{number}", 64 << number // 2
        stride = 2 if number in (2, 4, 6) else 1
        shortcut = unit(net, f"{name}_shortcut", x, width, 1, stride) if stride == 2 else x
        x = unit(net, f"{name}_2", net.relu(unit(net, f"{name}_1", x, width, 3, stride)), width, 3)
        x = net.relu(net.add(name, "Eltwise", [x, shortcut]))
    return net.pooled_scores("pool", x, CLASSES)


def resnext50(net: Net) -> str:
    """Xie et al. (2017), with 32 groups of 4 channels in the first stage."""
    x = resnet_stem(net)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name, width = f"res{stage}_{block}", 128 << stage
            stride = 2 if block == 0 and stage > 0 else 1
            shortcut = unit(net, f"{name}_shortcut", x, 2 * width, 1, stride) if block == 0 else x
            x = net.relu(unit(net, f"{name}_1", x, width, 1))
            x = net.relu(unit(net, f"{name}_2", x, width, 3, stride, 32))
            x = net.relu(net.add(name, "Eltwise", [unit(net, f"{name}_3", x, 2 * width, 1), shortcut]))
    return net.pooled_scores("pool", x, CLASSES)


def densenet121(net: Net) -> str:
    """Huang et al. (2017)."""

    def normalised(name: str, x: str) -> str:
        x = net.add(f"{name}_bn", "BatchNorm", x)
        return net.relu(net.in_place(f"{name}_scale", "Scale", x, scale_param={"bias_term": True}))

    def preactivated(name: str, x: str, outputs: int, kernel: int) -> str:
        window: dict[str, Any] = {"num_output": outputs, "kernel_size": kernel, "pad": kernel // 2}
        return net.weighted(name, normalised(name, x), bias_term=False, **window)

    x, width = resnet_stem(net), 64
    for stage, layers in enumerate((6, 12, 24, 16)):
        if stage > 0:
            width //= 2
            x = average(
                net, f"pool{stage}_", preactivated(f"cut{stage}", x, width, 1), kernel_size=2, stride=2
            )
        for layer in range(layers):
            name = f"dense{stage}_{layer}"
            grown = preactivated(f"{name}_2", preactivated(f"{name}_1", x, 128, 1), 32, 3)
            x, width = net.add(name, "Concat", [x, grown]), width + 32
    return net.pooled_scores("pool", normalised("last", x), CLASSES)


def gated(net: Net, x: str, width: int, squeezed: int, activation: str) -> str:
    """Squeeze and excitation (Hu et al., 2018)."""
    gate = average(net, f"{x}_mean", x, global_pooling=True)
    gate = activate(net, net.weighted(f"{x}_squeeze", gate, num_output=squeezed), activation)
    gate = activate(net, net.weighted(f"{x}_gate", gate, num_output=width), "Sigmoid")
    return net.add(f"{x}_gated", "Scale", [x, gate], scale_param={"axis": 0})


def inverted_residuals(net: Net, stages: list[tuple[int, ...]], activation: str, has_gates: bool) -> str:
    """A stage gives its expansion, width, number of blocks, stride and kernel."""
    x, width = activate(net, unit(net, "conv1", "data", 32, 3, 2), activation), 32
    for stage, (expansion, outputs, blocks, first_stride, kernel) in enumerate(stages):
        for block in range(blocks):
            name, wide, stride = f"block{stage}_{block}", expansion * width, 1 if block else first_stride
            y = activate(net, unit(net, f"{name}_1", x, wide, 1), activation) if expansion > 1 else x
            y = activate(net, unit(net, f"{name}_2", y, wide, kernel, stride, wide), activation)
            y = gated(net, y, wide, width // 4, activation) if has_gates else y
            y = unit(net, f"{name}_3", y, outputs, 1)
            x, width = net.add(name, "Eltwise", [y, x]) if block else y, outputs
    return net.pooled_scores("pool", activate(net, unit(net, "last", x, 1280, 1), activation), CLASSES)


def mobilenet_v2(net: Net) -> str:
    """Sandler et al. (2018)."""
    stages: list[tuple[int, ...]] = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)]
    stages += [(6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)]
    return inverted_residuals(net, stages, "ReLU6", has_gates=False)


def efficientnet_b0(net: Net) -> str:
    """Tan and Le (2019): a mobile net with squeeze-and-excitation gates."""
    stages: list[tuple[int, ...]] = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)]
    return inverted_residuals(net, stages, "Swish", has_gates=True)


def shufflenet_v2(net: Net) -> str:
    """Ma et al. (2018)."""
    x, width = resnet_stem(net, 24, 3), 24
    for stage, (half, blocks) in enumerate(((58, 4), (116, 8), (232, 4))):
        for block in range(blocks):
            name, stride = f"block{stage}_{block}", 1 if block else 2
            if block:
                kept, y = f"{name}_kept", f"{name}_changed"
                net.add(f"{name}_slice", "Slice", x, top=[kept, y])
            else:
                kept, y = unit(net, f"{name}_side1", x, width, 3, 2, width), x
                kept = net.relu(unit(net, f"{name}_side2", kept, half, 1))
            y = unit(net, f"{name}_2", net.relu(unit(net, f"{name}_1", y, half, 1)), half, 3, stride, half)
            x = net.add(f"{name}_joined", "Concat", [kept, net.relu(unit(net, f"{name}_3", y, half, 1))])
            x, width = net.add(name, "ShuffleChannel", x, shuffle_channel_param={"group": 2}), 2 * half
    return net.pooled_scores("pool", net.relu(unit(net, "last", x, 1024, 1)), CLASSES)


def unet(net: Net) -> str:
    """Ronneberger et al. (2015) at half the width, with padding and BatchNorm, for 12 classes."""

    def twice(name: str, x: str, width: int) -> str:
        return net.relu(unit(net, f"{name}_2", net.relu(unit(net, f"{name}_1", x, width, 3)), width, 3))

    x, skips = "data", []
    for level in range(4):
        skips.append(twice(f"down{level}", x, 32 << level))
        x = net.max_pool(f"pool{level}", skips[-1], 2)
    x = twice("middle", x, 512)
    for level in reversed(range(4)):
        doubled = {"num_output": 32 << level, "kernel_size": 2, "stride": 2, "weight_filler": MSRA}
        x = net.add(f"doubled{level}", "Deconvolution", x, convolution_param=doubled)
        x = twice(f"up{level}", net.add(f"joined{level}", "Concat", [skips.pop(), x]), 32 << level)
    return net.weighted("scores", x, num_output=12, kernel_size=1)


def squeezenet(net: Net) -> str:
    """Iandola et al. (2016), in version 1.1."""
    x = convolve(net, "conv1", "data", 64, 3, stride=2, pad=0)
    for number, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
        x = net.max_pool(f"pool{number}", x, 3) if number in (0, 2, 4) else x
        x = convolve(net, f"fire{number}_squeeze", x, width, 1)
        parts = [convolve(net, f"fire{number}_{kernel}", x, 4 * width, kernel) for kernel in (1, 3)]
        x = net.add(f"fire{number}", "Concat", parts)
    x = convolve(net, "scores", activate(net, x, "Dropout"), CLASSES, 1)
    return net.add("flat", "Flatten", average(net, "pool", x, global_pooling=True))


def regnet_y(net: Net) -> str:
    """Radosavovic et al. (2020), at 800 million multiplications: groups of 16 channels, and gates."""
    x, before = net.relu(unit(net, "conv1", "data", 32, 3, 2)), 32
    for stage, (width, blocks) in enumerate(((64, 1), (144, 3), (320, 8), (784, 2))):
        for block in range(blocks):
            name, stride = f"block{stage}_{block}", 1 if block else 2
            shortcut = x if block else unit(net, f"{name}_shortcut", x, width, 1, stride)
            x = net.relu(unit(net, f"{name}_1", x, width, 1))
            x = net.relu(unit(net, f"{name}_2", x, width, 3, stride, width // 16))
            x = unit(net, f"{name}_3", gated(net, x, width, before // 4, "ReLU"), width, 1)
            x, before = net.relu(net.add(name, "Eltwise", [x, shortcut])), width
    return net.pooled_scores("pool", x, CLASSES)


def darknet19(net: Net) -> str:
    """Redmon and Farhadi (2017), the backbone of YOLO v2."""
    x = "data"
    for stage, depth in enumerate((1, 1, 3, 3, 5, 5)):
        x = net.max_pool(f"pool{stage}_", x, 2) if stage else x
        for number in range(depth):
            name = f"conv{stage}_{number}"
            x = unit(net, name, x, 16 << stage, 1) if number % 2 else unit(net, name, x, 32 << stage, 3)
            x = net.in_place(f"{name}_relu", "ReLU", x, relu_param={"negative_slope": 0.1})
    return net.pooled_scores("pool", x, CLASSES)
