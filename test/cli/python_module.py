"""The built module `caffe`, for the tests that import it.

With LEARNER_TEST_GPU set, its nets run on a GPU. CMake runs the tests that way on the simulated one.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, skip_with_sanitizers

MODULES = BUILD / "python"
HERE = Path(__file__).parent
ON_GPU = "LEARNER_TEST_GPU" in os.environ

if not (MODULES / "caffe").exists():
    pytest.skip("this build has no Python module", allow_module_level=True)
skip_with_sanitizers("Python cannot load a module with sanitizers")
sys.path.insert(0, str(MODULES))

import caffe  # noqa: E402

caffe.configure(quiet=True, check_gpu=False, precision="fp32")
if ON_GPU:
    caffe.set_mode_gpu()


def environment():
    return {**os.environ, "PYTHONPATH": f"{MODULES}:{HERE}", "PYTHONDONTWRITEBYTECODE": "1"}


def script_command(folder, text, ranks=1):
    (folder / "script.py").write_text("import sys\nimport numpy as np\nimport caffe\n" + text)
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "script.py"]


def run_script(folder, text, ranks=1, status=0):
    command = script_command(folder, text, ranks)
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=90)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
