"""Builds a net layer by layer, and writes it as prototxt."""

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


class Net:
    def __init__(self, name: str, joiner: str = "_") -> None:
        """`joiner` goes between a blob's name and that of a layer which works on it in place."""
        self.name, self.joiner = name, joiner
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

    def weighted(self, name: str, bottom: str, filler: Fields, bias: float, **fields: Any) -> str:
        """A Convolution if it has a kernel, or else an InnerProduct."""
        fields = {**fields, "weight_filler": filler}
        if bias != 0:
            fields["bias_filler"] = {"type": "constant", "value": bias}
        multipliers = [{"lr_mult": 1}, {"lr_mult": 2, "decay_mult": 0}]
        if "kernel_size" in fields:
            return self.add(name, "Convolution", bottom, param=multipliers, convolution_param=fields)
        return self.add(name, "InnerProduct", bottom, param=multipliers, inner_product_param=fields)

    def unit(self, name: str, bottom: str, outputs: int, kernel: int, stride: int = 1, scale: int = 1) -> str:
        """A convolution with batch normalisation."""
        window = {"num_output": outputs, "kernel_size": kernel, "stride": stride, "pad": kernel // 2}
        filler = {"type": "msra", "variance_norm": Word("FAN_OUT")}
        self.add(
            name,
            "Convolution",
            bottom,
            convolution_param={**window, "bias_term": False, "weight_filler": filler},
        )
        return self.normalised(name, scale)

    def normalised(self, blob: str, scale: int = 1) -> str:
        """Adds batch normalisation, with its scale and shift."""
        stem = blob + self.joiner
        self.in_place(f"{stem}bn", "BatchNorm", blob, batch_norm_param={"moving_average_fraction": 0.9})
        affine = {"bias_term": True, "filler": {"value": scale}}
        return self.in_place(f"{stem}scale", "Scale", blob, param=[{"decay_mult": 0}] * 2, scale_param=affine)

    def pooled_scores(self, name: str, bottom: str, classes: int) -> str:
        x = self.add(name, "Pooling", bottom, pooling_param={"pool": Word("AVE"), "global_pooling": True})
        return self.weighted("fc", x, {"type": "gaussian", "std": 0.01}, 0, num_output=classes)

    def relu(self, blob: str) -> str:
        return self.in_place(f"{blob}{self.joiner}relu", "ReLU", blob)

    def max_pool(self, name: str, bottom: str, kernel: int) -> str:
        window = {"pool": Word("MAX"), "kernel_size": kernel, "stride": 2}
        return self.add(name, "Pooling", bottom, pooling_param=window)

    def classify(self, scores: str, top_5: bool, smoothed_in: str | None = None) -> None:
        """In the stage `smoothed_in`, the loss has label smoothing."""
        bottoms, in_tests = [scores, "label"], {"phase": Word("TEST")}
        if smoothed_in is None:
            self.add("loss", "SoftmaxWithLoss", bottoms)
        else:
            stage = {"stage": smoothed_in}
            self.add("loss", "SoftmaxWithLoss", bottoms, exclude=stage)
            self.add("loss", "SoftmaxWithLoss", bottoms, include=stage, loss_param={"label_smoothing": 0.1})
        self.add("accuracy", "Accuracy", bottoms, include=in_tests)
        if top_5:
            self.add("accuracy_top5", "Accuracy", bottoms, include=in_tests, accuracy_param={"top_k": 5})

    def text(self) -> str:
        lines = field_lines({"name": self.name, "layer": self.layers})
        return "\n".join(["# Written by tools/generate_models.py.", *lines, ""])
