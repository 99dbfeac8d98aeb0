"""Runs the programs that the benchmarks compare."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

# Without these, PyTorch loses much of its time to page faults.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def run(
    command: Sequence[object], environment: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Ends the benchmark if the program fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, env=os.environ | (environment or {}), capture_output=True, text=True, check=False
        )
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done


def seconds_of(*command: object) -> float:
    start = time.perf_counter()
    run(command)
    return time.perf_counter() - start


def peak_bytes(command: Sequence[object]) -> int:
    """The most resident memory that the program had."""
    return 1024 * int(run(["/usr/bin/time", "-f", "%M", *command]).stderr.split()[-1])
