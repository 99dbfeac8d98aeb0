"""Image files of every kind, against what Pillow reads in them."""

import io
import random
import struct
import zlib

import pytest
from PIL import Image, ImageOps, PngImagePlugin

SCENE = Image.frombytes("RGB", (3, 2), random.Random(1).randbytes(18)).resize((48, 32), Image.BILINEAR)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def planes(image):
    return b"".join(band.tobytes() for band in reversed(image.convert("RGB").split()))


def convert(job, files, *flags):
    """Each file's record, or None; and the log."""
    (job.folder / "images/a").mkdir(parents=True)
    for number, file in enumerate(files):
        (job.folder / f"images/a/{number:03}.JPEG").write_bytes(file)
    log = job.run("convert_imageset", *flags, "images", "db").stderr
    records = {int(key[11:14]): record for key, record in job.records("db").items()}
    return [records.get(number) for number in range(len(files))], log


def test_every_format_and_kind_of_pixel_is_read_whatever_the_file_is_called(job):
    kinds = {
        "JPEG": ["RGB", "L", "CMYK"],
        "PNG": ["RGB", "L", "P", "RGBA", "LA", "1"],
        "BMP": ["RGB", "L", "P", "RGBA", "1"],
        "TIFF": ["RGB", "L", "P", "RGBA", "CMYK", "1"],
        "WEBP": ["RGB", "RGBA"],
        "PPM": ["RGB", "L", "1"],
        "GIF": ["P"],
    }
    files = {(kind, mode): saved(SCENE.convert(mode), kind) for kind in kinds for mode in kinds[kind]}
    files["progressive"] = saved(SCENE, "JPEG", progressive=True)
    files["interlaced pages"] = saved(SCENE, "GIF", save_all=True, append_images=[ImageOps.flip(SCENE)])
    files["pages"] = saved(
        SCENE, "TIFF", compression="tiff_lzw", save_all=True, append_images=[ImageOps.flip(SCENE)]
    )
    translucent = SCENE.copy()
    translucent.putalpha(100)
    files |= {(kind, "translucent"): saved(translucent, kind) for kind in ("PNG", "TIFF", "WEBP")}
    for (name, file), record in zip(files.items(), convert(job, files.values())[0], strict=True):
        assert list(record.data) == pytest.approx(list(planes(Image.open(io.BytesIO(file)))), abs=1), name


def test_sixteen_bits_become_their_upper_eight_whatever_the_gamma(job):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    deep = Image.new("I;16", (3, 2), 20 << 8 | 200)
    files = [
        saved(deep, "PNG", pnginfo=chunks),
        saved(Image.new("L", (3, 2), 20), "PNG", pnginfo=chunks),
        saved(deep, "TIFF"),
        b"P5 3 2 65535\n" + bytes([20, 200] * 6),
    ]
    assert [record.data for record in convert(job, files)[0]] == [bytes([20] * 18)] * 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied(job, kind):
    files, upright = [], []
    for tag in range(1, 9):
        tagged = Image.open(io.BytesIO(saved(SCENE, kind))).convert("RGB") if kind != "TIFF" else SCENE.copy()
        exif = Image.Exif()
        exif[0x112] = tag
        files.append(saved(SCENE, kind, exif=exif))
        tagged.info["exif"] = exif.tobytes()
        upright.append(ImageOps.exif_transpose(tagged))
    records = convert(job, files)[0]
    assert [(r.width, r.height) for r in records] == [(48, 32)] * 4 + [(32, 48)] * 4
    assert [record.data for record in records] == [planes(image) for image in upright]


@pytest.mark.parametrize("flags", [[], ["--encoded"]])
def test_damaged_files_are_skipped_counted_and_listed(job, flags):
    noise = Image.frombytes("RGB", (64, 64), random.Random(1).randbytes(64 * 64 * 3))
    whole = [saved(noise, kind) for kind in ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")]
    whole.append(saved(noise, "JPEG", progressive=True))
    files = [whole[-1][:-2], b"", b"<html>Not found</html>", *(file[: len(file) * 2 // 3] for file in whole)]
    records, log = convert(job, files, "--skip_broken", *flags)
    assert [record is not None for record in records] == [True] + [False] * 10
    assert "Skipped 10 of 11 images; db/skipped.txt lists them" in log
    listed = sorted((job.folder / "db/skipped.txt").read_text().splitlines())
    assert len(listed) == 10
    assert listed[0] == "images/a/001.JPEG: it is empty"
    assert listed[2] == "images/a/003.JPEG: its JPEG data cannot be decoded: it is truncated"


def test_an_image_past_the_limit_is_refused_from_its_header(job):
    jpeg, png, bmp = (bytearray(saved(SCENE, kind)) for kind in ("JPEG", "PNG", "BMP"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    struct.pack_into(">II", png, 16, 60000, 60000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into("<II", bmp, 18, 30000, 30000)
    records, log = convert(
        job, [saved(SCENE, "PNG"), jpeg, png, b"P6 60000 60000 255\n123", bmp], "--skip_broken"
    )
    assert records[1:] == [None] * 4
    assert log.count("60000x60000 pixels exceeds the limit of 536870912") == 3


def test_encoded_records_keep_their_bytes_unless_they_are_resized(job):
    files = [saved(SCENE.convert("L"), "JPEG"), saved(SCENE, "PNG"), saved(SCENE, "BMP")]
    assert [record.data for record in convert(job, files, "--encoded")[0]] == files
    job.run("convert_imageset", "--encoded", "--resize_shorter=16", "--noshuffle", "images", "small")
    images = [Image.open(io.BytesIO(record.data)) for record in job.records("small").values()]
    assert [(image.format, image.size) for image in images] == [(f, (24, 16)) for f in ("JPEG", "PNG", "PNG")]
    assert list(images[1].tobytes()) == pytest.approx(list(SCENE.reduce(2).tobytes()), abs=1)
    assert "resize_shorter: 16\ninterpolation: AREA" in (job.folder / "small/info.prototxt").read_text()
