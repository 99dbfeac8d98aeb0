#!/usr/bin/env python3
"""Writes the nets in models/. With --check, fails if a file there differs from what it would write."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from nets.builder import Net
from nets.classifiers import alexnet, cifar10_resnet20, lenet, resnet50
from nets.detection import ssd_mobilenet
from nets.pose import hrnet, voxelpose
from nets.sequences import lstm_lm, time_series

MODELS = Path(__file__).resolve().parent.parent / "models"
NETS: list[Callable[[], Net]] = [
    *(lenet, alexnet, resnet50, cifar10_resnet20),
    *(ssd_mobilenet, hrnet, voxelpose, lstm_lm, time_series),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_check = parser.parse_args().check
    for build in NETS:
        path = MODELS / build.__name__ / "train_val.prototxt"
        if not only_check:
            path.write_text(build().text())
        elif path.read_text() != build().text():
            print(f"{path} is not what tools/generate_models.py writes", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
