"""Translates the kernels of a PTX file into C++ functions of one thread: translate_ptx.py IN OUT

An instruction or a modifier that it does not know is an error, never a guess.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ptx_instructions import Instruction, Registers, UnknownPtxError, bytes_of, cpp_type

VARIABLE = re.compile(
    r"\.(?P<space>param|shared|local|global) (?:\.align (?P<align>\d+) )?\.(?P<type>\w+) "
    r"(?:\.ptr (?:\.global )?\.align \d+ )?(?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?(?: = \{(?P<values>.*)\})?"
)
ENTRY = re.compile(r"(?:\.visible |\.weak )?\.entry (\w+)\((.*?)\)(.*?)^\{(.*?)^\}\n(?=\n|\Z)", re.S | re.M)


@dataclass
class Space:
    """The variables of one state space, laid out one after another."""

    size: int = 0
    variables: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, variable: re.Match[str]) -> int:
        alignment = int(variable["align"] or bytes_of(variable["type"]))
        offset = -(-self.size // alignment) * alignment
        self.size = offset + bytes_of(variable["type"]) * int(variable["count"] or 1)
        self.variables[variable["name"]] = (offset, self.size - offset)
        return offset

    def addresses(self, base: str = "0") -> dict[str, str]:
        return {name: f"({base} + {offset})" for name, (offset, _) in self.variables.items()}


def parse_variable(text: str) -> re.Match[str]:
    variable = VARIABLE.fullmatch(" ".join(text.split()))
    if not variable:
        raise UnknownPtxError(text)
    return variable


def statements(body: str) -> Iterator[str]:
    """Labels, braces of scopes, and what ends in a semicolon."""
    for found in re.finditer(r"\s*([\w$]+:(?!:)|[{}]|[^;]+);?", body.strip()):
        yield " ".join(found[1].split())


class Kernel:
    def __init__(self, entry: re.Match[str], module: Space, module_shared: list[re.Match[str]]) -> None:
        self.name, parameters, self.directives, self.body = entry.groups()
        self.module = module
        self.spaces = {name: Space() for name in ("param", "shared", "local")}
        self.registers = Registers(module.addresses("window(kModule)"))
        for parameter in filter(str.strip, parameters.split(",")):
            self.declare(parse_variable(parameter))
        for variable in module_shared:
            if variable["name"] in self.body:
                self.declare(variable)

    def declare(self, variable: re.Match[str]) -> None:
        self.registers.symbols[variable["name"]] = str(self.spaces[variable["space"]].add(variable))

    def translate(self, statement: str) -> str:
        if statement in "{}":
            return statement
        if statement.endswith(":"):
            return statement.replace("$", "_") + ";"
        if statement.startswith(".pragma"):
            return ""
        if declared := re.fullmatch(r"\.reg ?\.(\w+) (.*)", statement):
            names = self.registers.declare(declared[1], declared[2])
            return f"{cpp_type(declared[1])} {', '.join(names)};"
        if statement.startswith("."):
            self.declare(parse_variable(statement))
            return ""
        return Instruction(statement, self.registers).translate()

    def most_threads(self) -> str:
        if re.search(r"\.(?!maxntid|minnctapersm)", self.directives):
            raise UnknownPtxError(self.directives)
        limit = re.search(r"\.maxntid ([\d, ]+)", self.directives)
        return limit[1].replace(",", " *") if limit else "~0U"

    def source(self, number: int) -> str:
        code = "\n".join(map(self.translate, statements(self.body)))
        parameters = ", ".join(f"{{{at}, {size}}}" for at, size in self.spaces["param"].variables.values())
        synchronises = int("t.barrier(" in code or "t.shuffle(" in code)
        return f"""void kernel_{number}(Thread& t) {{
const AddressSpace memory = t.memory;
const u8* const param = t.spaces[kParam].data;
{code}
}}
const bool added_{number} = add_kernel({{"{self.name}", kernel_{number}, {self.spaces["shared"].size},
  {self.spaces["local"].size}, {self.most_threads()}, {synchronises}, {{module, {self.module.size}}}}},
  {{{parameters}}});
"""


def translate(ptx: str) -> str:
    ptx = re.sub(r"[ \t]*//.*", "", ptx)
    module, shared, contents = Space(), [], bytearray()
    for line in filter(None, map(str.strip, ENTRY.sub("", ptx).splitlines())):
        if line.startswith((".version", ".target", ".address_size 64")):
            continue
        variable = parse_variable(line.removesuffix(";"))
        if variable["space"] == "shared":
            shared.append(variable)
            continue
        if variable["type"] != "b8":
            raise UnknownPtxError(line)
        contents = contents.ljust(module.add(variable), b"\0")
        contents += bytes(map(int, re.findall(r"\d+", variable["values"] or "")))
    kernels = [Kernel(entry, module, shared).source(i) for i, entry in enumerate(ENTRY.finditer(ptx))]
    return "\n".join(
        [
            '#include "simulator/ptx.hpp"\nnamespace learner::simulator {\nnamespace {',
            f"alignas(16) u8 module[{module.size + 1}] = {{{', '.join(map(str, contents))}}};",
            *kernels,
            "}\n}\n",
        ]
    )


if __name__ == "__main__":
    source, result = map(Path, sys.argv[1:])
    try:
        result.write_text(translate(source.read_text()))
    except UnknownPtxError as error:
        sys.exit(f"{source}: the simulated GPU does not know `{error}`; add it to {Path(__file__).parent}")
