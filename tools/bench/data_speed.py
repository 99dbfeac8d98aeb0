#!/usr/bin/python3
"""Times the data tools against Caffe's and the loader against PyTorch's, in turns, and prints the ratios.

It needs Debian's python3-pil, mate-backgrounds and time, and 8 GB of disk.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import photos
from processes import KEEP_HEAP, run, seconds_of

HERE = Path(__file__).resolve().parent
BIN = HERE.parent.parent / "build" / "bin"
BATCH = 50
RESIZE = ["--resize_height=256", "--resize_width=256"]
RANDOM_AREA = "random_aspect_ratio_param { min_area_ratio: 0.08 aspect_ratio_change: 0.866 }"
DATA_LAYER = """layer {{ name: "data" type: "Data" top: "data" top: "label"
  transform_param {{ crop_size: 224 mirror: true {transform} }}
  data_param {{ source: "{source}" backend: LMDB batch_size: {batch} {order} }} }}
"""
CLASSIFIER = """
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { pool: AVE kernel_size: 32 stride: 32 } }
layer { name: "scores" type: "InnerProduct" bottom: "pool" top: "scores" inner_product_param { num_output: 10 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""  # noqa: E501
SOLVER = """net: "{net}" base_lr: 0.01 lr_policy: "fixed" max_iter: 20 display: 20
snapshot_after_train: false solver_mode: CPU
"""


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.count: int = options.images
        self.images = folder / "images"
        photos.write_photos(self.images, self.count)
        photos.write_list(self.images, folder / "list.txt")
        self.convert(BIN, "raw", *RESIZE)
        self.convert(BIN, "encoded", "--encoded")

    def convert(self, tools: Path, name: str, *flags: str) -> float:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        os.sync()
        words = ["--shuffle", *flags, f"{self.images}/", self.folder / "list.txt", self.folder / name]
        return self.count / seconds_of(tools / "convert_imageset", *words)

    def mean(self, tools: Path) -> float:
        (self.folder / "mean").unlink(missing_ok=True)
        return self.count / seconds_of(
            tools / "compute_image_mean", self.folder / "raw", self.folder / "mean"
        )

    def write_net(self, name: str, transform: str, order: str, rest: str = "") -> Path:
        layer = DATA_LAYER.format(transform=transform, source=self.folder / name, batch=BATCH, order=order)
        (self.folder / "net.prototxt").write_text(layer + rest)
        return self.folder / "net.prototxt"

    def loader_command(self, name: str, count: int) -> list[object]:
        net = self.write_net(name, "" if name == "raw" else RANDOM_AREA, "shuffle: true")
        return [
            BIN / "learner",
            "time",
            "--data_only",
            "--device=cpu",
            f"--model={net}",
            f"--iterations={count // BATCH}",
        ]

    def loader(self, name: str, cold: bool = False) -> float:
        if cold:
            drop_from_cache(self.folder / name / "data.mdb")
        return float(re.findall(r"Throughput: (\S+)", run(self.loader_command(name, self.count)).stderr)[-1])

    def torch_loader(self, kind: str, *cold: str) -> float:
        """With the better of two numbers of workers."""
        cores = len(os.sched_getaffinity(0))
        command = [self.options.python, HERE / "torch_loader.py", self.images, kind]
        return max(float(run([*command, n, *cold], KEEP_HEAP).stdout) for n in (cores, 2 * cores))

    def plain_cold_read(self) -> float:
        path = self.folder / "raw" / "data.mdb"
        drop_from_cache(path)
        return self.count / seconds_of("dd", f"if={path}", "of=/dev/null", "bs=1M")

    def compare(self, task: str, ours: Callable[[], float], peer: str, theirs: Callable[[], float]) -> None:
        pairs = [(ours(), theirs()) for _ in range(self.options.rounds)]
        own, other = (median(speeds) for speeds in zip(*pairs, strict=True))
        print(f"| {task} | {own:.0f} | {peer} | {other:.0f} | {own / other:.2f} |", flush=True)

    def compare_tools(self) -> None:
        caffe = self.options.caffe
        ours, theirs = (partial(self.convert, tools, "timed", *RESIZE) for tools in (BIN, caffe))
        self.compare("`convert_imageset` to 256x256", ours, "Caffe", theirs)
        self.compare("`compute_image_mean`", partial(self.mean, BIN), "Caffe", partial(self.mean, caffe))

    def compare_loaders(self) -> None:
        for kind, peer in (("pil", "DataLoader, PIL"), ("v2", "DataLoader, v2 on bytes")):
            self.compare("loader", partial(self.loader, "encoded"), peer, partial(self.torch_loader, kind))

    def compare_cold_reads(self) -> None:
        ours, theirs = partial(self.loader, "encoded", cold=True), partial(self.torch_loader, "v2", "cold")
        self.compare("loader, cold cache", ours, "DataLoader, v2 on bytes, cold", theirs)
        ours = partial(self.loader, "raw", cold=True)
        self.compare(
            "loader, raw 256x256, cold cache", ours, "`dd` in file order, cold", self.plain_cold_read
        )

    def show_growth(self) -> None:
        def measured(*command: object) -> tuple[float, float]:
            os.sync()
            seconds, kilobytes = run(["/usr/bin/time", "-f", "%e %M", *command]).stderr.split()[-2:]
            return float(seconds), int(kilobytes) / 1024

        print("\n| images | converter, ms an image | converter, MiB | loader, MiB |\n|---|---|---|---|")
        for copies in (1, 10):
            images, count = self.folder / f"times{copies}", copies * self.count
            photos.link_copies(self.images, copies, images)
            shutil.rmtree(self.folder / "grown", ignore_errors=True)
            seconds, converter = measured(BIN / "convert_imageset", *RESIZE, images, self.folder / "grown")
            _, loader = measured(*self.loader_command("grown", count))
            print(f"| {count} | {1e3 * seconds / count:.2f} | {converter:.1f} | {loader:.1f} |", flush=True)

    def last_loss(self, trainer: Path, name: str) -> float:
        """Of a run without randomness: weights of zero, and central crops."""
        net = self.write_net(name, "scale: 0.004 mean_value: 120", "", CLASSIFIER)
        net.write_text(
            net.read_text().replace("mirror: true", "").replace('type: "Data"', 'type: "Data" phase: TEST')
        )
        (self.folder / "solver.prototxt").write_text(SOLVER.format(net=net))
        log = run([trainer, "train", f"--solver={self.folder / 'solver.prototxt'}"]).stderr
        return float(re.findall(r"Iteration 20, loss = (\S+)", log)[0])

    def show_exchange(self) -> None:
        print("\n| database | Caffe's loss after 20 steps | learner's |\n|---|---|---|")
        for maker, tools in (("learner's", BIN), ("Caffe's", self.options.caffe)):
            for form, flags in (("raw", RESIZE), ("encoded", ["--encoded"])):
                self.convert(tools, "exchanged", *flags)
                theirs, ours = (
                    self.last_loss(p, "exchanged") for p in (self.options.caffe / "caffe", BIN / "learner")
                )
                print(f"| {maker}, {form} | {theirs} | {ours} |", flush=True)
                if abs(ours - theirs) > 1e-3:
                    sys.exit("the losses differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", type=Path, help="the folder of Caffe's programs")
    parser.add_argument("--python", help="an interpreter that has PyTorch and torchvision")
    parser.add_argument("--images", type=int, choices=range(BATCH, 1 << 20, BATCH), default=3000, metavar="N")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--folder", help="where to work, on the disk to be measured; by default /tmp")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(options, Path(folder).resolve())
        size = sum(path.stat().st_size for path in bench.images.glob("*/*")) / options.images
        print(f"{options.images} JPEGs of {size / 1000:.0f} KB on average\n")
        print("| task | learner, images/s | peer | its images/s | ratio |\n|---|---|---|---|---|")
        if options.caffe:
            bench.compare_tools()
        if options.python:
            bench.compare_loaders()
            bench.compare_cold_reads()
        bench.show_growth()
        if options.caffe:
            bench.show_exchange()


if __name__ == "__main__":
    main()
