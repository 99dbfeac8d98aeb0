"""What the Data, ImageData and HDF5Data layers put in their tops."""

import io
import os
import re

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image


def layer(kind, fields, transform="", tops=("data", "label")):
    message = {"Data": "data_param", "ImageData": "image_data_param", "HDF5Data": "hdf5_data_param"}[kind]
    transform = transform and f"transform_param {{ {transform} }}"
    return f"layer {{ name: 'in' type: '{kind}' top: {list(tops)} {transform} {message} {{ {fields} }} }}\n"


def write_probe(job, layers, steps):
    """A job that learns nothing, and logs each top at each step."""
    learnt = (
        "layer { name: 'p' type: 'Parameter' top: 'p' loss_weight: 1 parameter_param { shape { dim: 1 } } }"
    )
    (job.folder / "net.prototxt").write_text(layers + learnt)
    (job.folder / "solver.prototxt").write_text(
        f"net: 'net.prototxt' base_lr: 0 lr_policy: 'fixed' max_iter: {steps} display: 1 random_seed: 1 "
        "snapshot_after_train: false solver_mode: CPU"
    )


def tops(job, layers, steps=1, **options):
    write_probe(job, layers, steps)
    values = {}
    for name, value in re.findall(r"Train net output #\d+: (\w+) = (\S+)", job.train(**options)):
        values.setdefault(name, []).append(float(value))
    return values


def error_of(job, layers):
    write_probe(job, layers, 30)
    return job.error("learner", "--solver=solver.prototxt")


def write_numbered(job, name, count):
    datums = (job.caffe.Datum(channels=1, height=1, width=1, data=bytes([i]), label=i) for i in range(count))
    job.write_records(name, {i: datum.SerializeToString() for i, datum in enumerate(datums)})


def write_table(job, name, options=None, **datasets):
    with h5py.File(job.folder / name, "w") as file:
        for key, values in datasets.items():
            file.create_dataset(key, data=values, **(options or {}))


def test_shuffled_layers_stay_aligned_across_databases_but_not_on_one(job):
    write_numbered(job, "a", 20)
    write_numbered(job, "b", 20)
    fields = "source: '{}' batch_size: 8 shuffle: true"
    layers = [layer("Data", fields.format(db), tops=[top]) for db, top in ("ax", "by", "az")]
    got = tops(job, "".join(layers), steps=5)
    assert sorted(got["x"][:20]) == sorted(got["x"][20:]) == list(range(20))
    assert got["x"][:20] != got["x"][20:]
    assert got["x"] == got["y"] != got["z"]


@pytest.mark.parametrize("kind", ["Data", "ImageData", "HDF5Data"])
def test_shuffled_augmented_training_is_the_same_on_any_ranks_and_after_resuming(job, kind):
    random = np.random.default_rng(1)
    (job.folder / "images").mkdir()
    for i in range(29):
        Image.fromarray(random.integers(0, 255, (40 + i, 50, 3), np.uint8)).save(
            job.folder / f"images/{i}.jpg"
        )
    (job.folder / "list").write_text("".join(f"{i}.jpg {i % 5}\n" for i in range(29)))
    job.run("convert_imageset", "--encoded", "images", "list", "db")
    for name in ("a.h5", "b.h5"):
        write_table(job, name, data=random.normal(size=(13, 3, 6, 6)), label=np.arange(13) % 5)
    (job.folder / "tables").write_text("a.h5\nb.h5\n")
    transform = """crop_size: 6 mirror: true mean_value: 128 std_value: [50, 60, 70] cutout_size: 2
        random_aspect_ratio_param { aspect_ratio_change: 0.8 }
        distort_param { hue_prob: 0.5 hue_delta: 30 }"""
    source = {
        "Data": "'db'",
        "ImageData": "'list' root_folder: 'images' rand_skip: 9",
        "HDF5Data": "'tables'",
    }[kind]
    data = layer(
        kind, f"source: {source} batch_size: 12 shuffle: true", "" if kind == "HDF5Data" else transform
    )
    net = (job.folder / "net.prototxt").read_text()
    (job.folder / "net.prototxt").write_text(data + net[net.index('layer { name: "conv"') :])
    job.train("--set=snapshot: 2")
    alone = job.weights("out/small_iter_6.caffemodel")
    job.train(
        "--snapshot=out/small_iter_2.solverstate",
        "--global_batch=12",
        "--set=snapshot_prefix: 'two'",
        ranks=2,
    )
    assert job.weights("two_iter_6.caffemodel") == pytest.approx(alone, abs=1e-5)
    assert (
        "Throughput"
        in job.run("learner", "time", "--model=net.prototxt", "--data_only", "--device=cpu").stderr
    )
    plan = job.run("learner", "plan", "--model=net.prototxt", "--input_shape=3x9x9", "--batch_size=7").stdout
    assert "7x3x9x9" in plan


def test_padding_is_zero_after_a_mean_image_and_a_deviation(job):
    pixels = job.caffe.Datum(channels=2, height=1, width=2, data=bytes([20, 50, 110, 140]))
    job.write_records("db", {0: pixels.SerializeToString()})
    mean = job.caffe.BlobProto(num=1, channels=2, height=1, width=2, data=[10, 30, 100, 120])
    (job.folder / "mean").write_bytes(mean.SerializeToString())
    transform = "pad: 1 mirror: true mean_file: 'mean' scale: 2 std_value: [20, 10]"
    values = tops(job, layer("Data", "source: 'db' batch_size: 200", transform))["data"]
    samples = {tuple(values[i : i + 4]) for i in range(0, len(values), 4)}
    assert samples == {
        (a, b, 2 * a, 2 * b) for a, b in [(0, 0), (1, 2), (2, 1), (0, 1), (1, 0), (0, 2), (2, 0)]
    }


def test_images_of_one_shorter_side_share_the_mean_of_their_middles(job):
    (job.folder / "images/a").mkdir(parents=True)
    Image.frombytes("L", (4, 2), bytes([0, 10, 20, 0] * 2)).save(job.folder / "images/a/1.png")
    Image.new("L", (2, 6), 30).save(job.folder / "images/a/2.png")
    job.run(
        "convert_imageset", "--gray", "--noshuffle", "--resize_shorter=2", "--mean_file=mean", "images", "db"
    )
    job.run("compute_image_mean", "db", "again")
    assert (job.folder / "mean").read_bytes() == (job.folder / "again").read_bytes()
    data = layer("Data", "source: 'db' batch_size: 2", "crop_size: 2 mean_file: 'mean'")
    assert tops(job, data.replace("name:", "phase: TEST name:"))["data"] == [-10, -5] * 2 + [10, 5] * 2
    os.remove(job.folder / "images/a/2.png")
    job.run("convert_imageset", "--gray", "--resize_shorter=2", "--overwrite", "images", "db")
    assert tops(job, data.replace("name:", "phase: TEST name:"))["data"] == [-10, -5] * 4


def test_a_grey_first_record_does_not_make_a_colour_database_grey(job):
    def record(mode, colour):
        file = io.BytesIO()
        Image.new(mode, (1, 1), colour).save(file, "PNG")
        return job.caffe.Datum(data=file.getvalue(), encoded=True).SerializeToString()

    job.write_records("mixed", {0: record("L", 7), 1: record("RGB", (1, 2, 3))})
    job.write_records("grey", {0: record("L", 7), 1: record("L", 8)})
    assert tops(job, layer("Data", "source: 'mixed' batch_size: 2"))["data"] == [7, 7, 7, 3, 2, 1]
    assert tops(job, layer("Data", "source: 'grey' batch_size: 2"))["data"] == [7, 8]


def test_a_database_may_be_read_only_and_named_by_its_file(job):
    write_numbered(job, "db", 3)
    os.remove(job.folder / "db/lock.mdb")
    os.chmod(job.folder / "db/data.mdb", 0o444)
    assert tops(job, layer("Data", "source: 'db/data.mdb' batch_size: 4"))["label"] == [0, 1, 2, 0]
    assert os.listdir(job.folder / "db") == ["data.mdb"]


def test_a_database_whose_last_pages_were_freed_unwritten_is_whole(job):
    write_numbered(job, "db", 3)
    with lmdb.open(str(job.folder / "db")) as database:
        for size in range(1, 99):
            with database.begin(write=True) as writer:
                writer.put(b"scratch", bytes(5000 * size))
                writer.delete(b"scratch")
            if os.path.getsize(job.folder / "db/data.mdb") < 4096 * database.info()["last_pgno"]:
                break
        else:
            pytest.fail("LMDB wrote every page")
    assert tops(job, layer("Data", "source: 'db' batch_size: 4"))["label"] == [0, 1, 2, 0]


def test_a_sorted_database_gets_a_warning_unless_it_is_shuffled(job):
    assert "sorted by class" not in job.train()
    job.write_images("train_db", [i // 10 for i in range(50)])
    assert job.train(ranks=2).count('net.prototxt:4: layer "data": "train_db" is sorted by class') == 1
    job.edit("net.prototxt", "batch_size: 12", "batch_size: 12 shuffle: true cache: true")
    assert "sorted by class" not in job.train()


def test_sorted_hdf5_rows_get_the_warning_too(job):
    write_table(job, "a.h5", data=np.ones((90, 2)), label=np.arange(90) // 30)
    write_probe(job, layer("HDF5Data", "source: 'a.h5' batch_size: 1"), 1)
    assert "Add `shuffle: true` to hdf5_data_param" in job.train()


def test_a_mean_for_pixels_up_to_one_gets_a_warning(job):
    job.edit("net.prototxt", "mean_value: 128", "mean_value: 0.45")
    assert "are for pixels from 0 to 255" in job.train()


def test_image_data_resizes_and_numbers_words(job):
    Image.frombytes("L", (2, 1), bytes([0, 100])).save(job.folder / "a.png")
    (job.folder / "list").write_text("path,label\na.png,dog\n")
    (job.folder / "names").write_text("cat\ndog\n")
    got = tops(
        job, layer("ImageData", "source: 'list' new_height: 1 new_width: 4 is_color: false labels: 'names'")
    )
    assert (got["data"], got["label"]) == ([0, 25, 75, 100], [1])


def test_one_list_under_two_roots_is_shuffled_alike(job):
    for root in ("images", "masks"):
        (job.folder / root).mkdir()
        for i in range(9):
            Image.new("L", (1, 1), i).save(job.folder / root / f"{i}.png")
    (job.folder / "list").write_text("".join(f"{i}.png 0\n" for i in range(9)))
    fields = "source: 'list' root_folder: '{}' is_color: false shuffle: true batch_size: 9"
    got = tops(
        job, "".join(layer("ImageData", fields.format(root), tops=[root]) for root in ("images", "masks"))
    )
    assert got["images"] == got["masks"] != list(range(9))


def test_image_data_names_its_missing_and_damaged_files(job):
    Image.new("RGB", (4, 4)).save(job.folder / "a.png")
    (job.folder / "list").write_text("a.png 0\nb.png 1\n")
    data = layer("ImageData", "source: 'list'", "crop_size: 3")
    assert "list: 1 of its 2 images cannot be found: b.png. Correct root_folder" in error_of(job, data)
    (job.folder / "b.png").write_text("no image")
    assert "the image b.png: it is not a JPEG" in error_of(job, data)
    Image.new("RGB", (2, 9)).save(job.folder / "b.png")
    assert "the image b.png: its size 9x2 is smaller than crop_size 3" in error_of(job, data)
    assert "b.png has shape 3x9x2, but the first" in error_of(job, layer("ImageData", "source: 'list'"))


def test_hdf5_rows_run_through_files_of_any_number_type(job):
    (job.folder / "set").mkdir()
    write_table(job, "set/a b.h5", x=np.array([[1, 2], [3, 4]], ">f8"), y=np.array([True, False]))
    write_table(job, "set/empty.h5", x=np.zeros((0, 2)), y=np.zeros(0))
    write_table(job, "set/c.h5", {"compression": "gzip"}, x=np.array([[5, 6]], "f2"), y=np.array([200], "u1"))
    (job.folder / "set/list").write_bytes('"a b.h5" \r\n\r\nempty.h5\r\nset\\c.h5'.encode("utf-8-sig"))
    got = tops(job, layer("HDF5Data", "source: 'set/list' batch_size: 4", tops="xy"))
    assert (got["x"], got["y"]) == ([1, 2, 3, 4, 5, 6, 1, 2], [1, 0, 200, 1])
    assert tops(job, layer("HDF5Data", "source: 'set/c.h5' batch_size: 1", tops="x"))["x"] == [5, 6]


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        (
            {"data": [[1.0]], "labels": [0]},
            'b.h5: it has no dataset "label"; name each top after one of: data, labels',
        ),
        ({"data": [[1.0]], "label": [0, 1]}, 'b.h5: "label" has 2 rows, but "data" has 1'),
        ({"data": [[1.0, 2.0]], "label": [0]}, 'b.h5: a row of "data" has shape 2, but in a.h5 it has 1'),
        ({"data": [[1.0]], "label": [b"cat"]}, 'b.h5: its dataset "label" does not hold numbers'),
        (None, "b.h5: it is not a complete HDF5 file: truncated file"),
    ],
)
def test_a_wrong_hdf5_file_is_named_before_the_first_step(job, datasets, message):
    write_table(job, "a.h5", data=np.zeros((99, 1)), label=np.zeros(99))
    write_table(job, "b.h5", **(datasets or {"data": np.zeros(999)}))
    if datasets is None:
        os.truncate(job.folder / "b.h5", 3000)
    (job.folder / "list").write_text("a.h5\nb.h5\n")
    assert message in error_of(job, layer("HDF5Data", "source: 'list' batch_size: 1"))
