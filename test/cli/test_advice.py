"""The advice that a slow run gets. These tests need the cores to themselves."""

import contextlib
import io
import os
import re
import signal
import subprocess
import time

import pytest
from conftest import LONG, TRAIN
from PIL import Image

ADVICE = re.compile(r"^W.*monitor.*\] (.*)", re.MULTILINE)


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
