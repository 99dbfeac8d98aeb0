"""Builds a net layer by layer, and writes it as prototxt."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

Fields = dict[str, Any]


class Word(str):
    """An enum value, which is written without quotes."""


def field_lines(fields: Fields) -> list[str]:
    """Protobuf text. A list is a repeated field, and a message of few fields stays on one line."""
    lines = []
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                inner = field_lines(value)
                if len(inner) <= 3 and not any("{" in line for line in inner):
                    lines.append(f"{name} {{ {' '.join(inner)} }}")
                else:
                    lines += [f"{name} {{", *(f"  {line}" for line in inner), "}"]
            elif isinstance(value, bool):
                lines.append(f"{name}: {str(value).lower()}")
            else:
                lines.append(f'{name}: "{value}"' if type(value) is str else f"{name}: {value}")
    return lines


def gaussian(deviation: float) -> Fields:
    return {"type": "gaussian", "std": deviation}


def caffe_multipliers(rate: float = 1) -> list[Fields]:
    """Caffe's custom for weights and their bias, which has twice the rate and no decay."""
    return [{"lr_mult": rate, "decay_mult": rate}, {"lr_mult": 2 * rate, "decay_mult": 0}]


@dataclass(frozen=True)
class Learning:
    """How a recipe starts and trains each kind of layer. The defaults are those of Goyal et al. (2017)."""

    # Of a convolution that is normalised.
    filler: Fields = field(default_factory=lambda: {"type": "msra", "variance_norm": Word("FAN_OUT")})
    moving_average_fraction: float = 0.9
    # The `param` of such a convolution, of its Scale, and of a layer with a bias.
    filters: list[Fields] = field(default_factory=list)
    scales: list[Fields] = field(default_factory=lambda: [{"decay_mult": 0}] * 2)
    weighted: list[Fields] = field(default_factory=list)


class Net:
    def __init__(self, name: str, note: str, learning: Learning | None = None, joiner: str = "_") -> None:
        """`note` heads the file, and says how the net differs from the source that its solver names.

        `joiner` goes between a blob's name and that of a layer which works on it in place.
        """
        self.name, self.note, self.joiner = name, note, joiner
        self.learning = learning or Learning()
        self.layers: list[Fields] = []

    def add(self, name: str, kind: str, bottom: str | list[str], **fields: Any) -> str:
        self.layers.append({"name": name, "type": kind, "bottom": bottom, "top": name, **fields})
        return name

    def in_place(self, name: str, kind: str, blob: str, **fields: Any) -> str:
        self.add(name, kind, blob, top=blob, **fields)
        return blob

    def data(self, phase: str, source: str, batch: int, transform: Fields, **fields: Any) -> None:
        self.add(
            "data",
            "Data",
            [],
            top=["data", "label"],
            include={"phase": Word(phase)},
            transform_param=transform,
            data_param={"source": source, "backend": Word("LMDB"), "batch_size": batch, **fields},
        )

    def source(self, kind: str, phase: str, tops: list[str], **fields: Any) -> None:
        self.add("data", kind, [], top=tops, include={"phase": Word(phase)}, **fields)

    def in_tests(self, name: str, kind: str, bottom: str | list[str], **fields: Any) -> str:
        return self.add(name, kind, bottom, include={"phase": Word("TEST")}, **fields)

    def imagenet(self, batch: int, training: Fields, testing: Fields) -> None:
        self.data("TRAIN", "data/imagenet/train_lmdb", batch, {**training, "mirror": True}, shuffle=True)
        self.data("TEST", "data/imagenet/val_lmdb", 50, testing)

    def weighted(
        self,
        name: str,
        bottom: str,
        filler: Fields,
        bias: float,
        param: list[Fields] | None = None,
        **fields: Any,
    ) -> str:
        """A Convolution if it has a kernel, or else an InnerProduct."""
        fields = {**fields, "weight_filler": filler}
        if bias != 0:
            fields["bias_filler"] = {"type": "constant", "value": bias}
        multipliers = self.learning.weighted if param is None else param
        if "kernel_size" in fields:
            return self.add(name, "Convolution", bottom, param=multipliers, convolution_param=fields)
        return self.add(name, "InnerProduct", bottom, param=multipliers, inner_product_param=fields)

    def unit(self, name: str, bottom: str, outputs: int, kernel: int, stride: int = 1, scale: int = 1) -> str:
        """A convolution with batch normalisation."""
        window = {"num_output": outputs, "kernel_size": kernel, "stride": stride, "pad": kernel // 2}
        return self.normalised(name, "Convolution", bottom, window, scale)

    def normalised(self, name: str, kind: str, bottom: str, window: Fields, scale: int = 1) -> str:
        """A Convolution or Deconvolution, then batch normalisation with its scale and shift."""
        learning, stem = self.learning, name + self.joiner
        settings = {**window, "bias_term": False, "weight_filler": learning.filler}
        self.add(name, kind, bottom, param=learning.filters, convolution_param=settings)
        averaging = {"moving_average_fraction": learning.moving_average_fraction}
        self.in_place(f"{stem}bn", "BatchNorm", name, batch_norm_param=averaging)
        affine = {"bias_term": True, "filler": {"value": scale}}
        return self.in_place(f"{stem}scale", "Scale", name, param=learning.scales, scale_param=affine)

    def pooled_scores(self, name: str, bottom: str, classes: int) -> str:
        x = self.add(name, "Pooling", bottom, pooling_param={"pool": Word("AVE"), "global_pooling": True})
        return self.weighted("fc", x, gaussian(0.01), 0, num_output=classes)

    def relu(self, blob: str) -> str:
        return self.in_place(f"{blob}{self.joiner}relu", "ReLU", blob)

    def max_pool(self, name: str, bottom: str, kernel: int, **fields: Any) -> str:
        window = {"pool": Word("MAX"), "kernel_size": kernel, "stride": 2, **fields}
        return self.add(name, "Pooling", bottom, pooling_param=window)

    def classify(self, scores: str, top_5: bool) -> None:
        bottoms, in_tests = [scores, "label"], {"phase": Word("TEST")}
        self.add("loss", "SoftmaxWithLoss", bottoms)
        self.add("accuracy", "Accuracy", bottoms, include=in_tests)
        if top_5:
            self.add("accuracy_top5", "Accuracy", bottoms, include=in_tests, accuracy_param={"top_k": 5})

    def text(self) -> str:
        lines = field_lines({"name": self.name, "layer": self.layers})
        note = [f"# {line}" for line in textwrap.wrap(self.note, 108)]
        return "\n".join(["# Written by tools/generate_models.py.", *note, *lines, ""])
