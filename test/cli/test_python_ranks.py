"""Python layers under `learner`, and scripts under mpirun."""

import re
import signal
import subprocess

import numpy as np
import pytest
from python_module import environment, in_own_folder, run_script, script_command  # noqa: F401

# isort: split
from python_nets import INPUTS, LOSS, RESIDUAL, convolution, head, layer, python, solver_file

FILLED = 'weight_filler { type: "xavier" }'
LAYERS = (
    convolution("a", "x")
    + python("Scaled", "scaled", "a", "scaled", "1.5")
    + python("KeepPositive", "keep", "scaled all", "kept y")
    + head("kept")
    + LOSS
).replace("num_output:", f"{FILLED} num_output:")
RELU = 'layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }'


def fed_solver(data, settings=""):
    return solver_file(
        python("Samples", "in", "", "x all", data) + LAYERS, f"random_seed: 1 max_iter: 5 {settings}"
    )


def train(job, solver, **options):
    return job.run("learner", f"--solver={solver}", "--overwrite", env=environment(), **options).stderr


@pytest.mark.parametrize("data", ["batch=4 sizes=3", "batch=4 sizes=3 shards=1"])
def test_ranks_train_on_the_batches_that_one_rank_would_accumulate(job, data):
    train(job, fed_solver(data, "iter_size: 3 test_iter: 2 test_interval: 2"))
    alone = job.weights("run_iter_5.caffemodel")
    log = train(job, fed_solver(data, "test_iter: 2 test_interval: 2"), ranks=3)
    assert job.weights("run_iter_5.caffemodel") == pytest.approx(alone, abs=1e-5)
    assert ("will take its batches in turns" in log) == ("shards" not in data)
    run_script(job.folder, f"caffe.get_solver('{fed_solver(data)}').solve()", ranks=3)
    assert job.weights("run_iter_5.caffemodel") == pytest.approx(alone, abs=1e-5)


def test_the_same_samples_with_other_noise_get_a_warning(job):
    log = train(job, fed_solver("batch=4 noise=0.1"), ranks=2)
    assert 'its top "all" is the same on all ranks' in log


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_python_layer_gives_the_result_of_a_built_in_one(job, ranks):
    """The test reads all its records, so it ends with a shorter batch."""
    job.edit("solver.prototxt", "test_iter: 3", "")
    norm = layer("BatchNorm", "norm", "conv", "conv")
    job.edit(
        "net.prototxt",
        RELU,
        norm + layer("TanH", "squash", "conv", "conv") + layer("Power", "p", "conv", "p"),
    )
    job.edit("net.prototxt", '"Dropout" bottom: "conv" top: "conv"', '"Dropout" bottom: "p" top: "q"')
    job.edit("net.prototxt", '"InnerProduct" bottom: "conv"', '"InnerProduct" bottom: "q"')
    results = []
    for _ in range(2):
        log = job.train("--sync_bn", "--overwrite", ranks=ranks, env=environment())
        results.append(
            [*job.weights("out/small_iter_6.caffemodel"), *map(float, re.findall(r"loss = (\S+)", log))]
        )
        text = (job.folder / "net.prototxt").read_text()
        python_squash = python("Squash", "squash", "conv", "conv")
        (job.folder / "net.prototxt").write_text(
            text.replace(layer("TanH", "squash", "conv", "conv"), python_squash)
        )
    assert results[1] == pytest.approx(results[0], rel=1e-3, abs=1e-5)


def test_every_command_takes_a_net_with_a_python_layer(job):
    job.edit("net.prototxt", RELU, python("Squash", "squash", "conv", "conv"))
    job.train("--set=debug_info: true", env=environment())
    net = ["--model=net.prototxt", "--weights=out/small_iter_6.caffemodel"]
    assert "accuracy = " in job.run("learner", "test", *net, env=environment()).stderr
    assert "HostGradient" in job.run("learner", "plan", net[0], env=environment()).stdout
    assert "HostCall" in job.run("learner", "plan", net[0], "--device=cuda", env=environment()).stdout
    job.run("learner", "time", net[0], "--iterations=2", env=environment())
    assert "cannot hold Python code" in job.error(
        "learner", "export", *net, "--output=n.onnx", env=environment()
    )


def test_a_python_layer_runs_on_the_simulated_gpu(job, simulated):
    solver = fed_solver("batch=4 sizes=2")
    train(job, solver, ranks=2)
    on_cpus = job.weights("run_iter_5.caffemodel")
    flags = [f"--solver={solver}", "--overwrite", "--device=cuda", "--precision=fp32", "--check_gpu=false"]
    job.run("learner_simulated", *flags, ranks=2, env=environment() | {"LEARNER_SIMULATED_GPUS": "2"})
    assert job.weights("run_iter_5.caffemodel") == pytest.approx(on_cpus, abs=1e-5)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("method", ["setup", "backward"])
def test_the_program_ends_with_a_layers_traceback(job, method, ranks):
    job.edit("net.prototxt", RELU, python("Failing", "bad", "conv", "conv", method))
    log = job.run("learner", "--solver=solver.prototxt", status=1, ranks=ranks, env=environment()).stderr
    assert re.search(r'error: .*net.prototxt:\d+: layer "bad": its Python code failed', log), log
    assert re.search(rf'python_layers.py", line \d+, in {method}', log)
    assert log.count(f"LookupError: no such thing in {method}") == 1


def test_the_program_loads_python_only_for_a_python_layer(job):
    absent = {**environment(), "LEARNER_PYTHON": "/absent/python"}
    job.train(env=absent)
    job.edit("net.prototxt", RELU, python("Squash", "squash", "conv", "conv"))
    assert "/absent/python does not run" in job.error("learner", "--solver=solver.prototxt", env=absent)
    message = job.error("learner", "--solver=solver.prototxt", env={**environment(), "PYTHONPATH": ""})
    assert re.fullmatch(r"net.prototxt:\d+: layer \"squash\": there is no module 'python_layers'.*", message)


def test_a_python_data_layer_has_its_own_batch_size(job):
    words = [f"--solver={fed_solver('batch=4')}", "--batch_size=8"]
    assert "chooses its own batch size" in job.error("learner", *words, env=environment())


@pytest.mark.parametrize("first_line", ["", "from mpi4py import MPI"])
def test_a_script_on_several_ranks_trains_the_programs_model(job, first_line):
    job.train("--set=snapshot_prefix: 'program'", ranks=2)
    script = f"""{first_line}
if caffe.solver_rank() == 0:
    caffe.Net("net.prototxt", caffe.TEST).forward()
solver = caffe.get_solver("solver.prototxt")
from mpi4py import MPI
assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == (caffe.solver_rank(), caffe.solver_count())
for _ in range(3):
    solver.step(2)
    labels = MPI.COMM_WORLD.allgather(solver.net.blobs["label"].data.tolist())
    assert labels[0] != labels[1]
solver.net.save(f"rank{{caffe.solver_rank()}}.caffemodel")"""
    run_script(job.folder, script, ranks=2)
    assert job.weights("rank0.caffemodel") == job.weights("program_iter_6.caffemodel")
    assert not (job.folder / "rank1.caffemodel").exists()


def test_ranks_that_draw_their_own_weights_and_update_by_hand_train_one_model(job):
    solver = solver_file(INPUTS + RESIDUAL + LOSS)
    script = f"""
from python_nets import *
solver = caffe.get_solver("{solver}")
prepared(solver.net).params["a"][0].data[...] += caffe.solver_rank()
solver.step(0)
for step in range(3):
    solver.net.clear_param_diffs()
    for share in range(2)[caffe.solver_rank() :: caffe.solver_count()]:
        fill_inputs(solver.net, 2 * step + share)
        solver.net.forward()
        solver.net.blobs["loss"].diff[...] = caffe.solver_count() / 2
        solver.net.backward()
    solver.apply_update()
solver.snapshot()
np.save(f"weights_{{caffe.solver_rank()}}_of_{{caffe.solver_count()}}", solver.net.params["a"][0].data)"""
    run_script(job.folder, script)
    assert "all take those of rank 0" in run_script(job.folder, script, ranks=2).stderr
    for rank in range(2):
        np.testing.assert_allclose(
            np.load(f"weights_{rank}_of_2.npy"), np.load("weights_0_of_1.npy"), atol=1e-5
        )


@pytest.mark.parametrize("first_line", ["", "from mpi4py import MPI"])
def test_an_exception_on_one_rank_ends_all(job, first_line):
    script = f"""{first_line}
solver = caffe.get_solver("solver.prototxt")
solver.step(1)
assert caffe.solver_rank() == 0, "only here"
solver.step(1)"""
    assert "AssertionError: only here" in run_script(job.folder, script, ranks=2, status=1).stderr


def test_ctrl_c_ends_a_script_with_its_snapshot(job, monkeypatch):
    monkeypatch.chdir(job.root)  # The job kills all that works in its folder.
    job.edit("solver.prototxt", "max_iter: 6 display: 2", "max_iter: 2000000000 display: 0")
    command = script_command(job.folder, "caffe.get_solver('solver.prototxt').solve()")
    with job.start(command, env=environment(), stdin=subprocess.DEVNULL) as running:
        running.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in running.finish(-signal.SIGINT)
    assert len(job.snapshots()) == 1


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 0), (signal.SIGUSR2, 0), (signal.SIGUSR1, 3)])
def test_a_signal_to_one_rank_of_a_script_takes_a_snapshot(job, number, status):
    script = f"""
import os, sys
solver = caffe.get_solver("solver.prototxt")
def send():
    if solver.iter == 1 and caffe.solver_rank() == 1:
        os.kill(os.getpid(), {int(number)})
solver.add_callback(send, lambda: None)
solver.step(5)
sys.exit(3)"""
    run_script(job.folder, script, ranks=2, status=status)
    assert len(job.snapshots()) == 1


def test_rank_0_may_ask_for_snapshots_alone_and_a_script_resumes_from_them(job):
    script = """
def train():
    solver = caffe.get_solver("solver.prototxt")
    print("resumed", solver.resume(), solver.iter)
    for _ in range(2):
        solver.step(1)
        if caffe.solver_rank() == 0:
            solver.snapshot()
train()"""
    assert "resumed False 0" in run_script(job.folder, script, ranks=2).stdout
    assert "resumed True 2" in run_script(job.folder, script, ranks=2).stdout
    assert len(job.snapshots()) == 4


@pytest.mark.parametrize("call, text", [("solver.solve()", "calls solve"), ("None", "has ended")])
def test_ranks_that_make_different_calls_are_named(job, call, text):
    script = f"""
solver = caffe.get_solver("solver.prototxt")
solver.step(1) if caffe.solver_rank() == 0 else {call}"""
    assert f"rank 0 calls step, but rank 1 {text}" in run_script(job.folder, script, ranks=2, status=1).stderr


def test_what_ranks_change_on_their_own_does_not_part_them(job):
    script = """
import python_layers
from python_nets import *
rank, ranks = caffe.solver_rank(), caffe.solver_count()
share = 1.5 if ranks == 1 else rank + 1
python_layers.Counting.growth *= share
solver = make_solver(INPUTS + python("Counting", "count", "x", "count", "1") + head("count") + LOSS)
def add():
    solver.net.params["fc"][1].diff[...] += share
solver.add_callback(lambda: None, add)
if rank == 0:
    solver.param.base_lr /= 2
solver.step(3)
solver.snapshot()
np.save(f"{rank}_of_{ranks}", [solver.net.params["count"][0].data[0], *solver.net.params["fc"][1].data])"""
    for ranks in (1, 2):
        run_script(job.folder, script, ranks=ranks)
    for rank in range(2):
        np.testing.assert_allclose(np.load(f"{rank}_of_2.npy"), np.load("0_of_1.npy"), atol=1e-5)
