#!/usr/bin/env python3
"""Compares the pause for a snapshot of AlexNet with one plain copy of its weights and history."""

import argparse
import re
import tempfile
import time
from pathlib import Path
from statistics import median

from processes import AS_ROOT, ROOT, run

STATE_BYTES = 2 * 4 * 60_965_224
SOLVER = """net: "%s/net.prototxt" snapshot_prefix: "%s/alexnet" snapshot_keep: 1
base_lr: 1e-4 momentum: 0.9 lr_policy: "fixed" max_iter: %d snapshot: %d display: 20"""
# Enough steps for one snapshot to reach the disk, which the next would otherwise wait for.
STEPS_BETWEEN = {"cpu": 40, "cuda": 4000}
INPUT = """layer { type: "DummyData" top: "data" top: "label"
  dummy_data_param { shape { dim: [16, 3, 227, 227] } shape { dim: 16 } } }
"""


def copy_milliseconds() -> float:
    source, target = bytearray(b"\1") * STATE_BYTES, bytearray(b"\2") * STATE_BYTES
    times = []
    for _ in range(5):
        start = time.perf_counter()
        memoryview(target)[:] = source
        times.append(1e3 * (time.perf_counter() - start))
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default=str(ROOT / "build/bin/learner"))
    parser.add_argument("--device", choices=STEPS_BETWEEN, default="cpu")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    steps = STEPS_BETWEEN[options.device]
    layers = (ROOT / "models/alexnet/train_val.prototxt").read_text().split("\nlayer ")[1:]
    net = INPUT + "".join(f"\nlayer {layer}" for layer in layers if 'type: "Data"' not in layer)
    print("| ranks | pause, ms | one copy, ms | ratio |\n|---|---|---|---|")
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "net.prototxt").write_text(net)
            Path(folder, "solver.prototxt").write_text(SOLVER % (folder, folder, 3 * steps, steps))
            words = [f"--solver={folder}/solver.prototxt", f"--device={options.device}", "--v=1"]
            log = run(["mpirun", "--bind-to", "none", "-n", ranks, options.learner, *words], AS_ROOT).stderr
        pause = median(map(float, re.findall(r"paused training for (\S+) ms", log)))
        copy = copy_milliseconds()
        print(f"| {ranks} | {pause:.0f} | {copy:.0f} | {pause / copy:.2f} |")


if __name__ == "__main__":
    main()
