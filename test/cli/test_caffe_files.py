"""Caffe's other kinds of file: HDF5 snapshots and outputs, LevelDB, and what real Caffe reads."""

import contextlib
import re
import subprocess

import h5py
import lmdb
import numpy as np
import plyvel
import pytest

FINAL = "out/small_iter_6.caffemodel"
RELU = 'layer { name: "relu"'


def hdf5_weights(file, layers):
    with h5py.File(file) as saved:
        return [float(v) for name in layers for blob in saved["data"][name].values() for v in blob[...].flat]


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_hdf5_snapshots_hold_the_same_and_resume(job, kind):
    settings = f"type: '{kind}' snapshot: 3"
    job.train("--set", settings)
    expected = job.weights(FINAL)
    settings += " snapshot_format: HDF5"
    log = job.train("--set", settings)
    assert "Snapshotting to HDF5 file out/small_iter_3.caffemodel.h5" in log
    assert hdf5_weights(job.folder / f"{FINAL}.h5", ["conv", "scores"]) == expected
    (job.folder / f"{FINAL}.h5").unlink()
    job.train("--set", settings, "--snapshot", "out/small_iter_3.solverstate.h5")
    assert hdf5_weights(job.folder / f"{FINAL}.h5", ["conv", "scores"]) == expected


def test_shared_blobs_and_names_with_slashes_go_through_hdf5(job):
    twin = """layer { name: "a/%s" type: "Scale" bottom: "conv" top: "conv" param { name: "shared" } }"""
    job.edit("net.prototxt", RELU, twin % "first" + twin % "second" + RELU)
    job.train()
    expected = job.weights(FINAL)
    job.train("--set", "snapshot_format: HDF5")
    job.train("--weights", f"{FINAL}.h5", "--set", "max_iter: 0")
    assert job.weights("out/small_iter_0.caffemodel") == expected


def test_snapshot_diff_is_what_the_last_step_took_off(job):
    job.train("--set", "snapshot: 1 snapshot_diff: true")
    net = job.caffe.NetParameter.FromString((job.folder / FINAL).read_bytes())
    diffs = [value for layer in net.layer for blob in layer.blobs for value in blob.diff]
    taken = np.subtract(job.weights("out/small_iter_5.caffemodel"), job.weights(FINAL))
    assert np.abs(taken).max() > 1e-4
    assert diffs == pytest.approx(taken, abs=1e-7)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_leveldb_trains_like_an_lmdb_and_is_left_untouched(job, ranks):
    job.train(ranks=ranks)
    expected = job.weights(FINAL)
    folder = job.folder / "level_db"
    with (
        lmdb.open(str(job.folder / "train_db"), readonly=True, lock=False) as source,
        source.begin() as reader,
        contextlib.closing(
            plyvel.DB(str(folder), create_if_missing=True, write_buffer_size=4096)
        ) as database,
    ):
        for key, value in reader.cursor():
            database.put(key, value)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    job.edit("net.prototxt", 'source: "train_db" backend: LMDB', 'source: "level_db"')
    job.train(ranks=ranks)
    assert job.weights(FINAL) == expected
    means = [
        re.findall(r"channel .*", job.run("compute_image_mean", *words).stderr)
        for words in (["train_db"], ["--backend", "leveldb", "level_db"])
    ]
    assert means[0] == means[1] != []
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_hdf5_output_holds_a_whole_test_pass(job, ranks):
    output = """layer { type: "HDF5Output" bottom: "scores" bottom: "label" include { phase: TEST }
      hdf5_output_param { file_name: "made/scores.h5" } } layer { name: "loss\""""
    job.edit("net.prototxt", 'layer { name: "loss"', output)
    log = job.train("--set", "test_interval: 6 test_initialization: false", ranks=ranks)
    with h5py.File(job.folder / "made/scores.h5") as file:
        scores, labels = file["data"][...], file["label"][...].astype(int)
    assert list(labels) == [i % 5 for i in range(12)]
    loss = np.mean(np.log(np.exp(scores).sum(1)) - scores[range(12), labels])
    assert loss == pytest.approx(float(re.findall(r"Test net output #\d: loss = (\S+)", log)[-1]), rel=1e-4)


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_real_caffe_resumes_from_our_snapshots_and_we_from_its(job, real_caffe, kind, form, ending):
    # Caffe resumes at record 0 and draws other values, so the snapshot ends an epoch, and nothing is drawn.
    job.edit("net.prototxt", "crop_size: 6 mirror: true", "")
    job.edit("net.prototxt", "crop_size: 6", "")
    job.edit("net.prototxt", "batch_size: 12", "batch_size: 25")
    # In the other order, Caffe's ReLU would take its gradient from overwritten values.
    job.edit("net.prototxt", '"ReLU"', '"BatchNorm"')
    job.edit("net.prototxt", '"Dropout"', '"ReLU"')
    job.edit(
        "solver.prototxt", "display: 2", f"snapshot: 2 type: '{kind}' delta: 1e-4 snapshot_format: {form}"
    )

    def final_weights():
        file = job.folder / (FINAL + ending)
        values = hdf5_weights(file, ["conv", "relu", "scores"]) if ending else job.weights(FINAL)
        file.unlink()
        return values

    job.train()
    expected = pytest.approx(final_weights(), rel=1e-3, abs=1e-4)
    state = f"out/small_iter_%d.solverstate{ending}"
    command = [real_caffe, "train", "-solver", "solver.prototxt", "-snapshot", state % 2]
    subprocess.run(command, cwd=job.folder, check=True)
    assert final_weights() == expected
    job.train("--snapshot", state % 4)
    assert final_weights() == expected
