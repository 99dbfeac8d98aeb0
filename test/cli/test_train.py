import json
import os
import re
import shutil
import subprocess

import pytest

PREFIX = r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] "
NUMBER = r"[-+.e\d]+"


def logged_values(log):
    return [float(value) for value in re.findall(r"(?:loss|accuracy) = (\S+)", log)]


def test_the_log_has_caffes_lines_in_caffes_order(job):
    def tested(iteration):
        return [
            f"Iteration {iteration}, Testing net (#0)",
            "    Test net output #0: accuracy = V",
            "    Test net output #1: loss = V (* 1 = V loss)",
        ]

    def displayed(iteration, rate):
        return [
            f"Iteration {iteration} (V iter/s, Vs/2 iters), loss = V",
            "    Train net output #0: loss = V (* 1 = V loss)",
            f"Iteration {iteration}, lr = {rate}",
            "Step time V ms: data V%, compute V%, communication V%; "
            "slowest rank V (V ms of data and compute)",
        ]

    expected = [
        "Solving Small",
        *tested(0),
        *displayed(0, 0.02),
        *displayed(2, 0.02),
        *tested(3),
        *displayed(4, 0.01),
        "Snapshotting to binary proto file out/small_iter_6.caffemodel",
        "Snapshotting solver state to binary proto file out/small_iter_6.solverstate",
        "Iteration 6, loss = V",
        *tested(6),
        "To predict: learner predict --model net.prototxt --weights out/small_iter_6.caffemodel "
        "--images FOLDER",
        "To export: learner export --model net.prototxt --weights out/small_iter_6.caffemodel "
        "--output out/small_iter_6.onnx",
        "To see the report: learner report out/small_run",
        "Optimization Done.",
    ]
    # On a busy machine, advice may come between them.
    lines = [line for line in job.train(ranks=2).splitlines() if not re.match(r"W.* monitor.cpp", line)]
    start_up, rest = lines[: -len(expected)], lines[-len(expected) :]
    for line, shape in zip(rest, expected, strict=True):
        assert re.fullmatch(PREFIX + re.escape(shape).replace("V", NUMBER), line)
    assert not re.search(r"Iteration \d|lr = |Solving", "".join(start_up))
    assert "Batch 12 per rank, global batch 24, 2.88 epochs of 50 records" in "".join(start_up)
    assert "reads 12 records, but its database has 23" in "".join(start_up)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_match_one_rank_at_the_same_global_batch(job, ranks):
    alone = job.train()
    expected = job.weights("out/small_iter_6.caffemodel")
    shutil.rmtree(job.folder / "out")
    spread = job.train("--batch_size", 12 // ranks, ranks=ranks)
    assert job.weights("out/small_iter_6.caffemodel") == pytest.approx(expected, abs=1e-5)
    assert logged_values(spread) == pytest.approx(logged_values(alone), abs=1e-4)


def test_a_moved_snapshot_resumes_on_other_ranks_with_its_seed_and_positions(job):
    job.edit("solver.prototxt", "random_seed: 1", "snapshot: 4")
    whole = job.train()
    (job.folder / "out").rename(job.folder / "moved")
    resumed = job.train("--snapshot=moved/small_iter_4.solverstate", "--batch_size=6", ranks=2)
    assert job.weights("out/small_iter_6.caffemodel") == pytest.approx(
        job.weights("moved/small_iter_6.caffemodel"), abs=1e-5
    )
    assert logged_values(resumed) == pytest.approx(logged_values(whole)[-5:], abs=1e-4)


def test_weights_load_by_layer_name(job):
    job.train()
    job.edit("net.prototxt", 'name: "scores"', 'name: "new"')
    log = job.train("-weights", "out/small_iter_6.caffemodel", "-set", "max_iter: 0 snapshot_prefix: 'tuned'")
    assert "These layers start from their fillers: new" in log
    trained, tuned = job.weights("out/small_iter_6.caffemodel"), job.weights("tuned_iter_0.caffemodel")
    assert tuned[:112] == trained[:112]
    assert tuned[-5:] == [0] * 5 != trained[-5:]


def test_layers_of_one_name_keep_their_own_weights(job):
    job.edit("solver.prototxt", "random_seed: 1", "random_seed: 1 snapshot: 4")
    job.edit("net.prototxt", 'weight_filler { type: "xavier" }', "weight_filler { value: 0.02 }")
    distinct = logged_values(job.train())
    for name in ("relu", "scores"):
        job.edit("net.prototxt", f'name: "{name}"', 'name: "conv"')
    assert logged_values(job.train()) == distinct
    assert logged_values(job.train("--snapshot=out/small_iter_4.solverstate")) == distinct[-5:]


@pytest.mark.parametrize("before", ['layer { name: "data"', 'layer { name: "conv"'])
def test_a_constant_is_not_taken_for_the_batch(job, before):
    job.train()
    command = ["learner", "test", "--model=net.prototxt", "--weights=out/small_iter_6.caffemodel"]
    plain = logged_values(job.run(*command).stderr)
    settings = "dummy_data_param { shape { dim: 5 } data_filler { value: 1 } }"
    ones = 'layer { type: "DummyData" top: "ones" ' + settings + " }"
    text = (job.folder / "net.prototxt").read_text().replace(before, ones + before, 1)
    scale = 'layer { type: "Scale" bottom: ["scores", "ones"] top: "scores" }'
    (job.folder / "net.prototxt").write_text(
        text.replace('layer { name: "loss"', scale + 'layer { name: "loss"')
    )
    assert logged_values(job.run(*command).stderr) == plain


def test_the_last_loss_is_of_one_pass(job):
    in_steps = job.train("--set", "base_lr: 0 test_interval: 0 max_iter: 4")
    in_passes = job.train("--set", "base_lr: 0 test_interval: 0 max_iter: 2 iter_size: 2")
    assert logged_values(in_passes)[-1] == logged_values(in_steps)[-1]


def test_a_steps_loss_is_the_mean_of_its_passes(job):
    def losses(settings):
        log = job.train("--overwrite", "--set", f"base_lr: 0 test_interval: 0 display: 1 {settings}")
        return [float(loss) for loss in re.findall(r"Iteration \d.* loss = (\S+)", log)]

    first, second, _ = losses("max_iter: 2")
    assert losses("max_iter: 1 iter_size: 2")[0] == pytest.approx((first + second) / 2, rel=1e-4)


def test_openmps_variables_neither_hang_a_rank_nor_take_its_cores(job):
    assert "CPU, 1 thread," in job.train("--threads=2", env=os.environ | {"OMP_THREAD_LIMIT": "1"})
    bound = job.run("learner", "device_query", env=os.environ | {"OMP_PROC_BIND": "true"})
    assert bound.stdout == job.run("learner", "device_query").stdout


def test_paths_are_also_found_beside_the_file_that_names_them(job):
    (job.folder / "elsewhere").mkdir()
    job.run("learner", "train", "--solver=../solver.prototxt", cwd=job.folder / "elsewhere")
    assert (job.folder / "elsewhere/out/small_iter_6.solverstate").exists()


def test_test_scores_every_record_exactly_once(job):
    job.train()
    command = ["learner", "test", "--model=net.prototxt", "--weights=out/small_iter_6.caffemodel"]
    one_batch = logged_values(job.run(*command, "--batch_size=23", "--iterations=1").stderr)
    assert one_batch[0] * 23 == pytest.approx(round(one_batch[0] * 23), abs=1e-3)
    for ranks, batch in [(1, 4), (2, 4), (1, 100)]:
        log = job.run(*command, f"--batch_size={batch}", ranks=ranks).stderr
        assert "Tested 23 samples" in log
        assert logged_values(log) == pytest.approx(one_batch, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "shape", "parameters", "blob", "sizes"),
    [
        ("lenet", "1x28x28", 431_080, "pool2", [7, 50, 4, 4]),
        ("alexnet", "3x227x227", 60_965_224, "pool5", [7, 256, 6, 6]),
        ("resnet50", "3x224x224", 25_557_032 + 2 * 26_560 + 53, "res5c", [7, 2048, 7, 7]),
    ],
)
def test_plan_needs_no_data_and_no_gpu(job, model, shape, parameters, blob, sizes):
    net = job.root / "models" / model / "train_val.prototxt"
    words = ["plan", "--model", net, "--input_shape", shape, "--batch_size=7", "--device=cuda"]
    plan = json.loads(job.run("learner", *words, "--json").stdout)
    assert (plan["parameters"], plan["blobs"][blob], plan["blobs"]["loss"]) == (parameters, sizes, [])
    assert plan["peak_bytes"] > 11 * parameters
    assert f"Parameters: {parameters}" in job.run("learner", *words).stdout


@pytest.mark.parametrize(
    "solver", ["lenet/solver", "alexnet/solver", "resnet50/solver", "resnet50/solver_8k"]
)
def test_each_shipped_solver_takes_a_step(job, solver):
    model = solver.split("/")[0]
    side, channels = (28, 1) if model == "lenet" else (230, 3)
    record = job.caffe.Datum(
        channels=channels, height=side, width=side, label=3, data=bytes(channels * side**2)
    )
    for name in re.findall(
        r'source: "(.*?)"', (job.root / "models" / model / "train_val.prototxt").read_text()
    ):
        (job.folder / name).mkdir(parents=True)
        job.write_records(name, {0: record.SerializeToString()})
    (job.folder / "models").symlink_to(job.root / "models")
    overrides = "max_iter: 1 snapshot_after_train: false"
    log = job.run(
        "learner", f"--solver=models/{solver}.prototxt", "--batch_size=2", "--set", overrides
    ).stderr
    assert logged_values(log)[0] == pytest.approx(2.3 if model == "lenet" else 6.9, abs=1.5)


def test_time_ends_with_the_throughput_of_all_ranks(job):
    log = job.run("learner", "time", "--model=net.prototxt", "--iterations=3", ranks=2).stderr
    milliseconds = float(re.search(r"Average step: (\S+) ms", log)[1])
    throughput = float(re.fullmatch(PREFIX + r"Throughput: (\S+) images/s", log.splitlines()[-1])[1])
    assert throughput == pytest.approx(24_000 / milliseconds, rel=1e-3)
    assert re.search(r"conv +forward: .* backward: ", log)


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_each_rank_file_works_unedited(job, ranks):
    launcher = ["mpirun", "-n", str(ranks), "-rf", job.root / f"rankfiles/{ranks}x1x1.rf"]
    command = launcher + job.command("learner", "--solver", "solver.prototxt")
    log = subprocess.run(
        command, cwd=job.folder, capture_output=True, text=True, timeout=60, check=True
    ).stderr
    assert f"global batch {12 * ranks}," in log
    assert log.count("Optimization Done.") == 1


def test_selftest_and_device_query(job):
    assert re.search(r"^[1-9]\d+ passed, 0 failed$", job.run("learner", "selftest").stdout, re.MULTILINE)
    assert job.run("learner", "device_query").stdout.startswith("CPU, ")
