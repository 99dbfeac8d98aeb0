"""Compares each model of `learner new` with timm's: on the same tensor, and from the same image files.

Run it with a Python that has torch, timm and h5py.
"""

import argparse
import csv
import re
import sys
import tempfile
from pathlib import Path

import numpy
import timm
import torch
from one_step import one_step
from PIL import Image
from processes import ROOT, run


def compare(learner: Path, name: str, weights: str, photos: Path, job: Path) -> bool:
    run([learner, "new", name, "--output", job])
    model = timm.create_model(weights, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    predict = [learner, "predict", "--model", job / "deploy.prototxt", "--images", photos, "--top_k", 1]
    rows = list(csv.reader(run([*predict, "--weights", job / "weights.caffemodel"]).stdout.splitlines()))[1:]
    agreed = 0
    with torch.no_grad():
        for first in range(0, len(rows), 8):
            part = rows[first : first + 8]
            images = torch.stack([prepare(Image.open(photos / row[0]).convert("RGB")) for row in part])
            scores = model(images)
            agreed += sum(
                int(row[1]) == best for row, best in zip(part, scores.argmax(1).tolist(), strict=True)
            )
    deploy = job / "deploy.prototxt"
    deploy.write_text(deploy.read_text().replace("moving_average_fraction: 0.9", "use_global_stats: true"))
    head = re.findall(r'bottom: "(.*)"', deploy.read_text())[-1]
    found = one_step(learner, job, images.numpy(), head, scores.numpy()).scores
    error = float(numpy.abs(found - scores.numpy()).max())
    print(
        f"{name:<15} scores within {error:.1e}; the same class for {agreed} of {len(rows)} photos", flush=True
    )
    return error < 1e-3 and agreed >= 0.98 * len(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photos of ImageNet's classes")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--learner", type=Path, default=ROOT / "build/bin/learner")
    options = parser.parse_args()
    listed = dict(re.findall(r"(?m)^  (\w+) .*\n +from timm/(.*)", run([options.learner, "new"]).stdout))
    verdicts = []
    for name in options.models or listed:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(
                compare(options.learner, name, listed[name], options.photos.resolve(), Path(folder))
            )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
