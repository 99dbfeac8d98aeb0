#!/usr/bin/python3
"""Times the commands around training on a small and a large input, each beside work that it cannot avoid.

It needs Debian's python3-pil and mate-backgrounds.
"""

import argparse
import json
import random
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import photos
from PIL import Image
from processes import ROOT, run, seconds_of

BATCH = 16
JOINTS = ["nose", *(f"{side}_{number}" for number in range(8) for side in ("left", "right"))]


def write_annotations(images: Path, to: Path) -> None:
    """In COCO's format, with one person in each image."""
    draws = random.Random(0)
    files, people = [], []
    for number, path in enumerate(sorted(images.glob("*/*"))):
        width, height = Image.open(path).size
        files.append(
            {"id": number, "file_name": str(path.relative_to(images)), "width": width, "height": height}
        )
        x, y, across, down = (draws.randrange(20, 150) for _ in range(4))
        joints = [(x + draws.randrange(across), y + draws.randrange(down), 2) for _ in JOINTS]
        person = {"id": number, "image_id": number, "category_id": 1, "bbox": [x, y, across, down]}
        people.append(person | {"area": across * down, "keypoints": [n for joint in joints for n in joint]})
    category = {"id": 1, "name": "person", "keypoints": JOINTS}
    to.write_text(json.dumps({"images": files, "annotations": people, "categories": [category]}))


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path, count: int) -> None:
        self.options, self.folder, self.count = options, folder, count
        self.images = folder / "images"
        photos.write_photos(self.images, count)
        write_annotations(self.images, folder / "people.json")

    def compare(self, task: str, ours: Callable[[], float], floor: str, least: Callable[[], float]) -> None:
        pairs = [(ours(), least()) for _ in range(self.options.rounds)]
        own, other = (median(seconds) for seconds in zip(*pairs, strict=True))
        print(f"| {task} | {own:.3f} | {floor} | {other:.3f} |", flush=True)

    def learner(self, *words: object) -> list[object]:
        return [self.options.bin / "learner", *words]

    def convert(self, tool: str, name: str, *words: object) -> float:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return seconds_of(self.options.bin / tool, *words, self.folder / name)

    def net(self, model: str, database: str) -> str:
        text = (ROOT / "models" / model / "train_val.prototxt").read_text()
        path = self.folder / f"{model}.prototxt"
        path.write_text(re.sub(r'source: "[^"]*"', f'source: "{self.folder / database}"', text))
        return f"--model={path}"

    def train(self, model: str, settings: str) -> float:
        solver = self.folder / "solver.prototxt"
        files = f'net: "{self.folder / model}.prototxt" snapshot_prefix: "{self.folder / model}"'
        solver.write_text(f'{files} base_lr: 0 lr_policy: "fixed" solver_mode: CPU {settings}')
        return seconds_of(
            *self.learner("train", f"--solver={solver}", f"--batch_size={BATCH}", "--overwrite")
        )

    def timed(self, images: int, *flags: str) -> float:
        """The seconds for so many images, at the speed that `learner time` finds."""
        log = run(self.learner("time", "--device=cpu", f"--batch_size={BATCH}", *flags)).stderr
        return images / float(re.findall(r"Throughput: (\S+)", log)[-1])

    def time_annotations(self) -> None:
        people = self.folder / "people.json"
        plain = partial(self.convert, "convert_imageset", "encoded", "--encoded", self.images)
        kinds: dict[str, list[str]] = {"boxes": ["--anno_type=detection"], "joints": []}
        for name, flags in kinds.items():
            convert = partial(self.convert, "convert_annoset", name, *flags, self.images, people)
            self.compare(
                f"`convert_annoset`, {self.count} images with {name}", convert, "`convert_imageset`", plain
            )
        load = partial(self.timed, self.count, "--data_only", f"--iterations={self.count // BATCH}")
        for model, database in (("ssd_mobilenet", "boxes"), ("hrnet", "joints")):
            ours, crops = (
                partial(load, self.net(*net)) for net in ((model, database), ("resnet50", "encoded"))
            )
            self.compare(f"loading them for `{model}`", ours, "loading them for `resnet50`", crops)

    def time_classifier(self, model: str, database: str) -> None:
        net = self.net(model, database)
        weights = self.folder / f"{model}_iter_1.caffemodel"
        start = partial(self.train, model, "max_iter: 1 snapshot_after_train: false")
        self.compare(
            f"`{model}`: start and one step",
            start,
            "a step",
            partial(self.timed, BATCH, net, "--iterations=3"),
        )
        self.train(model, "max_iter: 1")
        flags = (net, f"--weights={weights}")
        forward = partial(self.timed, self.count, *flags, "--phase=TEST", "--iterations=5")
        for command, words in (("test", ()), ("predict", (f"--images={self.images}",))):
            line = self.learner(command, *flags, "--device=cpu", f"--batch_size={BATCH}", *words)
            task = f"`{model}`: `{command}`, {self.count} images"
            self.compare(task, partial(seconds_of, *line), "the forward passes", forward)
        export = self.learner("export", *flags, f"--output={self.folder / 'net.onnx'}")
        copy = partial(seconds_of, "dd", f"if={weights}", f"of={self.folder / 'copy'}", "bs=1M", "conv=fsync")
        self.compare(f"`{model}`: `export`", partial(seconds_of, *export), "copying the weights", copy)

    def time_report(self, steps: int) -> None:
        self.net("lenet", "small")
        self.train("lenet", f"max_iter: {steps} display: 1")
        report = self.learner("report", self.folder / "lenet_run", f"--output={self.folder / 'report.html'}")
        start = partial(seconds_of, *self.learner("--version"))
        self.compare(
            f"`report`, {steps} logged steps", partial(seconds_of, *report), "starting the program", start
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    options = parser.parse_args()
    print("| command | seconds | beside | its seconds |\n|---|---|---|---|")
    for count, model, database in ((64, "lenet", "small"), (1024, "resnet50", "encoded")):
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(options, Path(folder), count)
            bench.time_annotations()
            bench.convert(
                "convert_imageset", "small", "--gray", "--resize_height=28", "--resize_width=28", bench.images
            )
            bench.time_classifier(model, database)
            bench.time_report(20 * count)


if __name__ == "__main__":
    main()
