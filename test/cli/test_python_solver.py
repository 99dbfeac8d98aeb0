"""What a script can rely on of a solver, beyond what Caffe itself shows."""

import gc
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from python_module import ON_GPU, caffe, in_own_folder, run_script  # noqa: F401

# isort: split
from python_nets import (
    INPUTS,
    LOSS,
    RESIDUAL,
    convolution,
    fill_inputs,
    head,
    make_net,
    make_solver,
    prepared,
    python,
    solver_file,
    write,
)

NET = INPUTS + RESIDUAL + LOSS
WITH_PYTHON = INPUTS + convolution("a", "x") + python("Scaled", "s", "a", "s", "2") + head("s")


def weights_of(net):
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


def test_steps_give_the_weights_of_the_program(job):
    job.train("--set=snapshot_prefix: 'program'", "--precision=fp32", "--device=cpu")
    solver = caffe.get_solver("solver.prototxt")
    solver.step(2)
    assert solver.net.blobs["conv"].data.any()
    solver.test_nets[0].forward()
    solver.solve()
    ours, programs = job.weights("out/small_iter_6.caffemodel"), job.weights("program_iter_6.caffemodel")
    assert ours == (pytest.approx(programs, abs=1e-5) if ON_GPU else programs)


def test_a_forward_pass_takes_a_batch_from_the_steps_and_a_resumed_run_knows(job):
    solver = caffe.get_solver("solver.prototxt")
    solver.net.forward()
    assert solver.net.blobs["label"].data.tolist() == [i % 5 for i in range(12)]
    solver.step(1)
    assert solver.net.blobs["label"].data.tolist() == [i % 5 for i in range(12, 24)]
    solver.snapshot()
    solver.step(3)
    unbroken = weights_of(solver.net)
    solver.restore("out/small_iter_1.solverstate")
    solver.step(3)
    np.testing.assert_array_equal(weights_of(solver.net), unbroken)


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
def test_passes_and_updates_by_hand_are_steps(kind):
    rule = "momentum: 0" if kind in ("AdaGrad", "RMSProp") else "momentum: 0.9"
    file = solver_file(NET, f'type: "SGD" delta: 0.01 snapshot_after_train: false {rule}')
    stepped, by_hand = (getattr(caffe, f"{kind}Solver")(file) for _ in range(2))
    prepared(stepped.net)
    prepared(by_hand.net)
    assert stepped.param.type == kind
    stepped.step(4)
    for _ in range(4):
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
    assert by_hand.iter == 4
    np.testing.assert_allclose(weights_of(by_hand.net), weights_of(stepped.net), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(by_hand.net.params["a"][0].diff, stepped.net.params["a"][0].diff, atol=1e-5)


def test_the_learning_rate_can_be_read_and_set():
    solver = make_solver(NET, "max_iter: 9")
    assert (solver.lr, solver.param.max_iter) == (pytest.approx(0.05), 9)
    solver.step(3)
    solver.param.base_lr = 1
    assert solver.lr == 0.5
    with pytest.raises(AttributeError, match="only its base_lr"):
        solver.param.max_iter = 3
    with pytest.raises(caffe.Error, match="cannot take -1 steps"):
        solver.step(-1)


def test_a_net_that_shares_the_weights_follows_the_steps_and_outlives_the_solver():
    solver, net = make_solver(NET), make_net(INPUTS + RESIDUAL, caffe.TEST)
    solver.share_weights(net)
    view = net.params["fc"][0].data
    before = net.forward()["fc"].copy()
    solver.step(2)
    np.testing.assert_array_equal(view, solver.net.params["fc"][0].data)
    solver.step(1)
    solver.net.save("trained.caffemodel")
    del solver
    gc.collect()
    loaded = caffe.Net(write(INPUTS + RESIDUAL), caffe.TEST, weights="trained.caffemodel")
    fill_inputs(loaded)
    np.testing.assert_array_equal(net.forward()["fc"], loaded.forward()["fc"])
    assert not np.allclose(net.blobs["fc"].data, before)


def test_no_snapshot_is_lost_to_another_solver_or_run():
    first = make_solver(NET, "snapshot: 2")
    first.step(2)
    earlier = Path("run_iter_2.caffemodel").read_bytes()
    second = make_solver(NET, "snapshot: 3")
    second.net.copy_from("run_iter_2.caffemodel")
    for _ in range(3):
        second.step(1)
        first.step(1)
    assert Path("run_iter_2.caffemodel").read_bytes() == earlier
    assert all(Path(f"run_iter_{step}.solverstate").exists() for step in (3, 4))


def test_the_run_folder_has_the_steps_after_solve(tmp_path):
    script = """
from python_nets import *
solver = make_solver(INPUTS + RESIDUAL + LOSS, "max_iter: 2 display: 1")
solver.solve()
solver.step(2)"""
    run_script(tmp_path, script)
    lines = Path("run_run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [0, 1, 2, 3]


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_solver_goes_on_after_a_layers_exception(method):
    text = INPUTS + convolution("a", "x") + python("Failing", "bad", "a", "bad", method) + head("bad") + LOSS
    solver, unbroken = (make_solver(text, "iter_size: 2 snapshot_after_train: false") for _ in range(2))
    solver.net.layer_dict["bad"].patience, unbroken.net.layer_dict["bad"].patience = 3, 99
    with pytest.raises(LookupError):
        solver.step(3)
    assert solver.iter == 1
    solver.step(2)
    unbroken.step(3)
    np.testing.assert_array_equal(weights_of(solver.net), weights_of(unbroken.net))


def test_a_solver_goes_on_after_it_has_diverged():
    solver = make_solver(NET)
    solver.step(2)
    before = weights_of(solver.net)
    solver.net.blobs["x"].data[0] = np.nan
    with pytest.raises(caffe.Error, match="diverged in step 2"):
        solver.step(5)
    solver.net.params["a"][0].diff[...] = np.inf
    with pytest.raises(caffe.Error, match="not finite"):
        solver.apply_update()
    assert solver.iter == 2
    np.testing.assert_array_equal(weights_of(solver.net), before)
    fill_inputs(solver.net)
    solver.step(1)
    assert np.isfinite(solver.net.blobs["loss"].data)
    assert (weights_of(solver.net) != before).any()


def test_a_callback_cannot_take_steps():
    solver = make_solver(NET)
    solver.add_callback(lambda: solver.step(1), lambda: None)
    with pytest.raises(caffe.Error, match="in the middle of a step"):
        solver.step(1)


@pytest.mark.parametrize(
    ("settings", "call"),
    [("", "step"), ("max_iter: 2000000000", "solve"), ("test_iter: 2000000000 test_interval: 9", "step")],
)
def test_an_interrupt_stops_the_steps_and_the_solver_goes_on(settings, call):
    solver = make_solver(NET, settings + " test_initialization: false")
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            solver.step(2**30) if call == "step" else solver.solve()
    finally:
        signal.signal(signal.SIGALRM, handler)
    reached = solver.iter
    assert os.path.exists(f"run_iter_{reached}.solverstate") == (call == "solve")
    if "test_iter" not in settings:
        solver.step(2)
        assert solver.iter == reached + 2


def test_a_python_loss_is_not_scaled_in_fp16():
    text = WITH_PYTHON + python("SquaredLoss", "loss", "fc y", "loss", rest="loss_weight: 1")
    changes = []
    for precision in ("fp16" if ON_GPU else "bf16", "fp32"):
        caffe.configure(precision=precision)
        solver = make_solver("global_grad_scale: 64 " + text, "snapshot_after_train: false")
        before = weights_of(solver.net)
        solver.step(2)
        changes.append(weights_of(solver.net) - before)
    assert np.linalg.norm(changes[0] - changes[1]) < 0.05 * np.linalg.norm(changes[1])


def test_a_timer_measures_until_it_is_stopped():
    timer = caffe.Timer()
    timer.start()
    time.sleep(0.01)
    timer.stop()
    measured = timer.ms
    time.sleep(0.01)
    assert timer.ms == measured >= 10
