"""No output takes the place of something that matters, and a write that fails gives status 1."""

import os
import stat
import subprocess

import h5py
import numpy
import pytest
from annotated import layer, set_net, write_classes
from conftest import TRAIN

WEIGHTS = "out/small_iter_6.caffemodel"
FILES = ("--model=net.prototxt", f"--weights={WEIGHTS}")
WRITERS = {
    "predict": ("predict", *FILES, "--images=images", "--output"),
    "export": ("export", *FILES, "--output"),
    "test": ("test", *FILES, "--confusion"),
    "time": ("time", *FILES, "--iterations=1", "--trace"),
    "report": ("report", "out/small_run", "--output"),
}


@pytest.fixture
def trained(job, images):
    job.train()
    return job


def all_bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_no_input_and_no_database(trained, name):
    own = "out/small_run/metrics.jsonl" if name == "report" else WEIGHTS
    (trained.folder / "link").symlink_to(own)
    os.link(trained.folder / "train_db/data.mdb", trained.folder / "bare")
    before = all_bytes(trained.folder)
    for path in (own, "link"):
        assert "is also an input" in trained.error("learner", *WRITERS[name], path)
    for path in ("train_db/data.mdb", "train_db/lock.mdb", "bare"):
        message = trained.error("learner", *WRITERS[name], path)
        assert "part of a database" in message or "is also an input" in message
    assert all_bytes(trained.folder) == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_a_device_and_a_link_are_written_through(trained, name):
    os.mkfifo(trained.folder / "pipe")
    with subprocess.Popen(["wc", "-c", "pipe"], cwd=trained.folder, stdout=subprocess.PIPE) as reader:
        trained.run("learner", *WRITERS[name], "pipe")
        assert int(reader.communicate(timeout=30)[0].split()[0]) > 50
    assert stat.S_ISFIFO((trained.folder / "pipe").stat().st_mode)
    (trained.folder / "link").symlink_to("out/result")
    trained.run("learner", *WRITERS[name], "link")
    assert (trained.folder / "link").is_symlink() and (trained.folder / "out/result").stat().st_size > 50
    (trained.folder / "full").symlink_to("/dev/full")
    assert "No space left" in trained.error("learner", *WRITERS[name], "full")


@pytest.mark.parametrize("words", [("learner", "plan", "--model=net.prototxt"), ("inspect_db", "test_db")])
def test_a_full_standard_output_is_a_failure(job, words):
    with open("/dev/full", "w") as full:
        streams = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        assert "cannot write" in job.error(*words, **streams)


def test_closed_streams_give_no_file_the_log(trained):
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    expected = trained.run("learner", *WRITERS["predict"][:-1]).stdout
    command = closed + trained.command("learner", *WRITERS["predict"], "table.csv")
    subprocess.run(command, cwd=trained.folder, check=True)
    assert (trained.folder / "table.csv").read_text() == expected
    assert subprocess.run(command[:-2], cwd=trained.folder, check=False).returncode == 1


def test_a_layer_writes_over_no_file_that_the_net_reads(job):
    with h5py.File(job.folder / "in.h5", "w") as file:
        file["x"] = numpy.ones((4, 2))
    before = (job.folder / "in.h5").read_bytes()
    net = layer("HDF5Data", "", "x", 'hdf5_data_param { source: "in.h5" batch_size: 2 }')
    net += layer("Bias", "x", "y") + layer("EuclideanLoss", "x y", "loss")
    for name in ("in.h5", "net.prototxt", "solver.prototxt"):
        set_net(job, net + layer("HDF5Output", "x y", "", f'hdf5_output_param {{ file_name: "{name}" }}'))
        assert f"{name} is also an input" in job.error(*TRAIN)
    assert (job.folder / "in.h5").read_bytes() == before


def models(job):
    return sorted(str(path.relative_to(job.folder / "out")) for path in job.folder.rglob("*.caffemodel"))


def test_overwrite_keeps_the_last_sound_weights_until_the_new_run_has_some(job):
    job.train("--set=snapshot: 2")
    sound = (job.folder / "out/small_iter_4.caffemodel").read_bytes()
    os.truncate(job.folder / WEIGHTS, 100)
    assert "diverged" in job.error(*TRAIN, "--overwrite", "--set=base_lr: 1e30")
    assert models(job) == ["small_earlier_1/small_iter_4.caffemodel"]
    assert (job.folder / "out" / models(job)[0]).read_bytes() == sound
    job.train()
    job.train("--overwrite", "--set=max_iter: 1")
    assert models(job) == ["small_earlier_1/small_iter_4.caffemodel", "small_iter_1.caffemodel"]


def test_untrained_best_weights_do_not_replace_trained_ones(job):
    job.train()
    trained = (job.folder / WEIGHTS).read_bytes()
    assert "diverged" in job.error(*TRAIN, "--overwrite", "--set=base_lr: 1e30 snapshot_best: 'loss'")
    assert (job.folder / "out/small_earlier_1/small_iter_6.caffemodel").read_bytes() == trained


def test_auto_deletes_nothing_that_it_could_not_resume_from(job):
    job.train()
    os.truncate(job.folder / "out/small_iter_6.solverstate", 100)
    job.train("--snapshot=auto", "--overwrite", "--set=max_iter: 1")
    assert models(job) == ["small_earlier_1/small_iter_6.caffemodel", "small_iter_1.caffemodel"]


def test_overwrite_deletes_only_a_runs_own_records(job):
    (job.folder / "mine").mkdir()
    for name in ("resolved_by_me.prototxt", "report.html"):
        (job.folder / "mine" / name).write_text(name)
    for _ in range(2):
        job.train("--run_dir=mine", "--overwrite")
    assert (job.folder / "mine/resolved_by_me.prototxt").exists()
    assert [path.name for path in (job.folder / "mine").glob("earlier*/*")] == ["report.html"]


def test_best_weights_that_cannot_be_written_fail_the_run(job):
    with job.start(
        job.command(
            *TRAIN,
            "--set=snapshot_best: 'loss' max_iter: 1000000 display: 0 "
            "test_interval: 500 test_initialization: false",
        )
    ) as running:
        (job.folder / "out/small_best.caffemodel").unlink(missing_ok=True)
        (job.folder / "out/small_best.caffemodel").mkdir()
        running.read_until("The best weights could not be written")
        running.terminate()
        assert "error: the best weights could not be written" in running.finish(1)


def test_a_fine_tuned_run_does_not_take_the_earlier_best_for_its_own(job):
    job.edit("solver.prototxt", "random_seed: 1", "snapshot_best: 'loss' test_initialization: false")
    job.train()
    best = job.folder / "out/small_best.caffemodel"
    earlier = best.read_bytes()
    job.edit("net.prototxt", "scale: 0.01", "scale: 0.3")
    job.train(f"--weights={best}", "--set=max_iter: 1")
    job.train("--snapshot=auto", "--set=base_lr: 0")
    assert best.read_bytes() != earlier
    assert earlier in [path.read_bytes() for path in job.folder.glob("out/*/small_best.caffemodel")]


def test_a_converter_keeps_class_names_that_it_would_replace(job):
    write_classes(job, "photos", ["ant", "bee"])
    job.run("convert_imageset", "photos", "db")
    for edited in ("Ameise\nBiene\n", "fourmi\nabeille\n"):
        (job.folder / "db/labels.txt").write_text(edited)
        job.run("convert_imageset", "--overwrite", "photos", "db")
    assert sorted(path.read_text()[0] for path in job.folder.glob("db/labels.txt*")) == ["A", "a", "f"]


def test_no_leading_folder_of_a_path_is_dropped(job):
    job.edit("net.prototxt", '"train_db"', '"D:/data/train/train_db"')
    assert 'does not exist; did you mean "train_db"?' in job.error(*TRAIN)
    job.edit("net.prototxt", "D:/data/train/", "")
    assert "is on a Windows drive" in job.error(*TRAIN, "--set=snapshot_prefix: 'D:/runs/small'")
    write_classes(job, "photos", ["ant"])
    (job.folder / "list.txt").write_text("val/ant/0.png 0\n")
    assert 'remove "val/" from the start' in job.error("convert_imageset", "photos", "list.txt", "db")
    assert not (job.folder / "D:").exists() and not (job.folder / "db").exists()
