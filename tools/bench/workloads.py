"""The nets that the speed benchmarks time. learner's prototxt and most PyTorch modules come from these."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import architectures
from nets import Fields, Net, Word, layers_in
from processes import ROOT, run

__all__ = ["WORKLOADS", "Fields", "Net", "Workload", "listed"]

Body = Callable[[Net], str | list[str]]


def listed(names: str | list[str]) -> list[str]:
    return names if isinstance(names, list) else [names]


def add_layers(net: Net, prototxt: str, results: list[str]) -> list[str]:
    """Those that lie between the data and these blobs."""
    needed = set(results)
    kept: list[Fields] = []
    for layer in reversed(layers_in(prototxt)):
        if (layer["bottom"] or layer["type"] == "Parameter") and needed & set(listed(layer["top"])):
            needed |= set(listed(layer["bottom"]))
            kept.insert(0, layer)
    net.layers += kept
    return results


def shipped(model: str, *results: str) -> Body:
    return lambda net: add_layers(
        net, (ROOT / "models" / model / "train_val.prototxt").read_text(), [*results]
    )


def from_zoo(model: str, scores: str) -> Body:
    def add(net: Net) -> list[str]:
        with tempfile.TemporaryDirectory() as job:
            run([net.learner, "new", model, "--pretrained=none", f"--output={job}"])
            return add_layers(net, Path(job, "deploy.prototxt").read_text(), [scores])

    return add


def constant(net: Net, name: str, shape: list[int]) -> str:
    return net.add(name, "DummyData", [], dummy_data_param={"shape": {"dim": shape}})


@dataclass(frozen=True)
class Workload:
    """Its loss is a cross-entropy with labels of shape `label`, or else the results' sum of squares."""

    name: str
    body: Body
    sample: tuple[int, ...]
    batches: tuple[int, ...]  # A small and a large one for a CPU, and one for a GPU.
    label: tuple[int, ...] | None = ()
    input: str = "data"

    @property
    def reads_images(self) -> bool:
        return len(self.sample) == 3

    @property
    def reads_text(self) -> bool:
        return len(self.sample) == 1

    def forward_net(self, learner: str, batch: int) -> Net:
        net = Net(self.name, learner)
        net.add(self.input, "Input", [], input_param={"shape": {"dim": [batch, *self.sample]}})
        self.body(net)
        return net

    def training_net(self, learner: str, batch: int, text: str = "", uses_loader: bool = True) -> Net:
        """`learner time --input_shape` gives a Data layer random images."""
        net, label = Net(self.name, learner), "label"
        if self.reads_text:
            read = {"source": text, "batch_size": batch, "steps": self.sample[0], "tokens": Word("SPACED")}
            read |= {"vocabulary": text, "vocabulary_size": 10000}
            net.source("TextData", "TRAIN", [self.input, label, "goes_on"], text_data_param=read)
        elif self.reads_images and uses_loader:
            net.data("TRAIN", "random", batch, {"scale": 1 / 64, "mean_value": 128})
            if self.label != ():
                net.add("unused", "Silence", label, top=[])
        else:
            noise = {"shape": {"dim": [batch, *self.sample]}, "data_filler": {"type": "uniform"}}
            net.add(self.input, "DummyData", [], dummy_data_param=noise)
        if self.label is not None and not self.reads_text and (self.label or not uses_loader):
            label = constant(net, "classes", [batch, *self.label])
        for result in listed(self.body(net)):
            if self.label is None:
                squares = {"operation": Word("SUMSQ")}
                net.add(f"{result}_loss", "Reduction", result, reduction_param=squares, loss_weight=1e-6)
            else:
                axis = {"axis": 2 if self.reads_text else 1}
                net.add("loss", "SoftmaxWithLoss", [result, label], softmax_param=axis)
        return net


PHOTO = (3, 224, 224)
WORKLOADS = {
    work.name: work
    for work in (
        Workload("lenet", shipped("lenet", "ip2"), (1, 28, 28), (64, 256, 256)),
        Workload("alexnet", shipped("alexnet", "fc8"), (3, 227, 227), (16, 64, 256)),
        Workload("vgg16", architectures.vgg16, PHOTO, (2, 8, 128)),
        Workload("googlenet", architectures.googlenet, PHOTO, (4, 16, 256)),
        Workload("resnet18", architectures.resnet18, PHOTO, (4, 32, 256)),
        Workload("resnet20", shipped("cifar10_resnet20", "fc"), (3, 32, 32), (32, 128, 256)),
        Workload("resnet50", shipped("resnet50", "fc"), PHOTO, (4, 16, 256)),
        Workload("resnext50", architectures.resnext50, PHOTO, (4, 16, 128)),
        Workload("densenet121", architectures.densenet121, PHOTO, (4, 16, 128)),
        Workload("mobilenet_v2", architectures.mobilenet_v2, PHOTO, (4, 32, 256)),
        Workload("efficientnet_b0", architectures.efficientnet_b0, PHOTO, (4, 32, 256)),
        Workload("shufflenet_v2", architectures.shufflenet_v2, PHOTO, (8, 64, 256)),
        Workload("unet", architectures.unet, (3, 128, 128), (2, 16, 128), label=(128, 128)),
        Workload(
            "ssd",
            shipped("ssd_mobilenet", "mbox_loc", "mbox_conf"),
            (3, 300, 300),
            (4, 16, 128),
            None,
        ),
        Workload("hrnet", shipped("hrnet", "heatmaps"), (3, 256, 192), (2, 8, 64), None),
        Workload(
            "voxelpose", shipped("voxelpose", "positions"), (15, 64, 64, 64), (1, 2, 2), None, "volumes"
        ),
        Workload("squeezenet", architectures.squeezenet, PHOTO, (4, 32, 256)),
        Workload("regnet_y", architectures.regnet_y, PHOTO, (4, 32, 256)),
        Workload("darknet19", architectures.darknet19, PHOTO, (4, 16, 128)),
        Workload("convnext_tiny", from_zoo("convnext_tiny", "head.fc"), PHOTO, (4, 16, 128)),
        Workload("vit_small", from_zoo("vit_small", "head"), PHOTO, (4, 16, 256)),
        Workload("vit_base", from_zoo("vit_base", "head"), PHOTO, (4, 16, 128)),
        Workload("lstm", shipped("lstm_lm", "scores"), (20,), (20, 80, 20), input="words"),
    )
}
