"""The installed programs, their help, and the tutorial."""

import csv
import gzip
import os
import random
import re
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT
from new_jobs import HUB_CACHE, download_or_skip
from PIL import Image


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True, capture_output=True
    )
    return shutil.move(folder / "first", folder / "moved")


def shell(prefix, script, folder):
    environment = {**os.environ, **HUB_CACHE, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def commands(job):
    return re.findall(r"^  ([a-z_]+) ", job.run("learner", "--help").stdout, re.MULTILINE)


def test_each_commands_help_has_its_own_flags_and_an_example_that_uses_them(job):
    assert {"train", "report", "export"} < set(commands(job))
    for command in commands(job):
        flags, example = job.run("learner", command, "--help").stdout.split("Example:")
        assert ("  --solver " in flags) == (command in ("train", "plan"))
        for flag in re.findall(r"--\w+", example.split(" -- ")[0]):
            assert f"  {flag} " in flags
    assert 'did you mean "export"?' in job.error("learner", "exprot", status=2)
    assert 'did you mean "run_dir"?' in job.error("learner", "--rundir=x", status=2)


def test_the_version_lists_the_libraries(job):
    text = job.run("learner", "--version", ranks=2).stdout
    assert len(re.findall(r"^learner \d", text, re.MULTILINE)) == 1
    for library in ("MPI", "oneDNN", "Protobuf", "LMDB", "OpenCV"):
        assert re.search(rf"  {library} .*\d\.\d", text)


def test_the_program_starts_without_nvidias_libraries(prefix):
    needed = subprocess.run(["ldd", prefix / "bin/learner"], capture_output=True, text=True).stdout
    assert "libmpi" in needed
    assert not re.search("libcuda|libcublas|libcudnn|libnccl", needed)


def test_an_installation_finds_its_models_and_rank_files(prefix, tmp_path):
    assert f"{prefix}/share/learner" in shell(prefix, "learner --version", tmp_path)
    plan = "learner plan --solver models/lenet/solver.prototxt --input_shape 1x28x28"
    assert "Parameters: 431080" in shell(prefix, plan, tmp_path)
    launch = "learner launch --rankfile 2x1x1.rf --dry_run -- --solver lenet/solver.prototxt"
    assert " -n 2 " in shell(prefix, f"TMPDIR=$PWD {launch}", tmp_path)


def test_an_installation_has_the_python_module_for_scripts_and_for_the_program(prefix, tmp_path):
    if not (BUILD / "python").exists():
        pytest.skip("this build has no Python module")
    (tmp_path / "own.py").write_text(
        "import caffe\nclass Says(caffe.Layer):\n    def forward(self, bottom, top): print(caffe.__file__)"
    )
    (tmp_path / "net.prototxt").write_text(
        'layer { type: "Python" top: "y" python_param { module: "own" layer: "Says" } }'
    )
    modules = prefix / "lib/python3/dist-packages"
    (tmp_path / "script.py").write_text('import caffe; caffe.Net("net.prototxt", caffe.TEST).forward()')
    script = f"PYTHONPATH={modules} {sys.executable} -B script.py"
    for command in (script, "learner time --model net.prototxt --phase TEST --iterations 1"):
        assert f"{modules}/caffe/__init__.py" in shell(prefix, command, tmp_path)


def test_each_command_and_tool_has_a_manual_page(job, prefix):
    if not (BUILD / "packaging/learner.1.gz").exists():
        pytest.skip("this build makes no manual pages")
    programs = [file.name for file in (prefix / "bin").iterdir() if not file.is_symlink()]
    names = programs + [f"learner-{command}" for command in commands(job)]
    pages = {name: gzip.decompress((prefix / f"share/man/man1/{name}.1.gz").read_bytes()) for name in names}
    assert rb"\-\-per_class" in pages["learner-test"]
    assert rb"\-\-resize_shorter" in pages["convert_imageset"]


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("learner exp", "export"),
        ("learner --sol", "--solver"),
        ("learner test --per", "--per_class"),
        ("learner launch -n 2 -- --sn", "--snapshot"),
        ("learner time --device cu", "cuda"),
        ("learner time --device = cu", "cuda"),
        ("inspect_db --sh", "--sheet"),
        ("learner test --model ne", ""),
    ],
)
def test_bash_completes(prefix, tmp_path, line, choices):
    words = line.split()
    script = f"""source {prefix}/share/bash-completion/completions/{words[0]}
        COMP_WORDS=({line}) COMP_CWORD={len(words) - 1}
        _learner {words[0]} {words[-1]} {words[-2]}
        echo "${{COMPREPLY[*]}}" """
    assert shell(prefix, script, tmp_path).strip() == choices


def test_the_tutorial_learns_to_tell_new_photos_apart(job, prefix, tmp_path):
    download_or_skip(job, "resnet18", "--output=probe")
    draw = random.Random(1)
    colours = {"daisy": (230, 220, 90), "rose": (200, 30, 60), "tulip": (120, 60, 200)}
    for name, colour in colours.items():
        for i in range(24):
            size = (draw.randint(80, 160), draw.randint(80, 160))
            noise = Image.frombytes("RGB", size, draw.randbytes(3 * size[0] * size[1]))
            file = tmp_path / (f"new_photos/{name}_{i}.jpg" if i < 2 else f"photos/{name}/{i}.jpg")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.blend(Image.new("RGB", size, colour), noise, 0.5).save(file)
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE | re.DOTALL
    )
    shell(prefix, "".join(blocks), tmp_path)
    for table in ("classes.csv", "own_classes.csv"):
        rows = list(csv.reader((tmp_path / table).read_text().splitlines()))[1:]
        assert [row[1] for row in rows] == sorted(2 * list(colours))
    assert "tulip" in (tmp_path / "job/solver_run/report.html").read_text()
    assert (tmp_path / "photos.onnx").stat().st_size > 0
