"""The solvers."""

import atexit
import math
import operator
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import _native, process
from .process import FileName
from .proto import caffe_pb2
from .pycaffe import Net

_solvers: "weakref.WeakSet[Solver]" = weakref.WeakSet()


class SolverParameter:
    """The fields of a solver's file, as attributes. Only `base_lr` can be set."""

    def __init__(self, native: _native.Solver) -> None:
        self.__dict__["_native"] = native

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2.SolverParameter.FromString(self._native.parameter()), name)

    def __setattr__(self, name: str, value: float) -> None:
        if name != "base_lr":
            raise AttributeError(f"a running solver's {name} cannot be set, only its base_lr")
        if not (math.isfinite(value) and value >= 0):
            raise ValueError(f"base_lr is {value}; it must be at least 0")
        self._native.set_base_rate(value)


class Solver:
    """Trains a net as `learner train` does. Under mpirun, all ranks must make the same calls.

    Attributes:
        net: The training net. After a step, it has that step's blobs.
        test_nets: The test nets, which share its parameters. After a test, they have its last batch.
        param: The fields of the solver's file.
    """

    _type: str | None = None  # It replaces the file's.

    def __init__(self, file: FileName) -> None:
        overrides = "" if self._type is None else f'type: "{self._type}"'
        self._native = _native.Solver(
            process.context(joins_ranks=True), os.fsencode(file), overrides, process.next_seed()
        )
        self.net, *self.test_nets = map(Net._of, self._native.nets())
        self.param = SolverParameter(self._native)
        self._callbacks: list[Callable[[], object]] = []
        _solvers.add(self)

    @property
    def iter(self) -> int:
        """The number of updates so far."""
        return self._native.iteration()

    @property
    def lr(self) -> float:
        """The learning rate of the next step."""
        return self._native.rate()

    def step(self, count: int) -> None:
        """Takes that many steps, with the tests, snapshots and log lines that are due."""
        self._native.step(operator.index(count))

    def solve(self, state: FileName | None = None) -> None:
        """Trains until max_iter, from a .solverstate if one is given, and takes the last snapshot."""
        if state is not None:
            self.restore(state)
        self._native.solve()

    def apply_update(self) -> None:
        """Takes a step with the gradients that the net's parameters have, averaged over the ranks."""
        self._native.apply_update()

    def snapshot(self) -> None:
        """Writes the weights and the solver's state, and returns when they are on the disk."""
        self._native.snapshot()

    def restore(self, state: FileName) -> None:
        """Goes on from a .solverstate."""
        self._native.restore(os.fsencode(state))

    def resume(self) -> bool:
        """Goes on from the newest snapshot under the solver's prefix, and returns whether there is one."""
        return self._native.resume()

    def share_weights(self, net: Net) -> None:
        """From now on, that net has the training net's parameters."""
        Net.share_with(net, self.net)

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        """Calls the first before each step, and the second between its backward pass and its update."""
        if not (callable(on_start) and callable(on_gradients_ready)):
            raise TypeError("add_callback takes two functions")
        self._callbacks += [on_start, on_gradients_ready]
        self._native.add_callback(on_start, on_gradients_ready)


class SGDSolver(Solver):
    """Uses SGD with momentum, whatever the file's `type` is."""

    _type = "SGD"


class NesterovSolver(Solver):
    """Uses Nesterov's momentum, whatever the file's `type` is."""

    _type = "Nesterov"


class AdaGradSolver(Solver):
    """Uses AdaGrad, whatever the file's `type` is."""

    _type = "AdaGrad"


class RMSPropSolver(Solver):
    """Uses RMSProp, whatever the file's `type` is."""

    _type = "RMSProp"


class AdaDeltaSolver(Solver):
    """Uses AdaDelta, whatever the file's `type` is."""

    _type = "AdaDelta"


class AdamSolver(Solver):
    """Uses Adam, whatever the file's `type` is."""

    _type = "Adam"


def get_solver(file: FileName) -> Solver:
    """A solver of the type that the file names."""
    return Solver(file)


@atexit.register
def _end_script() -> None:
    # Whoever ends MPI may wait for the other ranks, while they wait for this rank's gradients.
    error = getattr(sys, "last_value", None)
    if error is not None:
        _native.abandon_job(f"the script has ended with {error!r}")
    if not _native.take_last_turn():
        return
    try:
        if error is None:
            _native.end_script()
    finally:
        for solver in list(_solvers):
            solver._native.close()
