"""Finds Fashion-MNIST's items, which are pasted into scenes and annotated in Pascal VOC's XML."""

import gzip
import random
from pathlib import Path

from PIL import Image, ImageChops

from demos.run import Run

ITEMS = Path("/usr/share/datasets/fashion-mnist")
NAMES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
SIDE = 96
TARGET = 0.7
Corners = tuple[int, int, int, int]


def collide(a: Corners, b: Corners) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def write_scenes(folder: Path, part: str, count: int) -> None:
    """`part` is Fashion-MNIST's own, so no tested item is trained on."""
    pixels = gzip.decompress((ITEMS / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((ITEMS / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    draw = random.Random(part)
    folder.mkdir()
    for number in range(count):
        clouds = Image.frombytes("L", (6, 6), bytes(draw.randrange(40) for _ in range(36)))
        scene, objects = clouds.resize((SIDE, SIDE), Image.Resampling.BICUBIC), ""
        taken: list[Corners] = []
        for _ in range(6):
            chosen, side = draw.randrange(len(labels)), draw.randint(26, 40)
            item = Image.frombytes("L", (28, 28), pixels[784 * chosen : 784 * (chosen + 1)])
            item = item.resize((side, side), Image.Resampling.BILINEAR)
            item = item.crop(item.point(lambda value: value > 24).getbbox())
            x, y = draw.randint(0, SIDE - item.width), draw.randint(0, SIDE - item.height)
            box = (x, y, x + item.width, y + item.height)
            if any(collide(box, other) for other in taken):
                continue
            taken.append(box)
            scene.paste(ImageChops.lighter(item, scene.crop(box)), box)
            corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
            objects += f"<object><name>{NAMES[labels[chosen]]}</name><bndbox>{corners}</bndbox></object>"
        scene.save(folder / f"{number}.jpg", quality=92)
        (folder / f"{number}.xml").write_text(f"<annotation>{objects}</annotation>\n")


def demonstrate(run: Run) -> bool:
    run.say("Pasting real Fashion-MNIST items into generated scenes")
    for name, part, count in (("train", "train", 8000), ("test", "t10k", 500)):
        write_scenes(run.folder / name, part, count)
        run.program("convert_annoset", "--gray", name, name, f"{name}_lmdb")
    solver = 'type: "AdamW" base_lr: 0.006 momentum: 0.9 weight_decay: 0.02 rampup_interval: 100'
    found = run.train("ssd_mobilenet", 4000, solver)["mAP"]
    run.program("learner", "predict", *run.files, "--images=test", "--output=boxes.csv", "--draw=drawn")
    run.say(f"mAP at IoU 0.5 on 500 held-out scenes: {found:.3f}; the target is at least {TARGET}")
    return found >= TARGET
