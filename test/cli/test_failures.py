"""Signals, stalls, divergence and restarts, in running jobs."""

import array
import fcntl
import os
import pty
import re
import shutil
import signal
import subprocess
import termios

import pytest
from conftest import ENDLESS, TRAIN, wait_until
from PIL import Image

LAUNCH = ("learner", "launch", "-n", "2")
SOLVER = TRAIN[1:]
RELU = 'layer { name: "relu"'


def errors(log):
    return re.findall(r"^error: (.*)", log, re.MULTILINE)


def with_slow_disk(job):
    """A snapshot then takes four seconds, and a read of a file with the sticky bit hangs."""
    return os.environ | {"LD_PRELOAD": str(job.build / "test/libslow_disk.so")}


def check_resumes(job):
    newest = job.snapshots()[-1]
    log = job.train("--snapshot=auto", f"--set=max_iter: {newest + 1}")
    assert f"Resuming from out/small_iter_{newest}.solverstate" in log


@pytest.mark.parametrize(
    ("saving", "stopping"), [(signal.SIGUSR1, signal.SIGTERM), (signal.SIGHUP, signal.SIGINT)]
)
def test_signals_to_one_rank_snapshot_and_stop_all(job, saving, stopping):
    job.edit("solver.prototxt", "random_seed: 1", "snapshot_after_train: false")
    with job.start(job.command(*TRAIN, *ENDLESS, ranks=3)) as running:
        os.kill(job.rank_pid(1), saving)
        wait_until(job.snapshots)
        os.kill(job.rank_pid(2), stopping)
        assert "Optimization stopped early." in running.finish()
    assert len(job.snapshots()) == 2
    check_resumes(job)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stop_cuts_a_test_short_and_the_resumed_run_repeats_it(job, ranks):
    job.edit("solver.prototxt", "test_iter: 3", "test_initialization: false")
    with job.start(job.command(*TRAIN, "--set=test_iter: [3, 2000000000]", ranks=ranks)) as running:
        first = running.read_until("Test net output #1")
        os.kill(job.rank_pid(1) if ranks > 1 else running.pid, signal.SIGTERM)
        running.finish()
    assert job.snapshots() == [3]
    assert first.split("]")[1] in job.train("--snapshot=auto", "--set=test_iter: [3, 1] max_iter: 3")


@pytest.mark.parametrize("starter", [(*LAUNCH, "--"), ("learner", "--gpu=0,1", "--device=cpu")])
def test_ctrl_c_waits_for_a_snapshot_that_takes_seconds(job, starter):
    keyboard, terminal = pty.openpty()
    with job.start(
        job.command(*starter, *SOLVER, *ENDLESS, "--stall_timeout=1"),
        env=with_slow_disk(job),
        stdin=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as running:
        os.write(keyboard, b"\x03")
        running.read_until("Snapshotting")
        os.write(keyboard, b"\x03")
        running.stderr.close()  # As when the log goes to a `tee`, which Ctrl-C ends.
        assert running.wait(30) == 0
        assert not job.processes()
    os.close(keyboard)
    os.close(terminal)
    check_resumes(job)


def test_a_hangup_under_nohup_takes_a_snapshot_and_the_job_goes_on(job):
    command = ["nohup", *job.command(*LAUNCH, "--", *SOLVER, *ENDLESS)]
    with job.start(command, start_new_session=True, stdout=subprocess.DEVNULL) as running:
        os.killpg(running.pid, signal.SIGHUP)
        wait_until(job.snapshots)
        # mpirun would have ended its ranks by then.
        with pytest.raises(subprocess.TimeoutExpired):
            running.wait(2.5)
        running.terminate()
        assert "notice" not in running.finish()
    assert len(job.snapshots()) == 2


def test_a_log_that_nobody_reads_holds_up_no_signal(job):
    with job.start(
        job.command(*LAUNCH, "--", *SOLVER, "--set=max_iter: 2000000000 test_interval: 0")
    ) as running:
        unread = array.array("i", [0])
        wait_until(lambda: fcntl.ioctl(running.stderr, termios.FIONREAD, unread) == 0 and unread[0] > 30_000)
        running.terminate()
        wait_until(job.snapshots)
        assert "Optimization stopped early." in running.finish()


def test_launch_ends_an_mpirun_that_starts_no_rank(job):
    (job.folder / "mpirun").write_text(
        '#!/bin/sh\n[ "$1" != --version ] || exec echo "(Open MPI) 4.1"\nsleep 100\n'
    )
    (job.folder / "mpirun").chmod(0o755)
    environment = os.environ | {"PATH": f"{job.folder}:{os.environ['PATH']}"}
    assert "has not started the ranks" in job.error(
        *LAUNCH, "--", *SOLVER, "--stall_timeout=1", env=environment
    )
    wait_until(lambda: not job.processes())


def test_sigquit_ends_a_launched_job_that_cannot_stop(job):
    with job.start(job.command(*LAUNCH, "--restarts=1", "--", *SOLVER, *ENDLESS)) as running:
        os.kill(job.rank_pid(1), signal.SIGSTOP)
        running.send_signal(signal.SIGQUIT)
        assert errors(running.finish(1)) == ["interrupted"]
        wait_until(lambda: not job.processes())


@pytest.mark.parametrize("rank", [0, 2])
def test_a_stopped_rank_is_named_and_the_job_ends(job, rank):
    with job.start(job.command(*TRAIN, *ENDLESS, "--stall_timeout=2", ranks=3)) as running:
        os.kill(job.rank_pid(rank), signal.SIGSTOP)
        running.wait(12)
        [message] = errors(running.finish(1))
        assert re.match(rf"rank {rank}, host \S+ has been silent for 2 seconds", message)
        wait_until(lambda: not job.processes())


def test_a_rank_that_hangs_in_a_read_is_named(job):
    os.mkfifo(job.folder / "stuck.caffemodel")
    message = job.error(*TRAIN, "--weights=stuck.caffemodel", "--stall_timeout=1", ranks=2, timeout=11)
    assert re.match(r"rank 0, host \S+ has made no progress for 1 seconds", message)


def test_ranks_that_all_hang_at_their_database_are_named(job):
    (job.folder / "train_db/data.mdb").chmod(0o1644)
    message = job.error(*TRAIN, "--stall_timeout=1", ranks=2, env=with_slow_disk(job))
    assert re.match(r"rank 0, host .* made no progress", message)


def test_a_rank_that_waits_for_its_data_is_named(job):
    for name in "ab":
        Image.new("RGB", (8, 8)).save(job.folder / f"{name}.png")
    (job.folder / "list").write_text("a.png 0\n" * 12 + "b.png 1\n" * 12)
    text = (job.folder / "net.prototxt").read_text().replace('"Data"', '"ImageData"', 1)
    text = text.replace('data_param { source: "train_db" backend: LMDB', 'image_data_param { source: "list"')
    (job.folder / "net.prototxt").write_text(text)
    with job.start(
        job.command(*TRAIN, *ENDLESS, "--stall_timeout=2", ranks=2), env=with_slow_disk(job)
    ) as running:
        (job.folder / "b.png").chmod(0o1644)
        running.wait(12)
        [message] = errors(running.finish(1))
    assert re.match(r"rank 1, host \S+ has waited 2 seconds for a batch of net.prototxt", message)


def test_a_slow_snapshot_is_no_stall_and_comes_before_a_test_that_fails(job):
    job.write_records("test_db", {5: job.datum(label=5)})
    words = ("--set=snapshot: 3 test_initialization: false", "--stall_timeout=1")
    assert "the label 5" in job.error(*TRAIN, *words, ranks=2, env=with_slow_disk(job))
    assert job.snapshots() == [3]


def test_a_slow_test_pass_is_no_stall(job):
    # The one batch of the pass goes to rank 0, which has many layers to run.
    wide = """layer { type: "Convolution" bottom: "x" top: "x" include { phase: TEST }
      param { name: "w" } convolution_param { num_output: 256 kernel_size: 1 bias_term: false } }"""
    source = """layer { type: "DummyData" top: "x" include { phase: TEST }
      dummy_data_param { shape { dim: [4, 256, 128, 128] } data_filler { type: "uniform" } } }"""
    total = 'layer { type: "Reduction" bottom: "x" top: "sum" include { phase: TEST } }'
    job.edit("net.prototxt", RELU, source + 60 * wide + total + RELU)
    log = job.train("--set=test_iter: 1 max_iter: 1", "--stall_timeout=1", ranks=2)
    assert "Optimization Done." in log


@pytest.mark.parametrize("launches", [False, True])
def test_a_cut_link_is_named_and_leaves_no_process_on_either_side(job, hosts, launches):
    words = (*SOLVER, *ENDLESS, "--stall_timeout=2")
    command = hosts.mpirun("acbb", job.command("learner", *words))
    if launches:
        command = hosts.on(
            "a", job.command("learner", "launch", "-H", "a:1,c:1,b:2", "-n", "4", "--", *words)
        )
    with job.start(command, env=os.environ | hosts.environment) as running:
        hosts.ip("switch", "link set dev to-b down")
        running.wait(12)
        wait_until(lambda: not any(hosts.processes(name) for name in "abc"))
        message = errors(running.finish(1 if launches else -signal.SIGKILL))[0]
    assert message.startswith("rank 2, host b and rank 3, host b have been silent for 2 seconds")


@pytest.mark.parametrize("ranks", [1, 2])
def test_divergence_names_the_first_layer_and_keeps_the_good_snapshot(job, ranks):
    record = job.caffe.Datum(channels=3, height=8, width=8, data=bytes(192))
    job.write_records("train_db", {44: record.SerializeToString()})
    job.edit("net.prototxt", "mean_value: 128", "")
    # Only an image that is all black has no logarithm.
    more = """layer { name: "sum" type: "Reduction" bottom: "data" top: "sum" reduction_param { axis: 1 } }
      layer { name: "log" type: "Log" bottom: "sum" top: "log" }
      layer { name: "shift" type: "Bias" bottom: ["conv", "log"] top: "conv" bias_param { axis: 0 } }"""
    job.edit("net.prototxt", RELU, more + RELU)
    words = ("--global_batch=12", "--set=snapshot: 1 snapshot_keep: 1 display: 0 test_interval: 0")
    message = job.error(*TRAIN, *words, ranks=ranks)
    assert message.startswith("training diverged in step 3:")
    assert 'not finite are in layer "log", in its top "log"' in message
    assert job.snapshots() == [2, 3]


def test_a_gradient_that_is_not_finite_names_its_layer(job):
    root = """layer { name: "zero" type: "Power" bottom: "conv" top: "zero" power_param { scale: 1e-30 } }
      layer { name: "steep" type: "Power" bottom: "zero" top: "steep" power_param { scale: 1e30 } }
      layer { name: "more" type: "Power" bottom: "steep" top: "more" loss_weight: 1e20 }"""
    job.edit("net.prototxt", RELU, root + RELU)
    assert 'in layer "steep", in the gradient of its bottom "zero"' in job.error(*TRAIN)


def test_weights_that_overflow_are_not_saved(job):
    job.edit("net.prototxt", 'top: "loss"', 'top: "loss" loss_weight: 1e9')
    message = job.error(*TRAIN, "--set=base_lr: 1e38 max_iter: 1")
    assert message.endswith("its weights or optimizer state are not finite")
    assert not job.snapshots()


def test_launch_restarts_from_the_last_snapshot_and_ends_with_the_same_bits(job):
    job.train("--set=snapshot_prefix: 'base'")
    job.edit("solver.prototxt", "max_iter: 6", "max_iter: 3000 snapshot: 200")
    job.edit("solver.prototxt", "stepsize: 4", "stepsize: 1000")
    words = (
        "--",
        *SOLVER,
        "--weights=base_iter_6.caffemodel",
        "--overwrite",
        "--set=display: 0 test_interval: 0",
    )
    job.run(*LAUNCH, *words)
    expected = job.weights("out/small_iter_3000.caffemodel")
    with job.start(job.command(*LAUNCH, "--restarts=1", *words)) as running:
        running.read_until("iter_400.solverstate")
        os.kill(job.rank_pid(1), signal.SIGKILL)
        log = running.finish()
    assert "Restart 1 of 1" in log
    assert (log.count("Finetuning"), log.count("Resuming from")) == (1, 1)
    assert job.weights("out/small_iter_3000.caffemodel") == expected


def test_launch_gives_up_after_its_restarts_and_resumes_no_earlier_run(job):
    job.train()
    with job.start(job.command(*LAUNCH, "--restarts=1", "--", *SOLVER, *ENDLESS)) as running:
        os.kill(job.rank_pid(0), signal.SIGKILL)
        running.read_until("Solving")
        os.kill(job.rank_pid(0), signal.SIGKILL)
        log = running.finish(1)
    assert (log.count("Restart"), log.count("Resuming")) == (1, 0)


@pytest.mark.parametrize("fields", ["base_lrr: 1", "base_lr: 1e20", "test_net: 'absent'"])
def test_launch_does_not_retry_a_users_error(job, fields):
    log = job.run(*LAUNCH, "--restarts=3", "--", *SOLVER, "--set", fields, status=1).stderr
    assert len(errors(log)) == 1
    assert "Restart" not in log


def test_launch_never_starts_afresh_when_the_snapshots_are_gone(job):
    job.edit("solver.prototxt", "random_seed: 1", "snapshot: 500")
    with job.start(
        job.command(*LAUNCH, "--restarts=3", "--", *SOLVER, *ENDLESS, "--snapshot=auto")
    ) as running:
        running.read_until("iter_1000.solverstate")
        os.kill(job.rank_pid(0), signal.SIGKILL)
        running.read_until("Restart 1")
        shutil.move(job.folder / "out", job.folder / "unmounted")
        log = running.finish(1)
    assert "there is no complete snapshot" in errors(log)[-1]
    assert log.count("Solving") == 1
