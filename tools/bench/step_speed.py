#!/usr/bin/env python3
"""Times a whole training step in learner and in its peers, in turns, and prints the ratios.

PyTorch gets its faster memory format. Peak memory is the process's on a CPU, and the tensors' on a GPU.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from processes import HERE, KEEP_HEAP, ROOT, peak_bytes, run
from workloads import WORKLOADS, Workload, for_caffe, training_net

MEMORY_FORMATS = ("contiguous_format", "channels_last")
HEADER = """\
| net, batch | learner, images/s | PyTorch eager | ratio | `torch.compile` | ratio | Caffe | ratio \
| learner's peak, MiB | PyTorch's |
|---|---|---|---|---|---|---|---|---|---|"""


class Contest:
    def __init__(self, options: argparse.Namespace, work: Workload, folder: Path) -> None:
        self.options, self.work = options, work
        net = training_net(work.source(options.zoo))
        self.model, self.caffe_model = folder / "net.prototxt", folder / "caffe.prototxt"
        self.model.write_text(net)
        self.caffe_model.write_text(for_caffe(net, work))
        self.plan = json.loads(run(self.learner("plan", "--json")).stdout)

    def learner(self, *words: str) -> list[str]:
        flags = [
            f"--model={self.model}",
            f"--input_shape={self.work.image}",
            f"--batch_size={self.work.batch}",
        ]
        device = [f"--device={self.options.device}", f"--precision={self.options.precision}"]
        return [self.options.learner, *words, *flags, *device]

    def torch(self, memory_format: str, iterations: int, *flags: str) -> list[str]:
        words = [self.work.net, f"{self.work.batch}x{self.work.image}", memory_format, self.options.device]
        program = [self.options.python, str(HERE / "torch_step.py")]
        return [*program, *words, str(iterations), f"--precision={self.options.precision}", *flags]

    def learner_speed(self) -> float:
        log = run(self.learner("time", f"--iterations={self.work.iterations}")).stderr
        if "; using fp32" in log:
            sys.exit(f"{self.options.precision} is not measured, because this device lacks it")
        return float(re.findall(r"Throughput: (\S+) images/s", log)[-1])

    def torch_result(self, memory_format: str, *flags: str) -> dict[str, Any]:
        command = self.torch(memory_format, self.work.iterations, *flags)
        result: dict[str, Any] = json.loads(run(command, KEEP_HEAP).stdout)
        ours, theirs = self.plan["parameters"], result["parameters"]
        if ours != theirs:
            sys.exit(f"{self.work.net} has {ours} parameters here and {theirs} in PyTorch")
        return result

    def caffe_speed(self) -> float:
        """Its `time` has no update, which only flatters it."""
        iterations = max(1, self.work.iterations // 10)
        log = run([self.options.caffe, "time", "-model", self.caffe_model, "-iterations", iterations]).stderr
        return 1000 * self.work.batch / float(re.findall(r"Average Forward-Backward: (\S+) ms", log)[-1])

    def peaks(self, memory_format: str) -> tuple[int, int]:
        """PyTorch is free to give its heap back here."""
        if self.options.device == "cuda":
            return self.plan["peak_bytes"], self.torch_result(memory_format)["device_bytes"]
        return peak_bytes(self.learner("time", "--iterations=1")), peak_bytes(self.torch(memory_format, 1))

    def row(self) -> str:
        speeds: dict[str, list[float]] = defaultdict(list)

        def faster_format() -> str:
            return max(MEMORY_FORMATS, key=lambda name: median(speeds[name]))

        for _ in range(self.options.rounds):
            speeds["learner"].append(self.learner_speed())
            for name in MEMORY_FORMATS:
                speeds[name].append(self.torch_result(name)["images_per_second"])
            if self.options.compile:
                # On a CPU and a GPU alike, the compiler itself prefers this format.
                speeds["compiled"].append(
                    self.torch_result("channels_last", "--compile")["images_per_second"]
                )
            if self.options.caffe:
                speeds["caffe"].append(self.caffe_speed())
        ours = median(speeds["learner"])

        def beside(peer: str, remark: str = "") -> list[str]:
            if not speeds[peer]:
                return ["", ""]
            return [f"{median(speeds[peer]):,.1f}{remark}", f"{ours / median(speeds[peer]):.2f}"]

        cells = [f"{self.work.net}, {self.work.batch}", f"{ours:,.1f}"]
        cells += beside(faster_format(), f", {faster_format()}") + beside("compiled") + beside("caffe")
        cells += [f"{peak / 2**20:,.0f}" for peak in self.peaks(faster_format())]
        return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--device", choices=WORKLOADS, default="cpu")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16"), help="fp32, or bf16 on a GPU")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--caffe", metavar="PROGRAM", help="also time this Caffe, on the CPU")
    zoo = Path(os.environ.get("LEARNER_ZOO", ROOT.parent / "shared" / "zoo"))
    parser.add_argument("--zoo", type=Path, default=zoo, help="the folder with GoogLeNet and MobileNet")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--only", nargs="+", choices=[work.net for work in WORKLOADS["cpu"]])
    options = parser.parse_args()
    options.precision = options.precision or {"cpu": "fp32", "cuda": "bf16"}[options.device]
    version = run([options.python, "-c", "import torch; print(torch.__version__)"]).stdout.strip()
    print(f"{options.precision} on {options.device}, beside PyTorch {version}\n\n{HEADER}", flush=True)
    for work in WORKLOADS[options.device]:
        if options.only and work.net not in options.only:
            continue
        if not work.source(options.zoo).exists():
            print(f"| {work.net}: not measured, for lack of {work.source(options.zoo)} |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            print(Contest(options, work, Path(folder)).row(), flush=True)


if __name__ == "__main__":
    main()
