#!/usr/bin/env python3
"""Kills a random rank at a random moment and resumes, many times. The result must be an undisturbed run's."""

import os
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from job import Job, common_options, ranks_of

# A snapshot is being written for much of the time.
SNAPSHOTS = "snapshot: 5"


def kill_once(job: Job, chance: random.Random, snapshots: int) -> str:
    """Kills soon after that many snapshots have begun, or else while the job starts. Gives the log."""
    with job.start(f"{SNAPSHOTS} max_iter: 1000000000", "--snapshot=auto") as running:
        assert running.stderr is not None
        mark, count = ("Snapshotting solver", snapshots) if snapshots else ("rank  host", 1)
        log = ""
        while log.count(mark) < count and (line := running.stderr.readline()):
            log += line
        if log.count(mark) < count:
            sys.exit(f"the job did not start:\n{log}")
        time.sleep(chance.uniform(0, 0.25))
        os.kill(chance.choice(ranks_of(running)), signal.SIGKILL)
        return log + running.stderr.read()


def final_weights(job: Job, prefix: str, steps: int, *flags: str) -> bytes:
    running = job.start(f"max_iter: {steps} snapshot_prefix: '{prefix}'", *flags)
    log = running.communicate()[1]
    if running.returncode != 0:
        sys.exit(log)
    return (job.folder / f"{prefix}_iter_{steps}.caffemodel").read_bytes()


def main() -> None:
    parser = common_options(__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), options)
        job.write(width=4096)
        while_writing = 0
        for kill in range(options.kills):
            log = kill_once(job, chance, kill % 4)
            if "damaged" in log or re.search("^error: ", log, re.MULTILINE):
                sys.exit(f"a kill did harm:\n{log}")
            while_writing += any(job.folder.glob("out/*.partial-*"))
        saved = [int(file.stem.rsplit("_", 1)[1]) for file in job.folder.glob("out/*.solverstate")]
        steps = max(saved, default=0) + 10
        if final_weights(job, "out/run", steps, "--snapshot=latest") != final_weights(job, "calm", steps):
            sys.exit(f"the weights after {steps} steps differ from an undisturbed run's")
    print(f"After {options.kills} kills, {while_writing} of them with a snapshot half written,", end=" ")
    print(f"the weights of step {steps} are an undisturbed run's, bit for bit")


if __name__ == "__main__":
    main()
