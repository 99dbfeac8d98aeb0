"""What `learner time` shows of each op, its timeline, and --precision."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest

TIME = ("learner", "time", "--model", "net.prototxt", "--device", "cpu", "--iterations", 8)
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def test_each_op_has_its_time_and_its_share_of_a_limit(job):
    log = job.run(*TIME).stderr
    assert re.search(r"limits of [1-9]\d* GFLOP/s and [\d.]+ GB/s", log)
    ops = re.findall(r"\] +(\S+) +([\w+]+) +([\d.]+) ms +\d+% of (?:arithmetic|memory)$", log, re.MULTILINE)
    plan = job.run("learner", "plan", "--model", "net.prototxt", "--device", "cpu").stdout
    planned = [line.split()[:2] for line in plan.split("Ops (")[1].split("\n\n")[0].splitlines()[1:]]
    sweeps = []
    for op, layer in planned:
        sweeps.append([sweeps[-1][0] + op, sweeps.pop()[1]] if op.startswith("+") else [op, layer])
    assert len(sweeps) < len(planned)
    assert [[op, layer] for layer, op, _ in ops] == sweeps
    forward, backward = re.search(r"conv +forward: +(\S+) ms +backward: +(\S+) ms", log).groups()
    in_ops = sum(float(ms) for layer, _, ms in ops if layer == "conv")
    assert float(forward) + float(backward) == pytest.approx(in_ops, abs=0.005)


def test_a_trace_has_every_rank_and_stream_and_keeps_names_as_text(job):
    net = job.folder / "net.prototxt"
    net.write_bytes(net.read_bytes().replace(b'name: "conv"', b'name: "a\\"}\\\\\\n\xe9"'))
    job.run(*TIME, "--trace", "new/trace.json", ranks=2, errors="replace")
    events = json.loads((job.folder / "new/trace.json").read_text())["traceEvents"]
    names = {(event["pid"], event["args"]["name"].split(" on ")[0]) for event in events if event["ph"] == "M"}
    assert names == {
        (rank + 1, name) for rank in (0, 1) for name in (f"rank {rank}", "compute", "communication")
    }
    for track in ((1, 1), (1, 2), (2, 1), (2, 2)):
        spans = [event for event in events if event["ph"] == "X" and (event["pid"], event["tid"]) == track]
        assert {span["args"]["step"] for span in spans} == {0, 1}
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in pairwise(spans))
    assert 'a"}\\\n\ufffd' in {event["args"].get("layer") for event in events}


def test_a_trace_that_cannot_be_made_is_refused_before_the_timing(job):
    assert "is also an input" in job.error(*TIME, "--trace", "net.prototxt")
    assert "is a folder" in job.error(*TIME, "--trace", "train_db")
    assert "a single batch size" in job.error(*TIME, "--trace", "t.json", "--batch_size", "1,2", status=2)
    assert "--data_only" in job.error(*TIME, "--trace", "t.json", "--data_only", status=2)


def test_bf16_rounds_where_the_processor_has_it_and_otherwise_says_so(job):
    job.train()
    exact = job.weights("out/small_iter_6.caffemodel")
    log = job.train("--precision", "bf16")
    rounded = job.weights("out/small_iter_6.caffemodel")
    assert ("has no bf16 instructions; using fp32" in log) != HAS_BF16
    assert (rounded != exact) == HAS_BF16
    assert rounded == pytest.approx(exact, abs=0.02)


def test_a_gpu_plan_in_bf16_takes_about_half_the_arena(job):
    def arena(precision):
        model = job.root / "models/resnet50/train_val.prototxt"
        words = ["--model", model, "--input_shape", "3x224x224", "--device", "cuda", "--precision", precision]
        return json.loads(job.run("learner", "plan", "--json", *words).stdout)["arena_bytes"]

    assert 0.5 <= arena("bf16") / arena("tf32") < 0.56


def test_lockstep_times_ranks_that_only_meet(job):
    log = job.run(*TIME, "--lockstep", ranks=2).stderr
    assert float(re.search(r"in place of the exchange, a step takes (\S+) ms", log).group(1)) > 0
