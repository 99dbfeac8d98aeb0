"""Describes a net as lists and dictionaries, which can be read from prototxt and written as it."""

import re
from collections.abc import Iterator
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


def parse_fields(tokens: Iterator[str]) -> Fields:
    """A field that occurs several times becomes a list."""

    def value_of(token: str) -> Any:
        if token == "{":
            return parse_fields(tokens)
        if token == "[":
            return [value_of(item) for item in iter(tokens.__next__, "]")]
        if token in ("true", "false"):
            return token == "true"
        if token[0] == '"':
            return token[1:-1]
        return (
            Word(token) if token[0].isalpha() else int(token) if token.lstrip("-").isdigit() else float(token)
        )

    fields: dict[str, list[Any]] = {}
    for name in tokens:
        if name == "}":
            break
        fields.setdefault(name, []).append(value_of(next(tokens)))
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def layers_in(prototxt: str) -> list[Fields]:
    tokens = re.findall(r'#.*|"[^"]*"|[\w.+-]+|[][{}]', prototxt)
    layers = parse_fields(token for token in tokens if token[0] != "#")["layer"]
    return [{"bottom": [], "top": [], **layer} for layer in layers]


class Net:
    def __init__(self, name: str, learner: str) -> None:
        """`learner` is the program, which writes the layers of some nets."""
        self.name, self.learner = name, learner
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

    def weighted(self, name: str, bottom: str, **fields: Any) -> str:
        """A Convolution if it has a kernel, or else an InnerProduct."""
        fields = {"weight_filler": {"type": "msra"}, **fields}
        if "kernel_size" in fields:
            return self.add(name, "Convolution", bottom, convolution_param=fields)
        return self.add(name, "InnerProduct", bottom, inner_product_param=fields)

    def normalised(self, name: str, bottom: str, window: Fields) -> str:
        """A convolution, then batch normalisation with its scale and shift."""
        self.weighted(name, bottom, bias_term=False, **window)
        self.in_place(f"{name}_bn", "BatchNorm", name, batch_norm_param={"moving_average_fraction": 0.9})
        return self.in_place(f"{name}_scale", "Scale", name, scale_param={"bias_term": True})

    def pooled_scores(self, name: str, bottom: str, classes: int) -> str:
        x = self.add(name, "Pooling", bottom, pooling_param={"pool": Word("AVE"), "global_pooling": True})
        return self.weighted("fc", x, num_output=classes, weight_filler={"type": "gaussian", "std": 0.01})

    def relu(self, blob: str) -> str:
        return self.in_place(f"{blob}_relu", "ReLU", blob)

    def max_pool(self, name: str, bottom: str, kernel: int, **fields: Any) -> str:
        window = {"pool": Word("MAX"), "kernel_size": kernel, "stride": 2, **fields}
        return self.add(name, "Pooling", bottom, pooling_param=window)

    def text(self) -> str:
        return "\n".join([*field_lines({"name": self.name, "layer": self.layers}), ""])
