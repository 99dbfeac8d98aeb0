import gzip
import io
import os
import random
import re
import shutil
import statistics
import struct
import subprocess

import pytest
from PIL import Image

BLUE_GREEN_RED = bytes([30] * 6 + [20] * 6 + [10] * 6)


@pytest.fixture
def images(job):
    (job.folder / "images").mkdir()
    Image.new("RGB", (3, 2), (10, 20, 30)).save(job.folder / "images/a b.png")
    Image.new("L", (3, 2), 77).save(job.folder / "images/grey.jpg")
    Image.new("RGBA", (3, 2), (10, 20, 30, 0)).save(job.folder / "images/clear.png")
    (job.folder / "list.txt").write_text("a b.png 4\ngrey.jpg 0\nclear.png 2\n")
    return job


def convert(job, *flags, name="db"):
    job.run("convert_imageset", *flags, "images/", "list.txt", name)
    return job.records(name)


def test_images_become_planar_bgr_under_caffes_keys(images):
    records = convert(images)
    assert [(key, r.channels, r.height, r.width, r.label, r.data) for key, r in records.items()] == [
        ("00000000_a b.png", 3, 2, 3, 4, BLUE_GREEN_RED),
        ("00000001_grey.jpg", 3, 2, 3, 0, bytes([77] * 18)),
        ("00000002_clear.png", 3, 2, 3, 2, BLUE_GREEN_RED),
    ]
    assert convert(images, "-gray", name="grey")["00000000_a b.png"].data == bytes([18] * 6)


def test_resizing_is_bilinear(images):
    Image.frombytes("L", (2, 1), bytes([0, 100])).save(images.folder / "images/a b.png")
    record = convert(images, "--gray", "--resize_width=4", "--resize_height=2")["00000000_a b.png"]
    assert (record.height, record.width, record.data) == (2, 4, bytes([0, 25, 75, 100] * 2))


@pytest.mark.parametrize("flags", [["--encoded"], ["--encode_type=png"], ["--encode_type", "jpg"]])
def test_encoded_records_hold_image_files_and_give_the_same_mean(images, flags):
    record = convert(images, *flags)["00000000_a b.png"]
    image = Image.open(io.BytesIO(record.data))
    assert record.encoded
    assert image.format == ("JPEG" if "jpg" in flags else "PNG")
    assert image.getpixel((1, 1)) == pytest.approx((10, 20, 30), abs=2)
    means = re.findall(r"mean_value channel \[\d\]: (\S+)", images.run("compute_image_mean", "db").stderr)
    assert [float(mean) for mean in means] == pytest.approx([137 / 3, 39, 97 / 3], abs=1.5)


def test_a_shuffle_repeats_for_one_seed(images):
    (images.folder / "list.txt").write_text("".join(f"grey.jpg {i}\n" for i in range(30)))
    first, again, other = (
        [record.label for record in convert(images, "--shuffle", f"--seed={seed}", name=name).values()]
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first == again != other
    assert sorted(first) == list(range(30)) != first


def test_unreadable_images_are_skipped_and_leave_gaps(images):
    whole = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(whole, "JPEG")
    (images.folder / "images/grey.jpg").write_bytes(whole.getvalue()[:900])
    os.truncate(images.folder / "images/a b.png", 45)
    assert (
        "Skipped 2 of 3 images"
        in images.run("convert_imageset", "--skip_broken", "images/", "list.txt", "db").stderr
    )
    assert list(images.records("db")) == ["00000002_clear.png"]


def test_a_failed_conversion_leaves_nothing_and_touches_nothing(images):
    before = set(images.folder.iterdir())
    assert "none of the 3 listed images" in images.error("convert_imageset", "wrong/", "list.txt", "db")
    assert "already exists" in images.error("convert_imageset", "images/", "list.txt", "train_db")
    Image.new("L", (5, 5)).save(images.folder / "images/grey.jpg")
    assert "has shape 3x5x5" in images.error("convert_imageset", "--check_size", "images/", "list.txt", "db")
    (images.folder / "list.txt").write_text("grey.jpg 1\ngrey.jpg cat\n")
    assert "list.txt:2: expected a path" in images.error("convert_imageset", "images/", "list.txt", "db")
    assert set(images.folder.iterdir()) == before
    assert len(images.records("train_db")) == 50


def test_the_mean_file_has_the_legacy_shape(job):
    job.run("compute_image_mean", "test_db", "means/mean.binaryproto")
    mean = job.caffe.BlobProto.FromString((job.folder / "means/mean.binaryproto").read_bytes())
    records = job.records("test_db").values()
    assert (mean.num, mean.channels, mean.height, mean.width) == (1, 3, 8, 8)
    assert list(mean.data) == pytest.approx([sum(r.data[i] for r in records) / 23 for i in range(192)])
    job.write_records("test_db", {9: job.datum(0, side=7)})
    assert 'record "00000009" of test_db: it has shape 3x7x7' in job.error("compute_image_mean", "test_db")


def test_the_mean_of_many_white_images_is_white(job):
    (job.folder / "white").mkdir()
    Image.new("L", (2, 2), 255).save(job.folder / "white/0.png")
    (job.folder / "list.txt").write_text("0.png 0\n" * 600)
    job.run("convert_imageset", "--gray", "--mean_file=mean.binaryproto", "white/", "list.txt", "db")
    job.run("compute_image_mean", "db", "again.binaryproto")
    for name in ("mean.binaryproto", "again.binaryproto"):
        assert list(job.caffe.BlobProto.FromString((job.folder / name).read_bytes()).data) == [255] * 4


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_are_read_plain_or_gzipped(job, pack):
    pixels = struct.pack(">4I", 2051, 2, 1, 3) + bytes([1, 2, 3, 4, 5, 255])
    (job.folder / "pixels").write_bytes(pack(pixels))
    (job.folder / "labels").write_bytes(pack(struct.pack(">2I", 2049, 2) + bytes([7, 200])))
    job.run("convert_mnist_data", "pixels", "labels", "db", "--backend=lmdb")
    assert [(key, r.height, r.width, r.label, r.data) for key, r in job.records("db").items()] == [
        ("00000000", 1, 3, 7, bytes([1, 2, 3])),
        ("00000001", 1, 3, 200, bytes([4, 5, 255])),
    ]
    assert "labels is not an IDX file of images" in job.error("convert_mnist_data", "labels", "pixels", "new")
    (job.folder / "pixels").write_bytes(pack(pixels[:-1]))
    assert "pixels is truncated" in job.error("convert_mnist_data", "pixels", "labels", "new")
    assert not list(job.folder.glob("new*"))


def test_channel_statistics_take_images_of_any_size(job):
    job.write_records("test_db", {9: job.datum(0, side=7)})
    log = job.run("compute_image_mean", "--per_channel", "test_db").stderr
    reds = [value for r in job.records("test_db").values() for value in r.data[-r.height * r.width :]]
    found = [float(value) for value in re.findall(r"(?:mean|std)_value channel \[2\]: (\S+)", log)]
    assert found == pytest.approx([statistics.mean(reds), statistics.pstdev(reds)], abs=1e-3)


@pytest.mark.parametrize("form", ["folder", "gzipped files", "archive"])
def test_cifar_keeps_its_bytes_under_caffes_keys(job, form):
    folder = job.folder / "cifar-10-batches-bin"
    folder.mkdir()
    names = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
    images = [random.Random(i).randbytes(3072) for i in range(6)]
    pack, ending = (gzip.compress, ".gz") if form == "gzipped files" else (bytes, "")
    for label, name in enumerate(names):
        (folder / (name + ending)).write_bytes(pack((bytes([label]) + images[label]) * 2))
    (folder / "batches.meta.txt").write_text("airplane\nautomobile\n\n")
    source = (
        shutil.make_archive(job.folder / "cifar", "gztar", job.folder, folder.name)
        if form == "archive"
        else folder
    )
    job.run("convert_cifar_data", source, "out", "lmdb")
    records = job.records("out/cifar10_train_lmdb")
    assert [(key, r.label, r.data) for key, r in records.items()] == [
        (f"{i:05}", i // 2, images[i // 2]) for i in range(10)
    ]
    assert [
        (r.channels, r.height, r.width, r.label) for r in job.records("out/cifar10_test_lmdb").values()
    ] == [(3, 32, 32, 5)] * 2
    assert (job.folder / "out/cifar10_test_lmdb/labels.txt").read_text() == "airplane\nautomobile\n"
    os.truncate(folder / (names[5] + ending), 3000)
    assert names[5] in job.error("convert_cifar_data", folder, "new")
    assert "binary version" in job.error("convert_cifar_data", "train_db", "new")
    assert not list(job.folder.glob("new/*"))


def test_inspect_db_keeps_labels_apart_that_a_float_cannot(job):
    job.write_images("db", [0, 0])
    job.write_records("db", {0: job.datum(2**24), 1: job.datum(2**24 + 1)})
    assert "Labels    2, from 16777216 to 16777217" in job.run("inspect_db", "db").stdout


def test_inspect_db_counts_and_names_what_is_damaged(job):
    job.write_images("db", [i // 10 for i in range(30)])
    (job.folder / "db/labels.txt").write_text("ant\nbee\ncat\ndog\n")
    job.write_records(
        "db",
        {
            3: job.datum(0, side=7),
            4: b"\xff",
            25: job.caffe.Datum(data=b"?", encoded=True).SerializeToString(),
        },
    )
    report = job.run("inspect_db", "db", status=1).stdout
    for line in [
        "Records   30, in ",
        "Stored as 28 raw bytes",
        "Shapes    3x8x8: 27 records\n          3x7x7: 1 record\n",
        "2 (cat): 9 records\n          no records: 3 (dog)",
        "it is sorted by class",
        'Damaged   2 records\n          record "00000004" of db: it is not a Datum',
        'record "00000025" of db: it is not a JPEG',
    ]:
        assert line in report


def test_a_sheet_shows_the_records_in_their_colours(images):
    convert(images)
    assert "Damaged   none" in images.run("inspect_db", "--sheet=pictures/sheet.png", "db").stdout
    sheet = Image.open(images.folder / "pictures/sheet.png")
    assert [sheet.getpixel((68 + 132 * i, 68)) for i in range(3)] == [
        (10, 20, 30),
        (77, 77, 77),
        (10, 20, 30),
    ]


def test_code_for_one_instruction_set_cannot_be_linked_in_for_another(job):
    objects = list(job.build.glob("src/CMakeFiles/learner_cpu_avx*.dir/**/*.o"))
    if not objects:
        pytest.skip("this build has one instruction set")
    symbols = subprocess.run(
        ["nm", "--demangle", *objects], capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r"^\w+ [TW] .*", symbols, re.MULTILINE) == []


def test_damage_to_a_databases_pages_is_an_error_and_never_a_crash(job):
    job.write_images("db", range(200))
    whole, draws = (job.folder / "db/data.mdb").read_bytes(), random.Random(1)
    statuses = set()
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[draws.randrange(0, len(whole), 4096) + draws.randrange(64)] = draws.randrange(256)
        (job.folder / "db/data.mdb").write_bytes(damaged)
        statuses.add(
            subprocess.run(
                job.command("inspect_db", job.folder / "db"), capture_output=True, check=False
            ).returncode
        )
    assert statuses == {0, 1}
