"""`learner new`: from a folder of photos to a job."""

import csv
import json
import re
import shlex
import shutil
import struct

import pytest
from deploy_nets import predict
from new_jobs import COLOURS, SMALL, download_or_skip, layers_of, mobilenet_tensors, safetensors, write_photos
from PIL import Image

NEW = ("learner", "new", "mobilenet_v3", "--data=photos")
SCRATCH = (*NEW, "--pretrained=none", *SMALL)
TRAIN = ("learner", "--solver=job/solver.prototxt")
FILES = {"train_val.prototxt", "deploy.prototxt", "solver.prototxt", "weights.caffemodel"}


@pytest.fixture
def photos(job):
    write_photos(job.folder / "photos")


def files_in(job, database):
    return {key.split("_", 1)[1] for key in job.records(f"job/{database}")}


@pytest.mark.usefixtures("photos")
def test_two_commands_train_a_model_and_name_the_commands_that_use_it(job):
    log = job.run(
        "learner", "new", "resnet18", "--data=photos", "--pretrained=none", "--size=32", "--epochs=30"
    ).stderr
    assert {path.name for path in (job.folder / "job").iterdir()} == FILES | {"train_lmdb", "val_lmdb"}
    training, validation = files_in(job, "train_lmdb"), files_in(job, "val_lmdb")
    assert (len(training), len(validation), len(training | validation)) == (18, 6, 24)

    def suggested(purpose):
        return shlex.split(re.search(f"To {purpose}: (.*)", log)[1].replace("FOLDER", "photos"))

    job.edit("job/train_val.prototxt", "trivial_augment: true", "")
    log = job.run(*suggested("train")).stderr
    assert "The best accuracy is 1," in log
    rows = list(csv.reader(job.run(*suggested("predict"), "--top_k=1").stdout.splitlines()))[1:]
    assert len(rows) == 24
    assert sum(row[1] == row[0].split("/")[-2] for row in rows) >= 22
    job.run(*suggested("export"))
    job.run(*suggested("see the report"))
    assert (job.folder / "job/solver_best.onnx").exists()


@pytest.mark.usefixtures("photos")
def test_a_job_may_be_moved_and_ignores_files_of_the_same_names_in_the_working_folder(job):
    job.run(*SCRATCH)
    shutil.move(job.folder / "job", job.folder / "it's mine")
    for name in ("train_val.prototxt", "weights.caffemodel", "train_lmdb"):
        (job.folder / name).write_text("another project's")
    job.run("learner", "--solver=it's mine/solver.prototxt")
    assert (job.folder / "it's mine/solver_best.caffemodel").exists()


@pytest.mark.usefixtures("photos")
def test_the_plan_and_the_run_folder_have_each_ranks_share_of_the_batch(job):
    job.run(*SCRATCH)
    job.run(*TRAIN, ranks=2)
    again = ("--solver=job/solver_run/resolved_solver.prototxt", "--set=snapshot_prefix: 'again'")
    job.run("learner", *again, ranks=2)
    assert job.weights("again_best.caffemodel") == job.weights("job/solver_best.caffemodel")
    assert "9x3x32x32" in job.run("learner", "plan", TRAIN[1], "--ddl=-mode n:2x1x1").stdout


@pytest.mark.parametrize("model", ["resnet18", "resnet50", "mobilenet_v3", "convnext_tiny", "vit_tiny"])
@pytest.mark.usefixtures("photos")
def test_a_job_takes_the_same_step_on_one_rank_and_on_two(job, model):
    job.run("learner", "new", model, "--data=photos", "--pretrained=none", "--size=32")
    losses = []
    for ranks in (1, 2):
        settings = "--set=max_iter: 2 display: 1 average_loss: 1 warmup_iter: 0 base_lr: 1e-3 type: 'SGD'"
        settings += " snapshot_after_train: false snapshot_best: '' test_interval: 0"
        log = job.run(*TRAIN, settings, ranks=ranks).stderr
        losses.append([float(loss) for loss in re.findall(r"Iteration \d.*loss = (\S+)", log)])
    assert len(set(losses[0])) == 3
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize(
    ("parts", "used"), [(("train", "val", "test"), "val"), (("Training", "Test"), "Test"), (("train",), None)]
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_the_data_sets_own_validation_images_are_used(job, parts, used, is_packed):
    for count, part in enumerate(reversed(parts)):
        write_photos(job.folder / "photos/set" / part, 5 + count)
    data = shutil.make_archive(job.folder / "packed", "zip", job.folder / "photos") if is_packed else "photos"
    job.run(*SCRATCH, f"--data={data}")
    expected = len(list((job.folder / "photos/set" / used).glob("*/*"))) if used else 3
    assert len(files_in(job, "val_lmdb")) == expected
    assert (job.folder / "job/val_lmdb/labels.txt").read_text() == "blue\ngreen\nred\n"


def test_classes_with_one_image_each_train_without_validation(job):
    write_photos(job.folder / "photos", 1)
    assert "no validation" in job.run(*SCRATCH).stderr
    assert "To predict" in job.run(*TRAIN).stderr


def test_large_photos_are_stored_smaller_and_small_ones_get_a_small_net(job):
    write_photos(job.folder / "photos", 2, (300, 200))
    job.run(*SCRATCH)
    assert "resize_shorter: 48" in (job.folder / "job/train_lmdb/info.prototxt").read_text()
    write_photos(job.folder / "small", 2, (28, 28))
    job.run(*NEW, "--data=small", "--pretrained=none", "--overwrite")
    assert layers_of(job, "job/deploy.prototxt")["input"].input_param.shape[0].dim == [1, 3, 128, 128]


@pytest.mark.usefixtures("photos")
def test_frozen_layers_keep_their_weights_and_statistics(job):
    job.run(*SCRATCH, "--freeze=blocks.2")
    job.run(*TRAIN)
    before, after = (layers_of(job, f"job/{name}.caffemodel") for name in ("weights", "solver_best"))
    changed = [name for name in before if before[name].blobs != after[name].blobs]
    assert changed == list(before)[list(before).index("blocks.3.0.conv_pw") :]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data=photos/red"], "at least two classes"),
        (["--data=absent"], "absent"),
        (["--freeze=block.2"], 'no layer "block.2"'),
        (["--freeze=classifier"], "no layer to train"),
        (["--output=photos/job"], "inside the data"),
        (["--pretrained=absent.safetensors"], "absent.safetensors"),
        (["--pretrained=not a name"], "neither a file"),
        (["--pretrained=photos"], "has 0 .safetensors files"),
    ],
)
@pytest.mark.usefixtures("photos")
def test_a_mistake_is_named_and_leaves_nothing(job, words, message):
    before = set(job.folder.rglob("*"))
    assert message in job.error(*SCRATCH, *words)
    assert set(job.folder.rglob("*")) == before


def test_a_failure_after_the_first_database_leaves_only_the_users_files(job):
    write_photos(job.folder / "photos/train", names=["red", "green"])
    write_photos(job.folder / "photos/val")
    (job.folder / "job").mkdir()
    (job.folder / "job/notes.txt").write_text("mine")
    assert "blue" in job.error(*SCRATCH)
    assert [path.name for path in (job.folder / "job").iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("photos")
def test_an_earlier_job_is_kept(job):
    job.run(*SCRATCH)
    job.edit("job/solver.prototxt", "epochs: 2", "epochs: 77")
    assert "--overwrite" in job.error(*SCRATCH)
    job.edit("job/solver.prototxt", "epochs: 77", "epochs: 1")
    job.run(*TRAIN)
    before = {path: path.read_bytes() for path in (job.folder / "job").rglob("*") if path.is_file()}
    write_photos(job.folder / "other/train", names=["red", "green"])
    write_photos(job.folder / "other/val")
    job.error(*SCRATCH, "--data=other", "--overwrite", "--output=absent/../job")
    assert {path: path.read_bytes() for path in (job.folder / "job").rglob("*") if path.is_file()} == before
    job.run(*SCRATCH, "--data=other/val", "--overwrite")
    assert "epochs: 1" in (job.folder / "job/earlier_job_1/solver.prototxt").read_text()
    assert "Iteration 0" in job.run(*TRAIN, "--snapshot=auto").stderr


def test_a_class_named_train_is_not_taken_for_the_training_set(job):
    for name in ("car", "bus", "train"):
        write_photos(job.folder / "photos" / name, 2)
    assert "not classes" in job.error(*SCRATCH)


def test_the_models_are_listed_and_a_misspelt_one_is_corrected(job):
    listed = re.findall(r"(?m)^  (\w+) ", job.run("learner", "new").stdout)
    assert {"resnet18", "resnet50", "mobilenet_v3", "convnext_tiny", "vit_base"} <= set(listed)
    assert '"resnet18"' in job.error("learner", "new", "resnt18", "--data=photos", status=2)


@pytest.mark.parametrize("kind", ["F32", "BF16"])
@pytest.mark.usefixtures("photos")
def test_weights_and_their_preprocessing_come_from_a_folder(job, kind):
    tensors = mobilenet_tensors(job)
    (job.folder / "mine").mkdir()
    (job.folder / "mine/model.safetensors").write_bytes(safetensors(tensors, kind))
    style = {"input_size": [3, 64, 64], "crop_pct": 0.8, "mean": [0.2, 0.4, 0.6], "license": "mit"}
    (job.folder / "mine/config.json").write_text(json.dumps({"pretrained_cfg": style}))
    assert "Their licence is mit" in job.run(*NEW, "--pretrained=mine").stderr
    layers = layers_of(job, "job/weights.caffemodel")
    assert layers["conv_stem"].blobs[0].data == pytest.approx(tensors["conv_stem.weight"][1], rel=0.01)
    _, variances, weight = layers["bn1"].blobs
    assert variances.data[0] / weight.data[0] == 2
    assert layers["classifier"].blobs[0].shape.dim == [len(COLOURS), 1280]
    transform = layers_of(job, "job/train_val.prototxt")["input"].transform_param
    assert (transform.random_resize_param.min_size, transform.crop_size) == (80, 64)
    assert transform.mean_value == [51, 102, 153]
    job.edit("mine/config.json", '"crop_pct"', '"interpolation": "Cubic", "crop_pct"')
    assert "bicubic or bilinear" in job.error(*NEW, "--pretrained=mine", "--overwrite")


def test_weights_of_another_architecture_are_refused(job):
    tensors = mobilenet_tensors(job)
    for message, changed in {
        "also have the tensors blocks.7.weight": tensors | {"blocks.7.weight": ([1], [1])},
        'no tensor "bn1.bias"': {name: tensor for name, tensor in tensors.items() if name != "bn1.bias"},
        "16x3x3x3, not 16x27": tensors | {"conv_stem.weight": ([16, 27], [0] * 432)},
        "not finite": tensors | {"bn1.bias": ([16], [float("nan")] * 16)},
    }.items():
        (job.folder / "other.safetensors").write_bytes(safetensors(changed))
        assert message in job.error("learner", "new", "mobilenet_v3", "--pretrained=other.safetensors")


def with_header(header, content=bytes(8)):
    text = header.encode() if isinstance(header, str) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content


def entry(shape, first=0, end=8):
    return {"dtype": "F32", "shape": shape, "data_offsets": [first, end]}


DAMAGED = {
    "pickle": b"PK\3\4" + bytes(100),
    "not a .safetensors file": b"<html>Not found</html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "header ends after": struct.pack("<Q", 1 << 63) + b"{}",
    "cut short": with_header({"a": entry([4], 0, 16)}),
    "end before they start": with_header({"a": entry([1], 8, 4)}),
    "whole numbers": with_header({"a": entry([-2])}),
    "do not fit its shape": with_header({"a": entry([3])}),
    "limit": with_header({"a": entry([1 << 40, 1 << 40])}),
    "the same bytes": with_header({"a": entry([2]), "b": entry([1], 4)}),
    "'dtype' not found": with_header({"a": {"shape": [2], "data_offsets": [0, 8]}}),
    "parse error": with_header('{"a": ' + "[" * 1000000),
    "with array": with_header('{"a": ' + "[" * 500000 + "]" * 500000 + "}"),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_file_of_weights_is_refused(job, message):
    (job.folder / "bad.safetensors").write_bytes(DAMAGED[message])
    assert message in job.error("learner", "new", "resnet18", "--pretrained=bad.safetensors")


# The first five scores that timm 1.0 gives for the picture below, with its own preprocessing.
TIMM_SCORES = {
    ("resnet18", "fc"): [-9.294, -5.34, -7.886, -8.041, -7.266],
    ("mobilenet_v3", "classifier"): [-0.109, 0.293, -0.907, -1.169, 0.601],
    ("convnext_tiny", "head.fc"): [-0.036, 2.261, 0.16, -1.078, 0.216],
    ("vit_tiny", "head"): [-4.736, 1.743, -0.403, -0.145, 0.421],
}


@pytest.mark.parametrize(("model", "head"), TIMM_SCORES)
def test_the_real_weights_give_timms_scores_from_an_image_file(job, model, head):
    (job.folder / "images").mkdir()
    parts = [Image.effect_mandelbrot((451, 300), (-2, -1, right, 1), 50) for right in (0.5, 1, 1.5)]
    Image.merge("RGB", parts).save(job.folder / "images/picture.png")
    download_or_skip(job, model)
    (scores,) = predict(job, ["--model=job/deploy.prototxt", "--weights=job/weights.caffemodel"], head)
    assert scores[:5] == pytest.approx(TIMM_SCORES[model, head], abs=0.02)
