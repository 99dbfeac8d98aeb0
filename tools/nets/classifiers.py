"""The nets that classify images."""

from typing import Any

from nets.builder import Fields, Learning, Net, Word, caffe_multipliers, gaussian


def lenet() -> Net:
    note = (
        "Unlike Caffe's LeNet, this net reads Fashion-MNIST, subtracts the mean from the pixels, and divides "
        "them by 128 instead of 256."
    )
    net = Net("LeNet", note, Learning(weighted=[{"lr_mult": 1}, {"lr_mult": 2}]))
    transform = {"scale": 1 / 128, "mean_value": 73}
    net.data("TRAIN", "data/fashion-mnist/train_lmdb", 64, transform)
    net.data("TEST", "data/fashion-mnist/test_lmdb", 100, transform)
    xavier = {"type": "xavier"}
    x = net.max_pool("pool1", net.weighted("conv1", "data", xavier, 0, num_output=20, kernel_size=5), 2)
    x = net.max_pool("pool2", net.weighted("conv2", x, xavier, 0, num_output=50, kernel_size=5), 2)
    x = net.relu(net.weighted("ip1", x, xavier, 0, num_output=500))
    net.classify(net.weighted("ip2", x, xavier, 0, num_output=10), top_5=False)
    return net


def alexnet() -> Net:
    note = (
        "Unlike Caffe's AlexNet, this net subtracts a mean colour instead of a mean image, and shuffles the "
        "training data in each epoch."
    )
    net = Net("AlexNet", note, Learning(weighted=caffe_multipliers()))
    transform = {
        "resize_param": {"height": 256, "width": 256},
        "crop_size": 227,
        "mean_value": [104, 117, 123],
    }
    net.imagenet(256, transform, transform)

    def convolve(number: int, bottom: str, bias: float, **fields: Any) -> str:
        return net.relu(net.weighted(f"conv{number}", bottom, gaussian(0.01), bias, **fields))

    def normalise_and_pool(number: int, bottom: str) -> str:
        lrn = {"local_size": 5, "alpha": 0.0001, "beta": 0.75}
        return net.max_pool(f"pool{number}", net.add(f"norm{number}", "LRN", bottom, lrn_param=lrn), 3)

    x = normalise_and_pool(1, convolve(1, "data", 0, num_output=96, kernel_size=11, stride=4))
    x = normalise_and_pool(2, convolve(2, x, 0.1, num_output=256, kernel_size=5, pad=2, group=2))
    x = convolve(3, x, 0, num_output=384, kernel_size=3, pad=1)
    x = convolve(4, x, 0.1, num_output=384, kernel_size=3, pad=1, group=2)
    x = net.max_pool("pool5", convolve(5, x, 0.1, num_output=256, kernel_size=3, pad=1, group=2), 3)
    for number in (6, 7):
        x = net.relu(net.weighted(f"fc{number}", x, gaussian(0.005), 0.1, num_output=4096))
        net.in_place(f"drop{number}", "Dropout", x, dropout_param={"dropout_ratio": 0.5})
    net.classify(net.weighted("fc8", x, gaussian(0.01), 0, num_output=1000), top_5=True)
    return net


def resnet50() -> Net:
    """Version 1.5: a block that halves the image does so in its 3x3 convolution."""
    note = (
        "BatchNorm uses the statistics of each rank's own batch, so the results of the paper that "
        "solver.prototxt names apply to a batch of 32 on each rank."
    )
    net = Net("ResNet-50", note)
    common = {"crop_size": 224, "mean_value": [103.53, 116.28, 123.675], "std_value": [57.375, 57.12, 58.395]}
    # Each side changes by that factor, so the proportions range from 3:4 to 4:3.
    area = {"min_area_ratio": 0.08, "max_area_ratio": 1, "aspect_ratio_change": 0.866}
    net.imagenet(
        32,
        {"random_aspect_ratio_param": area, **common},
        {"random_resize_param": {"min_size": 256, "max_size": 256}, **common},
    )
    x = net.max_pool(
        "pool1", net.relu(net.unit("conv1", "data", 64, 7, 2)), 3, pad=1, round_mode=Word("FLOOR")
    )
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = 64 << stage
        for block in range(blocks):
            name = f"res{stage + 2}{'abcdef'[block]}"
            stride = 2 if block == 0 and stage > 0 else 1
            shortcut = net.unit(f"{name}_shortcut", x, 4 * width, 1, stride) if block == 0 else x
            x = net.relu(net.unit(f"{name}_1", x, width, 1))
            x = net.relu(net.unit(f"{name}_2", x, width, 3, stride))
            # With a scale of 0, each block starts as the identity.
            x = net.unit(f"{name}_3", x, 4 * width, 1, scale=0)
            x = net.relu(net.add(name, "Eltwise", [x, shortcut]))
    net.classify(net.pooled_scores("pool5", x, 1000), top_5=True)
    return net


def padded_shortcut(net: Net, name: str, bottom: str) -> str:
    """Option A of He et al. (2016): every second pixel, and as many channels again of zeros."""
    x = net.max_pool(f"{name}_kept", bottom, 1, round_mode=Word("FLOOR"))
    return net.add(name, "Concat", [x, net.add(f"{name}_zeros", "Power", x, power_param={"scale": 0})])


def cifar10_resnet20() -> Net:
    note = (
        "The paper subtracts a mean image. This net instead standardises each channel with its mean and "
        "standard deviation, as fb.resnet.torch does."
    )
    net = Net("ResNet-20", note)
    # CIFAR's records are in the order R, G, B.
    colours: Fields = {"mean_value": [125.3, 123.0, 113.9], "std_value": [63.0, 62.1, 66.7]}
    training: Fields = {"pad": 4, "crop_size": 32, "mirror": True, **colours}
    net.data("TRAIN", "data/cifar10/cifar10_train_lmdb", 128, training, shuffle=True)
    net.data("TEST", "data/cifar10/cifar10_test_lmdb", 100, colours)
    x = net.relu(net.unit("conv1", "data", 16, 3))
    for stage in range(3):
        width = 16 << stage
        for block in range(3):
            name = f"res{stage + 2}{'abc'[block]}"
            stride = 2 if block == 0 and stage > 0 else 1
            shortcut = padded_shortcut(net, f"{name}_shortcut", x) if stride == 2 else x
            x = net.unit(f"{name}_2", net.relu(net.unit(f"{name}_1", x, width, 3, stride)), width, 3)
            x = net.relu(net.add(name, "Eltwise", [x, shortcut]))
    net.classify(net.pooled_scores("pool", x, 10), top_5=False)
    return net
