"""Pictures of nets. They need pydot and Graphviz."""

import os
from pathlib import Path
from typing import Any

import pydot

from .process import FileName
from .proto import caffe_pb2

_LAYER_COLOURS = {"Convolution": "#f4a6a0", "Deconvolution": "#f4a6a0", "Pooling": "#f9d08b",
                  "InnerProduct": "#cdb4f0"}  # fmt: skip
_OTHER_COLOUR = "#a9c7ef"
_IN_PLACE_COLOUR = "#b5e2b0"
_BLOB_COLOUR = "#e6e6e6"


def _quoted(*lines: str) -> str:
    """So that Graphviz shows a user's names as they are."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _is_shown(layer: Any, phase: int | None) -> bool:
    def matches(rule: Any) -> bool:
        return not rule.HasField("phase") or rule.phase == phase

    if phase is None:
        return True
    if layer.include:
        return any(map(matches, layer.include))
    return not any(rule.HasField("phase") and matches(rule) for rule in layer.exclude)


def _type_of(layer: Any) -> str:
    if isinstance(layer.type, str):
        return layer.type
    return str(caffe_pb2.V1LayerParameter.LayerType.Name(layer.type)).title().replace("_", "")


def _describe(layer: Any, shows_rates: bool) -> list[str]:
    lines = [layer.name, f"({_type_of(layer)})"]
    for settings in (layer.convolution_param, layer.pooling_param):
        for field, value in settings.ListFields():
            if field.name == "pool":
                lines[1] = f"({field.enum_type.values_by_number[value].name} pooling)"
            elif field.name.startswith(("kernel_", "stride", "pad")) and field.message_type is None:
                sizes = value if hasattr(value, "extend") else [value]
                lines.append(f"{field.name}: {'x'.join(map(str, sizes))}")
    if shows_rates and isinstance(layer.type, str) and layer.param:
        lines.append("lr_mult: " + ", ".join(f"{each.lr_mult:g}" for each in layer.param))
    return lines


def get_pydot_graph(
    caffe_net: Any,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """A graph of a NetParameter's layers and blobs.

    `rankdir` is the direction: "LR", "RL", "TB" or "BT". With `label_edges`, an edge shows its layer's
    num_output. With a `phase`, only its layers are shown, and with `display_lrm` their lr_mult.
    """
    graph = pydot.Dot("net", graph_type="digraph", rankdir=rankdir)
    blobs: dict[str, str] = {}

    def add_node(name: str, label: str, shape: str, colour: str) -> str:
        graph.add_node(pydot.Node(name, label=label, shape=shape, style="filled", fillcolor=_quoted(colour)))
        return name

    def blob_node(name: str) -> str:
        if name not in blobs:
            blobs[name] = add_node(f"blob{len(blobs)}", _quoted(name), "octagon", _BLOB_COLOUR)
        return blobs[name]

    for index, layer in enumerate([*caffe_net.layer, *caffe_net.layers]):
        if not _is_shown(layer, phase):
            continue
        is_in_place = layer.top and list(layer.top) == list(layer.bottom)
        colour = _IN_PLACE_COLOUR if is_in_place else _LAYER_COLOURS.get(_type_of(layer), _OTHER_COLOUR)
        node = add_node(f"layer{index}", _quoted(*_describe(layer, display_lrm)), "box", colour)
        width = layer.convolution_param.num_output or layer.inner_product_param.num_output
        for name in layer.bottom:
            graph.add_edge(pydot.Edge(blob_node(name), node))
        for name in layer.top:
            label = _quoted(str(width) if label_edges and width else "")
            graph.add_edge(pydot.Edge(node, blob_node(name), label=label))
    return graph


def draw_net(
    caffe_net: Any, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """The bytes of a picture of that graph, in any of Graphviz's formats."""
    return bytes(get_pydot_graph(caffe_net, rankdir, True, phase, display_lrm).create(format=ext))


def draw_net_to_file(
    caffe_net: Any,
    filename: FileName,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Writes such a picture, in the format that the file's name ends in."""
    file = Path(os.fsdecode(filename))
    file.write_bytes(draw_net(caffe_net, rankdir, file.suffix[1:].lower(), phase, display_lrm))
