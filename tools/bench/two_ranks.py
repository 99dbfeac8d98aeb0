#!/usr/bin/env python3
"""Times LeNet on two ranks of one core each, in turns with one of them alone.

It also times two processes that exchange nothing, and only meet at a barrier in each step. They are what
the machine allows.
"""

import argparse
import re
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
    command = [options.learner, *words, "--iterations=300", "--device=cpu", "--lockstep"]

    rows = []
    for _ in range(options.rounds):
        log = run(["mpirun", "-n", "2", "--bind-to", "core", *command], AS_ROOT).stderr
        both, alone = map(float, re.findall(rf"\] +{BATCH} +\S+ +(\S+) +(\S+) +\S+%", log)[-1])
        meeting = float(re.findall(r"in place of the exchange, a step takes (\S+) ms", log)[-1])
        rows.append((both, alone, 2000 * BATCH / meeting))
    both, alone, meeting = (median(row[column] for row in rows) for column in range(3))
    print("| two ranks, images/s | one alone | efficiency | with only a barrier | ratio |")
    print("|---|---|---|---|---|")
    ratio = median(row[0] / row[2] for row in rows)
    print(f"| {both:,.0f} | {alone:,.0f} | {both / (2 * alone):.1%} | {meeting:,.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
