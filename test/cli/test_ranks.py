"""Starting ranks on one host, and the flags that spread a job."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import skip_with_sanitizers

TRAIN = ["--solver", "solver.prototxt"]
MODEL = "out/small_iter_6.caffemodel"


def test_ddls_command_line_runs_with_all_its_options(job):
    options = "-mode n:4x1x1 -dev_sync 1 -dump_iter 4 -rebind_iter 20 -dbg_level 1"
    launcher = f"mpirun -x PATH -x LD_LIBRARY_PATH -n 4 -rf {job.root}/rankfiles/4x1x1.rf"
    command = f'{launcher} learner train --solver=solver.prototxt -gpu 0 -ddl "{options}" --device cpu'
    environment = os.environ | {
        "PATH": f"{job.build}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": "/usr/lib",
    }
    done = subprocess.run(
        shlex.split(command), cwd=job.folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Step (\d+) over the ranks: forward and backward .*, waiting ", done.stderr) == [
        "0",
        "4",
    ]
    assert "-rebind_iter is ignored" in done.stderr
    assert re.search(r"AllReduce +exchange ", done.stderr)


@pytest.mark.parametrize("limited", ["0", "1", "*"])
def test_ranks_that_cannot_share_memory_log_the_same_losses(job, limited):
    """Shared memory is a file, which a limit on the size of files forbids."""
    job.edit("net.prototxt", "num_output: 5", "num_output: 100000")
    flags = [
        "--solver=solver.prototxt",
        "--factor_exchange=off",
        "--set=snapshot_after_train: false display: 1",
    ]
    shared = job.run("learner", *flags, ranks=3).stderr
    *launcher, program = job.command("learner", ranks=3)
    script = f'case $OMPI_COMM_WORLD_RANK in {limited}) ulimit -f 10000;; esac; exec "$@"'
    command = [*launcher, "bash", "-c", script, "-", program, *flags]
    private = subprocess.run(command, cwd=job.folder, capture_output=True, text=True, check=True).stderr
    losses = [re.findall(r"loss = (\S+)", log) for log in (shared, private)]
    assert len(losses[0]) > 6
    assert losses[0] == losses[1]


def test_epochs_set_max_iter_also_after_a_resume_at_another_batch(job):
    log = job.train("--epochs=2", "--global_batch=12", "--set", "iter_size: 2", ranks=2)
    assert "--epochs 2 sets max_iter: 5" in log
    assert "Batch 6 per rank, global batch 12 in each of 2 passes (24 samples per step), 2.4 epochs" in log
    log = job.train("--epochs=3.5", "--batch_size=5", "--snapshot=out/small_iter_5.solverstate")
    assert "small_iter_16.caffemodel" in log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--global_batch=7"], "--global_batch 7 cannot be divided evenly among 2 ranks; give 6 or 8"),
        (["--global_batch=8", "--batch_size=4"], "not both"),
        (["--batch_size=4,8"], "only `learner time` takes a list"),
        (["--epochs=0"], "--epochs is 0"),
        (["--compress=fp8"], "it must be one of none, bf16"),
        (["--ddl", "-mode"], "quote all the options as one word"),
    ],
)
def test_wrong_flags_for_spreading_a_job(job, words, message):
    assert message in job.error("learner", *TRAIN, *words, status=2, ranks=2)


def test_ranks_with_different_flags_do_not_start(job):
    other = [":", "-n", "1", *job.command("learner", *TRAIN, "--sync_bn")]
    message = job.error("learner", *TRAIN, *other, ranks=2, status=2)
    assert 'rank 0 has no --sync_bn, but rank 2 has --sync_bn "true"' in message


def test_a_file_of_nvidias_caffe_needs_its_batch_stated_on_several_ranks(job):
    job.edit("net.prototxt", 'top: "loss"', 'top: "loss" loss_param { label_smoothing: 0.1 }')
    job.train("--set=rampup_interval: 2", ranks=2)
    job.edit("net.prototxt", 'name: "Small"', 'name: "Small" default_forward_type: FLOAT')
    message = job.error("learner", *TRAIN, "--overwrite", ranks=2)
    assert re.search("default_forward_type .*NVIDIA.*--global_batch 12.*--batch_size", message)
    job.train()
    job.train("--global_batch=12", ranks=2)
    job.train("--batch_size=6", ranks=2)


def test_time_compares_each_batch_size_with_one_rank(job):
    log = job.run(
        "learner",
        "time",
        "--model=net.prototxt",
        "--iterations=3",
        "--batch_size=2,8",
        "--device=cpu",
        ranks=2,
    ).stderr
    rows = [list(map(float, row)) for row in re.findall(r"\] +(\d+) +(\S+) +(\S+) +(\S+) +(\S+)%", log)]
    assert [row[0] for row in rows] == [2, 8]
    for batch, milliseconds, together, alone, percent in rows:
        assert together == pytest.approx(2000 * batch / milliseconds, rel=0.05)
        assert percent == pytest.approx(50 * together / alone, abs=0.1)
    assert log.splitlines()[-1].endswith(f"Throughput: {rows[1][2]:.2f} images/s")


def test_plan_predicts_for_ranks_that_are_not_there(job):
    net = job.root / "models/resnet50/train_val.prototxt"
    words = ["plan", "--model", net, "--input_shape=3x224x224", "--device=cuda", "--global_batch=8192"]
    words += ["--ddl", "-mode b:4x16x4", "--step_ms=100"]
    fast, slow = (
        json.loads(job.run("learner", *words, "--json", f"--link_gbps={speeds}").stdout)
        for speeds in ("1000,100", "1000,5,1")
    )
    assert (fast["ranks"], fast["blobs"]["data"][0]) == (256, 32)
    assert fast["host_sent_bytes"] == pytest.approx(2 * 63 / 64 * 4 * 25.6e6, rel=0.01)
    assert slow["predicted_efficiency"] < 0.3 < 0.95 < fast["predicted_efficiency"] < 1
    assert "Estimate for 256 ranks" in job.run("learner", *words, "--link_gbps=100").stdout
    assert "needs both" in job.error("learner", *words, status=2)


def test_a_list_of_gpus_starts_a_rank_for_each(job):
    job.train("--batch_size=6", ranks=2)
    expected = job.weights(MODEL)
    job.train("--batch_size=6", "--gpu=0,1", "--device=cpu", "--set", "snapshot_prefix: 'own'")
    assert job.weights("own_iter_6.caffemodel") == pytest.approx(expected, abs=1e-6)
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for request in ("all", "0,1"):
        assert "--device cpu" in job.error("learner", *TRAIN, "--gpu", request, env=no_gpu)


@pytest.fixture
def temporary():
    """A folder for rank files. They avoid pytest's own, which has a dash in its name."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_launch_passes_on_any_text_and_the_exit_status(job, temporary):
    options = {"env": os.environ | {"TMPDIR": str(temporary)}}
    odd = 'snapshot_prefix: "it\'s a $(odd) one"'
    job.run("learner", "launch", "-n", "2", "--", *TRAIN, "--set", odd, **options)
    assert (job.folder / "it's a $(odd) one_iter_6.caffemodel").exists()
    assert "absent" in job.error("learner", "launch", "-n", "2", "--", "--solver=absent", **options)
    assert not list(temporary.glob("*.rf"))
    printed = job.run("learner", "launch", "--dry_run", "--", *TRAIN, "--set", odd, **options).stdout
    assert shlex.split(printed)[-1] == odd
    assert "unknown flag --nope" in job.error("learner", "launch", "--", "--nope", status=2)


@pytest.mark.parametrize(
    ("version", "option"),
    [("4.1.4", "-rf {} --oversubscribe"), ("5.0.7", "--host far:1 --map-by rankfile:file={}:oversubscribe")],
)
def test_launch_speaks_to_either_open_mpi(job, temporary, version, option):
    (job.folder / "mpirun").write_text(f"#!/bin/sh\necho 'mpirun (Open MPI) {version}'\n")
    (job.folder / "mpirun").chmod(0o755)
    (job.folder / "f.rf").write_text("rank 0=far slot=1:0-63\n")
    environment = {"PATH": str(job.folder), "NCCL_DEBUG": "INFO", "SSH_AUTH_SOCK": "here"}
    words = ["launch", "--rankfile=f.rf", "--dry_run", "--", *TRAIN]
    printed = job.run("learner", *words, env=environment).stdout
    assert option.format("f.rf") in printed
    assert re.findall(r"-x (\S+)", printed) == ["NCCL_DEBUG", "PATH"]
    (job.folder / "f.rf").rename(job.folder / "f-2.rf")
    words[1] = "--rankfile=f-2.rf"
    printed = job.run("learner", *words, env=environment | {"TMPDIR": str(temporary)}).stdout
    [copy] = temporary.iterdir()
    assert option.format(copy) in printed
    assert "-" not in copy.name


def test_tasks_of_srun_that_cannot_meet_do_not_train_alone(job):
    task = os.environ | {"SLURM_STEP_NUM_TASKS": "4"}
    for words in (TRAIN, [*TRAIN, "--gpu=0,1", "--device=cpu"], ["launch", "--", *TRAIN]):
        assert "--mpi=pmix" in job.error("learner", *words, env=task)
    job.run("learner", "device_query", env=task)


def test_processes_of_another_mpis_launcher_do_not_train_alone(job):
    process = os.environ | {"PMI_RANK": "1", "PMI_SIZE": "2"}
    message = job.error("learner", *TRAIN, env=process)
    assert "PMI_SIZE says that a launcher started 2 processes" in message
    assert "use the mpirun of Open MPI" in message
    assert not (job.folder / "out").exists()
    job.train(env=process | {"PMI_RANK": "0", "PMI_SIZE": "1"})
    assert "Topology 2x1x1" in job.train(ranks=2, env=process)


def test_ucx_is_told_that_several_threads_use_it(job):
    if "pml: ucx" not in subprocess.run(["ompi_info"], capture_output=True, text=True, check=True).stdout:
        pytest.skip("this Open MPI has no UCX")
    skip_with_sanitizers()
    settings = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    environment = os.environ | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
    environment |= {"UCX_TLS": "sm,self", "LD_PRELOAD": str(job.build / "test/libucx_spy.so")}
    done = job.run("learner", *TRAIN, ranks=2, env=environment)
    assert re.findall(r"thread mode (\w+)", done.stdout) in (["multi"] * 2, ["serialized"] * 2)
    assert "Optimization Done." in done.stderr


def test_ibms_flags_for_one_host_change_nothing(job):
    job.train()
    expected = job.weights(MODEL)
    for words in (["-bvlc", "-lms", "10000000000"], ["-lms", str(2**63 - 1)]):
        job.train("--overwrite", *words)
        assert job.weights(MODEL) == expected


def test_launch_takes_the_nodes_of_a_slurm_job(job, temporary):
    (job.folder / "scontrol").write_text("#!/bin/sh\necho n1; echo n2\n")
    (job.folder / "scontrol").chmod(0o755)
    environment = {"PATH": f"{job.folder}:{os.environ['PATH']}", "TMPDIR": str(temporary)}
    environment |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": ""}
    done = job.run("learner", "launch", "-n", "2", "--dry_run", "--", *TRAIN, env=environment)
    assert re.findall(r"=(\w+) slot", next(temporary.glob("*.rf")).read_text()) == ["n1", "n2"]
    assert "CUDA_VISIBLE_DEVICES" not in done.stdout
    assert "Assuming that each host is like this one" in done.stderr


def two_sockets():
    """A machine in hwloc's words. The first GPU on the bus is on the second socket."""

    def part(kind, index, cores, inner="", more=""):
        sets = f'cpuset="{cores:#x}" complete_cpuset="{cores:#x}" nodeset="0x1" complete_nodeset="0x1"'
        return f'<object type="{kind}" os_index="{index}" {sets} {more}>{inner}</object>'

    def card(bus, kind="0302 [10de:2330]"):
        return f'<object type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="{kind} [0000:0000] 00"/>'

    def socket(index, cards):
        cores = [part("Core", i, 1 << i, part("PU", i, 1 << i)) for i in range(4 * index, 4 * index + 4)]
        return part("Package", index, 0xF << 4 * index, "".join(cores + cards))

    first = socket(0, [card("01", "0300 [1a03:2000]"), card("8a"), card("8b")])
    inside = part("NUMANode", 0, 0xFF) + first + socket(1, [card("3b")])
    machine = part("Machine", 0, 0xFF, inside, 'allowed_cpuset="0xff" allowed_nodeset="0x1"')
    return f'<topology version="2.0">{machine}</topology>'


def test_rank_gen_puts_each_rank_near_its_gpu(job):
    (job.folder / "machine.xml").write_text(two_sockets())
    environment = os.environ | {"HWLOC_XMLFILE": "machine.xml"}
    assert job.run("rank_gen", "3x2x1", "a,b", env=environment).stdout.splitlines() == [
        "rank 0=a slot=1:0-3",
        "rank 1=b slot=1:0-3",
        "rank 2=a slot=0:0-1",
        "rank 3=b slot=0:0-1",
        "rank 4=a slot=0:2-3",
        "rank 5=b slot=0:2-3",
    ]
    printed = job.run("learner", "launch", "--dry_run", "--", "time", "--gpu=2,0", env=environment).stdout
    written = job.folder / re.search(r"/\S+\.rf", printed)[0]
    assert written.read_text() == "rank 0=localhost slot=0:0-3\nrank 1=localhost slot=1:0-3\n"
    written.unlink()
    assert "has 4 hosts, but the list has 2" in job.error("rank_gen", "3x2x2", "a,b", status=2)


def test_mpirun_takes_what_rank_gen_writes(job):
    (job.folder / "f.rf").write_text(job.run("rank_gen", "2x1x1").stdout)
    command = ["mpirun", "-n", "2", "-rf", "f.rf", *job.command("learner", *TRAIN)]
    log = subprocess.run(
        command, cwd=job.folder, capture_output=True, text=True, timeout=60, check=True
    ).stderr
    assert "Topology 2x1x1" in log
