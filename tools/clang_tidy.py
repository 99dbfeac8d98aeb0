"""Runs clang-tidy on each C++ source of a finished build that has been compiled since it last passed."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Earlier versions also search the system's headers, which takes three times as long.
CLANG_VERSION = 22
COMMON_HEADERS = (
    *("algorithm", "cmath", "condition_variable", "deque", "filesystem", "fstream", "functional", "map"),
    *("memory", "numeric", "optional", "random", "set", "span", "thread", "variant", "vector"),
    *("fmt/ranges.h", "glog/logging.h"),
)


@dataclass(frozen=True)
class Preamble:
    """Libraries' headers that many sources share. Parsing them is most of the work, so it is done once."""

    language: tuple[str, ...]
    headers: tuple[str, ...]

    def precompile(self, build: Path, output: Path) -> Path:
        command = [f"clang++-{CLANG_VERSION}", "-x", "c++-header", "-fpch-instantiate-templates"]
        command += [*self.language, "-isystem", str(build / "proto"), "-I", str(ROOT / "test")]
        text = output.with_suffix(".hpp")
        text.write_text("".join(f"#include <{header}>\n" for header in self.headers))
        subprocess.run([*command, str(text), "-o", str(output)], check=True)
        return output


class Source:
    def __init__(self, entry: dict[str, str], build: Path) -> None:
        self.file = entry["file"]
        self.command = shlex.split(entry["command"])
        self.compiled = build / self.command[self.command.index("-o") + 1]
        self.stamp = self.compiled.with_suffix(".tidy")

    def is_ours(self) -> bool:
        """Leaves out generated code, and the functors' repeats for other instruction sets."""
        is_repeat = "/functors/" in self.file and "learner_cpu_baseline" not in str(self.compiled)
        return self.file.endswith((".cpp", ".cxx")) and not is_repeat and "/ptx/" not in self.file

    def has_passed(self) -> bool:
        inputs = [self.compiled, ROOT / ".clang-tidy"]
        return self.stamp.exists() and all(it.stat().st_mtime < self.stamp.stat().st_mtime for it in inputs)

    def flags(self) -> list[str]:
        """The flags that say what the code means."""
        return [
            word
            for previous, word in pairwise(self.command)
            if word.startswith(("-D", "-I", "-std", "-m", "-fopenmp", "-isystem")) or previous == "-isystem"
        ]

    def preamble(self) -> Preamble:
        headers: tuple[str, ...] = COMMON_HEADERS
        if "/functors/" not in self.file and "/simulator/" not in self.file:
            headers += ("caffe.pb.h",)
        if "test_cases.dir" in self.file:
            headers += ("support/catch.hpp",)
        language = [flag for flag in self.flags() if flag.startswith(("-std", "-m", "-f", "-DNDEBUG"))]
        return Preamble(tuple(language), headers)

    def passes(self, precompiled: Path) -> bool:
        tidy = [f"clang-tidy-{CLANG_VERSION}", "--quiet", self.file]
        run = subprocess.run(
            [*tidy, "--", *self.flags(), "-include-pch", str(precompiled)],
            capture_output=True,
            text=True,
            check=False,
        )
        if run.returncode != 0:
            print(run.stdout or run.stderr, flush=True)
            return False
        self.stamp.touch()
        return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    sources = [source for entry in entries if (source := Source(entry, build)).is_ours()]
    due = [source for source in sources if not source.has_passed()]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        precompiled = {
            preamble: pool.submit(preamble.precompile, build, Path(folder, f"{index}.pch"))
            for index, preamble in enumerate({source.preamble() for source in due})
        }
        preambles = [precompiled[source.preamble()].result() for source in due]
        passed = list(pool.map(Source.passes, due, preambles))
    print(f"clang-tidy: {passed.count(False)} of {len(sources)} files have findings")
    return 0 if sources and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
