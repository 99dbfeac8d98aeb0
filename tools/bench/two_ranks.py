#!/usr/bin/env python3
"""Times LeNet on two ranks of one core each, in turns with one of them alone.

Two processes that exchange nothing take turns too. The slower of them is what the machine allows.
"""

import argparse
import os
import re
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from processes import AS_ROOT, ROOT, run

BATCH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=15, metavar="N")
    options = parser.parse_args()
    model = ROOT / "models" / "lenet" / "train_val.prototxt"
    words = ["time", f"--model={model}", "--input_shape=1x28x28", f"--batch_size={BATCH}"]
    command = [options.learner, *words, "--iterations=300", "--device=cpu"]

    def speed_on(core: int) -> float:
        log = run(["taskset", "-c", core, *command]).stderr
        return float(re.findall(r"Throughput: (\S+)", log)[-1])

    rows = []
    for _ in range(options.rounds):
        log = run(["mpirun", "-n", "2", "--bind-to", "core", *command], AS_ROOT).stderr
        both, alone = map(float, re.findall(rf"\] +{BATCH} +\S+ +(\S+) +(\S+) +\S+%", log)[-1])
        with ThreadPoolExecutor() as pool:
            rows.append((both, alone, 2 * min(pool.map(speed_on, sorted(os.sched_getaffinity(0))[:2]))))
    both, alone, apart = (median(row[column] for row in rows) for column in range(3))
    each = [row[0] / (2 * row[1]) for row in rows]
    print("| two ranks, images/s | one alone | efficiency (range) | with no exchange |\n|---|---|---|---|")
    efficiency = f"{both / (2 * alone):.1%} ({min(each):.0%} to {max(each):.0%})"
    print(f"| {both:,.0f} | {alone:,.0f} | {efficiency} | {apart / (2 * alone):.1%} |")


if __name__ == "__main__":
    main()
