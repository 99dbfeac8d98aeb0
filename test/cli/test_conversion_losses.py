"""A conversion loses nothing unnoticed, and reads annotations as their tools mean them."""

import io
import json
import shutil
import tarfile

import lmdb
import numpy
import pytest
from annotated import blobs_of, data_layer, layer, write_classes, write_coco
from PIL import Image

CONVERT = ("convert_imageset", "photos", "db")


def refusal(job, *words):
    message = job.error(*words)
    assert not list(job.folder.glob("db*"))
    return message


def test_more_than_one_image_in_a_hundred_is_too_much_to_lose(job):
    write_classes(job, "photos", ["ant", "bee"], each=50, side=2)
    (job.folder / "photos/ant/0.png").write_bytes(b"")
    job.run(*CONVERT)
    shutil.rmtree(job.folder / "db")
    (job.folder / "photos/bee/0.png").write_bytes(b"")
    assert "more than 1 in 100 of the 100 images" in refusal(job, *CONVERT, "--val_fraction=0.5")
    job.run(*CONVERT, "--skip_broken")
    assert len(job.records("db")) == 98


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("cat/0.heic", "no image of class 2 (cat)"),
        ("cat/IM0", "no file of the class cat"),
        ("cat/0.npy", "no file of the class cat"),
        ("cat/0.jp2", "no image of class 2 (cat)"),
        ("ant/more.zip", "ant/more.zip is an archive"),
        ("cat.7z", "cat.7z is an archive"),
        ("cat.tar", "cat.tar is an archive beside subfolders"),
    ],
)
def test_a_whole_class_is_too_much_to_lose(job, name, complaint):
    write_classes(job, "photos", ["ant", "bee"], each=50, side=2)
    (job.folder / "photos/cat").mkdir()
    with tarfile.open(job.folder / "photos" / name, "w") as archive:
        archive.add(job.folder / "photos/ant", "cat")
    assert complaint in refusal(job, *CONVERT)
    job.run(*CONVERT, "--skip_broken")
    assert len(job.records("db")) == 100


@pytest.mark.parametrize(
    "folders",
    [["train/ant", "train/bee", "val/ant", "extra"], ["Training", "test_set"], ["all/ant", "all/bee"]],
)
def test_folders_that_are_no_classes_are_refused(job, folders):
    write_classes(job, "photos", folders, each=1)
    assert "which are not classes" in refusal(job, *CONVERT)


def test_a_train_is_a_class_among_vehicles(job):
    write_classes(job, "photos", ["car", "train"], each=1)
    job.run(*CONVERT)
    assert (job.folder / "db/labels.txt").read_text() == "car\ntrain\n"


@pytest.mark.parametrize(
    ("name", "values", "complaint"),
    [
        ("0.png", numpy.arange(16, dtype="u2"), "is only 15, which would be lost"),
        ("0.tif", numpy.arange(16, dtype="u2") * 200, "is only 3000, which would be lost"),
        ("0.png", numpy.array([*range(15), 65535], "u2"), "would be lost"),
        ("0.tif", numpy.arange(16, dtype="f4"), "it has 32 bits per value"),
        ("0.tif", numpy.arange(16, dtype="i4"), "it has 32 bits per value"),
    ],
)
def test_values_that_8_bits_would_lose_are_refused(job, name, values, complaint):
    (job.folder / "photos/mask").mkdir(parents=True)
    Image.fromarray(values.reshape(4, 4)).save(job.folder / "photos/mask" / name)
    assert complaint in refusal(job, *CONVERT, "--gray")


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_encoded_records_that_all_have_alpha_keep_it(job, kind):
    file = io.BytesIO()
    Image.new("RGBA", (2, 2), (10, 20, 30, 99)).save(file, kind, lossless=True)
    job.write_records("db", {0: job.caffe.Datum(data=file.getvalue(), encoded=True).SerializeToString()})
    assert blobs_of(job, data_layer("db", "x", 1), ["x"])[0][0, :, 0, 0].tolist() == [30, 20, 10, 99]


def test_a_folders_name_must_decode(job):
    write_classes(job, "photos", ["ant"], each=1)
    (job.folder / "photos/ant").rename(job.folder / "photos/caf\udce9")
    assert "--encoding" in job.error(*CONVERT)
    job.run(*CONVERT, "--encoding=latin1")
    assert (job.folder / "db/labels.txt").read_text() == "café\n"


def annotate(job, stem, names, box=(10, 35, 70, 45), more="", file=None, encoding="utf-8"):
    for folder in ("JPEGImages", "Annotations"):
        (job.folder / folder).mkdir(exist_ok=True)
    Image.new("RGB", (80, 80), "red").save(job.folder / f"JPEGImages/{stem}.jpg")
    corners = "".join(
        f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    objects = "".join(
        f"<object><name>{name}</name><bndbox>{corners}</bndbox>{more}</object>" for name in names
    )
    text = f'<?xml version="1.0" encoding="{encoding}"?>'
    text += f"<annotation><filename>{file or stem}</filename>{objects}</annotation>"
    (job.folder / f"Annotations/{stem}.xml").write_text(text, encoding)


def converted(job, annotations="Annotations", *flags):
    """The images, and each one's boxes as a class and corners in 80ths."""
    job.run("convert_annoset", *flags, ".", annotations, "db")
    net = layer("AnnotatedData", "", "x boxes", 'data_param { source: "db" batch_size: 1 }')
    images, boxes = blobs_of(job, net, ["x", "boxes"])
    return images, [
        [[row[1], *numpy.round(80 * row[3:7])] for row in each[0] if row[0] >= 0] for each in boxes
    ]


def test_a_background_box_is_dropped_and_a_turned_one_is_turned(job):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    annotate(job, "a", ["background", "boat"], more=turn)
    assert converted(job)[1] == [[[1, 35, 10, 45, 70]]]


@pytest.mark.parametrize("encoding", ["GB2312", "Shift_JIS", "UTF-16"])
def test_xml_is_read_in_the_encoding_that_it_declares(job, encoding):
    annotate(job, "a", ["山羊"], encoding=encoding)
    converted(job)
    assert (job.folder / "db/labels.txt").read_text() == "background\n山羊\n"


def test_ids_may_have_blanks_and_two_images_one_stem(job):
    annotate(job, "fox (1)", ["fox"])
    annotate(job, "IMG 7", ["fox"], file="IMG 7.png")
    Image.new("RGB", (80, 80), "blue").save(job.folder / "JPEGImages/IMG 7.png")
    (job.folder / "ids.txt").write_text("fox (1)\nIMG 7\n")
    assert converted(job, "ids.txt")[0][:, :, 0, 0].argmax(1).tolist() == [2, 0]


@pytest.mark.parametrize("kind", ["xml", "json", "txt"])
def test_the_ssd_forks_flags_and_formats(job, kind):
    annotate(job, "a", ["2"])
    boxes = {
        "image": {"height": 80, "width": 80},
        "annotation": [{"category_id": 2, "bbox": [10, 35, 60, 10]}],
    }
    (job.folder / "Annotations/a.json").write_text(json.dumps(boxes))
    (job.folder / "Annotations/a.txt").write_text("1 10 35 70 45\n")
    (job.folder / "list.txt").write_text(f"JPEGImages/a.jpg Annotations/a.{kind}\n")
    (job.folder / "map.txt").write_text(
        'item { name: "none" label: 0 } item { name: "2" label: 1 } item { name: "6" label: 3 }'
    )
    sizes = {"xml": "--resize_height=20 --resize_width=40", "json": "--max_dim=40", "txt": "--min_dim=160"}
    flags = f"--anno_type=detection --label_type={kind} --label_map_file=map.txt --check_label=True "
    flags += f"--shuffle=False --check_size=False --encode_type= --encoded=False --gray=False {sizes[kind]}"
    images, found = converted(job, "list.txt", *flags.split())
    assert found == [[[1, 10, 35, 70, 45]]]
    assert images.shape[2:] == {"xml": (20, 40), "json": (40, 40), "txt": (160, 160)}[kind]


def test_a_class_whose_link_leads_nowhere_is_not_passed_over(job):
    write_classes(job, "photos", ["ant", "bee"])
    (job.folder / "photos/cat").symlink_to("unmounted/cat")
    assert "cat is a broken link" in refusal(job, *CONVERT)


def test_labels_tell_classes_from_the_parts_of_a_split(job):
    write_classes(job, "photos", ["train", "val_imgs", "unlabeled"])
    assert "which are not classes" in refusal(job, *CONVERT)
    (job.folder / "names.txt").write_text("train\nval_imgs\nunlabeled\n")
    job.run(*CONVERT, "--labels=names.txt")


def test_a_file_that_a_list_repeats_stays_on_one_side_of_a_split(job):
    write_classes(job, "photos", ["ant"])
    (job.folder / "list.txt").write_text("".join(f"ant/{i % 4}.png 0\n" for i in range(20)))
    job.run("convert_imageset", "--val_fraction=0.5", "photos", "list.txt", "db")
    kept, taken = ({key[9:] for key in job.records(name)} for name in ("db", "db_val"))
    assert (len(kept), len(taken), kept & taken) == (2, 2, set())


def test_an_earlier_split_is_known_after_its_folders_are_renamed(job):
    write_classes(job, "photos", ["ant"])
    job.run(*CONVERT, "--val_fraction=0.5")
    (job.folder / "photos/ant").rename(job.folder / "photos/emmet")
    assert "is from an earlier split" in job.error(*CONVERT, "--overwrite")


def test_a_deep_mask_is_known_beside_its_void(job):
    (job.folder / "photos/masks").mkdir(parents=True)
    Image.fromarray(numpy.array([[0, 1, 2] + [65535] * 9], "u2")).save(job.folder / "photos/masks/0.png")
    assert "would be lost when the upper 8 bits" in refusal(job, *CONVERT, "--gray")


@pytest.mark.parametrize(
    ("word", "complaint"), [("NaN", "a class"), ("\uff43\uff41\uff54", "almost the same")]
)
def test_a_slip_in_a_label_is_no_class(job, word, complaint):
    write_classes(job, "photos", ["cat"])
    (job.folder / "list.txt").write_text(f"cat/0.png,cat\ncat/1.png,cat\ncat/2.png,{word}\n")
    assert complaint in refusal(job, "convert_imageset", "photos", "list.txt", "db")


def test_a_column_of_splits_is_no_part_of_the_labels(job):
    write_classes(job, "photos", ["cat"])
    (job.folder / "list.txt").write_text("cat/0.png cat train\ncat/1.png cat val\ncat/2.png dog train\n")
    assert "ends in the name of a split" in refusal(job, "convert_imageset", "photos", "list.txt", "db")
    (job.folder / "list.txt").write_text("cat/0.png bullet train\ncat/1.png school bus\n")
    job.run("convert_imageset", "photos", "list.txt", "db")
    assert (job.folder / "db/labels.txt").read_text() == "bullet train\nschool bus\n"


def test_each_id_and_each_box_of_a_voc_set_counts(job):
    (job.folder / "voc/Annotations").mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    for name, stated, ending in (("image", "gone.png", "bmp"), ("b", "C:\\pics\\b.png", "png")):
        Image.new("RGB", (8, 8)).save(job.folder / f"voc/{name}.{ending}")
        objects = f"<object><name>cat</name>{box * 2}</object>"
        xml = f"<annotation><filename>{stated}</filename>{objects}</annotation>"
        (job.folder / f"voc/Annotations/{name}.xml").write_text(xml)
    Image.new("RGB", (8, 8)).save(job.folder / "voc/b.jpg")
    (job.folder / "ids.txt").write_text("image\nb\n")
    job.run("convert_annoset", "voc", "ids.txt", "db")
    with lmdb.open(str(job.folder / "db"), readonly=True) as database, database.begin() as reading:
        found = {key[9:]: job.caffe.AnnotatedDatum.FromString(value) for key, value in reading.cursor()}
    assert {key: len(each.annotation_group[0].annotation) for key, each in found.items()} == {
        b"image.bmp": 2,
        b"b.png": 2,
    }


def test_classes_that_could_be_misnumbered_are_refused(job):
    write_coco(job, [(8, 8)], [], [{"id": 1, "name": "cat"}, {"id": 1, "name": "dog"}])
    assert "an earlier category has the same id" in refusal(
        job, "convert_annoset", "images", "set.json", "db"
    )
    (job.folder / "images/0.txt").write_text("1 1 1 5 5\n")
    (job.folder / "list.txt").write_text("0.png 0.txt\n")
    (job.folder / "names.txt").write_text("cat\ndog\n")
    words = ("convert_annoset", "--labels=names.txt", "images", "list.txt", "db")
    assert "class 0 is the background, but is called" in refusal(job, *words)


@pytest.mark.parametrize("most", [2, 20, 255])
def test_a_pgm_mask_keeps_its_classes(job, most):
    (job.folder / "photos/masks").mkdir(parents=True)
    (job.folder / "photos/masks/0.pgm").write_bytes(b"P5\n# 3 classes\n3 1\n%d\n\0\1\2" % most)
    job.run(*CONVERT, "--gray")
    assert [record.data for record in job.records("db").values()] == [b"\0\1\2"]
