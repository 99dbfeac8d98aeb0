"""Finds classes of one name in one namespace. The linker would silently give both the members of one."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# clang-format starts each of these at the margin.
OPENS = re.compile(r"(?:inline )?namespace ((?:[\w:]|inline )*) ?\{( +//.*)?$")
CLOSES = re.compile(r"\}  // namespace")
DEFINES = re.compile(r"(?:struct|class) (\w+)(?: final)?(?: : .*| \{.*)?$")


def classes_in(path: Path) -> Iterator[str]:
    """The full names of those that other files can see."""
    namespaces: list[str] = []
    for line in path.read_text().splitlines():
        if opened := OPENS.match(line):
            namespaces.append(opened[1])
        elif CLOSES.match(line):
            namespaces.pop()
        elif (defined := DEFINES.match(line)) and all(namespaces):
            yield "::".join([*namespaces, defined[1]])


def main() -> int:
    homes = defaultdict(set)
    for path in sys.argv[1:]:
        for name in classes_in(Path(path)):
            homes[name].add(path)
    clashes = {name: paths for name, paths in homes.items() if len(paths) > 1}
    for name, paths in clashes.items():
        print(f"{name} is defined in {' and '.join(sorted(paths))}")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
