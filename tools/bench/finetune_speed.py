#!/usr/bin/env python3
"""Times `learner new` and its training with default settings, and then timm's fine-tuning."""

import argparse
import re
import tempfile
import time
from pathlib import Path

from processes import HERE, KEEP_HEAP, ROOT, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="for timm, it must have the folders train and val")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--python", help="an interpreter that has timm, to time its ResNet-18 too")
    parser.add_argument("--learner", default=ROOT / "build/bin/learner")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as job:
        start = time.perf_counter()
        run([options.learner, "new", options.model, "--data", options.photos, "--output", job])
        log = run([options.learner, "--solver", f"{job}/solver.prototxt"]).stderr
        seconds = time.perf_counter() - start
    scores = " ".join(f"{float(score):.2%}" for score in re.findall(r"#\d: accuracy = (\S+)", log))
    print(f"learner: {seconds:.0f} s for both commands; after each epoch {scores}", flush=True)
    for recipe, epochs in (("usual", 4), ("same", 6)) if options.python else ():
        lines = run(
            [options.python, HERE / "timm_finetune.py", options.photos, epochs, recipe], KEEP_HEAP
        ).stdout
        results = (f"{float(score):.2%} at {end} s" for end, score in map(str.split, lines.splitlines()))
        print(f"timm, with the {recipe} recipe: {', '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
