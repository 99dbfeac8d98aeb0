"""The programs, run as users run them, on files that other libraries wrote."""

import contextlib
import importlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import lmdb
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LEARNER_BUILD_DIR", ROOT / "build"))

SKIPPED_STATUS = 77

TRAIN = ("learner", "--solver=solver.prototxt")
ENDLESS = ("--set", "max_iter: 2000000000 display: 0 test_interval: 0")
LONG = "--set=max_iter: 2000000000 display: 20 test_interval: 0"

NET = """name: "Small"
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { crop_size: 6 mirror: true scale: 0.01 mean_value: 128 }
  data_param { source: "train_db" backend: LMDB batch_size: 12 } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
  transform_param { crop_size: 6 scale: 0.01 mean_value: 128 }
  data_param { source: "test_db" backend: LMDB batch_size: 4 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "scores" type: "InnerProduct" bottom: "conv" top: "scores"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy"
  include { phase: TEST } }
"""

SOLVER = """net: "net.prototxt"
base_lr: 0.02 momentum: 0.9 weight_decay: 0.001
lr_policy: "step" stepsize: 4 gamma: 0.5
max_iter: 6 display: 2 test_iter: 3 test_interval: 3
random_seed: 1
snapshot_prefix: "out/small"
solver_mode: CPU
"""


@pytest.fixture(scope="session")
def caffe(tmp_path_factory):
    """The schema, as a Python module."""
    folder = tmp_path_factory.mktemp("schema")
    command = ["protoc", f"--python_out={folder}", "caffe.proto", "learner.proto"]
    subprocess.run(command, cwd=ROOT / "proto", check=True)
    sys.path.insert(0, str(folder))
    return importlib.import_module("caffe_pb2")


@pytest.fixture(scope="session")
def readers():
    """Runs a script in a Python with TensorBoard, ONNX Runtime and pycocotools, and gives its JSON."""
    python = ROOT / "build/readers/bin/python"
    if not python.exists():
        pytest.skip("build/readers is missing; tools/test makes it")

    def run(script, *words):
        done = subprocess.run([python, "-c", script, *map(str, words)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def real_caffe():
    program = ROOT / "build/caffe/bin/caffe"
    if not program.exists():
        pytest.skip("there is no real Caffe in build/caffe; tools/test installs it if micromamba is present")
    return program


def pytest_sessionfinish(session, exitstatus):
    """With this status, ctest does not show a file as passed when some of its tests did not run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == 0 and reporter.stats.get("skipped"):
        session.exitstatus = SKIPPED_STATUS


def skip_with_sanitizers(reason="a library with sanitizers cannot be preloaded into mpirun"):
    if "-fsanitize" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip(reason)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Running(subprocess.Popen):
    log = ""

    def read_until(self, text):
        for line in self.stderr:
            self.log += line
            if text in line:
                return line
        pytest.fail(f"the log ended without {text!r}:\n{self.log}")

    def finish(self, status=0):
        self.log += self.stderr.read()
        assert self.wait(30) == status, self.log
        return self.log


class Job:
    """A folder with a net, a solver and their databases."""

    root = ROOT
    build = BUILD

    def __init__(self, folder, caffe):
        self.folder, self.caffe = folder, caffe
        self.write_images("train_db", [i % 5 for i in range(50)])
        self.write_images("test_db", [i % 5 for i in range(23)])
        (folder / "net.prototxt").write_text(NET)
        (folder / "solver.prototxt").write_text(SOLVER)

    def write_records(self, name, values):
        with (
            lmdb.open(str(self.folder / name), map_size=1 << 40) as database,
            database.begin(write=True) as writer,
        ):
            for i, value in values.items():
                writer.put(b"%08d" % i, value)

    def write_images(self, name, labels):
        records = {i: self.datum(label, seed=i) for i, label in enumerate(labels)}
        self.write_records(name, records)

    def datum(self, label, seed=0, side=8):
        data = random.Random(seed).randbytes(3 * side * side)
        return self.caffe.Datum(
            channels=3, height=side, width=side, label=label, data=data
        ).SerializeToString()

    def records(self, name):
        with (
            lmdb.open(str(self.folder / name), readonly=True, lock=False) as database,
            database.begin() as reader,
        ):
            return {key.decode(): self.caffe.Datum.FromString(value) for key, value in reader.cursor()}

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    @staticmethod
    def command(program, *words, ranks=1):
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks > 1 else []
        return [*launcher, str(BUILD / "bin" / program), *map(str, words)]

    def attempt(self, program, *words, ranks=1, on=None, **options):
        """`on` is some hosts, and the name of each rank's."""
        command = self.command(program, *words, ranks=ranks)
        return subprocess.run(
            on[0].mpirun(on[1], command) if on else command,
            **{"cwd": self.folder, "capture_output": True, "text": True, "timeout": 60, **options},
        )

    def run(self, program, *words, status=0, **options):
        done = self.attempt(program, *words, **options)
        assert done.returncode == status, done.stderr
        return done

    def train(self, *words, **options):
        return self.run("learner", "--solver", "solver.prototxt", *words, **options).stderr

    @contextlib.contextmanager
    def start(self, command, **options):
        """Gives the job once it trains."""
        options = {"cwd": self.folder, "stderr": subprocess.PIPE, "text": True, **options}
        with Running(command, **options) as running:
            # A job that hangs would otherwise block the test's reads for ever.
            deadline = threading.Timer(90, self.kill_all)
            deadline.start()
            try:
                if running.stderr:
                    running.read_until("Solving")
                yield running
            finally:
                deadline.cancel()
                self.kill_all()

    def processes(self):
        """All that work in the job's folder, by id, with their environments."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (entry / "cwd").readlink() == self.folder:
                    found[int(entry.name)] = (entry / "environ").read_bytes()
        return found

    def kill_all(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def rank_pid(self, rank):
        mark = b"OMPI_COMM_WORLD_RANK=%d\0" % rank
        return next(pid for pid, environment in self.processes().items() if mark in environment)

    def snapshots(self, folder="out"):
        """The iterations that have a .solverstate."""
        files = (self.folder / folder).glob("*.solverstate")
        return sorted(int(file.stem.rsplit("_", 1)[1]) for file in files)

    def error(self, program, *words, status=1, **options):
        """The one message of a run that must fail."""
        log = self.run(program, *words, status=status, **options).stderr
        messages = re.findall(r"^error: (.*)", log, re.MULTILINE)
        assert len(messages) == 1, log
        assert not re.search("Check failed|signal|terminate called|MPI_ABORT", log), log
        return messages[0]

    def peak_kib(self, program, *words, status=0):
        """A run's largest resident memory. GNU time starts it, since a child of ours would count ours."""
        command = ["/usr/bin/time", "--quiet", "--format=%M", *self.command(program, *words)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        self.log = done.stderr
        return int(done.stderr.split()[-1])

    def weights(self, name):
        net = self.caffe.NetParameter.FromString((self.folder / name).read_bytes())
        return [value for layer in net.layer for blob in layer.blobs for value in blob.data]


@pytest.fixture
def job(tmp_path, caffe):
    return Job(tmp_path, caffe)


@pytest.fixture
def hosts():
    sys.path.insert(0, str(ROOT / "tools" / "bench"))
    module = importlib.import_module("hosts")
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(module.make_hosts("abcd"))
        except module.UnavailableError as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        yield made


@pytest.fixture
def images(job):
    (job.folder / "images").mkdir()
    for i in range(3):
        pixels = random.Random(i).randbytes(3 * 40 * 40)
        Image.frombytes("RGB", (40, 40), pixels).save(job.folder / f"images/{i}.png")


@pytest.fixture
def simulated():
    if not (BUILD / "bin/learner_simulated").exists():
        pytest.skip("this build has no CUDA device")


@pytest.fixture
def heavy(job):
    """Its steps are mostly compute, and take some milliseconds."""
    job.write_records("train_db", {i: job.datum(i % 5, seed=i, side=48) for i in range(50)})
    job.edit("net.prototxt", "crop_size: 6 mirror", "crop_size: 48 mirror")
    job.edit("net.prototxt", "num_output: 4 kernel_size: 3", "num_output: 128 kernel_size: 5")
    pool = 'layer { type: "Pooling" bottom: "conv" top: "pool" pooling_param { global_pooling: true } }'
    job.edit("net.prototxt", 'layer { name: "scores"', f'{pool} layer {{ name: "scores"')
    job.edit("net.prototxt", '"InnerProduct" bottom: "conv"', '"InnerProduct" bottom: "pool"')
    job.edit("net.prototxt", "crop_size: 6 scale", "scale")
    job.edit("solver.prototxt", "base_lr: 0.02", "base_lr: 0.0001")
    return job
