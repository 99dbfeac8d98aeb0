"""What a run shows of itself while it goes on."""

import contextlib
import os
import pty
import re
import signal

import pytest
from conftest import LONG, TRAIN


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
