"""The models beyond classification, at their full size, on a little data where they look for theirs."""

import json
import math
import os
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


def take_a_step(job, name, program, *flags):
    """Gives the loss before and after it, and the test's figure."""
    once = "max_iter: 1 display: 1 test_iter: 1 test_interval: 1 test_initialization: false snapshot_best: ''"
    words = (
        f"--solver=models/{name}/solver.prototxt",
        "--batch_size=1",
        "--set",
        once + " snapshot_after_train: false random_seed: 1",
    )
    log = job.run(program, *words, "--overwrite", *flags, timeout=600).stderr
    before, after = map(float, re.findall(r"Iteration \d.* loss = (\S+)", log))
    return before, after, float(re.findall(rf"Test net output #\d: {MODELS[name][1]} = (\S+)", log)[0])


@pytest.fixture(params=MODELS)
def name(request, job):
    MODELS[request.param][0](job)
    (job.folder / "models").symlink_to(job.root / "models")
    return request.param


def test_it_plans_takes_a_step_and_is_tested(job, name):
    plan = json.loads(
        job.run("learner", "plan", "--json", f"--model=models/{name}/train_val.prototxt").stdout
    )
    assert round(plan["parameters"] / 1e6, 1) == MODELS[name][2]
    before, after, figure = take_a_step(job, name, "learner")
    assert math.isfinite(after) and after != before
    assert math.isfinite(figure)


@pytest.mark.skipif("LEARNER_SLOW_TESTS" not in os.environ, reason="set LEARNER_SLOW_TESTS to run it")
def test_a_simulated_gpu_takes_the_same_step(job, simulated, name):
    flags = ("--device=cuda", "--precision=fp32", "--deterministic", "--check_gpu=false")
    on_gpu = take_a_step(job, name, "learner_simulated", *flags)
    assert on_gpu == pytest.approx(take_a_step(job, name, "learner"), rel=1e-2)
