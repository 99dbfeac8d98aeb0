"""What a run shows of itself while it goes on."""

import contextlib
import io
import os
import pty
import re
import signal
import subprocess
import time

import pytest
from conftest import TRAIN
from PIL import Image

ADVICE = re.compile(r"^W.*monitor.*\] (.*)", re.MULTILINE)
LONG = "--set=max_iter: 2000000000 display: 20 test_interval: 0"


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


def test_slow_input_is_named_with_the_binding_that_worsens_it(job):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core leaves no other to advise")
    picture = io.BytesIO()
    Image.effect_noise((400, 400), 60).convert("RGB").save(picture, "PNG")
    record = job.caffe.Datum(data=picture.getvalue(), encoded=True, label=1).SerializeToString()
    job.write_records("train_db", dict.fromkeys(range(50), record))
    with job.start(["mpirun", "-n", "1", "--bind-to", "hwthread", *job.command(*TRAIN, LONG)]) as running:
        line = running.read_until("of the time")
    assert re.search(r"waits for data \d+% of the time; mpirun bound it to 1 core .*--bind-to none", line)
    assert int(re.findall(r"Step time .* data (\d+)%", running.log)[-1]) > 50


def test_a_slow_rank_is_named(heavy):
    with heavy.start(heavy.command(*TRAIN, LONG, ranks=2)) as running, contextlib.ExitStack() as stack:
        cores = sorted(os.sched_getaffinity(0))
        for rank, core in enumerate([cores[0], cores[-1]]):
            for thread in os.listdir(f"/proc/{heavy.rank_pid(rank)}/task"):
                os.sched_setaffinity(int(thread), {core})
        for _ in range(3):
            rival = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, {cores[-1]})
        line = running.read_until("of the time")
    assert re.search(r"Rank 1 \(host .*\) is slow: it computes .* times as long", line)
    assert re.findall(r"slowest rank (\d)", running.log)[-1] == "1"


def test_a_slow_network_is_named(heavy, hosts):
    heavy.edit("net.prototxt", "crop_size: 48", "crop_size: 12")  # The link outlasts even a slow core.
    hosts.limit(2e6)
    with heavy.start(
        hosts.mpirun("ab", heavy.command(*TRAIN, LONG.replace("20 ", "3 "), "--threads=1"))
    ) as running:
        line = running.read_until("monitor.cpp")
        while not line.startswith("W"):
            line = running.read_until("monitor.cpp")
    assert re.search("the network is slow.*--compress bf16", line)


def test_too_many_threads_are_named(heavy):
    threads = 2 * len(os.sched_getaffinity(0))
    with heavy.start(heavy.command(*TRAIN, LONG, f"--threads={threads}")) as running:
        assert f"{threads} compute threads run on" in running.read_until("oversubscribed")


def test_a_healthy_run_gets_no_advice(heavy):
    with heavy.start(heavy.command(*TRAIN, LONG, ranks=2)) as running:
        end = time.monotonic() + 4
        while time.monotonic() < end:
            running.read_until("Step time")
        os.kill(heavy.rank_pid(0), signal.SIGINT)
        log = running.finish()
    assert not ADVICE.findall(log)
    assert "\r" not in log and "\033" not in log


@pytest.mark.parametrize("launcher", [[], ["launch", "-n", "2", "--"]])
def test_a_terminal_has_a_progress_line_that_leaves_no_trace(heavy, launcher):
    ours, theirs = pty.openpty()
    command = heavy.command("learner", *launcher, TRAIN[1], LONG)
    shown = b""
    with heavy.start(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as running:
        os.close(theirs)
        while shown.count(b" left") < 4:
            shown += os.read(ours, 4096)
        running.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # As a terminal ends.
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    text = shown.decode()
    assert re.search(r"\033\[Kstep \d+/2000000000  epoch [\d.]+  loss \S+  \d+ images/s  \d.* left\r", text)
    screen = [line.split("\r\033[K")[-1] for line in text.split("\r\n")]
    assert not [line for line in screen if " left" in line or "notice-" in line]
    assert "Optimization stopped early." in screen[-2]
    assert screen[-1] == ""


def test_start_up_is_short_for_a_long_net(job):
    with (job.folder / "net.prototxt").open("a") as net:
        net.write('layer { type: "ReLU" bottom: "data" top: "a" }\n')
        net.write('layer { type: "ReLU" bottom: "a" top: "a" }\n' * 300)
        net.write('layer { type: "Silence" bottom: "a" }\n')
    start = job.train().split("Solving")[0]
    assert re.search(r"conv +Convolution +12x4x4x4 +112\n", start)
    assert "308 layers, 437 parameters" in start
    assert start.count("\n") < 40
