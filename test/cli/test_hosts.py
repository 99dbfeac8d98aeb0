"""Real jobs across hosts that are network namespaces."""

import json
import os
import re
import shutil
import subprocess

import pytest

MODEL = "out/small_iter_6.caffemodel"
TRAIN = ["--solver", "solver.prototxt"]

# 4 MB of gradients, in a convolution so that there are no factors.
WIDE = """
layer { type: "DummyData" top: "x"
  dummy_data_param { shape { dim: [1, 1024, 1, 1] } data_filler { type: "gaussian" } } }
layer { name: "wide" type: "Convolution" bottom: "x" top: "y" loss_weight: 1
  convolution_param { num_output: 1000 kernel_size: 1 } }
"""
WIDE_BYTES = 4 * 1025 * 1000


def hide(job, hosts, name, *kept):
    """Gives a host a job folder of its own, with only these files in it."""
    own = job.folder.with_name(f"{job.folder.name}-{name}")
    own.mkdir()
    for database in kept:
        shutil.copytree(job.folder / database, own / database)
    hosts.prepare(name, ["mount", "--bind", str(own), str(job.folder)])
    return own


def bytes_per_step(job, hosts, placement, *words, steps=10):
    """What each host sends. A job of no steps shows what starting up costs."""

    def sent_in(count):
        before = [hosts.sent_bytes(name) for name in "ab"]
        settings = f"max_iter: {count} test_interval: 0 display: 0 snapshot_after_train: false"
        job.train("--set", settings, *words, on=(hosts, placement))
        return [hosts.sent_bytes(name) - earlier for name, earlier in zip("ab", before, strict=True)]

    return [(more - least) / steps for least, more in zip(sent_in(0), sent_in(steps), strict=True)]


@pytest.mark.parametrize(
    ("placement", "ddl", "topology"),
    [
        ("aabb", [], "2x2x1"),
        ("abba", ["-ddl", "-mode n:2x2x1 -dev_sync 1"], "2x2x1"),
        ("abcdabcd", ["-ddl", "-mode b:2x2x2"], "2x2x2"),
        ("abaa", [], "3+1"),
    ],
)
def test_hosts_match_one_rank_at_the_same_global_batch(job, hosts, placement, ddl, topology):
    job.train("--global_batch=24")
    expected = job.weights(MODEL)
    shutil.rmtree(job.folder / "out")
    log = job.train("--global_batch=24", *ddl, on=(hosts, placement))
    assert job.weights(MODEL) == pytest.approx(expected, abs=1e-5)
    assert f"Topology {topology}: gradients are summed by the hierarchical all-reduce" in log
    assert "".join(re.findall(r"\] +\d+  (\w) +[-,\d]+ +CPU", log)) == placement


@pytest.mark.parametrize("placement", ["aabb", "abab"])
@pytest.mark.parametrize(("compress", "least", "most"), [("none", 0.95, 1.1), ("bf16", 0.475, 0.55)])
def test_a_host_sends_the_gradient_once(job, hosts, placement, compress, least, most):
    (job.folder / "net.prototxt").write_text(WIDE)
    for sent in bytes_per_step(job, hosts, placement, "--compress", compress):
        assert least <= sent / WIDE_BYTES <= most


def test_alexnet_sends_a_tenth_of_its_gradient_as_plan_says(job, hosts):
    net = job.root / "models/alexnet/train_val.prototxt"
    record = job.caffe.Datum(channels=3, height=227, width=227, data=bytes(3 * 227**2))
    (job.folder / "data/imagenet").mkdir(parents=True)
    job.write_records("data/imagenet/train_lmdb", {0: record.SerializeToString()})
    (job.folder / "solver.prototxt").write_text(f'train_net: "{net}" base_lr: 0.01 lr_policy: "fixed"')
    words = ["--batch_size=32", "--device=cpu"]
    plan = job.run("learner", "plan", "--model", net, "--ddl", "-mode n:1x2x1", "--json", *words)
    for sent in bytes_per_step(job, hosts, "ab", *words, steps=1):
        assert sent <= 244e6 / 10
        assert sent == pytest.approx(json.loads(plan.stdout)["host_sent_bytes"], rel=0.1)


def test_a_topology_that_does_not_match_shows_both(job, hosts):
    message = job.error("learner", *TRAIN, "--ddl", "-mode n:4x1x1", on=(hosts, "abab"))
    assert message.startswith(
        "--ddl says 4x1x1, which is 4 ranks on each of 1 host, "
        "but the job is 2x2x1: host a (ranks 0,2) and host b (ranks 1,3)"
    )


def test_only_rank_0_needs_any_file_but_the_databases(job, hosts):
    job.run("compute_image_mean", "train_db", "mean")
    job.edit("net.prototxt", "mean_value: 128", 'mean_file: "mean"')
    job.edit("solver.prototxt", "random_seed: 1", "snapshot: 4")
    job.train()
    (job.folder / "out").rename(job.folder / "first")
    own = hide(job, hosts, "b", "train_db", "test_db")
    job.train("--snapshot=first/small_iter_4.solverstate", "--global_batch=12", on=(hosts, "ab"))
    assert job.weights(MODEL) == pytest.approx(job.weights("first/small_iter_6.caffemodel"), abs=1e-5)
    scoring = ["learner", "test", "--model=net.prototxt", "--weights", MODEL, "--device=cpu"]
    losses = [re.search(r"Loss: (\S+)", job.run(*scoring, on=on).stderr)[1] for on in (None, (hosts, "ab"))]
    assert float(losses[1]) == pytest.approx(float(losses[0]), rel=1e-4)
    assert sorted(path.name for path in own.iterdir()) == ["test_db", "train_db"]


@pytest.mark.parametrize(
    ("changed", "records"), [({50: 50}, 51), ({3: 4, 4: 3}, 50)], ids=["longer", "shuffled"]
)
def test_hosts_with_another_database_are_named(job, hosts, changed, records):
    own = hide(job, hosts, "b", "train_db", "test_db")
    job.write_records(own / "train_db", {key: job.datum(i % 5, seed=i) for key, i in changed.items()})
    message = job.error("learner", *TRAIN, on=(hosts, "abc"))
    assert 'the database "train_db" has different records, or a different order' in message
    assert f"host a (rank 0) and host c (rank 2) with 50 records; host b (rank 1) with {records} " in message


def launch(job, hosts, *words, status=0):
    command = hosts.on("a", job.command("learner", "launch", *words))
    # A dry run forwards only the variables that it sees.
    environment = {"PATH": "/usr/sbin:/usr/bin:/bin", "GREETING": "it's $HOME", **hosts.environment}
    done = subprocess.run(
        command, cwd=job.folder, env=environment, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == status, done.stderr
    return done


def test_launch_lays_out_a_job_as_root_and_forwards_the_environment(job, hosts):
    (job.folder / "hosts").write_text("a slots=2\nb slots=1\n")
    log = launch(job, hosts, "--hostfile=hosts", "--", *TRAIN).stderr
    assert "Topology 2+1" in log
    assert "Optimization Done." in log
    log = launch(job, hosts, "-H", "a,b", "--", "train", *TRAIN, "--ddl", "-mode b:2x2x1").stderr
    assert "Topology 2x2x1" in log
    printed = launch(job, hosts, "-H", "a,b", "-n", "2", "--dry_run", "--", *TRAIN).stdout
    greeting = printed.replace(
        str(job.build.resolve() / "bin/learner"), "sh -c 'hostname; printenv GREETING'"
    )
    command = hosts.on(
        "a", ["env", "GREETING=hello", *map("=".join, hosts.environment.items()), "sh", "-c", greeting]
    )
    lines = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()
    os.unlink(re.search(r"/\S+\.rf", printed)[0])
    assert sorted(lines) == ["a", "b", "hello", "hello"]


def test_launch_names_each_host_that_lacks_the_program_or_the_data(job, hosts):
    hide(job, hosts, "b", "train_db")
    hosts.prepare("d", ["mount", "-t", "tmpfs", "none", str(job.build / "bin")])
    log = launch(job, hosts, "-H", "a,b,c,d", "--", *TRAIN, status=1).stderr
    assert re.fullmatch(
        r'error: host b: the database "test_db" does not exist [^;]*; host d cannot run \S+learner: .*\n', log
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rank 2=nowhere slot=0", "host nowhere: mpirun cannot start a process there: Could not resolve"),
        ("rank 2=b slot=9999:0", "there is no socket 9999: b has "),
    ],
)
def test_launch_names_the_bad_line_of_a_rank_file(job, hosts, line, message):
    (job.folder / "f.rf").write_text(f"rank 0=a slot=0\nrank 1=c slot=0\n# Three.\n{line}\n")
    log = launch(job, hosts, "--rankfile=f.rf", "--", *TRAIN, status=1).stderr
    assert log.splitlines()[-1].startswith(f"error: f.rf:4: {message}")


@pytest.mark.parametrize("size", ["64m", "1m"])
def test_a_container_with_little_shared_memory(job, hosts, size):
    hosts.prepare("a", ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", "/dev/shm"])
    log = launch(job, hosts, "-n", "4", "--", *TRAIN, "--device=cpu").stderr
    assert all(line.startswith("I") for line in log.splitlines()), log
    assert "Topology 4x1x1" in log
