"""How the pixels of one top of a NetSpec lie on those of another, as fully convolutional nets need to know.

A map is (axis, scale, shift). It takes a position p on each axis after `axis` to scale * p + shift. A map
that changes nothing has the axis None.
"""

from typing import Any

import numpy as np

from .net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]

PASS_THROUGH_LAYERS = [
    "AbsVal", "BNLL", "BatchNorm", "Bias", "Clip", "Dropout", "ELU", "Eltwise", "Exp", "GELU", "HardSigmoid",
    "HardSwish", "LRN", "Log", "MVN", "Mish", "PReLU", "Power", "ReLU", "ReLU6", "Scale", "Sigmoid", "Split",
    "Swish", "TanH", "Threshold",
]  # fmt: skip

_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(Exception):
    """A layer does not keep the positions of pixels."""


class AxisMismatchException(Exception):
    """Two maps are for different axes."""


def _settings(fn: Function, *fields: str) -> Any:
    return next((fn.params[field] for field in fields if field in fn.params), fn.params)


def conv_params(fn: Function) -> tuple[int, Any, Any, Any]:
    """The channels' axis, the stride, the extent of the window with its dilation, and the padding."""
    settings = _settings(fn, "convolution_param", "pooling_param")

    def sizes(name: str, stem: str, default: int | None) -> Any:
        if f"{stem}_h" in settings:
            return np.array([settings[f"{stem}_h"], settings[f"{stem}_w"]])
        if name not in settings and default is None:
            raise UndefinedMapException(f"a {fn.type_name} layer without a {name}")
        return np.array(settings.get(name, default), ndmin=1)

    extent = sizes("dilation", "dilation", 1) * (sizes("kernel_size", "kernel", None) - 1) + 1
    return settings.get("axis", 1), sizes("stride", "stride", 1), extent, sizes("pad", "pad", 0)


def crop_params(fn: Function) -> tuple[int, Any]:
    """The first axis that a Crop layer crops, and its offsets."""
    settings = _settings(fn, "crop_param")
    return settings.get("axis", 2), np.array(settings.get("offset", 0), ndmin=1)


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer")
    axis, stride, extent, pad = conv_params(fn)
    window_centres: Map = (axis, stride, (extent - 1) / 2 - pad)
    return window_centres if fn.type_name == "Deconvolution" else inverse(window_centres)


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map`, and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"the maps are for the axes {base_map[0]} and {next_map[0]}")
    return next(iter(axes), None), base_map[1] * next_map[1], base_map[1] * next_map[2] + base_map[2]


def inverse(coord_map: Map) -> Map:
    """The map that undoes it."""
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _maps_to(top: Top) -> dict[Top, Map]:
    """The maps from all tops that `top` is computed from. The nearest come first."""
    maps = {top: _IDENTITY}
    pending = [top]
    for known in pending:
        try:
            own = compose(maps[known], coord_map(known.fn))
        except UndefinedMapException:
            continue
        # A Crop layer reads only the shape of its second bottom.
        for bottom in known.fn.inputs[: 1 if known.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = own
                pending.append(bottom)
    return maps


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops that are computed from a common one."""
    sources = _maps_to(top_from)
    for top, onward in _maps_to(top_to).items():
        if top in sources:
            return compose(onward, inverse(sources[top]))
    raise RuntimeError("the tops are not computed from a common one by layers that keep positions")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts out of `top_from` the pixels that lie on those of `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    # Caffe's callers expect this kind of exception.
    if not np.allclose(scale, 1):
        raise AssertionError(f"the tops have different scales, by a factor of {scale}")
    if (offset < 0).any() or not np.allclose(offset, offset.round()):
        raise AssertionError(f"the crop would start at {offset}, which is not a pixel of the top")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.round().astype(int).tolist()}
    cropped: Top = layers.Crop(top_from, top_to, crop_param=settings)
    return cropped
