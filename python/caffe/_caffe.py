"""The names that scripts import from Caffe's extension module."""

from ._native import Blob
from .layer import BlobVec, Layer, RawBlobVec
from .pycaffe import Net
from .solver import SGDSolver, Solver

__all__ = ["Blob", "BlobVec", "Layer", "Net", "RawBlobVec", "SGDSolver", "Solver"]
