"""Lists of images as people save them."""

import unicodedata

import pytest
from PIL import Image

NAMES = ["cat/a b.png", "cat/café, too.PNG", "dog/it's.png"]
CLEAN = "cat/a b.png 0\ncat/café, too.PNG 0\ndog/it's.png 1\n"


@pytest.fixture
def listed(job):
    for shade, name in enumerate(NAMES):
        (job.folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(job.folder / "images" / name, "PNG")
    return job


def convert(job, text, *flags, name="db", root="images"):
    (job.folder / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    job.run("convert_imageset", *flags, root, "list.txt", name)
    return job.records(name)


def rows(form, labels=(0, 0, 1), spell=str):
    return "".join(form.format(spell(name), label) for name, label in zip(NAMES, labels, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        rows("{}\t{} \r\n\r\n").encode("utf-8-sig"),
        rows("{}  {}\r\n").encode("utf-16"),
        rows("{} {}\r"),
        rows("{};{};;\r\n"),
        "file name,label\n" + rows("{}, {}\n"),
        'Pets of 2024\n\n"path","class"\n' + rows('"{}","{}"\n'),
        ",file,size,Label\n" + rows('7,"{}",,{}\n'),
        "kind\tfile\r\n" + rows("{1}\t{0}\r\n"),
        ",0,1\n" + rows('7,"{}",{}\n'),
        "path;label\n" + rows("{};{}\n\ufeffpath;label\n"),
        rows("images/{} {}\n"),
        "id\tbreed\n" + rows("{}\t{}\n", ["cat", "cat", "dog"], spell=lambda name: name.removesuffix(".png")),
        "# by hand\n" + rows("{} {}.0\n"),
        rows("{} {}\n", spell=lambda name: name.replace("/", "\\")),
        rows("/{} {}\n"),
        rows("{} {}\n", spell=lambda name: unicodedata.normalize("NFD", name)),
        rows("{} {}\n", ["cat", "cat", "dog"]),
        "image\tkind\n" + rows("{}\t{}\n", ["a cat", "a cat", "dog, small"]),
    ],
)
def test_a_list_gives_the_database_of_its_clean_form(listed, text):
    clean = convert(listed, CLEAN, name="clean")
    assert [(key[9:], record.label) for key, record in clean.items()] == list(
        zip(NAMES, (0, 0, 1), strict=True)
    )
    assert convert(listed, text, name="new/folder/db/") == clean


def test_absolute_paths_work_inside_the_root_and_outside(listed):
    text = rows(f"{listed.folder}/images/{{}} {{}}\n")
    clean = convert(listed, CLEAN, name="clean")
    assert convert(listed, text) == clean
    for number, root in enumerate(["", "/", "train_db"]):
        assert list(convert(listed, text, name=f"db{number}", root=root).values()) == list(clean.values())


def test_a_missing_absolute_path_is_not_replaced_by_its_namesake(listed):
    (listed.folder / "other/dog").mkdir(parents=True)
    Image.new("L", (2, 2), 9).save(listed.folder / "other/dog/it's.png")
    records = convert(listed, rows(f"{listed.folder}/other/{{}} {{}}\n"), "--skip_broken")
    assert [record.data[0] for record in records.values()] == [9]


def test_words_are_numbered_as_another_database_has_them(listed):
    convert(listed, rows("{} {}\n", ["owl", "ant", "747"]))
    assert (listed.folder / "db/labels.txt").read_text() == "747\nant\nowl\n"
    records = convert(listed, "dog/it's.png owl\n", "--labels=db", name="val")
    assert [record.label for record in records.values()] == [2]
    (listed.folder / "synsets").write_text("n02 owl, barn owl\r\nn01 ant\r\n", "utf-8-sig")
    records = convert(listed, "dog/it's.png n01\n", "--labels=synsets", name="coded")
    assert [record.label for record in records.values()] == [1]


def test_words_that_differ_only_in_spelling_are_refused(listed):
    (listed.folder / "list.txt").write_text(rows("{} {}\n", ["cat", "Cat.", "dog"]))
    assert 'almost the same: "Cat." and "cat"' in listed.error("convert_imageset", "images", "list.txt", "db")


def test_a_list_in_another_encoding_needs_its_name(listed):
    text = rows("{};{};;\r\n").encode("cp1252")
    assert convert(listed, text, "--encoding=windows-1252") == convert(listed, CLEAN, name="clean")
    (listed.folder / "list.txt").write_bytes(text)
    message = listed.error("convert_imageset", "images", "list.txt", "other")
    assert "list.txt is not UTF-8 text in line 2" in message and "--encoding" in message


@pytest.mark.parametrize("folders", ["data/", "C:\\Users\\me\\"])
def test_leading_folders_are_named_and_not_dropped(listed, folders):
    (listed.folder / "list.txt").write_text(rows(folders + "images/{} {}\n"))
    assert f'remove "{folders}"' in listed.error("convert_imageset", "images", "list.txt", "db")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("\n \n", [], "list.txt lists no images"),
        ("path,label\n", [], "list.txt lists no images"),
        ("a.png 1\nb.png\n", [], 'list.txt:2: expected a path and a label, not "b.png"'),
        ("a.png 1\nb.png cat\n", [], "list.txt:2: expected a path and a whole number"),
        ("a.png 0.5\n", [], "list.txt:1: expected a path and a whole number"),
        ("a.png 99999999999\n", [], "list.txt:1: expected a path and a whole number"),
        ("a.png 1 0 1\n", [], "list.txt:1: expected a path and one label"),
        ("a.png 1 cat\n", [], "list.txt:1: expected a path and one label"),
        ("val/dog/it's.png 1\n", [], "none of the 1 listed images"),
        ("a.png,1,train\n", [], "list.txt:1: expected a path and one label"),
        ("a.png dgo\n", ["--labels=names"], 'list.txt:1: the class "dgo" is not in names'),
        ("a.png cat\n", ["--labels=names"], '"cat" appears more than once in names'),
        ("a.png 3\n", ["--labels=names"], "list.txt:1: expected a path and a label below 3"),
        ("a.png 10\nb.png 0\n", ["--labels=numbers"], 'list.txt:2: the class "0" is not in numbers'),
        ("PK\0\0", [], "list.txt is not text"),
    ],
)
def test_a_wrong_list_is_refused_with_its_line(listed, text, flags, message):
    (listed.folder / "list.txt").write_text(text)
    (listed.folder / "names").write_text("cat\ndog\ncat\n")
    (listed.folder / "numbers").write_text("1\n10\n2\n")
    assert message in listed.error("convert_imageset", *flags, "images", "list.txt", "db")
    assert not list(listed.folder.glob("db*"))
