"""Whole jobs through the CUDA device, on simulated GPUs."""

import json
import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("simulated")

MODEL = "out/small_iter_6.caffemodel"
TRAIN = ("learner_simulated", "--solver=solver.prototxt", "--device=cuda", "--overwrite")
NORM = 'layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }\nlayer { name: "relu"'
MIB = 2**20


def machine(**settings):
    return os.environ | {f"LEARNER_SIMULATED_{name.upper()}": str(value) for name, value in settings.items()}


def train(job, *words, ranks=1, cache=None, **settings):
    """Gives the log and the weights. The first run's selftest has its own tests."""
    environment = machine(gpus=ranks, **settings) | (
        {"LEARNER_CACHE": str(job.folder / cache)} if cache else {}
    )
    done = job.run(*TRAIN, "--check_gpu=false", "--precision=fp32", *words, ranks=ranks, env=environment)
    return done.stderr, job.weights(MODEL)


def as_on_cpu(job, *words, ranks=1):
    job.train("--overwrite", *words, ranks=ranks)
    return pytest.approx(job.weights(MODEL), abs=2e-5)


def test_the_main_command_trains_on_four_gpus(job):
    command = ["mpirun", "-n", "4", "-rf", job.root / "rankfiles/4x1x1.rf", *job.command(*TRAIN)]
    command.append("--check_gpu=false")
    done = subprocess.run(
        command, cwd=job.folder, env=machine(gpus=4), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"\] +(\d) .* GPU (\d), Simulated", done.stderr) == [(str(i), str(i)) for i in range(4)]
    in_tf32 = job.weights(MODEL)
    job.train("--overwrite", ranks=4)
    assert in_tf32 == pytest.approx(job.weights(MODEL), abs=1e-3)


@pytest.mark.parametrize(
    "words",
    [
        ["--cuda_graph=false"],
        ["--sync_bn"],
        ["--sync_bn", "--ddl=-mode b"],
        ["--factor_exchange=on"],
        ["--factor_exchange=on", "--set", "iter_size: 2", "--ddl=-mode b"],
        *([f"--ddl=-mode {mode}:3x1x1", "--factor_exchange=off"] for mode in "nbrmcp"),
    ],
    ids=" ".join,
)
def test_three_gpus_match_three_cpus(job, words):
    job.edit("net.prototxt", 'layer { name: "relu"', NORM)
    assert train(job, *words, ranks=3, seed=len(str(words)))[1] == as_on_cpu(job, *words, ranks=3)


def test_no_order_of_the_streams_changes_a_bit(job):
    words = ("--deterministic", "--ddl=-mode b", "--factor_exchange=on")
    expected = train(job, *words, ranks=2)[1]
    for seed, graphs in ((2, "true"), (3, "false"), (4, "false")):
        assert train(job, *words, f"--cuda_graph={graphs}", ranks=2, seed=seed)[1] == expected


def test_selftest_passes_on_two_ranks(job):
    assert " 0 failed" in job.run("learner_simulated", "selftest", ranks=2, env=machine(gpus=2)).stdout


def test_a_killed_run_resumes_with_the_same_bits(job):
    (job.folder / "learner").symlink_to(job.build / "bin/learner_simulated")
    (job.folder / "convert_imageset").symlink_to(job.build / "bin/convert_imageset")
    command = [
        sys.executable,
        "-B",
        job.root / "tools/faults/kills.py",
        "--programs",
        job.folder,
        "--kills=3",
    ]
    flags = ["--", "--device=cuda", "--check_gpu=false"]
    done = subprocess.run(
        [*command, *flags], env=machine(gpus=2), capture_output=True, text=True, timeout=300
    )
    assert "bit for bit" in done.stdout, done.stderr


@pytest.mark.parametrize("nccl", [22809, 22602])
def test_a_failure_on_one_rank_ends_the_job(job, nccl):
    job.write_images("train_db", [9 if i == 40 else 0 for i in range(50)])
    message = job.error(*TRAIN, "--check_gpu=false", ranks=2, env=machine(gpus=2, nccl=nccl))
    assert re.search(r"label 9 in .*\(on rank 1", message)


def test_an_error_that_nccl_finds_later_ends_the_job(job):
    words = ("--check_gpu=false", "--cuda_graph=false")
    message = job.error(*TRAIN, *words, ranks=2, env=machine(gpus=2, fault="link"))
    assert re.search(r"failed: remote process exited. The simulated link is cut \(on rank 1", message)


def test_nccl_2_26_trains_with_calls_that_block(job):
    words = ("--ddl=-mode b", "--factor_exchange=on")
    assert train(job, *words, ranks=2, nccl=22602)[1] == as_on_cpu(job, *words, ranks=2)


@pytest.mark.parametrize(("mode", "connections"), [("n", 4 * 128), ("b", 2 * 384)])
def test_the_plan_gets_what_nccls_connections_leave_free(job, mode, connections):
    """The device keeps 1 GiB in reserve. The batch needs more than the convolution's 64 MiB and 1 MiB."""
    gpu = json.loads((job.root / "test/backend/cuda/h100.json").read_text())
    (job.folder / "small.json").write_text(
        json.dumps(gpu | {"totalGlobalMem": (1024 + connections + 65) * MIB})
    )
    words = ("--batch_size=1200", f"--ddl=-mode {mode}", "--set", "max_iter: 6 test_interval: 0")
    log, weights = train(job, *words, "--deterministic", ranks=3, model="small.json")
    assert re.search(r"runs the batch of 1200 as \d+ micro-batches", log)
    assert weights == as_on_cpu(job, *words, ranks=3)


def test_a_first_run_checks_the_gpu_and_remembers_only_a_pass(job):
    cache = {"LEARNER_CACHE": str(job.folder / "cache")}
    faulty = machine(fault="products") | cache
    assert re.search(r"GPU 0 .* fails \d+ of the \d+ cases", job.error(*TRAIN, env=faulty))
    assert not (job.folder / "out").exists()
    job.run(*TRAIN, "--check_gpu=false", env=faulty)

    def checks(ranks=1, **settings):
        done = job.run(*TRAIN, ranks=ranks, env=machine(gpus=ranks, **settings) | cache)
        return "Running selftest" in done.stderr

    assert [checks(ranks=2), checks(), checks(model="a100")] == [True, False, True]


def add_groups(job):
    job.edit("net.prototxt", "num_output: 4 ", "num_output: 16 ")
    grouped = """layer { name: "grouped" type: "Convolution" bottom: "conv" top: "wide" convolution_param {
      num_output: 32 group: 2 kernel_size: 3 pad: 2 stride: 2 weight_filler { type: "xavier" } } }
    layer { name: "scores" type: "InnerProduct" bottom: "wide" """
    job.edit("net.prototxt", 'layer { name: "scores" type: "InnerProduct" bottom: "conv" ', grouped)


def test_an_engine_that_disagrees_is_dropped(job):
    add_groups(job)
    log, weights = train(job, cache="cache", fault="engine")
    assert set(re.findall(r"Dropping \d+ of cuDNN's \d+ engines for the Convolution(\w*)", log)) == {
        "Bias",
        "BiasRelu",
        "DataGradient",
        "WeightGradient",
    }
    assert weights == as_on_cpu(job)


def test_an_engine_that_loses_a_nan_is_dropped(job):
    job.edit("net.prototxt", "num_output: 4 ", "num_output: 64 ")
    assert "does not propagate NaN" not in train(job, "--v=1", cache="sound")[0]
    assert "does not propagate NaN" in train(job, "--v=1", cache="lossy", fault="relu")[0]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_size: 5 stride: 2 pad: 2",
        "kernel_size: 3 stride: 4",
        "kernel_h: 2 kernel_w: 5 stride_h: 3 stride_w: 2 pad_h: 3 pad_w: 0",
    ],
)
def test_a_first_layer_gives_the_same_with_its_pixels_folded(job, window, precision):
    job.edit("net.prototxt", "kernel_size: 3", window)
    log = train(job, f"--precision={precision}", cache="cache")[0]
    assert "Optimization Done." in log
    assert "Dropping" not in log


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_groups_give_the_same_one_after_another(job, precision):
    add_groups(job)
    log = train(job, f"--precision={precision}", cache="cache")[0]
    assert "Optimization Done." in log
    assert "Dropping" not in log


def test_a_t4_trains_in_fp32(job):
    log, weights = train(job, "--precision=bf16", model="t4")
    assert "Simulated Tesla T4 has no bf16; using fp32" in log
    assert weights == as_on_cpu(job)


def test_a_v100_trains_or_is_told_which_build_it_needs(job):
    if re.search(r"\b12\.\d+, cuBLAS", job.run("learner", "--version").stdout):
        assert train(job, model="v100")[1] == as_on_cpu(job)
    else:
        assert "needs a build with CUDA 12" in job.error(*TRAIN, env=machine(model="v100"))


def test_a_list_of_gpus_gives_each_rank_its_entry(job):
    environment = machine(gpus=4) | {"CUDA_VISIBLE_DEVICES": "3,1,0"}
    log = job.run(*TRAIN, "--gpu=2,0", "--check_gpu=false", env=environment).stderr
    assert re.findall(r"\] +\d .* GPU (\d), Simulated", log) == ["2", "0"]
    assert "leaves 1 visible GPU idle (1)" in log
