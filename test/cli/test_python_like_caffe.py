"""The module against real Caffe's, on the same scripts."""

import os
import pickle
import subprocess

import numpy as np
import pytest
from python_module import HERE, in_own_folder  # noqa: F401

# isort: split
from python_scenarios import SCENARIOS, results_of


@pytest.fixture(scope="session")
def caffes_results(real_caffe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caffe")
    command = [real_caffe.with_name("python"), "-B", HERE / "python_scenarios.py", "results"]
    environment = {**os.environ, "PYTHONPATH": "", "GLOG_minloglevel": "2"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "results").read_bytes())


def compare(ours, theirs, where):
    if isinstance(theirs, dict) and set(theirs) == {"shape", "values"}:
        assert ours["shape"] == theirs["shape"], where
        tolerance = 2e-5 + 1e-4 * np.abs(theirs["values"]).max()
        np.testing.assert_allclose(ours["values"], theirs["values"], atol=tolerance, err_msg=where)
    elif isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for name in theirs:
            compare(ours[name], theirs[name], f"{where}, {name}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), f"{where}: {ours} {theirs}"
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            compare(*pair, f"{where}, {index}")
    else:
        assert ours == (pytest.approx(theirs, abs=0.011) if isinstance(theirs, float) else theirs), where


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_script_sees_what_it_would_under_caffe(name, caffes_results):
    compare(results_of(name), caffes_results[name], name)
