#!/usr/bin/env python3
"""Runs a zoo of published Caffe files, unedited, and compares what they give with its INDEX.tsv.

tools/check_zoo.py ZOO [--only TEXT] [-- FLAGS FOR learner]
"""

import argparse
import csv
import json
import math
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

Row = dict[str, str]

LEARNER = Path(__file__).resolve().parent.parent / "build/bin/learner"
REFUSED = {"VideoData", "ScaleTanH", "PairwiseLoss"}
DATA_LAYER = re.compile(r'type:\s*("(Data|ImageData|HDF5Data|AnnotatedData)"|DATA)')
MISSING_DATA = re.compile(r"the (database|mean file|list).* (cannot be found|does not exist)")
NET_FIELD = re.compile(r'^(?P<field>net|train_net):\s*"(\./)?(?P<path>[^"]*)"', re.MULTILINE)
MADE_UP_NET = """
layer { name: "data" type: "DummyData" top: "x" top: "target"
  dummy_data_param { shape { dim: [2, 3] } data_filler { type: "gaussian" } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "target" top: "loss" }
"""
# The zoo has no Python code, so this takes the place of py-faster-rcnn's.
PROPOSAL_LAYER = """
import caffe
class ProposalLayer(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(2, 5)
    def forward(self, bottom, top):
        top[0].data[...] = [[0, 0, 0, 99, 99], [0, 20, 30, 200, 60]]
"""
# How the zoo's own images were prepared for its expected outputs.
PREPROCESSING = ("--mean_value", "127.5", "--scale", 1 / 128)


class MismatchError(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise MismatchError(f"{what} is {found}, and should be {wanted}")


def refused_layers(row: Row) -> set[str]:
    return REFUSED.intersection(row["beyond_bvlc"].split(","))


@dataclass
class Zoo:
    folder: Path
    scratch: Path
    flags: list[str]

    def rows(self) -> list[Row]:
        with (self.folder / "INDEX.tsv").open(newline="") as index:
            return list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))

    def outcome(
        self, *words: object, status: int = 0, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (LEARNER, *words, *self.flags)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
        if done.returncode != status:
            raise MismatchError(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr[-1000:]}")
        return done

    def run(self, *words: object, status: int = 0, cwd: Path | None = None) -> str:
        """Gives the output of a run that succeeds, and the log of one that fails."""
        done = self.outcome(*words, status=status, cwd=cwd)
        return done.stderr if status else done.stdout

    def check_net(self, row: Row) -> None:
        file = self.folder / row["file"]
        if refused := refused_layers(row):
            message = self.run("plan", "--model", file, status=1)
            expect("what the refusal leaves out", [name for name in refused if name not in message], [])
            return
        text = file.read_text()
        if "ProposalLayer" in text:
            (self.scratch / "rpn").mkdir(exist_ok=True)
            (self.scratch / "rpn/proposal_layer.py").write_text(PROPOSAL_LAYER)
            self.run("time", "--iterations", 1, "--model", file, "--phase", "TEST", cwd=self.scratch)
            return
        has_data = DATA_LAYER.search(text) is not None
        net: list[object] = ["--model", file, *(["--input_shape", row["input"]] if has_data else [])]
        keeps_batch = '"Reshape"' in text and '"LSTM"' in text  # Its Reshape layers spell the batch out.
        test = ["--phase", "TEST", *(["--stage", "test-on-test"] if "test-on-test" in text else [])]
        if '"MultiBoxLoss"' in text:
            test = []  # That net has data only for training.
        plan = json.loads(
            self.run("plan", "--json", *net, *test, *([] if keeps_batch else ["--batch_size", 1]))
        )
        if row["parameters"] != "-":
            expect("the count of parameters", plan["parameters"], int(row["parameters"]))
            name, shape = row["output"].rsplit(":", 1)
            expect(f"the shape of {name}", "x".join(map(str, plan["blobs"][name])) or "scalar", shape)
        small = [] if keeps_batch else ["--batch_size", 2]
        is_trained = has_data and "DetectionEvaluate" not in text
        self.run("time", "--iterations", 1, *net, *small, *([] if is_trained else test))

    def check_detector(self, row: Row) -> None:
        """The zoo has no data, so two images stand under the names that its nets give."""
        file = self.folder / row["file"]
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for net in (self.folder / row["file"].removesuffix(row["path_in_repo"])).glob("voc/*_t*.prototxt"):
            (folder / net.name).symlink_to(net)
        (folder / "labelmap.prototxt").write_text(
            "item { name: 'none' label: 0 } item { name: 'a' label: 1 }"
        )
        box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>12</xmax><ymax>9</ymax></bndbox>"
        for i in range(2):
            (folder / f"{i}.ppm").write_bytes(b"P6 16 16 255\n" + random.Random(i).randbytes(16 * 16 * 3))
            content = f"<filename>{i}.ppm</filename><object><name>a</name>{box}</object>"
            (folder / f"{i}.xml").write_text(f"<annotation>{content}</annotation>")
        for name in ("trainval_lmdb", "test_lmdb"):
            command = [str(LEARNER.with_name("convert_annoset")), ".", ".", name]
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
        short = ("--batch_size", 2, "--set", "max_iter: 1 display: 1 test_iter: 1 test_interval: 1")
        log = self.outcome("--device", "cpu", "--solver", file, *short, cwd=folder).stderr
        if not re.search(r"mbox_loss = \d.*detection_eval = \d", log, re.DOTALL):
            raise MismatchError(f"the log has no loss or no mAP:\n{log[-1000:]}")

    def check_solver(self, row: Row) -> None:
        """The zoo has no data, so only that may stop a solver. On a made-up net it must train."""
        file = self.folder / row["file"]
        if "eval_type" in row["beyond_bvlc"]:
            return self.check_detector(row)
        root = row["file"].removesuffix(row["path_in_repo"])
        solver = ("--device", "cpu", "--solver", file, "--set")
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        prefix = f"snapshot_prefix: '{folder}/run'"
        log = self.run(*solver, prefix, status=1, cwd=self.folder / root)
        message = log[log.find("error: ") :]
        named = NET_FIELD.search(file.read_text())
        nets = [net for net in self.rows() if named and net["file"] == root + named["path"]]
        if refused := {name for net in nets for name in refused_layers(net)}:
            expect("what the refusal leaves out", [name for name in refused if name not in message], [])
        elif not MISSING_DATA.search(message):
            raise MismatchError(message)
        if named:
            (folder / "net.prototxt").write_text(MADE_UP_NET)
            short = f"{prefix} {named['field']}: '{folder}/net.prototxt' max_iter: 2"
            self.run(*solver, f"{short} snapshot_after_train: true", cwd=self.folder / root)
            expect("the last snapshots", len(list(folder.glob("run_iter_2.caffemodel*"))), 1)

    def check_outputs(self, file: Path) -> None:
        case = json.loads(file.read_text())
        images = self.scratch / "images.txt"
        images.write_text("".join(f"{self.folder / name}\n" for name in case["images"]))
        files = ("--model", self.folder / case["net"], "--weights", self.folder / case["weights"])
        for name, output in case["outputs"].items():
            table = self.run("predict", *files, "--images", images, "--blob", name, *PREPROCESSING)
            _, (_, *values) = csv.reader(table.splitlines())
            expect(f"the size of {name}", len(values), math.prod(output["shape"]))
            for found, wanted in zip(map(float, values), output["values"], strict=True):
                if not math.isclose(found, wanted, rel_tol=1e-4, abs_tol=1e-5):
                    raise MismatchError(f"{name} has {found}, where Caffe has {wanted}")

    def checks(self) -> Iterator[tuple[str, Callable[[], None]]]:
        by_role = {"net": self.check_net, "solver": self.check_solver}
        for row in self.rows():
            if row["role"] in by_role:
                yield row["file"], partial(by_role[row["role"]], row)
        for file in sorted(self.folder.glob("expected/*.json")):
            yield f"expected/{file.name}", partial(self.check_outputs, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", default="", help="checks only the files with this in their path")
    parser.add_argument("flags", nargs="*", help="more flags for learner, such as --device cuda")
    options = parser.parse_intermixed_args()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        zoo = Zoo(options.zoo.resolve(), Path(scratch), options.flags)
        checks = [(name, check) for name, check in zoo.checks() if options.only in name]
        for name, check in checks:
            try:
                check()
            except MismatchError as error:
                failures += 1
                print(f"FAILED {name}: {error}", flush=True)
    print(f"{len(checks) - failures} of {len(checks)} files of the zoo pass")
    sys.exit(failures > 0 or not checks)


if __name__ == "__main__":
    main()
