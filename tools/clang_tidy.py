"""Runs clang-tidy on each C++ source of a finished build that has been compiled since it last passed."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def flags_for_clang(command: list[str]) -> list[str]:
    """The flags that say what the code means. clang cannot read g++'s precompiled headers."""
    flags = []
    for previous, word in pairwise(command):
        if word.startswith(("-D", "-I", "-std", "-m", "-fopenmp", "-isystem")) or previous == "-isystem":
            flags.append(word)
    return flags


def passes(entry: dict[str, str], build: Path) -> bool:
    command = shlex.split(entry["command"])
    compiled = build / command[command.index("-o") + 1]
    stamp = compiled.with_suffix(".tidy")
    inputs = [compiled, *ROOT.glob(".clang-tidy"), *ROOT.glob("test/.clang-tidy")]
    if stamp.exists() and all(path.stat().st_mtime < stamp.stat().st_mtime for path in inputs):
        return True
    run = subprocess.run(
        ["clang-tidy", "--quiet", entry["file"], "--", *flags_for_clang(command)],
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode != 0:
        print(run.stdout or run.stderr, flush=True)
        return False
    stamp.touch()
    return True


def is_ours(entry: dict[str, str]) -> bool:
    """Leaves out Protobuf's code, and the functors' repeats for other instruction sets."""
    file = entry["file"]
    is_repeat = "/functors/" in file and "learner_cpu_baseline" not in entry["command"]
    return file.endswith(".cpp") and not is_repeat


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    entries = [entry for entry in json.loads((build / "compile_commands.json").read_text()) if is_ours(entry)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(lambda entry: passes(entry, build), entries)).count(False)
    print(f"clang-tidy: {failed} of {len(entries)} files have findings")
    return 1 if failed or not entries else 0


if __name__ == "__main__":
    sys.exit(main())
