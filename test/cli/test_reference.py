"""The pages that tools/generate_reference.py makes of the schema."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def check(*words):
    command = [sys.executable, ROOT / "tools/generate_reference.py", "--check", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_pages_are_up_to_date():
    done = check()
    assert done.returncode == 0, done.stderr


def test_a_changed_default_makes_the_pages_stale(tmp_path):
    schema = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "caffe.proto"
    schema.write_text(schema.read_text().replace('[default = "L2"]', '[default = "L1"]'))
    done = check(schema.parent)
    assert done.returncode == 1
    assert "solver.md is not what" in done.stderr


def test_every_layer_type_has_one_entry():
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp"))
    registered = re.findall(r'const Register(?:Layer|Source) k\w+[({][^";]*"(\w+)"', code)
    assert len(registered) == len(re.findall(r"const Register(?:Layer|Source) k", code)) > 0
    types = [*registered, *re.findall(r'Alias\{"(\w+)"', code)]
    entries = re.findall(r"^\*\*(\w+)\*\*: (?!Refused\.)", (ROOT / "docs/layers.md").read_text(), re.M)
    assert [name for name in types if entries.count(name) != 1] == []
