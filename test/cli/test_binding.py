"""The cores that ranks really get, on a machine with two sockets and two threads a core.

Open MPI 5 is tried too, if $LEARNER_OPEN_MPI_5 names its folder of programs or tools/build-conda has run.
"""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, skip_with_sanitizers

TRAIN = ["--solver=solver.prototxt", "--device=cpu"]
OPEN_MPI_5 = Path(os.environ.get("LEARNER_OPEN_MPI_5", ROOT / "build-conda/env/bin"))
REPORT = """#!/usr/bin/python3
import os
with open("rank-" + os.environ["OMPI_COMM_WORLD_RANK"], "w") as file:
    print(os.sched_getaffinity(0), os.getenv("OURS"), os.getenv("THEIRS"), sep="\\n", file=file)
"""


def threads(*cores):
    return {core + sibling for core in cores for sibling in (0, 8)}


class Machine:
    def __init__(self, job, version):
        self.job, self.version = job, version
        (job.folder / "report").write_text(REPORT)
        (job.folder / "report").chmod(0o755)
        self.environment = os.environ | {
            "HWLOC_SYNTHETIC": "pack:2 core:4 pu:2(indexes=2*8:1*2)",
            "HWLOC_THISSYSTEM": "1",
            "HOME": str(job.folder),
            "OURS": "ours",
        }
        if version == 5:
            self.environment["PATH"] = f"{OPEN_MPI_5}:{os.environ['PATH']}"

    def reports(self, command):
        """What each rank of an mpirun command says of itself."""
        environment = self.environment | {"LD_PRELOAD": str(BUILD / "test/libpretend_cores.so")}
        done = subprocess.run(
            command, cwd=self.job.folder, env=environment, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        lines = [file.read_text().splitlines() for file in sorted(self.job.folder.glob("rank-*"))]
        return [(set(map(int, cores.strip("{}").split(","))), *rest) for cores, *rest in lines]

    def with_rank_file(self, text):
        """As docs/launch.md says to."""
        (self.job.folder / "f.rf").write_text(text)
        ranks = len(text.splitlines())
        options = {
            4: "-rf f.rf",
            5: f"--host localhost:{ranks} --map-by rankfile:file=f.rf:oversubscribe "
            "--bind-to core:overload-allowed",
        }
        command = ["mpirun", "-n", str(ranks), *options[self.version].split(), "./report"]
        return [cores for cores, *_ in self.reports(command)]

    def launched(self, *words):
        printed = self.job.run("learner", "launch", *words, "--dry_run", "--", *TRAIN, env=self.environment)
        command = shlex.split(printed.stdout)[: -len(TRAIN) - 1]
        reports = self.reports([*command, "./report"])
        for word in command:
            if "/learner_" in word:
                os.unlink(word.split("=")[-1].split(":")[0])
        return reports


@pytest.fixture(params=[4, 5])
def machine(request, job):
    if request.param == 5 and not (OPEN_MPI_5 / "mpirun").exists():
        pytest.skip(f"there is no Open MPI 5 in {OPEN_MPI_5}")
    skip_with_sanitizers()
    return Machine(job, request.param)


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_the_shipped_rank_files_give_each_rank_every_core(machine, ranks):
    text = (ROOT / f"rankfiles/{ranks}x1x1.rf").read_text()
    assert machine.with_rank_file(text) == [threads(*range(8))] * ranks


def test_rank_gen_divides_the_cores(machine):
    text = machine.job.run("rank_gen", "4x1x1", env=machine.environment).stdout
    assert machine.with_rank_file(text) == [threads(0, 1), threads(2, 3), threads(4, 5), threads(6, 7)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], [range(4), range(4, 8)]),
        (["-n", "1"], [range(8)]),
        (["-n", "3"], [(0, 1), (2, 3), (5, 6)]),
        (["--rankfile=2x1x1.rf"], [range(8), range(8)]),
        (["--rankfile=own.rf"], [range(8), range(4, 8), (1, 5), (3, 4)]),
    ],
)
def test_launch_binds_as_it_was_asked_to(machine, words, expected):
    slots = ["*:*", "S1", "*:1", "3-4"]
    lines = [f"rank {rank}=localhost slot={slot}\n" for rank, slot in enumerate(slots)]
    (machine.job.folder / "own.rf").write_text("".join(lines))
    assert [cores for cores, *_ in machine.launched(*words)] == [threads(*cores) for cores in expected]


def test_launch_counts_cores_where_a_site_counts_threads(machine):
    machine.environment["OMPI_MCA_hwloc_base_use_hwthreads_as_cpus"] = "1"
    assert [cores for cores, *_ in machine.launched("-n", "1")] == [threads(*range(8))]


SITES = [
    {"rmaps_base_mapping_policy": "socket:PE=2", "hwloc_base_binding_policy": "none"},
    {"mca_base_env_list": "THEIRS=/a:/b;NCCL_DEBUG=WARN"},
    {"mca_base_env_list": "THEIRS=/a:/b,NCCL_DEBUG=WARN", "mca_base_env_list_delimiter": ","},
    {"rmaps": "round_robin", "rmaps_base_no_oversubscribe": "1"},
    {"rmaps_base_bynode": "1", "rmaps_base_cpus_per_proc": "2", "rmaps_ppr_pattern": "1:node"},
]


def set_parameters(job, environment, parameters, place):
    if place == "environment":
        environment |= {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
    else:
        (job.folder / ".openmpi").mkdir()
        lines = [f"{name} = {value}\n" for name, value in parameters.items()]
        (job.folder / ".openmpi/mca-params.conf").write_text("".join(lines))


@pytest.mark.parametrize("place", ["environment", "file"])
@pytest.mark.parametrize("parameters", SITES, ids=lambda parameters: "+".join(parameters))
def test_launch_keeps_its_layout_and_a_sites_variables(machine, parameters, place):
    if machine.version == 5 and "mca_base_env_list_delimiter" in parameters:
        pytest.skip("Open MPI 5 has no such parameter")
    set_parameters(machine.job, machine.environment, parameters, place)
    theirs = "/a:/b" if "mca_base_env_list" in parameters else "None"
    assert machine.launched() == [
        (threads(0, 1, 2, 3), "ours", theirs),
        (threads(4, 5, 6, 7), "ours", theirs),
    ]


@pytest.mark.parametrize("place", ["environment", "file"])
def test_a_list_of_gpus_trains_under_a_sites_parameters(job, place):
    environment = os.environ | {"HOME": str(job.folder)}
    parameters = {"rmaps_base_mapping_policy": "slot", "mca_base_env_list": "GLOG_minloglevel=0"}
    set_parameters(job, environment, parameters, place)
    assert "Topology 2x1x1" in job.train("--gpu=0,1", "--device=cpu", env=environment)
