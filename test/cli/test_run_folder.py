"""What a run records, and the page that is made of it."""

import csv
import json
import os
import re
from html.parser import HTMLParser

import pytest
from conftest import TRAIN, wait_until

READ_EVENTS = """
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}))
"""
TEST = ("learner", "test", "--model=net.prototxt", "--weights=out/small_iter_6.caffemodel")


def metrics(job, folder="out/small_run"):
    return [json.loads(line) for line in (job.folder / folder / "metrics.jsonl").read_text().splitlines()]


def results(lines):
    return [(line["step"], line["phase"], line.get("loss"), line["outputs"]) for line in lines]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_metrics_and_the_events_have_the_logged_values(job, readers):
    log = job.train(ranks=2)
    losses = [[int(s), float(v)] for s, v in re.findall(r"Iteration (\d+).*, loss = (\S+)", log)]
    rates = [[int(s), float(v)] for s, v in re.findall(r"Iteration (\d+), lr = (\S+)", log)]
    tests = [[int(s), float(v)] for s, v in re.findall(r"(\d+), Testing.*\n.*accuracy = (\S+)", log)]
    assert [[step for step, _ in curve] for curve in (losses, rates, tests)] == [
        [0, 2, 4, 6],
        [0, 2, 4],
        [0, 3, 6],
    ]
    events = readers(READ_EVENTS, job.folder / "out/small_run")
    for tag, logged in {"train/loss": losses, "train/lr": rates, "test/accuracy": tests}.items():
        assert events[tag] == [[step, pytest.approx(value, rel=1e-5)] for step, value in logged]
    trained = [line for line in metrics(job) if line["phase"] == "train"]
    assert [[line["step"], pytest.approx(line["loss"], rel=1e-5)] for line in trained] == losses
    assert trained[1]["epoch"] == 2 * 24 / 50
    assert [set(rank) for rank in trained[1]["ranks"]] == [{"data", "compute", "communication"}] * 2


def test_the_record_is_enough_to_repeat_a_run(job):
    job.edit("solver.prototxt", "random_seed: 1", "")
    log = job.train("--batch_size=7", "--set=base_lr: 0.03", "--run_dir=first")
    (start,) = json.loads((job.folder / "first/run.json").read_text())["starts"]
    assert f"random_seed: {start['seed']}" in log
    assert start["command"][-2:] == ["--set=base_lr: 0.03", "--run_dir=first"]
    assert {"learner", "MPI", "oneDNN", "CUDA"} < set(start["versions"])
    assert start["hardware"][0]["device"].startswith("CPU")
    first = job.weights("out/small_iter_6.caffemodel")
    (job.folder / "net.prototxt").unlink()
    job.run("learner", "--solver=first/resolved_solver.prototxt", "--overwrite")
    assert job.weights("out/small_iter_6.caffemodel") == first


def test_the_record_repeats_a_fine_tuning_run_of_an_old_solver_in_another_folder(job):
    job.train("--set=snapshot_prefix: 'base'")
    job.edit("solver.prototxt", "random_seed: 1", "random_seed: 2 solver_type: NESTEROV")
    (job.folder / "project").mkdir()
    for name in ["solver.prototxt", "net.prototxt", "train_db", "test_db"]:
        (job.folder / name).rename(job.folder / "project" / name)
    job.run(
        "learner", "--solver=project/solver.prototxt", "--weights=base_iter_6.caffemodel", "--run_dir=first"
    )
    first = job.weights("out/small_iter_6.caffemodel")
    job.run("learner", "--solver=first/resolved_solver.prototxt", "--overwrite")
    assert job.weights("out/small_iter_6.caffemodel") == first


def test_a_run_without_snapshots_leaves_the_records_to_the_run_that_has_them(job):
    trial = "--set=snapshot: 0 snapshot_after_train: false max_iter: 2"
    assert "Recording the run in out/small_run" in job.train(trial)
    job.train()
    first = metrics(job)
    job.train(trial, "--overwrite")
    assert metrics(job) == first
    assert metrics(job, "out/small_trial_run")[-1]["step"] == 2


def test_a_resumed_run_records_each_step_once(job, readers):
    settings = "--set=max_iter: 12 snapshot: 3"
    job.train(settings)
    whole = results(metrics(job))
    with (job.folder / "out/small_run/metrics.jsonl").open("a") as file:
        file.write('{"step": 14, "pha')
    job.train(settings, "--snapshot=out/small_iter_6.solverstate")
    assert results(metrics(job)) == whole
    events = readers(READ_EVENTS, job.folder / "out/small_run")
    assert [step for step, _ in events["test/accuracy"]] == [0, 3, 6, 9, 12]
    starts = json.loads((job.folder / "out/small_run/run.json").read_text())["starts"]
    assert [start["step"] for start in starts] == [0, 6]


def test_a_killed_run_has_recorded_all_before_its_last_snapshot(job):
    with job.start(
        job.command(*TRAIN, "--set=max_iter: 2000000000 display: 0 test_interval: 0 snapshot: 500")
    ):
        wait_until(lambda: len(job.snapshots()) >= 3)
    last = job.snapshots()[-1]
    job.train(f"--set=max_iter: {last + 200} display: 0 test_interval: 0", "--snapshot=auto")
    assert [line["step"] for line in metrics(job) if "loss" in line] == list(range(0, last + 200, 100))


def test_a_disk_that_hangs_does_not_keep_a_run_from_ending(job):
    job.train()
    file = job.folder / "out/small_run/metrics.jsonl"
    file.unlink()
    os.mkfifo(file)
    message = job.error(*TRAIN, "--snapshot=auto", "--set=max_iter: 9", "--stall_timeout=2")
    assert "has not responded in 10 seconds" in message
    assert job.snapshots() == [6, 9]


def test_a_fresh_run_moves_only_a_runs_own_files_aside(job):
    job.train("--run_dir=.")
    first = metrics(job, ".")
    assert "earlier_1" in job.train("--run_dir=.")
    assert metrics(job, "earlier_1") == first
    job.train("--run_dir=.", "--overwrite")
    assert len(metrics(job, ".")) == len(first)
    assert not (job.folder / "earlier_2").exists()
    assert len(list(job.folder.glob("events.*"))) == 1


def test_a_run_that_cannot_be_recorded_does_not_start(job):
    (job.folder / "out").mkdir()
    (job.folder / "out/small_run").write_text("mine")
    assert "cannot make the folder out/small_run: Not a directory; give a --run_dir" in job.error(*TRAIN)
    assert "cannot make the folder" in job.error(*TRAIN, "--run_dir=out/small_run")
    assert job.snapshots() == []


def test_a_report_overlays_a_running_job_and_keeps_names_as_text(job):
    name = "</title><script>alert('&amp;')</script>"
    job.edit("net.prototxt", '"Small"', f'"{name}"')
    job.edit("net.prototxt", '"accuracy"', '"\\"><img src=x onerror=y> \\351"')
    job.train("--run_dir=<b>", errors="replace")
    with job.start(
        job.command(*TRAIN, "--set=max_iter: 2000000000 display: 1000 test_interval: 1000"), errors="replace"
    ):
        file = job.folder / "out/small_run/metrics.jsonl"
        wait_until(lambda: file.exists() and file.read_text().count("\n") >= 2)
        job.run("learner", "report", "<b>", "out/small_run")
    page = Page(job.folder / "<b>/report.html")
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert any(name in text for text in page.texts)
    assert {"train/loss", "train/lr", 'test/"><img src=x onerror=y> \ufffd', "InnerProduct"} < set(page.texts)
    assert page.tags.count("polyline") >= 2 * 4


def test_a_report_says_what_it_cannot_read(job):
    assert "has no metrics.jsonl" in job.error("learner", "report", "train_db")
    assert "is not a folder" in job.error("learner", "report", "absent")
    job.train("--run_dir=run")
    assert "is also an input" in job.error("learner", "report", "run", "--output=run/metrics.jsonl")
    job.run("learner", "report", "run", "--output=clean.html")
    file = job.folder / "run/metrics.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b'[1]\n\n{"step": 8')
    assert "Skipping 1 damaged line" in job.run("learner", "report", "run").stderr
    assert (job.folder / "run/report.html").read_text() == (job.folder / "clean.html").read_text()


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_confusion_matrix_agrees_with_the_accuracy(job, ranks):
    job.train()
    (job.folder / "names.txt").write_text("=cmd\nb\nc\nd\n<e>\n")
    flags = ["--per_class", "--confusion=matrix.csv", "--labels=names.txt", "--run_dir=out/small_run"]
    log = job.run(*TEST, *flags, ranks=ranks).stderr
    assert re.findall(r"\] (.*?) = ", log) == ["accuracy", "loss"]
    heading, *rows = csv.reader((job.folder / "matrix.csv").read_text().splitlines())
    assert heading == ["label", "samples", "accuracy", "'=cmd", "b", "c", "d", "<e>"]
    assert [sum(map(int, row[3:])) for row in rows] == [5, 5, 5, 4, 4]
    right = [int(row[3 + i]) for i, row in enumerate(rows)]
    assert sum(right) / 23 == pytest.approx(float(re.search(r"accuracy = (\S+)", log)[1]), rel=1e-5)
    assert f"Class 4 (<e>): {right[4]} of 4 right" in log
    job.run("learner", "report", "out/small_run")
    assert Page(job.folder / "out/small_run/report.html").texts.count("<e>") == 3


def test_ignored_labels_are_in_no_class(job):
    job.train()
    job.edit("net.prototxt", 'top: "accuracy"', 'top: "accuracy" accuracy_param { ignore_label: 2 }')
    assert re.findall(r"Class (\d)", job.run(*TEST, "--per_class").stderr) == ["0", "1", "3", "4"]
