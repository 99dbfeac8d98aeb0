"""Augmentations, optimisers and the controls of a run's length and rate."""

import json
import math
import re

import pytest
from new_jobs import layers_of

AUGMENTED = "crop_size: 6 mirror: true"
# Settings of the transform, and of the solver.
RECIPES = {
    "mixup": ("mixup_alpha: 1", ""),
    "cutmix": ("cutmix_alpha: 1 mixup_alpha: 0.2 mix_prob: 0.8", ""),
    "trivial": ("trivial_augment: true", ""),
    "rand": ("rand_augment_param { magnitude: 20 magnitude_std: 3 }", ""),
    "erase": ("erase_prob: 0.7", ""),
    "average": ("", "average_decay: 0.9"),
    "lamb": ("", "type: 'LAMB'"),
    "layer_decay": ("", "layer_decay: 0.5"),
    "balance": ("", ""),
}
LAST = "out/small_iter_6.caffemodel"


def values_in_log(log, pattern):
    return [float(value) for value in re.findall(pattern, log)]


def steps_of_tests(log):
    return values_in_log(log, r"Iteration (\d+), Testing net")


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_changes_the_result_but_not_with_the_ranks_or_a_resume(job, name):
    transform, solver = RECIPES[name]
    job.train()
    plain = job.weights(LAST)
    job.edit("net.prototxt", AUGMENTED, f"{AUGMENTED} {transform}")
    job.edit(
        "net.prototxt", "batch_size: 12", f"batch_size: 12 balance_classes: {str(name == 'balance').lower()}"
    )
    settings = f"--set={solver} snapshot: 3 batch_is_global: true"
    job.train(settings, "--overwrite")
    whole = job.weights(LAST)
    assert whole != pytest.approx(plain, abs=1e-4)
    job.train(f"{settings} snapshot_prefix: 'again/small'", "--snapshot=out/small_iter_3.solverstate")
    assert job.weights("again/small_iter_6.caffemodel") == whole
    # Each rank then has three samples, so pairs of samples lie across two ranks.
    job.train(settings, "--overwrite", ranks=4)
    assert job.weights(LAST) == pytest.approx(whole, abs=2e-5)


def test_the_weights_file_and_the_tests_have_the_average(job):
    job.train("--set=snapshot: 1")
    steps = [job.weights(f"out/small_iter_{step}.caffemodel") for step in range(1, 7)]
    job.train("--set=snapshot: 1 average_decay: 0.25", "--overwrite")
    average = job.weights("out/small_iter_1.caffemodel")
    for step, weights in enumerate(steps[1:], 1):
        keep = min(0.25, (step + 1) / (step + 10))
        average = [keep * old + (1 - keep) * new for old, new in zip(average, weights, strict=True)]
    assert job.weights(LAST) == pytest.approx(average, abs=1e-6)
    job.edit("solver.prototxt", "test_iter: 3", "")
    log = job.train("--set=average_decay: 0.25", "--overwrite")
    tested = job.run("learner", "test", "--model=net.prototxt", f"--weights={LAST}").stderr
    assert values_in_log(log, r"#1: loss = (\S+)")[-1] == pytest.approx(
        values_in_log(tested, r"\] loss = (\S+)")[0]
    )


def test_each_block_learns_at_a_fraction_of_the_next_ones_rate(job):
    moves = []
    for decay in (1, 0.25):
        job.train(f"--set=max_iter: 1 snapshot_diff: true layer_decay: {decay}", "--overwrite")
        layers = layers_of(job, "out/small_iter_1.caffemodel")
        moves.append([sum(map(abs, layers[name].blobs[0].diff)) for name in ("conv", "scores")])
    assert moves[1] == pytest.approx([moves[0][0] / 4, moves[0][1]], rel=1e-3)


@pytest.mark.parametrize("mixing", ["mixup_alpha: 1", "cutmix_alpha: 1"])
def test_mixed_labels_count_as_much_as_their_images_show(job, mixing):
    """A pixel is its image's label, so a sample's mean is the share of class 1. Its score is 4 x that."""
    pixels = {
        i: job.caffe.Datum(channels=1, height=8, width=8, label=i % 2, data=bytes([i % 2 * 250] * 64))
        for i in range(50)
    }
    job.write_records("train_db", {i: datum.SerializeToString() for i, datum in pixels.items()})
    (job.folder / "net.prototxt").write_text(f"""
        layer {{ type: "Data" top: ["data", "label"] transform_param {{ scale: 0.004 {mixing} }}
          data_param {{ source: "train_db" batch_size: 40 }} }}
        layer {{ type: "Reduction" bottom: "data" top: "share"
          reduction_param {{ operation: MEAN axis: 1 keep_axes: true }} }}
        layer {{ name: "score" type: "InnerProduct" bottom: "share" top: "score"
          inner_product_param {{ num_output: 1 weight_filler {{ value: 4 }} }} }}
        layer {{ type: "Pad" bottom: "score" top: "scores" pad_param {{ before: 1 after: 0 }} }}
        layer {{ type: "SoftmaxWithLoss" bottom: ["scores", "label"] top: "loss" }}
        layer {{ type: "Split" bottom: "share" top: "shown" }}""")
    job.edit("solver.prototxt", "test_iter: 3 test_interval: 3", "")
    log = job.train("--set=max_iter: 1")
    shares = values_in_log(log, r"shown = (\S+)")
    assert sum(0.05 < share < 0.95 for share in shares) > 20
    expected = sum(math.log1p(math.exp(4 * share)) - 4 * share * share for share in shares) / 40
    assert values_in_log(log, r"#0: loss = (\S+)") == [pytest.approx(expected, abs=2e-3)]


def test_mixed_labels_are_refused_by_a_loss_that_cannot_weigh_them(job):
    job.edit("net.prototxt", AUGMENTED, f"{AUGMENTED} mixup_alpha: 1")
    job.edit("net.prototxt", "SoftmaxWithLoss", "HingeLoss")
    assert "only SoftmaxWithLoss" in job.error("learner", "--solver=solver.prototxt")


def test_schedules_and_intervals_count_epochs(job):
    """An epoch is 50 records, and a step takes 12."""
    settings = "epochs: 3 test_epochs: 1 snapshot_epochs: 2 lr_policy: 'multistep' stepvalue_epochs: 1.2"
    log = job.train(f"--set={settings} warmup_epochs: 0.48 display: 1")
    assert steps_of_tests(log) == [0, 5, 9, 13]
    assert job.snapshots() == [9, 13]
    assert values_in_log(log, r"lr = ([\d.]+)") == [0, 0.01, 0.02, 0.02, 0.02, *[0.01] * 8]
    log = job.train("--set=epochs: 3 stepsize_epochs: 1 display: 1", "--overwrite")
    assert values_in_log(log, r"lr = ([\d.]+)") == [0.02] * 5 + [0.01] * 4 + [0.005] * 4
    assert "not both" in job.error("learner", "--solver=solver.prototxt", "--set=epochs: 1 max_iter: 2")


@pytest.mark.parametrize("ranks", [1, 3])
def test_without_test_iter_each_test_reads_every_record_once(job, ranks):
    job.edit("solver.prototxt", "test_iter: 3", "")
    log = job.train("--set=snapshot: 3", ranks=ranks)
    for step, loss in zip((3, 6), values_in_log(log, r"#1: loss = (\S+)")[1:], strict=True):
        files = ("--model=net.prototxt", f"--weights=out/small_iter_{step}.caffemodel")
        job.edit("net.prototxt", "batch_size: 4" if step == 3 else "batch_size: 23", "batch_size: 23")
        tested = job.run("learner", "test", *files, "--iterations=1").stderr
        assert loss == pytest.approx(values_in_log(tested, r"\] loss = (\S+)")[0], rel=1e-4)


def test_the_report_shows_the_most_confident_mistakes_as_pictures(job):
    job.edit("solver.prototxt", "test_iter: 3", "")
    job.train()
    classes = json.loads((job.folder / "out/small_run/classes.json").read_text())
    assert sum(count for _, count in classes["counts"]) == 23
    confidences = [mistake["confidence"] for mistake in classes["mistakes"]]
    assert confidences == sorted(confidences, reverse=True)
    assert all(mistake["label"] != mistake["prediction"] for mistake in classes["mistakes"])
    job.run("learner", "report", "out/small_run")
    page = (job.folder / "out/small_run/report.html").read_text()
    assert page.count('src="data:image/jpeg;base64,/9j/') == len(confidences) > 5


# No test after the first counts as an improvement.
STALLED = "--set=snapshot_best: 'loss' min_improvement: 100 max_iter: 30 test_interval: 2 display: 1"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_stops_early_also_after_a_resume(job, ranks):
    log = job.train(f"{STALLED} stop_patience: 3 snapshot: 4", ranks=ranks)
    assert steps_of_tests(log) == [0, 2, 4, 6]
    assert "has not improved by more than 100 in 3 tests" in log
    assert "Optimization Done" in log
    assert job.snapshots() == [4, 6]
    assert steps_of_tests(
        job.train(f"{STALLED} stop_patience: 3", "--snapshot=out/small_iter_4.solverstate")
    ) == [4, 6]
    # The best loss says nothing about the accuracy.
    settings = STALLED.replace("'loss'", "'accuracy'")
    assert steps_of_tests(
        job.train(f"{settings} stop_patience: 3", "--snapshot=out/small_iter_4.solverstate")
    ) == [4, 6, 8, 10]


def test_freezing_every_layer_is_refused(job):
    assert "no layer to train" in job.error(
        "learner", "--solver=solver.prototxt", "--set=freeze_until: 'scores'"
    )


def test_the_rate_drops_on_a_plateau_also_after_a_resume(job):
    settings = f"{STALLED} lr_policy: 'plateau' plateau_patience: 2 snapshot: 4".replace("30", "10")
    rates = [0.02] * 4 + [0.01] * 4 + [0.005] * 2
    assert values_in_log(job.train(settings), r"lr = ([\d.]+)") == rates
    assert (
        values_in_log(job.train(settings, "--snapshot=out/small_iter_4.solverstate"), r"lr = ([\d.]+)")
        == rates[4:]
    )


def test_balanced_sampling_draws_the_classes_equally_often(job):
    job.write_images("train_db", [0] * 45 + [1] * 4 + [3])
    job.edit("net.prototxt", "batch_size: 12", "batch_size: 300 balance_classes: true")
    counters = "".join(
        f"""layer {{ type: "Threshold" bottom: "label" top: "over{i}" threshold_param {{ threshold: {i} }} }}
        layer {{ type: "Reduction" bottom: "over{i}" top: "count{i}" }}"""
        for i in (0, 1)
    )
    (job.folder / "net.prototxt").write_text((job.folder / "net.prototxt").read_text() + counters)
    log = job.train("--set=max_iter: 1")
    assert dict(re.findall(r"Train net output #\d: (count\d) = (\d+)", log)) == {
        "count0": "200",
        "count1": "100",
    }
