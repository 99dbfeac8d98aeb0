"""Runs the programs in a demonstration's folder."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = Path(os.environ.get("LEARNER_BUILD_DIR", Path(__file__).resolve().parents[2] / "build")) / "bin"
TWO_RANKS = ("mpirun", "-n", "2", "--oversubscribe", "--bind-to", "none")
WEIGHTS = "snapshots/demo_iter_{}.caffemodel"


class Run:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.start = folder, time.monotonic()
        self.files: tuple[str, ...] = ()

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def say(self, text: str) -> None:
        print(f"[{self.seconds():3.0f} s] {text}", flush=True)

    def program(self, name: str, *words: str, launcher: tuple[str, ...] = ()) -> str:
        """Gives its log."""
        command = [*launcher, str(PROGRAMS / name), *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        with (self.folder / "log.txt").open("a") as log:
            log.write(done.stderr)
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
        return done.stderr

    def learner(self, *words: str) -> str:
        # Two ranks would need two GPUs.
        return self.program("learner", *words, "--device=cpu", launcher=TWO_RANKS)

    def train(self, net: str, steps: int, solver: str) -> dict[str, float]:
        """Gives the figures of a test on all the held-out data."""
        pause = steps - steps // 20
        shutil.copy(Path(__file__).with_name(f"{net}.prototxt"), self.folder / "net.prototxt")
        (self.folder / "solver.prototxt").write_text(
            f'net: "net.prototxt"\n{solver}\nmax_iter: {steps} lr_policy: "cosine" random_seed: 1\n'
            f'display: {steps // 10} snapshot: {pause} snapshot_prefix: "snapshots/demo"\n'
        )
        self.say(f"Training for {steps} steps on two ranks")
        self.learner("--solver=solver.prototxt")

        state = f"--snapshot=snapshots/demo_iter_{pause}.solverstate"
        self.learner("--solver=solver.prototxt", state, "--set=snapshot_prefix: 'resumed/snapshots/demo'")
        weights = WEIGHTS.format(steps)
        if (self.folder / weights).read_bytes() != (self.folder / "resumed" / weights).read_bytes():
            sys.exit(f"A run that resumed at step {pause} ended with other weights")
        self.say(f"A run that resumed at step {pause} ended with the same weights, bit for bit")

        self.files = ("--model=net.prototxt", f"--weights={weights}")
        log = self.learner("test", *self.files)
        return {name: float(value) for name, value in re.findall(r"\] (\w+) = (\S+)", log)}
