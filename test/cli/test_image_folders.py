"""The folder form of convert_imageset, archives, and what happens to its outputs."""

import collections
import os
import resource
import shutil
import signal
import subprocess
import tarfile
import time
import unicodedata

import pytest
from PIL import Image

CLASSES = {"Zebra": 10, "ant": 20, "élan": 1}


@pytest.fixture
def pets(job):
    for label, (name, count) in enumerate(CLASSES.items()):
        (job.folder / "pets" / name).mkdir(parents=True)
        for i in range(count):
            Image.new("RGB", (4, 3), (label, i, 9)).save(job.folder / "pets" / name / f"{i}.png")
    return job


def convert(job, *words):
    job.run("convert_imageset", *words)
    return job.records(words[-1])


def pack(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, source in members.items():
            archive.add(source, name)


def test_subfolders_are_classes_in_sorted_order_and_are_shuffled(pets):
    records = convert(pets, "pets", "db")
    assert (pets.folder / "db/labels.txt").read_text() == "Zebra\nant\nélan\n"
    assert all(
        list(CLASSES)[r.label] == key[9:].split("/")[0] and r.data[-1] == r.label
        for key, r in records.items()
    )
    labels = [record.label for record in records.values()]
    assert (
        [r.label for r in convert(pets, "--noshuffle", "pets", "sorted").values()] == sorted(labels) != labels
    )
    assert list(convert(pets, "--seed=1", "pets", "other")) != list(records)
    convert(pets, "--threads=7", "pets/", "again")
    assert (pets.folder / "again/data.mdb").read_bytes() == (pets.folder / "db/data.mdb").read_bytes()


def test_stray_files_change_nothing(pets):
    clean, root = convert(pets, "pets", "clean"), pets.folder / "pets"
    pack(root / "ant.tar", {".": root / "ant"})
    for name in (".DS_Store", "README", "ant/Thumbs.db", "ant/._0.png", "ant/notes.txt", "docs/a.pdf"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("BM is no bitmap, whatever it says")
    for name in (".ipynb_checkpoints", "__MACOSX", "ant/.thumbnails"):
        shutil.copytree(root / "élan", root / name)
    os.symlink("..", root / "ant/up")
    os.mkfifo(root / "ant/pipe")
    log = pets.run("convert_imageset", "pets", "db").stderr
    assert pets.records("db") == clean
    assert "Ignoring 5 other files" in log
    assert "Skipp" not in log


def test_images_count_at_any_depth_and_under_any_name(pets):
    (pets.folder / "pets/élan/young").mkdir()
    shutil.copy(pets.folder / "pets/élan/0.png", pets.folder / "pets/élan/young/download")
    os.symlink("../ant/0.png", pets.folder / "pets/élan/linked.PNG")
    assert [record.label for record in convert(pets, "pets", "db").values()].count(2) == 3


def test_labels_keep_the_training_sets_numbers(pets):
    convert(pets, "pets", "train")
    shutil.copytree(pets.folder / "pets/élan", pets.folder / "val" / unicodedata.normalize("NFD", "élan"))
    assert [r.label for r in convert(pets, "--labels=train/labels.txt", "val", "db").values()] == [2]
    assert (pets.folder / "db/labels.txt").read_text() == "Zebra\nant\nélan\n"
    shutil.copytree(pets.folder / "pets/élan", pets.folder / "val/ants")
    message = pets.error("convert_imageset", "--labels=train", "val", "db2")
    assert 'the class "ants" is not in train/labels.txt' in message
    assert 'did you mean "ant"' in message


def test_a_split_takes_a_share_of_each_class_and_stays_out_of_the_mean(pets):
    train = convert(pets, "--val_fraction=0.2", "--mean_file=db/mean", "pets", "db/")
    val = pets.records("db_val")
    assert collections.Counter(record.label for record in val.values()) == {0: 2, 1: 4}
    assert len({key[9:] for key in [*train, *val]}) == len(train) + len(val) == 31
    assert (pets.folder / "db_val/labels.txt").read_text() == "Zebra\nant\nélan\n"
    pets.run("compute_image_mean", "db", "mean")
    assert (pets.folder / "db/mean").read_bytes() == (pets.folder / "mean").read_bytes()
    for seed, is_same in ((0, True), (1, False)):
        convert(pets, "--val_fraction=0.2", f"--seed={seed}", f"--val_db=val{seed}", "pets", f"db{seed}")
        assert ({key[9:] for key in pets.records(f"val{seed}")} == {key[9:] for key in val}) == is_same


@pytest.mark.parametrize("form", ["tar", "wrapped", "gzip", "zip", "tar of tars", "folder of tars"])
def test_an_archive_gives_the_database_of_its_folder(pets, form):
    root, packed = pets.folder / "pets", pets.folder / "packed"
    os.link(root / "ant/0.png", root / "ant/twin.png")
    shutil.copy(root / "ant/1.png", root / "ant" / ("long" * 40 + ".png"))
    (root / "ant/.DS_Store").touch()
    (pets.folder / "tars/docs").mkdir(parents=True)
    (pets.folder / "tars/docs/README").touch()
    if form in ("tar", "wrapped"):
        os.symlink("ant", root / "über")
        os.symlink("..", root / "ant/up")
    for name in CLASSES:
        pack(pets.folder / f"tars/{name}.tar", {path.name: path for path in (root / name).iterdir()})
    members = {"wrapped": {"data/pets": root}, "tar of tars": {".": pets.folder / "tars"}}.get(
        form, {".": root}
    )
    if form == "folder of tars":
        os.rename(pets.folder / "tars", packed)
    elif form == "zip":
        os.rename(shutil.make_archive(packed, "zip", pets.folder, "pets"), packed)
    else:
        pack(packed, members, "w:gz" if form == "gzip" else "w")
    assert convert(pets, "packed", "db") == convert(pets, "pets", "clean")
    assert sorted(os.listdir(pets.folder / "db")) == ["data.mdb", "info.prototxt", "labels.txt"]
    wrapper = "pets/" if form in ("wrapped", "zip") else ""
    (pets.folder / "list").write_text(f"{wrapper}élan/0.png 5\n./ant\\3.png 6\n")
    assert [(r.label, r.data[12]) for r in convert(pets, "packed", "list", "listed").values()] == [
        (5, 0),
        (6, 3),
    ]


def test_a_folder_in_an_archive_may_be_named_and_tars_may_be_joined(pets):
    pack(
        pets.folder / "first", {"data/train/ant": pets.folder / "pets/ant", "data/val": pets.folder / "pets"}
    )
    pack(
        pets.folder / "second",
        {f"data/train/{name}": pets.folder / "pets" / name for name in ("Zebra", "élan")},
    )
    (pets.folder / "all.tar").write_bytes(
        b"".join((pets.folder / name).read_bytes() for name in ("first", "second"))
    )
    assert "are train, val, which are not classes" in pets.error("convert_imageset", "all.tar", "wrong")
    assert (
        convert(pets, "all.tar/train", "a")
        == convert(pets, "all.tar/data/val/", "b")
        == convert(pets, "pets", "c")
    )
    assert "all.tar/test does not exist" in pets.error("convert_imageset", "all.tar/test", "db")


@pytest.mark.parametrize("zeros", [0, 3 << 20])
def test_a_tar_that_ends_between_members_is_refused(pets, zeros):
    pack(pets.folder / "cut.tar", {".": pets.folder / "pets"})
    with tarfile.open(pets.folder / "cut.tar") as archive:
        end = archive.getmember("./élan").offset
    os.truncate(pets.folder / "cut.tar", end)
    os.truncate(pets.folder / "cut.tar", end + zeros)
    assert "cut.tar: it is not a complete tar" in pets.error("convert_imageset", "cut.tar", "db")


def test_a_member_with_an_impossible_size_is_refused(pets):
    member = tarfile.TarInfo("cat/a.png")
    member.size = 2**63 - 1
    (pets.folder / "huge.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    assert "huge.tar: it is not a complete tar" in pets.error("convert_imageset", "huge.tar", "db")


def test_what_holds_no_classes_is_refused(pets):
    assert "ROOT LIST DB" in pets.error("convert_imageset", "pets", "list.txt", status=2)
    pack(pets.folder / "cut.tar", {".": pets.folder / "pets"})
    os.truncate(pets.folder / "cut.tar", 9000)
    assert "pets/ant has no class subfolders" in pets.error("convert_imageset", "pets/ant", "db")
    assert "the folder pest does not exist" in pets.error("convert_imageset", "pest", "db")
    assert "cut.tar: it is not a complete tar or zip archive" in pets.error(
        "convert_imageset", "cut.tar", "db"
    )
    assert not list(pets.folder.glob("db*"))


def test_mixed_sizes_are_named(pets):
    Image.new("RGB", (6, 8), (2, 0, 9)).save(pets.folder / "pets/élan/0.png")
    complaint = "pets/élan/0.png has shape 3x8x6, but the first image has 3x3x4; give --resize_height"
    assert complaint in pets.run("convert_imageset", "--noshuffle", "pets", "db").stderr
    assert complaint in pets.error("convert_imageset", "--noshuffle", "--mean_file=mean", "pets", "db2")
    assert not (pets.folder / "mean").exists()


def test_overwrite_replaces_only_a_database_and_only_with_a_finished_one(pets):
    old = pets.records("train_db")
    (pets.folder / "train_db/notes").write_text("mine")
    assert "give --overwrite" in pets.error("convert_imageset", "pets", "train_db")
    assert "give --overwrite" in pets.error("convert_imageset", "--mean_file=net.prototxt", "pets", "db")
    assert "give --overwrite" in pets.error("compute_image_mean", "train_db", "net.prototxt")
    assert "is also an input" in pets.error(
        "compute_image_mean", "--overwrite", "train_db", "train_db/data.mdb"
    )
    assert "is not a database" in pets.error("convert_imageset", "--overwrite", "pets", "pets")
    pets.error("convert_imageset", "--overwrite", "pets/ant", "train_db")
    assert pets.records("train_db") == old
    assert len(convert(pets, "--overwrite", "pets", "train_db")) == 31
    assert sorted(os.listdir(pets.folder / "train_db")) == [
        "data.mdb",
        "info.prototxt",
        "labels.txt",
        "notes",
    ]


def test_overwrite_keeps_class_names_that_it_does_not_replace(pets):
    (pets.folder / "train_db/labels.txt").write_text("mine")
    (pets.folder / "list").write_text("ant/0.png 0\n")
    convert(pets, "--overwrite", "pets", "list", "train_db")
    assert {path.name: path.read_text() for path in pets.folder.glob("train_db/labels*")} == {
        "labels.txt.old": "mine"
    }


def test_a_full_disk_leaves_nothing(pets):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    flags = ["--resize_shorter=50", "--val_fraction=0.1"]
    message = pets.error("convert_imageset", *flags, "pets", "db", preexec_fn=limit)
    assert message.startswith("cannot write db: ")
    assert "The disk may be full" in message
    assert not list(pets.folder.glob("db*"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_conversion_leaves_nothing_that_looks_finished(pets, stop):
    (pets.folder / "list").write_text("ant/0.png 0\n" * 100_000)
    command = pets.command("convert_imageset", "--resize_shorter=500", "--encoded", "pets", "list", "db")
    with subprocess.Popen(command, cwd=pets.folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(pets.folder.glob("db.*/data.*")):
            time.sleep(0.01)
        convert(pets, "pets", "db.other")
        assert list(pets.folder.glob("db.partial*"))
        process.send_signal(stop)
    shutil.rmtree(pets.folder / "db.other")
    left = list(pets.folder.glob("db*"))
    assert (process.returncode, len(left)) == ((1, 0) if stop == signal.SIGTERM else (-stop, 1))
    assert all("has no data.mdb" in pets.error("inspect_db", path) for path in left)
    convert(pets, "pets", "db")
    assert [path.name for path in pets.folder.glob("db*")] == ["db"]
