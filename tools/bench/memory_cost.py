#!/usr/bin/env python3
"""Measures what the memory pass costs, beside runs that need none.

`half` runs each model's batch in half the memory of its unlimited plan.
`fourfold` runs four times the largest batch that fits --limit without the pass.
"""

import argparse
import json
import re
from dataclasses import dataclass
from statistics import median

from processes import ROOT, run

SHAPES = {"lenet": "1x28x28", "cifar10_resnet20": "3x32x32", "alexnet": "3x227x227", "resnet50": "3x224x224"}
MIB = 1 << 20


@dataclass
class Runner:
    options: argparse.Namespace
    model: str

    def command(self, name: str, *flags: object) -> list[object]:
        net = ROOT / "models" / self.model / "train_val.prototxt"
        shape = f"--input_shape={SHAPES[self.model]}"
        return [
            self.options.learner,
            name,
            f"--model={net}",
            shape,
            f"--device={self.options.device}",
            *flags,
        ]

    def plan(self, *flags: object) -> dict[str, float]:
        planned: dict[str, float] = json.loads(run(self.command("plan", "--json", *flags)).stdout)
        return planned

    def time(self, flags: list[str]) -> tuple[float, float]:
        """Images a second, and the most resident bytes."""
        command = self.command("time", f"--iterations={self.options.iterations}", *flags)
        measure = ["/usr/bin/time", "-f", "%M"] if self.options.device == "cpu" else []
        log = run([*measure, *command]).stderr
        return float(re.findall(r"Throughput: (\S+)", log)[0]), 1024 * int(log.split()[-1]) if measure else 0

    def settings(self) -> list[list[str]]:
        """The flags without the pass, and those with it."""
        if self.options.trial == "half":
            batch = f"--batch_size={self.options.batch}"
            return [[batch, "--lms=-1"], [batch, f"--memory_limit={self.plan(batch)['peak_bytes'] // 2:.0f}"]]
        limit = f"--memory_limit={self.options.limit}"
        fits = int(self.plan(limit, "--max_batch", "--lms=-1")["max_batch"])
        return [[f"--batch_size={fits}", limit, "--lms=-1"], [f"--batch_size={4 * fits}", limit]]

    def report(self) -> None:
        settings = self.settings()
        rounds = [[self.time(flags) for flags in settings] for _ in range(self.options.rounds)]
        speeds = [median(results[i][0] for results in rounds) for i in range(len(settings))]
        for i, flags in enumerate(settings):
            plan = self.plan(*flags)
            resident = max(results[i][1] for results in rounds)
            cells = [
                f"{self.model}, {flags[0].split('=')[1]}",
                "on" if i else "off",
                f"{plan['peak_bytes'] / MIB:,.0f}",
                f"{resident / MIB:,.0f}" if resident else "",
                f"{plan['host_bytes'] / MIB:,.0f}",
                f"{speeds[i]:,.1f}",
                f"{speeds[0] / speeds[i]:.2f} ({plan['expected_slowdown']:.2f})",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["half", "fourfold"])
    parser.add_argument("--learner", default=str(ROOT / "build/bin/learner"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=["resnet50"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--limit", default="8GiB")
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| net, batch | pass | plan, MiB | resident | offloaded | images/s | time of an image (expected) |")
    print("|---" * 7 + "|")
    for model in options.models:
        Runner(options, model).report()


if __name__ == "__main__":
    main()
