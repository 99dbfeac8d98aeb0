"""What nvcc makes of the project's kernels, which needs no GPU."""

import re

import pytest


@pytest.fixture
def kernels(job, simulated):
    """The PTX of a header's kernels, by mangled name. The build made it, with whichever nvcc it found."""

    def read(header):
        code = (job.build / f"ptx/{header}.ptx").read_text()
        return dict(re.findall(r"\.entry (\w+)(.*?)^\}", code, re.S | re.M))

    return read


def test_kernels_load_and_store_16_bytes_at_a_time(kernels):
    code = "".join(kernels("layout").values())
    assert "ld.global.v4" in code
    assert "st.global.wb.v4" in code
    assert ".local" not in code


@pytest.mark.parametrize("header", ["affine", "statistics"])
def test_kernels_for_usual_operands_move_only_whole_packs(kernels, header):
    usual = [code for name, code in kernels(header).items() if "8AssumingI" in name]
    assert usual
    for code in usual:
        assert "ld.global.v4" in code
        assert not re.search(r"ld\.global\.([fub](16|32))|\.local", code)
