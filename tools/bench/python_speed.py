#!/usr/bin/python3
"""Times Python scripts under the module `caffe`, beside real Caffe and `learner train`."""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from processes import HERE, ROOT, run

DATA = """layer {{ name: "data" type: "DummyData" top: "data" top: "label"
  dummy_data_param {{ shape {{ dim: [{0}, 3, 224, 224] }} shape {{ dim: {0} }}
    data_filler {{ type: "uniform" }} data_filler {{ type: "constant" }} }} }}"""
INPUT = (
    'layer {{ name: "data" type: "Input" top: "data" input_param {{ shape {{ dim: [{0}, 3, 224, 224] }} }} }}'
)
SOLVER = """net: "{0}/train.prototxt" snapshot_prefix: "{0}/run" snapshot_after_train: false solver_mode: CPU
base_lr: 1e-4 momentum: 0.9 weight_decay: 1e-4 lr_policy: "fixed" display: {1} max_iter: {2}"""


def write_nets(folder: Path, batch: int, steps: int) -> None:
    # Caffe 1.0 has no round_mode.
    text = (ROOT / "models/resnet50/train_val.prototxt").read_text().replace("round_mode: FLOOR", "")
    layers = text.split("\nlayer ")[1:]

    def without(pattern: str) -> str:
        return "".join(f"\nlayer {layer}" for layer in layers if not re.search(pattern, layer))

    (folder / "train.prototxt").write_text(DATA.format(batch) + without('"(Data|Accuracy)"'))
    (folder / "deploy.prototxt").write_text(INPUT.format(batch) + without('"label"'))
    (folder / "solver.prototxt").write_text(SOLVER.format(folder, steps, 2 * steps + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", default=ROOT / "build/caffe/bin/python", help="a Python with real Caffe")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    def script(python: object, *words: object) -> float:
        modules = str(ROOT / "build/python") if python == sys.executable else ""
        command = [python, "-B", HERE / "python_script.py", *words]
        return float(json.loads(run(command, {"PYTHONPATH": modules}).stdout))

    def program(folder: Path) -> float:
        log = run([ROOT / "build/bin/learner", f"--solver={folder}/solver.prototxt", "--device=cpu"]).stderr
        return 1 / float(re.findall(r"\((\S+) iter/s", log)[-1])

    def report(task: str, peer: str, pairs: list[tuple[float, float]]) -> None:
        own, other = (median(seconds) for seconds in zip(*pairs, strict=True))
        print(f"| {task} | {1e3 * own:.3g} | {peer} | {1e3 * other:.4g} | {other / own:.2f} |", flush=True)

    def against_caffe(task: str, *words: object) -> None:
        pairs = [
            (script(sys.executable, *words), script(options.caffe, *words)) for _ in range(options.rounds)
        ]
        report(task, "Caffe", pairs)

    print("| task | ours, ms | peer | peer, ms | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for batch in options.batches:
            steps = max(48 // batch, 6)
            write_nets(folder, batch, steps)
            against_caffe(f"ResNet-50, `forward`, batch {batch}", "forward", folder, max(16 // batch, 2))
            against_caffe(f"ResNet-50, `step(1)`, batch {batch}", "step", folder, 2, 1)
            for each in (1, steps):
                words = ("step", folder, steps // each, each)
                pairs = [(script(sys.executable, *words), program(folder)) for _ in range(options.rounds)]
                report(f"ResNet-50, `step({each})`, batch {batch}", "`learner train`", pairs)
        against_caffe("a small net, a new shape in each `forward`", "shapes", folder, 1000)
        growth = script(sys.executable, "growth", folder, 10000)
        print(f"\nFrom call 1,000 to call 10,000 with new shapes, the process grew by {growth:.1f} MiB.")


if __name__ == "__main__":
    main()
