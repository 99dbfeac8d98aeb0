"""Runs one net at one batch size, in learner and in its peers."""

import argparse
import json
import math
import random
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from processes import HERE, KEEP_HEAP, peak_bytes, run
from workloads import Workload

MEMORY_FORMATS = ("contiguous_format", "channels_last")
OP_LINE = re.compile(r"\] +\S* +([A-Z]\S*) +([\d.]+) ms +(\d+)% of (\w+)")


class Contest:
    """`peers` has a function for each way to run the main peer, and `others` for the other programs.

    Each returns samples per second.
    """

    def __init__(self, options: argparse.Namespace, work: Workload, batch: int, folder: Path) -> None:
        self.options, self.work, self.batch, self.folder = options, work, batch, folder
        self.model = folder / "net.prototxt"
        self.flags = [
            f"--model={self.model}",
            f"--device={options.device}",
            f"--precision={options.precision}",
        ]
        self.peers: dict[str, Callable[[], float]] = {}
        self.others: dict[str, Callable[[], float]] = {}
        self.iterations = 1
        self.log = ""

    def learner(self, *words: str) -> list[str]:
        return [self.options.learner, *words, *self.flags]

    def learner_speed(self) -> float:
        self.log = run(self.learner("time", f"--iterations={self.iterations}")).stderr
        if "; using fp32" in self.log:
            sys.exit(f"{self.options.precision} is not measured, because this device lacks it")
        return 1000 * self.batch / float(re.findall(r"Average step: (\S+) ms", self.log)[-1])

    def choose_iterations(self) -> None:
        self.iterations = max(2, math.ceil(self.options.seconds * self.learner_speed() / self.batch))

    def peaks(self, _peer: str) -> tuple[int, ...]:
        return ()

    def op_table(self) -> list[str]:
        """For each kind of op and the limit that it is nearer to, from the last timing."""
        spent: dict[tuple[str, str], float] = defaultdict(float)
        least: dict[tuple[str, str], float] = defaultdict(float)
        for op, milliseconds, percent, limit in OP_LINE.findall(self.log):
            spent[op, limit] += float(milliseconds)
            least[op, limit] += float(milliseconds) * int(percent) / 100
        total = sum(spent.values())
        return [
            f"    {op:<36} {time:9.2f} ms {time / total:6.1%} of the step"
            f" {least[op, limit] / time:5.0%} of {limit}"
            for (op, limit), time in sorted(spent.items(), key=lambda item: -item[1])
            if time >= total / 200
        ]


class Training(Contest):
    def __init__(self, options: argparse.Namespace, work: Workload, batch: int, folder: Path) -> None:
        super().__init__(options, work, batch, folder)
        text = folder / "words.txt"
        if work.reads_text:
            text.write_text(" ".join(map(str, random.Random(1).choices(range(10000), k=200000))))
        if work.reads_images:
            self.flags.append(f"--input_shape={'x'.join(map(str, work.sample))}")
        self.model.write_text(work.training_net(options.learner, batch, str(text)).text())
        self.plan = json.loads(run(self.learner("plan", "--json")).stdout)
        for name in MEMORY_FORMATS[: 1 if work.reads_text else 2]:
            self.peers[name] = partial(self.torch_speed, name)
        if options.compile:
            # On a CPU and a GPU alike, the compiler itself prefers channels-last.
            self.others["torch.compile"] = partial(self.torch_speed, list(self.peers)[-1], "--compile")
        if options.caffe:
            self.others["Caffe"] = self.caffe_speed

    def torch(self, memory_format: str, iterations: int, *flags: str) -> list[object]:
        words = [self.work.name, self.batch, memory_format, self.options.device, iterations]
        return [
            self.options.python,
            HERE / "torch_step.py",
            *words,
            f"--precision={self.options.precision}",
            *flags,
        ]

    def torch_result(self, memory_format: str, *flags: str) -> dict[str, Any]:
        command = self.torch(memory_format, max(2, self.iterations // 2), *flags)
        result: dict[str, Any] = json.loads(run(command, KEEP_HEAP).stdout)
        ours, theirs = self.plan["parameters"], result["parameters"]
        if ours != theirs:
            sys.exit(f"{self.work.name} has {ours} parameters here and {theirs} in PyTorch")
        return result

    def torch_speed(self, memory_format: str, *flags: str) -> float:
        return float(self.torch_result(memory_format, *flags)["images_per_second"])

    def caffe_speed(self) -> float:
        """Its `time` has no update, which only flatters it."""
        model = self.folder / "caffe.prototxt"
        model.write_text(self.work.training_net(self.options.learner, self.batch, uses_loader=False).text())
        log = run(
            [self.options.caffe, "time", "-model", model, "-iterations", 1 + self.iterations // 5]
        ).stderr
        return 1000 * self.batch / float(re.findall(r"Average Forward-Backward: (\S+) ms", log)[-1])

    def peaks(self, peer: str) -> tuple[int, ...]:
        """PyTorch is free to give its heap back here."""
        if self.options.device == "cuda":
            return self.plan["peak_bytes"], self.torch_result(peer)["device_bytes"]
        return peak_bytes(self.learner("time", "--iterations=1")), peak_bytes(self.torch(peer, 1))


class Forward(Contest):
    """Both programs get the weights of one training step, whose statistics keep the values ordinary."""

    def __init__(self, options: argparse.Namespace, work: Workload, batch: int, folder: Path) -> None:
        super().__init__(options, work, batch, folder)
        weights, self.exported = folder / "net_iter_1.caffemodel", folder / "net.onnx"
        if not weights.exists():
            self.model.write_text(work.training_net(options.learner, 2, uses_loader=False).text())
            settings = f'net: "{self.model}" snapshot_prefix: "{folder}/net" max_iter: 1 base_lr: 0'
            (folder / "solver.prototxt").write_text(f'{settings} lr_policy: "fixed"')
            run([options.learner, "train", f"--solver={folder}/solver.prototxt", "--device=cpu"])
        self.model.write_text(work.forward_net(options.learner, batch).text())
        self.exported.unlink(missing_ok=True)
        run([options.learner, "export", self.flags[0], f"--weights={weights}", f"--output={self.exported}"])
        self.flags += [f"--weights={weights}", "--phase=TEST"]
        self.peers["ONNX Runtime"] = self.onnx_speed

    def onnx_speed(self) -> float:
        words = [self.exported, self.batch, self.iterations]
        return float(run([self.options.python, HERE / "onnx_forward.py", *words]).stdout)
