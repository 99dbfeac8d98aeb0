"""What nvcc makes of the project's kernels, which needs no GPU."""

import shutil
import subprocess

import pytest

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def test_kernels_load_and_store_16_bytes_at_a_time(job):
    unit = job.build / "src" / "functors" / "convert_type.cu"
    if not NVCC or not unit.exists():
        pytest.skip("this build has no CUDA device")
    command = [NVCC, "-ptx", "-arch=sm_90", "-std=c++20", f"-I{job.root / 'src'}", unit, "-o", "unit.ptx"]
    subprocess.run(command, cwd=job.folder, check=True)
    code = (job.folder / "unit.ptx").read_text()
    assert "ld.global.v4" in code
    assert "st.global.wb.v4" in code
    assert ".local" not in code
