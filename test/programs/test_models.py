"""The models beyond classification, at their full size, on a little data where they look for theirs."""

import json
import math
import re
import subprocess
import sys

import numpy
import pytest
from annotated import write_coco


def write_images(job, folder, annotation):
    write_coco(job, [(60, 80)], [{"image_id": 0, "category_id": 1, "bbox": [5, 9, 40, 60], **annotation}], [])
    names = ["nose", *(f"{side}_{part}" for part in range(8) for side in ("left", "right"))]
    job.edit(
        "set.json",
        '"categories": []',
        f'"categories": [{{"id": 1, "name": "person", "keypoints": {json.dumps(names)}}}]',
    )
    for part in ("train", "test"):
        job.run("convert_annoset", "images", "set.json", f"data/{folder}/{part}_lmdb")


def write_volumes(job):
    for part in ("train", "test"):
        (job.folder / "data/panoptic" / part).mkdir(parents=True)
        volumes = numpy.random.default_rng(1).integers(2, size=(1, 15, 64, 64, 64), dtype="uint8")
        numpy.save(job.folder / f"data/panoptic/{part}/volumes.npy", volumes)
        numpy.save(job.folder / f"data/panoptic/{part}/joints.npy", numpy.full((1, 15, 3), 20))


def write_texts(job):
    (job.folder / "data/ptb").mkdir(parents=True)
    for part in ("train", "valid"):
        (job.folder / f"data/ptb/ptb.{part}.txt").write_text(" a few words \n" * 200)


def write_table(job):
    (job.folder / "data").mkdir()
    (job.folder / "data/series.csv").write_text(
        "hour,value\n" + "".join(f"{i},{i % 24}\n" for i in range(400))
    )


MODELS = {
    "ssd_mobilenet": (lambda job: write_images(job, "voc", {}), "mAP", 5.8),
    "hrnet": (lambda job: write_images(job, "coco", {"keypoints": [20, 30, 2] * 17}), "PCK", 28.6),
    "voxelpose": (write_volumes, "joint_error", 3.3),
    "lstm_lm": (write_texts, "perplexity", 4.7),
    "time_series": (write_table, "error", 0.2),
}


def test_a_demonstration_learns_resumes_and_prints_its_metric(job):
    command = [sys.executable, "-B", job.root / "tools/demo.py", "time_series"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    error, repeating = map(float, re.search(r"last fifth: (\S+); .* has (\S+)", done.stdout).groups())
    assert error < repeating / 3 and "bit for bit" in done.stdout


@pytest.mark.parametrize("name", MODELS)
def test_it_plans_takes_a_step_and_is_tested(job, name):
    write_data, figure, million_weights = MODELS[name]
    write_data(job)
    (job.folder / "models").symlink_to(job.root / "models")
    plan = json.loads(
        job.run("learner", "plan", "--json", f"--model=models/{name}/train_val.prototxt").stdout
    )
    assert round(plan["parameters"] / 1e6, 1) == million_weights
    once = "max_iter: 1 display: 1 test_iter: 1 test_interval: 1 test_initialization: false snapshot_best: ''"
    words = (
        f"--solver=models/{name}/solver.prototxt",
        "--batch_size=1",
        "--set",
        once + " snapshot_after_train: false",
    )
    log = job.run("learner", *words, timeout=600).stderr
    before, after = map(float, re.findall(r"Iteration \d.* loss = (\S+)", log))
    assert math.isfinite(after) and after != before
    assert math.isfinite(float(re.findall(rf"Test net output #\d: {figure} = (\S+)", log)[0]))
