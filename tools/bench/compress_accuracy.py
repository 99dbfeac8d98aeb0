#!/usr/bin/env python3
"""Trains the quick start's LeNet on two one-core hosts, with and without --compress bf16.

On one host the flag changes nothing, so the hosts are network namespaces, which need root. Run
tools/quickstart first, for the databases.
"""

import argparse
import os
import re
import sys
from statistics import mean

from hosts import UnavailableError, make_hosts
from processes import ROOT, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="SEED")
    options = parser.parse_args()
    train = [os.path.abspath(options.learner), "--solver=models/lenet/solver.prototxt", "--device=cpu"]
    os.chdir(ROOT)
    try:
        with make_hosts("ab") as hosts:
            print("| --compress | accuracy for each seed | mean | a host sent, MB |\n|---|---|---|---|")
            for compress in ("none", "bf16"):
                before = hosts.sent_bytes("a")
                accuracies = []
                for seed in options.seeds:
                    words = [
                        f"--compress={compress}",
                        f"--set=random_seed: {seed} snapshot_after_train: false",
                    ]
                    log = run(hosts.mpirun("ab", [*train, *words], ("0", "1")), {}).stderr
                    accuracies.append(float(re.findall(r"accuracy = (\S+)", log)[-1]))
                sent = (hosts.sent_bytes("a") - before) / len(accuracies)
                each = ", ".join(f"{accuracy:.2%}" for accuracy in accuracies)
                print(f"| {compress} | {each} | {mean(accuracies):.2%} | {sent / 1e6:.0f} |", flush=True)
    except UnavailableError as error:
        sys.exit(f"network namespaces cannot be made here: {error}")


if __name__ == "__main__":
    main()
