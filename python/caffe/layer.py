"""Layers, and how the engine finds those that are written in Python."""

import enum
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from types import TracebackType
from typing import Any, SupportsIndex

from . import _native
from ._native import Blob, Error
from .proto import caffe_pb2


class Phase(enum.IntEnum):
    """Equal to caffe.TRAIN and caffe.TEST. py-faster-rcnn's layers expect `str` to give the name."""

    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


class RawBlobVec(list[Blob]):
    """A layer's bottoms or tops."""


class BlobVec(list[Blob]):
    """A layer's parameters."""

    def add_blob(self, *sizes: SupportsIndex) -> None:
        """Adds a parameter of zeros. Only a Python layer's `setup` may call it."""
        self.append(Blob(*sizes))


class Layer:
    """A layer of a net. For a Python layer, derive from it and define its four methods.

    Before `setup`, the net sets `param_str`, `phase` and an empty `blobs`.
    """

    type: str = "Python"
    blobs: BlobVec
    param_str: str
    param_str_: str  # The name in py-faster-rcnn's Caffe.
    phase: Phase

    def __init__(self, parameter: Any = None) -> None:
        """`parameter` is the layer's caffe_pb2.LayerParameter."""

    def setup(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        """Runs once, when the net is made. It may add parameters with `self.blobs.add_blob`."""

    def reshape(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        """Gives the tops their shapes. It runs after `setup`, and before each `forward`."""

    def forward(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        """Fills the tops' `data`. It may also reshape them."""
        raise NotImplementedError(f"{self.__class__.__name__} has no `forward`")

    def backward(self, top: RawBlobVec, propagate_down: Sequence[bool], bottom: RawBlobVec) -> None:
        """Fills the `diff` of the bottoms that `propagate_down` marks, and adds to that of `self.blobs`."""
        raise NotImplementedError(f"{self.__class__.__name__} has no `backward`")


def make_layer(serialised: bytes, where: str) -> Layer:
    """The object that a Python layer's LayerParameter names."""
    parameter = caffe_pb2.LayerParameter.FromString(serialised)
    names = parameter.python_param
    try:
        module = importlib.import_module(names.module)
    except ModuleNotFoundError as error:
        if not f"{names.module}.".startswith(f"{error.name}."):
            raise
        advice = "leave out its .py" if names.module.endswith(".py") else "add its folder to PYTHONPATH"
        message = f"{where}: there is no module {names.module!r}; {advice}"
        raise ModuleNotFoundError(message, name=error.name) from None
    kind = getattr(module, names.layer, None)
    if not (isinstance(kind, type) and issubclass(kind, Layer)):
        raise Error(f"{where}: {module!r} has no subclass of caffe.Layer named {names.layer!r}")
    layer = kind(parameter)
    layer.param_str = layer.param_str_ = names.param_str
    layer.phase = Phase(parameter.phase)
    layer.blobs = BlobVec()
    return layer


def serve_program() -> None:
    """Prepares an interpreter that `learner` has started for a net's Python layers."""
    _native.serve_program()
    sys.path.append(os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A failed job ends without flushing it.


def describe_exception(error: BaseException, trace: TracebackType | None) -> bytes:
    """For the message with which `learner` ends."""
    frames = traceback.extract_tb(trace)
    if len(frames) == 1 and frames[0].name == "make_layer":
        text = str(error).partition('": ')[2] or str(error)  # The program says where the layer is.
    else:
        text = "its Python code failed:\n" + "".join(traceback.format_exception(type(error), error, trace))
    return text.rstrip().encode(errors="backslashreplace")
