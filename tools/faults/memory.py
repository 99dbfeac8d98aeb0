#!/usr/bin/env python3
"""Follows the resident memory of the ranks through a long run, with tests and snapshots."""

import re
import sys
import tempfile
from pathlib import Path

from job import Job, common_options, ranks_of

MOST_GROWTH = 1.01


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main() -> None:
    parser = common_options(__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    options = parser.parse_args()
    interval = max(options.steps // 10, 1)
    sizes: list[list[float]] = []
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), options)
        job.write(width=64)
        settings = (
            f"max_iter: {options.steps + interval} display: {interval} snapshot: 100 snapshot_best: 'loss'"
        )
        with job.start(settings) as running:
            for line in running.stderr or []:
                if step := re.search(r"Iteration ([1-9]\d*), lr", line):
                    sizes.append([resident_mib(pid) for pid in ranks_of(running)])
                    print(f"step {step[1]:>8}:", *(f"{size:7.1f} MiB" for size in sizes[-1]), flush=True)
    if running.returncode != 0:
        sys.exit("the job failed")
    if any(last > MOST_GROWTH * first for first, last in zip(sizes[0], sizes[-1], strict=True)):
        sys.exit("a rank's memory has grown")


if __name__ == "__main__":
    main()
