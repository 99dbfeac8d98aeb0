#!/usr/bin/env python3
"""Times a training step beside PyTorch's, or a forward pass beside ONNX Runtime's, and prints the ratios.

The programs take turns. Peak memory is the process's on a CPU, and the tensors' on a GPU.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from contests import Contest, Forward, Training
from processes import ROOT, run
from workloads import WORKLOADS, Workload

FORWARD_BATCHES = (1, 16)


def compare(contest: Contest, rounds: int) -> float:
    """Prints a row, and returns learner's ratio to the peer's faster way."""
    contest.choose_iterations()
    runners = {"learner": contest.learner_speed, **contest.peers, **contest.others}
    speeds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, runner in runners.items():
            speeds[name].append(runner())
        # A way of the peer's that is far behind its other is not timed again.
        best = max(median(speeds[name]) for name in contest.peers)
        for name in contest.peers:
            if median(speeds[name]) < 0.8 * best:
                runners.pop(name, None)
    ours = median(speeds["learner"])
    peer = max(contest.peers, key=lambda name: median(speeds[name]))
    cells = [f"{contest.work.name}, {contest.batch}", f"{ours:,.1f}"]
    for name in (peer, *contest.others):
        cells += [f"{median(speeds[name]):,.1f}, {name}", f"{ours / median(speeds[name]):.2f}"]
    if contest.options.memory:
        cells.append(" and ".join(f"{peak / 2**20:,.0f}" for peak in contest.peaks(peer)) + " MiB")
    print(f"| {' | '.join(cells)} |", flush=True)
    if contest.options.ops:
        print("\n".join(contest.op_table()), flush=True)
    return ours / median(speeds[peer])


def batches_of(work: Workload, options: argparse.Namespace) -> tuple[int, ...]:
    if options.forward and not work.reads_images:
        return ()
    if options.batch:
        return tuple(options.batch)
    if options.forward:
        return FORWARD_BATCHES
    return work.batches[:2] if options.device == "cpu" else work.batches[2:]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has the peer")
    parser.add_argument("--learner", default=str(ROOT / "build" / "bin" / "learner"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--precision", choices=("fp32", "tf32", "bf16", "fp16"), help="fp32, or bf16 on a GPU"
    )
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NET")
    parser.add_argument("--batch", nargs="+", type=int, metavar="N", help="instead of each net's own sizes")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--seconds", type=float, default=1, help="the least length of learner's timing")
    parser.add_argument("--ops", action="store_true", help="also list learner's ops against their limits")
    parser.add_argument("--forward", action="store_true", help="time inference, beside ONNX Runtime")
    parser.add_argument("--memory", action="store_true", help="also measure the peak memory of training")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--caffe", metavar="PROGRAM", help="also time this Caffe, on the CPU")
    options = parser.parse_args()
    options.precision = options.precision or {"cpu": "fp32", "cuda": "bf16"}[options.device]
    if options.forward and (options.memory or options.compile or options.caffe or options.device != "cpu"):
        parser.error("--forward runs on a CPU, and without --memory, --compile and --caffe")
    return options


def main() -> None:
    options = parse_options()
    peer = "onnxruntime" if options.forward else "torch"
    version = run([options.python, "-c", f"import {peer}; print({peer}.__version__)"]).stdout.strip()
    print(f"{options.precision} on {options.device}, beside {peer} {version}")
    print("| net, batch | learner, samples/s | each peer's speed, and learner's ratio to it |", flush=True)
    ratios = {}
    for work in map(WORKLOADS.__getitem__, options.only):
        with tempfile.TemporaryDirectory() as folder:
            for batch in batches_of(work, options):
                contest = (Forward if options.forward else Training)(options, work, batch, Path(folder))
                ratio = compare(contest, options.rounds)
                if not work.reads_text and not work.name.startswith(("convnext", "vit")):
                    ratios[f"{work.name} at batch {batch}"] = ratio
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(f"The convolutional nets' geometric mean is {geometric_mean(ratios.values()):.2f}.", end=" ")
        print(f"The worst is {worst}, with {ratios[worst]:.2f}.")


if __name__ == "__main__":
    main()
