"""The settings of this process, which apply to the nets and solvers that are made afterwards."""

import operator
import os
import random
import sys
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

from . import _native

TRAIN = 0
TEST = 1

FileName = str | bytes | os.PathLike[str] | os.PathLike[bytes]


@dataclass
class _Settings:
    wants_gpu: bool = False
    gpu: int = 0
    seeds: random.Random | None = None
    options: dict[str, Any] = field(default_factory=dict)


_settings = _Settings()
_contexts: dict[str, _native.Context] = {}


def set_mode_cpu() -> None:
    """Runs later nets and solvers on the CPU, which is the default."""
    _settings.wants_gpu = False


def set_mode_gpu() -> None:
    """Runs later nets and solvers on a GPU. If there is none, they warn and use the CPU."""
    if _contexts and not _settings.wants_gpu and not any(each.is_gpu for each in _contexts.values()):
        warnings.warn("nets that were made before set_mode_gpu() stay on the CPU", stacklevel=2)
    _settings.wants_gpu = True


def set_device(gpu: int) -> None:
    """Chooses the GPU of later nets and solvers. Under mpirun, 0 gives each rank of a host its own."""
    if operator.index(gpu) < 0:
        raise ValueError(f"there is no GPU {gpu}; they are numbered from 0")
    _settings.gpu = operator.index(gpu)


def set_random_seed(seed: int) -> None:
    """Makes the fillers, dropout and augmentation of later nets repeatable. A solver's own seed wins."""
    _settings.seeds = random.Random(operator.index(seed))


def configure(
    *,
    precision: str | None = None,
    threads: int | None = None,
    deterministic: bool | None = None,
    check_gpu: bool | None = None,
    stall_timeout: float | None = None,
    quiet: bool | None = None,
) -> None:
    """Sets what `learner` has flags of these names for. With `quiet`, only warnings and errors are logged."""
    given = {name: value for name, value in locals().items() if value is not None}
    _context_options(given)  # It checks their types.
    _settings.options.update(given)


def solver_rank() -> int:
    """This process's number under mpirun, from 0."""
    return _native.launched_place()[0]


def solver_count() -> int:
    """The number of processes under mpirun, or else 1."""
    return _native.launched_place()[1]


def layer_type_list() -> list[str]:
    """The names of all types of layers."""
    return _native.layer_types()


def has_nccl() -> bool:
    """False, because there is no class NCCL: ranks are started by mpirun."""
    return False


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Above level 0, later nets and solvers log only warnings and errors. The log is standard error."""
    configure(quiet=level > 0)


def log(message: str) -> None:
    """Writes a line to the log."""
    print(message, file=sys.stderr, flush=True)


class Timer:
    """Measures the time from `start` to `stop`. Every call of a net or solver has waited for its device."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = time.perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        """The milliseconds of the last measurement. Reading them stops a running timer."""
        self.stop()
        return 1000 * self._seconds


def next_seed() -> int | None:
    """Each net gets other numbers, as it would from one generator."""
    return _settings.seeds.getrandbits(64) if _settings.seeds else None


def _context_options(values: dict[str, Any]) -> _native.ContextOptions:
    options = _native.ContextOptions()
    for name, value in values.items():
        try:
            setattr(options, name, value)
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}") from None
    return options


def context(*, joins_ranks: bool) -> _native.Context:
    """The device for the present settings. If it `joins_ranks`, all ranks must ask for it."""
    rank, ranks, rank_on_host = _native.launched_place()
    is_alone = ranks == 1 or not joins_ranks
    values: dict[str, Any] = {"device": "auto" if _settings.wants_gpu else "cpu", **_settings.options}
    if _settings.wants_gpu and _settings.gpu > 0:
        values["gpus"] = ",".join([str(_settings.gpu)] * (rank_on_host + 1))
    if is_alone and rank > 0:
        values["quiet"] = True
    key = repr((is_alone, sorted(values.items())))
    if key not in _contexts:
        _contexts[key] = _native.Context(_context_options(values), is_alone)
        if _settings.wants_gpu and not _contexts[key].is_gpu:
            warnings.warn("set_mode_gpu() found no GPU, so the CPU is used", stacklevel=3)
    return _contexts[key]


os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork)
