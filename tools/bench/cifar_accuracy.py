#!/usr/bin/env python3
"""Trains the shipped ResNet-20 on two ranks, and then in PyTorch, on the same image files of CIFAR-10."""

import argparse
import re
import tempfile
import time
from pathlib import Path

from processes import AS_ROOT, HERE, KEEP_HEAP, ROOT, run

MODEL = ROOT / "models/cifar10_resnet20"


def learner_accuracy(options: argparse.Namespace, folder: Path) -> float:
    for part in ("train", "test"):
        run([options.programs / "convert_imageset", options.images / part, folder / f"cifar10_{part}_lmdb"])
    # The shipped means are for records in the order R, G, B.
    net = (MODEL / "train_val.prototxt").read_text().replace("data/cifar10", str(folder))
    (folder / "net.prototxt").write_text(net.replace("transform_param {", "transform_param { to_rgb: true"))
    steps = options.steps
    settings = f"""net: "{folder}/net.prototxt" snapshot_prefix: "{folder}/net" random_seed: {options.seed}
        max_iter: {steps} test_interval: {steps} stepvalue: [{steps // 2}, {steps * 3 // 4}]"""
    ranks = ["mpirun", "-n", 2, "--oversubscribe", "--bind-to", "none"]
    flags = [
        "--solver",
        MODEL / "solver.prototxt",
        "--set",
        settings,
        "--global_batch",
        128,
        "--device",
        "cpu",
    ]
    log = run([*ranks, options.programs / "learner", *flags], AS_ROOT).stderr
    return float(re.findall(r"#\d: accuracy = (\S+)", log)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder with train/CLASS/*.jpg and test/CLASS/*.jpg")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--python", help="an interpreter that has torch; without it, only learner trains")
    parser.add_argument("--programs", type=Path, default=ROOT / "build/bin")
    options = parser.parse_args()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        accuracy = learner_accuracy(options, Path(folder))
    print(f"learner: {accuracy:.2%} in {time.perf_counter() - start:.0f} s", flush=True)
    if options.python:
        start = time.perf_counter()
        command = [options.python, HERE / "torch_cifar.py", options.images, options.steps, options.seed]
        print(f"PyTorch: {float(run(command, KEEP_HEAP).stdout):.2%} in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
