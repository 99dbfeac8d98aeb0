"""The nets that the step benchmark times, as prototxt for learner and for Caffe."""

import re
from dataclasses import dataclass
from pathlib import Path

from processes import ROOT

ZOO_FILES = {
    "googlenet": "BVLC-caffe/models/bvlc_googlenet/train_val.prototxt",
    "mobilenet_v2": "shicai-MobileNet-Caffe/mobilenet_v2_deploy.prototxt",
}
DATA_LAYER = 'layer { name: "data" type: "Data" top: "data" top: "label" data_param { batch_size: 1 } }\n'


@dataclass(frozen=True)
class Workload:
    net: str
    image: str
    batch: int
    iterations: int

    def source(self, zoo: Path) -> Path:
        if self.net in ZOO_FILES:
            return zoo / ZOO_FILES[self.net]
        return ROOT / "models" / self.net / "train_val.prototxt"


WORKLOADS = {
    "cpu": [
        Workload("lenet", "1x28x28", 64, 400),
        Workload("alexnet", "3x227x227", 64, 3),
        Workload("resnet50", "3x224x224", 16, 2),
        Workload("googlenet", "3x224x224", 16, 3),
        Workload("mobilenet_v2", "3x224x224", 16, 4),
    ],
    "cuda": [
        Workload("lenet", "1x28x28", 256, 500),
        Workload("alexnet", "3x227x227", 256, 30),
        Workload("resnet50", "3x224x224", 256, 15),
        Workload("googlenet", "3x224x224", 256, 15),
        Workload("mobilenet_v2", "3x224x224", 256, 15),
    ],
}


def training_net(source: Path) -> str:
    """A deploy net gets a data layer, batch statistics, and a loss in place of its Softmax."""
    text = source.read_text()
    if "SoftmaxWithLoss" in text:
        return text
    text = re.sub(r"^(input(_dim)?| *use_global_stats):.*\n", "", text, flags=re.MULTILINE)
    return DATA_LAYER + re.sub(r'"Softmax"(\s*bottom: \S+)', r'"SoftmaxWithLoss"\1 bottom: "label"', text)


def for_caffe(net: str, work: Workload) -> str:
    """With constant images in place of the data layers, and without NVIDIA's label smoothing."""
    blocks = re.split(r"^(?=layer \{)", net, flags=re.MULTILINE)
    layers = "".join(block for block in blocks if 'type: "Data"' not in block)
    images = ", ".join([str(work.batch), *work.image.split("x")])
    shapes = f"shape {{ dim: [{images}] }} shape {{ dim: {work.batch} }} data_filler {{ value: 1 }}"
    data = (
        f'layer {{ name: "data" type: "DummyData" top: ["data", "label"] dummy_data_param {{ {shapes} }} }}'
    )
    return data + "\n" + re.sub(r"label_smoothing: [\d.]+", "", layers)
