#!/usr/bin/env python3
"""Times a training step of models/lstm_lm and models/voxelpose in learner and in PyTorch, in turns.

PyTorch gets its faster memory format.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from processes import HERE, KEEP_HEAP, ROOT, run

# The steps that are timed, and PyTorch's memory formats.
MODELS = {
    "lstm_lm": (100, ["contiguous_format"]),
    "voxelpose": (2, ["contiguous_format", "channels_last_3d"]),
}
VOLUMES = """import numpy, sys
numpy.save(sys.argv[1] + "/volumes.npy", numpy.random.rand(2, 15, 64, 64, 64).astype("float32"))
numpy.save(sys.argv[1] + "/joints.npy", 64 * numpy.random.rand(2, 15, 3))"""


def write_data(folder: Path, python: str) -> None:
    """Random, where the models look for theirs."""
    for name in ("ptb", "panoptic/train"):
        (folder / "data" / name).mkdir(parents=True)
    words = random.Random(1).choices(range(10000), k=100000)
    (folder / "data/ptb/ptb.train.txt").write_text(" ".join(map(str, words)))
    run([python, "-c", VOLUMES, folder / "data/panoptic/train"])


def row(options: argparse.Namespace, name: str, folder: Path) -> str:
    steps, formats = MODELS[name]
    net = folder / "net.prototxt"
    net.write_text((ROOT / "models" / name / "train_val.prototxt").read_text())
    flags = [f"--model={net}", f"--device={options.device}", "--precision=fp32"]
    flags += ["--batch_size=2"] if name == "voxelpose" else []  # As its twin has.
    parameters = json.loads(run([options.learner, "plan", "--json", *flags]).stdout)["parameters"]
    times: dict[str, list[float]] = {key: [] for key in ("learner", *formats)}
    for _ in range(options.rounds):
        log = run([options.learner, "time", f"--iterations={steps}", *flags]).stderr
        times["learner"].append(float(re.findall(r"Average step: (\S+) ms", log)[-1]))
        for layout in formats:
            command = [options.python, HERE / "torch_lstm_and_3d.py", name, layout, options.device, steps]
            result = json.loads(run(command, KEEP_HEAP).stdout)
            if result["parameters"] != parameters:
                sys.exit(f"{name} has {parameters} parameters here and {result['parameters']} in PyTorch")
            times[layout].append(result["milliseconds"])
    ours = median(times.pop("learner"))
    theirs, layout = min((median(each), layout) for layout, each in times.items())
    return f"| {name} | {ours:,.1f} | {theirs:,.1f}, {layout} | {theirs / ours:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    version = run([options.python, "-c", "import torch; print(torch.__version__)"]).stdout.strip()
    print(f"fp32 on {options.device}, beside PyTorch {version}\n")
    print("| model | learner's step, ms | PyTorch eager's | ratio of speeds |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), options.python)
        for name in options.only:
            print(row(options, name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
