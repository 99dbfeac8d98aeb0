#!/usr/bin/env python3
"""Times LeNet on two ranks of one core each, in turns with one of them alone."""

import argparse
import re
from statistics import median

from processes import ROOT, run

BATCH = 64
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--rounds", type=int, choices=range(2, 100), default=15, metavar="N")
    options = parser.parse_args()
    model = ROOT / "models" / "lenet" / "train_val.prototxt"
    batches = ",".join([str(BATCH)] * options.rounds)
    words = ["time", f"--model={model}", "--input_shape=1x28x28", f"--batch_size={batches}"]
    command = ["mpirun", "-n", "2", "--bind-to", "core", options.learner, *words]
    log = run([*command, "--iterations=200", "--device=cpu"], AS_ROOT).stderr
    rows = re.findall(rf"\] +{BATCH} +\S+ +(\S+) +(\S+) +(\S+)%", log)
    both, alone, percents = ([float(cell) for cell in column] for column in zip(*rows, strict=True))
    print("| two ranks, images/s | one alone | efficiency (range) |\n|---|---|---|")
    efficiency = f"{median(both) / (2 * median(alone)):.1%} ({min(percents):.0f}% to {max(percents):.0f}%)"
    print(f"| {median(both):,.0f} | {median(alone):,.0f} | {efficiency} |")


if __name__ == "__main__":
    main()
