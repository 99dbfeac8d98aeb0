"""Caffe's Python interface, on learner's engine."""

from . import _caffe, io, proto
from ._native import Blob, Error
from ._native import version as __version__
from .classifier import Classifier
from .layer import Layer
from .net_spec import NetSpec, layers, params, to_proto
from .process import (
    TEST,
    TRAIN,
    Timer,
    configure,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_random_seed,
    solver_count,
    solver_rank,
)
from .pycaffe import Net
from .solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

__all__ = [
    "TEST", "TRAIN", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "Blob", "Classifier", "Error", "Layer",
    "NesterovSolver", "Net", "NetSpec", "RMSPropSolver", "SGDSolver", "Solver", "Timer", "__version__",
    "_caffe", "configure", "get_solver", "has_nccl", "init_log", "io", "layer_type_list", "layers", "log",
    "params", "proto", "set_device", "set_mode_cpu", "set_mode_gpu", "set_random_seed", "solver_count",
    "solver_rank", "to_proto",
]  # fmt: skip
