"""--memory_limit, --lms and --max_batch."""

import json
import re

import pytest
from annotated import layer, set_net

BATCH = "--batch_size=600"
NORM = 'layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }\nlayer { name: "relu"'


def plan(job, *flags):
    return json.loads(job.run("learner", "plan", "--model=net.prototxt", "--json", *flags).stdout)


def numbers(log):
    lines = [line for line in log.splitlines() if re.search(r"net output|loss = ", line)]
    return [float(re.findall(r"= (\S+)", line)[0]) for line in lines]


@pytest.mark.parametrize("ranks", [1, 2])
def test_micro_batches_log_what_whole_batches_do(job, ranks):
    job.edit("net.prototxt", "batch_size: 4", "batch_size: 900")
    job.edit("net.prototxt", '"accuracy"\n  include { phase: TEST }', '"accuracy"')
    flags = (BATCH, "--set", "iter_size: 2")
    whole = job.train(*flags, ranks=ranks)
    weights = job.weights("out/small_iter_6.caffemodel")
    split = job.train(*flags, "--memory_limit=300KiB", ranks=ranks)

    assert "Memory fitting" not in whole
    assert re.search(r"\] +Gradient accumulation runs the batch of 600 as \d+ micro-batches", split)
    assert "Test net #0: Gradient accumulation runs the batch of 900 as" in split
    assert "Expected cost" in split
    assert f"Batch 600 per rank, global batch {600 * ranks} in each of 2 passes" in split
    assert len(numbers(whole)) > 10
    assert numbers(split) == pytest.approx(numbers(whole), rel=1e-3, abs=1e-3)
    assert job.weights("out/small_iter_6.caffemodel") == pytest.approx(weights, abs=1e-5)


def test_test_and_time_use_micro_batches_too(job):
    job.train()
    test = ("test", "--model=net.prototxt", "--weights=out/small_iter_6.caffemodel", BATCH, "--iterations=2")
    whole, split = (job.run("learner", *test, *more).stderr for more in ([], ["--memory_limit=200KiB"]))
    assert "Gradient accumulation" in split
    assert "Tested 1200 samples" in split
    assert numbers(split) == pytest.approx(numbers(whole), rel=1e-4)

    timed = job.run("learner", "time", "--model=net.prototxt", BATCH, "--memory_limit=200KiB").stderr
    assert "steps at batch 600" in timed
    assert timed.count("ConvertPixels") == 2  # The last micro-batch has a plan of its own.


def test_batch_norm_recomputes_and_keeps_the_bits(job):
    job.edit("net.prototxt", 'layer { name: "relu"', NORM)
    job.train(BATCH)
    weights = job.weights("out/small_iter_6.caffemodel")
    refusal = job.error("learner", "--solver=solver.prototxt", BATCH, "--memory_limit=100KB")
    assert job.snapshots() == [6]

    log = job.train(BATCH, "--memory_limit", re.findall(r"\((\d+) bytes\)", refusal)[0])
    assert 'into micro-batches, because layer "norm" combines different samples' in log
    assert re.search(r"Activation checkpointing recomputes \d+ ops?,", log)
    assert job.weights("out/small_iter_6.caffemodel") == weights


def test_a_refusal_names_the_need_the_tensors_and_a_batch_that_trains(job):
    flags = ("--memory_limit=300KiB", "-lms", "-1")
    log = job.run("learner", "--solver=solver.prototxt", BATCH, *flags, status=1).stderr
    assert "Solving" not in log
    assert re.search(r"error: net.prototxt: at batch 600 the job needs .* --memory_limit is 300.0 KiB", log)
    assert '600x3x6x6, from ConvertPixels of layer "data"' in log
    largest = int(re.findall(r"largest batch that fits is (\d+)", log)[0])
    assert "Optimization Done" in job.train(f"--batch_size={largest}", *flags)
    assert "needs" in job.error("learner", "--solver=solver.prototxt", f"--batch_size={largest + 1}", *flags)


def test_a_refusal_says_if_the_test_net_must_shrink_too(job):
    job.edit("net.prototxt", "batch_size: 4", "batch_size: 500")
    flags = ("--solver=solver.prototxt", BATCH, "--memory_limit=300KiB", "--lms=-1")
    assert "if no other net of the job has a larger batch" in job.run("learner", *flags, status=1).stderr


def test_a_solvers_largest_batch_trains(job):
    job.edit("solver.prototxt", "momentum: 0.9", 'type: "Adam" snapshot_diff: true')
    flags = ("--memory_limit=300KiB", "--lms=-1")
    done = job.run("learner", "plan", "--solver=solver.prototxt", "--json", "--max_batch", *flags)
    largest = int(json.loads(done.stdout)["max_batch"])
    assert largest < plan(job, "--max_batch", *flags)["max_batch"]
    assert "Optimization Done" in job.train(f"--batch_size={largest}", *flags)
    assert "needs" in job.error("learner", "--solver=solver.prototxt", f"--batch_size={largest + 1}", *flags)


def test_a_share_that_is_out_of_reach_is_said(job):
    assert "No plan fits the 1.0 KiB of --lms_frac" in job.train("--memory_limit=1MiB", "-lms_frac", "0.001")


def test_the_loader_alone_needs_no_device_memory(job):
    done = job.run("learner", "time", "--model=net.prototxt", "--data_only", "--memory_limit=1KiB")
    assert "Throughput" in done.stderr


def test_a_refusal_is_said_once_on_several_ranks(job):
    assert "needs" in job.error("learner", "--solver=solver.prototxt", "--memory_limit=1KiB", ranks=2)


def test_more_than_the_machine_has_is_refused_unasked(job):
    wide = """layer { name: "%d" type: "InnerProduct" bottom: "conv" top: "%d" param { lr_mult: 0 }
      inner_product_param { num_output: 30000000 bias_term: false } }\n"""
    layers = "".join(wide % (i, i) for i in range(2000))  # 15 TB of weights.
    job.edit("net.prototxt", 'layer { name: "loss"', layers + 'layer { name: "loss"')
    assert "of host memory" in job.error("learner", "--solver=solver.prototxt", "--batch_size=1")


def test_max_batch_needs_no_gpu(job):
    flags = ("--device=cuda", "--memory_limit=0.25GiB")
    found = plan(job, *flags, "--max_batch")
    unaided = int(found["max_batch_without_pass"])
    assert unaided <= found["max_batch_unsliced"] == found["blobs"]["data"][0] < found["max_batch"]
    assert plan(job, *flags, "--lms=-1", f"--batch_size={unaided}")["peak_bytes"] <= 1 << 28
    assert "needs" in job.error(
        "learner", "plan", "--model=net.prototxt", *flags, "--lms=-1", f"--batch_size={unaided + 1}"
    )
    text = job.run("learner", "plan", "--model=net.prototxt", *flags, "--max_batch", "--lms=-1").stdout
    assert text.endswith(f"Largest batch: {unaided}\n")


def test_divergence_is_traced_within_the_limit(job):
    message = job.error(
        "learner", "--solver=solver.prototxt", BATCH, "--memory_limit=400KiB", "--set", "base_lr: 1e30"
    )
    assert "not finite are in layer" in message


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--memory_limit=lots", "such as 16GiB"),
        ("--memory_limit=0", "such as 16GiB"),
        ("--lms=-2", "a size in KB"),
        ("--lms_frac=50", "from 0 to 1"),
        ("--max_batch", "--memory_limit 16GiB"),
    ],
)
def test_bad_memory_flags(job, flag, said):
    assert said in job.error("learner", "plan", "--model=net.prototxt", flag, status=2)


def test_a_net_too_large_to_save_is_refused_before_it_takes_memory(job):
    net = layer("DummyData", "", "x", "dummy_data_param { shape { dim: [1, 16500] } }")
    net += layer("InnerProduct", "x", "y", "inner_product_param { num_output: 16500 } loss_weight: 1")
    set_net(job, net, "type: 'Adam'")
    assert job.peak_kib("learner", "--solver=solver.prototxt", status=1) < 500_000
    assert "at most 2 GiB" in job.log or "the job needs" in job.log


def test_a_long_net_fits_and_keeps_its_bits(job):
    """The net has so many tensors that memory fitting changes several at a time."""
    noise = "dummy_data_param { shape { dim: [64, 256] } data_filler { type: 'gaussian' } }"
    net = layer("DummyData", "", "x0", noise) + layer("BatchNorm", "x0", "x0")
    for i in range(300):
        net += layer("Scale", f"x{i}", f"s{i}") + layer("TanH", f"s{i}", f"t{i}")
        net += layer("Bias", f"t{i}", f"x{i + 1}")
    set_net(job, net + layer("EuclideanLoss", "x300 x0", "loss"), "base_lr: 0.01")
    job.train()
    expected = job.weights("out/small_iter_3.caffemodel")
    assert "Activation checkpointing" in job.train("--memory_limit=12MiB")
    assert job.weights("out/small_iter_3.caffemodel") == expected
