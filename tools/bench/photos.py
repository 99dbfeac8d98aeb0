"""Makes JPEGs like ImageNet's, about 500x375 and 110 KB, from Debian's mate-backgrounds."""

import os
import random
import sys
from pathlib import Path

from PIL import Image, ImageChops

PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
SIZES = [(500, 375)] * 5 + [(375, 500), (500, 333), (500, 400)]
CLASSES = 10
# Wallpapers are smoother than snapshots; this much grain gives the files ImageNet's mean size.
GRAIN = 14


def write_photos(folder: Path, count: int) -> None:
    """One subfolder for each class."""
    sources = [Image.open(path).convert("RGB") for path in sorted(PHOTOGRAPHS.glob("*.jpg"))]
    if not sources:
        sys.exit(f"{PHOTOGRAPHS} has no photographs; install mate-backgrounds")
    draws = random.Random(0)
    for number in range(count):
        source, (width, height) = draws.choice(sources), draws.choice(SIZES)
        zoom = draws.uniform(1, min(source.width / width, source.height / height))
        left = draws.uniform(0, source.width - width * zoom)
        top = draws.uniform(0, source.height - height * zoom)
        image = source.resize((width, height), box=(left, top, left + width * zoom, top + height * zoom))
        grain = Image.frombytes("L", image.size, draws.randbytes(width * height))
        image = ImageChops.add(image, grain.point(lambda value: value * GRAIN // 256).convert("RGB"))
        path = folder / f"class{number % CLASSES}" / f"{number:06}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, "JPEG", quality=96, subsampling="4:2:0" if draws.random() < 0.25 else "4:4:4")


def link_copies(folder: Path, copies: int, to: Path) -> None:
    """The same files under many names."""
    for path in folder.glob("*/*"):
        (to / path.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            os.link(path, to / path.parent.name / f"{copy}_{path.name}")


def write_list(folder: Path, to: Path) -> None:
    names = sorted(path.relative_to(folder) for path in folder.glob("*/*"))
    to.write_text("".join(f"{name} {name.parent.name.removeprefix('class')}\n" for name in names))
