#!/usr/bin/env python3
"""Compares the processor time that recording a run takes with the time of LeNet's steps."""

import json
import re
import tempfile
from pathlib import Path

from processes import ROOT, run

STEPS = 2000
SOLVER = """net: "%s/net.prototxt" snapshot_prefix: "%s/lenet" snapshot_after_train: false
base_lr: 1e-4 momentum: 0.9 lr_policy: "fixed" max_iter: %d display: %d"""
INPUT = """layer { type: "DummyData" top: "data" top: "label"
  dummy_data_param { shape { dim: [64, 1, 28, 28] } shape { dim: 64 } } }
"""


def main() -> None:
    layers = (ROOT / "models/lenet/train_val.prototxt").read_text().split("\nlayer ")[1:]
    net = INPUT + "".join(f"\nlayer {layer}" for layer in layers if 'type: "Data"' not in layer)
    print("| display | a step, ms | recording, ms a step | share |\n|---|---|---|---|")
    for display in (100, 10, 1):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "net.prototxt").write_text(net)
            Path(folder, "solver.prototxt").write_text(SOLVER % (folder, folder, STEPS, display))
            log = run([ROOT / "build/bin/learner", f"--solver={folder}/solver.prototxt", "--v=1"]).stderr
            lines = Path(folder, "lenet_run/metrics.jsonl").read_text().splitlines()
        step = 1e3 * (json.loads(lines[-1])["time"] - json.loads(lines[0])["time"]) / STEPS
        cost = float(re.findall(r"Recording took (\S+) ms", log)[0]) / STEPS
        print(f"| {display} | {step:.2f} | {cost:.4f} | {cost / step:.2%} |")


if __name__ == "__main__":
    main()
