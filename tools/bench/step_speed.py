#!/usr/bin/env python3
"""Times a whole training step in learner and in PyTorch eager, in turns, and prints the ratios.

Both run in fp32 on a CPU, and in TF32 on a GPU. PyTorch gets its faster memory format.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from processes import KEEP_HEAP, run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MEMORY_FORMATS = ("contiguous_format", "channels_last")


@dataclass(frozen=True)
class Workload:
    net: str
    image: str
    batch: int
    iterations: int


WORKLOADS = {
    "cpu": [
        Workload("lenet", "1x28x28", 64, 300),
        Workload("alexnet", "3x227x227", 64, 2),
        Workload("resnet50", "3x224x224", 16, 2),
    ],
    "cuda": [
        Workload("lenet", "1x28x28", 256, 500),
        Workload("alexnet", "3x227x227", 256, 30),
        Workload("resnet50", "3x224x224", 128, 15),
    ],
}


def learner(options: argparse.Namespace, work: Workload, *words: str) -> subprocess.CompletedProcess[str]:
    model = ROOT / "models" / work.net / "train_val.prototxt"
    flags = [f"--model={model}", f"--input_shape={work.image}", f"--batch_size={work.batch}"]
    return run([options.learner, *words, *flags, f"--device={options.device}"])


def learner_speed(options: argparse.Namespace, work: Workload) -> float:
    log = learner(options, work, "time", f"--iterations={work.iterations}").stderr
    return float(re.findall(r"Throughput: (\S+) images/s", log)[-1])


def compare(options: argparse.Namespace, work: Workload) -> str:
    parameters = json.loads(learner(options, work, "plan", "--json").stdout)["parameters"]
    ours: list[float] = []
    theirs: dict[str, list[float]] = {memory_format: [] for memory_format in MEMORY_FORMATS}
    for _ in range(options.rounds):
        ours.append(learner_speed(options, work))
        for memory_format, speeds in theirs.items():
            words = [
                work.net,
                f"{work.batch}x{work.image}",
                memory_format,
                options.device,
                str(work.iterations),
            ]
            result = json.loads(run([options.python, str(HERE / "torch_step.py"), *words], KEEP_HEAP).stdout)
            if result["parameters"] != parameters:
                sys.exit(f"{work.net} has {parameters} parameters here and {result['parameters']} in PyTorch")
            speeds.append(result["images_per_second"])
    best = max(theirs, key=lambda memory_format: median(theirs[memory_format]))
    return (
        f"| {work.net}, {work.batch} | {median(ours):.1f} | {median(theirs[best]):.1f} "
        f"({result['version']}, {best}) | {median(ours) / median(theirs[best]):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--device", choices=WORKLOADS, default="cpu")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--only", choices=[work.net for work in WORKLOADS["cpu"]])
    options = parser.parse_args()
    print("| net, batch | learner, images/s | PyTorch, images/s | ratio |\n|---|---|---|---|")
    for work in WORKLOADS[options.device]:
        if options.only in (None, work.net):
            print(compare(options, work), flush=True)


if __name__ == "__main__":
    main()
