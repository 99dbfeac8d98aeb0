"""What a release stored opens whole."""

import csv
import json
import shutil

import pytest
from annotated import blobs_of, figures_in, layer
from conftest import ROOT

LAST = "out/small_iter_6.caffemodel"


@pytest.fixture(params=sorted(path.name for path in (ROOT / "test/released").iterdir() if path.is_dir()))
def released(request, job):
    shutil.copytree(ROOT / "test/released" / request.param, job.folder, dirs_exist_ok=True)
    return job


def lines_of(job):
    return [
        json.loads(line) for line in (job.folder / "out/small_run/metrics.jsonl").read_text().splitlines()
    ]


@pytest.mark.parametrize("state", ["out/small_iter_3.solverstate", "hdf5/small_iter_3.solverstate.h5"])
def test_a_snapshot_resumes_to_the_weights_of_its_release(released, state):
    released.train(f"--snapshot={state}", "--set=snapshot_prefix: 'again/small'")
    found = released.weights("again/small_iter_6.caffemodel")
    assert found == pytest.approx(released.weights(LAST), abs=1e-4)


def test_weights_prepare_images_and_name_classes_as_their_release_did(released):
    shutil.rmtree(released.folder / "db_val")
    words = ("learner", "predict", "--model=net.prototxt", "--images=photos")
    found = list(csv.reader(released.run(*words, f"--weights={LAST}").stdout.splitlines()))
    expected = list(csv.reader((released.folder / "predictions.csv").read_text().splitlines()))
    assert [row[:3] + row[4::2] for row in found] == [row[:3] + row[4::2] for row in expected]
    assert [float(row[3]) for row in found[1:]] == pytest.approx(
        [float(row[3]) for row in expected[1:]], 1e-4
    )
    binary = released.run(*words, "--weights=out/small_iter_3.caffemodel").stdout
    assert released.run(*words, "--weights=hdf5/small_iter_3.caffemodel.h5").stdout == binary


def test_a_database_keeps_its_notes_and_its_score(released):
    report = released.run("inspect_db", "db").stdout
    assert "to a shorter side of 8" in report and "2 (crème): 3 records" in report
    log = released.run("learner", "test", "--model=net.prototxt", f"--weights={LAST}").stderr
    assert figures_in(log)["loss"] == pytest.approx(lines_of(released)[-1]["outputs"]["loss"], 1e-4)


def white_box(job, source):
    net = layer("AnnotatedData", "", "image boxes", f'data_param {{ source: "{source}" batch_size: 1 }}')
    image, boxes = blobs_of(job, net, ["image", "boxes"])
    assert image.shape == (1, 3, 32, 16) and image[0, :, :14, 10:].min() > 200
    return boxes[0, 0, 0, 3:7].tolist()


def test_boxes_lie_on_the_upright_image(released):
    assert white_box(released, "boxes_db") == [0.5, 0, 1, 0.5]


def test_a_run_folder_is_drawn_and_continued(released):
    before = lines_of(released)
    assert "Skipping" not in released.run("learner", "report", "out/small_run").stderr
    page = (released.folder / "out/small_run/report.html").read_text()
    assert "Released" in page and "crème" in page
    best = (released.folder / "out/small_best.caffemodel").read_bytes()
    released.train("--snapshot=auto", "--set=max_iter: 8")
    past = [line for line in before if line["step"] < 6]
    assert lines_of(released)[: len(past)] == past
    assert len(json.loads((released.folder / "out/small_run/run.json").read_text())["starts"]) == 2
    assert (released.folder / "out/small_best.caffemodel").read_bytes() == best


def test_a_bare_data_file_keeps_its_boxes_upright(released):
    (released.folder / "boxes_db/data.mdb").rename(released.folder / "bare.mdb")
    assert white_box(released, "bare.mdb") == [0.5, 0, 1, 0.5]


def test_an_earlier_split_is_recognised(released):
    assert "db_val is from an earlier split" in released.error(
        "convert_imageset", "--overwrite", "photos", "db"
    )
