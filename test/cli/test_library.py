"""liblearner in other people's programs."""

import re
import shutil
import subprocess

import pytest
from conftest import skip_with_sanitizers

NET = """
layer { type: "Input" top: "x" top: "label" input_param { shape { dim: [1, 2] } shape { dim: 1 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "s" inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "s" bottom: "label" top: "loss" }
"""


def test_the_example_builds_against_the_installed_package(job):
    skip_with_sanitizers("a plain program cannot link a library with sanitizers")
    example = shutil.copytree(job.root / "examples/library", job.folder / "example")
    assert len((example / "brighten.cpp").read_text().splitlines()) < 60
    for command in (
        ["cmake", "--install", job.build, "--prefix", job.folder / "first"],
        ["mv", job.folder / "first", job.folder / "moved"],
        ["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={job.folder / 'moved'}"],
        ["cmake", "--build", "build"],
        ["build/brighten", "solver.prototxt"],
    ):
        done = subprocess.run(command, cwd=example, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    result = [float(word) for word in done.stdout.split("result:")[1].split()]
    assert result == pytest.approx([1, 3, 5], abs=0.02)


def guest(job, *words, net=NET):
    (job.folder / "net.prototxt").write_text(net)
    solver = 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 9 snapshot_prefix: "out/guest"'
    (job.folder / "solver.prototxt").write_text(solver)
    return job.run("library_guest", "solver.prototxt", *words, ranks=2).stdout


@pytest.mark.parametrize("mpi", ["starts", "leaves"])
def test_ranks_train_one_model_whoever_starts_mpi(job, mpi):
    output = guest(job, mpi, "sound")
    weights = re.findall(r"weight (\S+)", output)
    assert len(weights) == 4
    assert len(set(weights)) == 1
    assert float(weights[0]) < 0
    assert output.count("alive 2") == 2


@pytest.mark.parametrize("habit", ["idles", "global"])
def test_a_program_may_pause_or_keep_its_solver_until_it_exits(job, habit):
    output = guest(job, "leaves", habit)
    assert output.count("weight") == output.count("no handler") == 2


@pytest.mark.parametrize("batch", [1, 2])
def test_a_net_goes_on_after_batches_that_it_refuses(job, batch):
    job.write_records("sizes_db", {i: job.datum(0, side=3 if i < 4 else i) for i in range(40)})
    fields = f'data_param {{ source: "sizes_db" batch_size: {batch} }}'
    data = f'layer {{ type: "Data" top: ["x", "label"] {fields} }}'
    output = guest(job, "leaves", "retries", net=data + NET.split("\n", 2)[2])
    assert output.count("loss ") == 4 // batch
    assert output.count("refused ") == 20 - 4 // batch


@pytest.mark.parametrize(
    ("mpi", "habit", "cause"),
    [("starts", "fails", "the label 9"), ("leaves", "differs", "different parameters")],
)
def test_a_failure_on_one_rank_throws_on_all_and_ends_no_process(job, mpi, habit, cause):
    output = guest(job, mpi, habit)
    assert len(re.findall(f"caught .*{cause}", output)) == 2
    assert output.count("alive 2") == 2


def test_an_mpi_without_threads_is_refused(job):
    assert guest(job, "single", "sound").count("caught MPI was started without MPI_THREAD_MULTIPLE") == 2
