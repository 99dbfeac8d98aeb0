#!/usr/bin/env python3
"""Times ResNet-50 on two one-core hosts behind a slowed link, beside PyTorch DDP and `plan`'s prediction.

The hosts are network namespaces, so it needs root and two idle cores. A link speed is given as the time
that an all-reduce of the gradient takes, over the time of one rank's step.
"""

import argparse
import json
import re
import sys
from statistics import median

from contests import MEMORY_FORMATS
from hosts import Hosts, UnavailableError, make_hosts
from processes import HERE, KEEP_HEAP, ROOT, run

BATCH, IMAGE = 16, "3x224x224"
NET = [f"--model={ROOT}/models/resnet50/train_val.prototxt", f"--input_shape={IMAGE}", "--device=cpu"]
PLACEMENT, SLOTS = "ab", ("0", "1")
HEADING = """| link, Mbit/s | all-reduce / step | images/s | efficiency | predicted | PyTorch DDP | ratio |
|---|---|---|---|---|---|---|"""


class Benchmark:
    def __init__(self, options: argparse.Namespace, hosts: Hosts) -> None:
        self.options, self.hosts = options, hosts
        self.time = [options.learner, "time", *NET, f"--iterations={options.iterations}"]

    def plan(self, *words: str) -> dict[str, float]:
        command = [self.options.learner, "plan", *NET, f"--batch_size={BATCH}", "--json", "--ddl=-mode b:1x2"]
        result: dict[str, float] = json.loads(run([*command, *words], {}).stdout)
        return result

    def one_rank_seconds(self) -> float:
        log = run(self.hosts.mpirun(PLACEMENT[:1], [*self.time, f"--batch_size={BATCH}"], SLOTS), {}).stderr
        return BATCH / float(re.findall(r"Throughput: (\S+)", log)[-1])

    def learner_speeds(self) -> list[tuple[float, float]]:
        """Images/s of both ranks and then of one alone, twice."""
        command = self.hosts.mpirun(PLACEMENT, [*self.time, f"--batch_size={BATCH},{BATCH}"], SLOTS)
        rows = re.findall(r"\] +\d+ +(\S+) +\S+ +\S+ +(\S+)%", run(command, {}).stderr)
        return [(2000 * BATCH / float(ms), 1e5 * BATCH / float(ms) / float(percent)) for ms, percent in rows]

    def torch_speed(self, memory_format: str) -> float:
        variables = [f"{name}={value}" for name, value in KEEP_HEAP.items()]
        words = ["resnet50", str(BATCH), memory_format, "cpu", str(self.options.iterations)]
        program = [self.options.python, str(HERE / "torch_step.py"), *words]
        command = ["env", *variables, "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=eth0", *program]
        command += ["--ddp", f"tcp://{self.hosts.address(PLACEMENT[0])}:29500"]
        output = run(self.hosts.mpirun(PLACEMENT, command, SLOTS), {}).stdout
        return float(json.loads(output.splitlines()[-1])["images_per_second"])

    def row(self, share: float, step_seconds: float, with_torch: bool) -> str:
        bits_per_second = 8 * self.plan()["host_sent_bytes"] / (share * step_seconds)
        self.hosts.limit(bits_per_second)
        ours: list[tuple[float, float]] = []
        theirs: dict[str, list[float]] = {name: [] for name in MEMORY_FORMATS if with_torch}
        for _ in range(self.options.rounds):
            ours += self.learner_speeds()
            for memory_format, speeds in theirs.items():
                speeds.append(self.torch_speed(memory_format))
        together, alone = (median(column) for column in zip(*ours, strict=True))
        predicted = self.plan(f"--step_ms={1000 * BATCH / alone}", f"--link_gbps={bits_per_second / 1e9}")
        efficiencies = [both / one / 2 for both, one in ours]
        peer = "| |"
        if theirs:
            best = max(theirs, key=lambda name: median(theirs[name]))
            peer = f"| {median(theirs[best]):.2f}, {best} | {together / median(theirs[best]):.2f}"
        return (
            f"| {bits_per_second / 1e6:.0f} | {predicted['predicted_exchange_seconds'] * alone / BATCH:.2f} "
            f"| {together:.2f} | {together / alone / 2:.1%} "
            f"({min(efficiencies):.0%} to {max(efficiencies):.0%}) "
            f"| {predicted['predicted_efficiency']:.1%} {peer} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", help="an interpreter that has PyTorch, which runs at the first link speed"
    )
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--shares", type=float, nargs="+", default=[0.5, 1, 2], metavar="SHARE")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--iterations", type=int, choices=range(1, 100), default=2, metavar="N")
    options = parser.parse_args()
    if min(options.shares) <= 0:
        parser.error("a share must be above 0")
    try:
        with make_hosts(PLACEMENT) as hosts:
            benchmark = Benchmark(options, hosts)
            step_seconds = benchmark.one_rank_seconds()
            print(HEADING)
            for index, share in enumerate(options.shares):
                print(benchmark.row(share, step_seconds, index == 0 and bool(options.python)), flush=True)
    except UnavailableError as error:
        sys.exit(f"network namespaces cannot be made here: {error}")


if __name__ == "__main__":
    main()
