#!/usr/bin/python3
"""Writes docs/layers.md and docs/solver.md from the comments in caffe.proto.

With --check, fails if a page differs from what it would write.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Debian's protobuf has no types.
from google.protobuf import descriptor_pb2 as pb  # type: ignore[import]

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from `proto/caffe.proto` by `tools/generate_reference.py`; edit the schema's comments."
COLUMNS = """\
A field without a default reads as 0, false, empty or its first value, unless its meaning says otherwise.
The origin is the fork that a field comes from, and is blank for BVLC Caffe."""
# By a field's number in hundreds, as the top of the schema has them.
ORIGINS = {70: "learner", 71: "NVIDIA", 72: "Intel", 73: "SSD", 74: "other fork"}
# Stored values, and the older form of a layer.
LEFT_OUT = {"BlobProto", "V1LayerParameter"}
OTHER_LAYERS = "Other layers"
REFUSED = "Refused."
LAYER_ENTRY = re.compile(r"^Layer (\w+): (.*(?:\n  .*)*)\n?", re.MULTILINE)


@dataclass
class Comment:
    text: str
    layers: dict[str, str]  # The description of each layer type that the comment has an entry for.


@dataclass
class Field:
    name: str
    label: str
    type: str
    values: list[str]  # Of an enum.
    default: str
    origin: str
    comment: Comment


@dataclass
class Message:
    name: str
    comment: Comment
    fields: list[Field]

    @property
    def title(self) -> str:
        return ", ".join(self.comment.layers) or self.name


Schema = dict[str, Message]


def compile_schema(folder: Path) -> Any:
    """The FileDescriptorProto of caffe.proto, with its comments."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "schema"
        options = ["--include_source_info", f"--descriptor_set_out={output}", f"--proto_path={folder}"]
        if subprocess.run(["protoc", *options, "caffe.proto"], check=False).returncode != 0:
            sys.exit(f"protoc cannot read {folder / 'caffe.proto'}")
        return pb.FileDescriptorSet.FromString(output.read_bytes()).file[0]


def read_comment(location: Any) -> Comment:
    lines = (location.leading_comments + location.trailing_comments).splitlines()
    text = "\n".join(line.removeprefix(" ") for line in lines)
    layers = {name: entry.replace("\n  ", "\n") for name, entry in LAYER_ENTRY.findall(text)}
    return Comment(LAYER_ENTRY.sub("", text).strip(), layers)


def read_field(field: Any, comment: Comment, enums: dict[str, Any]) -> Field:
    label = field.Label.Name(field.label).removeprefix("LABEL_").lower()
    scalar = field.Type.Name(field.type).removeprefix("TYPE_").lower()
    default = f'"{field.default_value}"' if scalar == "string" else field.default_value
    return Field(
        name=field.name,
        label="" if label == "optional" else label,
        type=field.type_name.rpartition(".")[2] or scalar,
        values=[value.name for value in enums[field.type_name].value] if scalar == "enum" else [],
        default=default if field.HasField("default_value") else "",
        origin=ORIGINS.get(field.number // 100, ""),
        comment=comment,
    )


def read_schema(folder: Path) -> Schema:
    file = compile_schema(folder)
    comments = {tuple(place.path): read_comment(place) for place in file.source_code_info.location}
    enums = {f".{file.package}.{enum.name}": enum for enum in file.enum_type}
    for message in file.message_type:
        enums |= {f".{file.package}.{message.name}.{enum.name}": enum for enum in message.enum_type}
    schema = {}
    for i, message in enumerate(file.message_type):
        path = (file.MESSAGE_TYPE_FIELD_NUMBER, i)
        fields = [
            read_field(field, comments[(*path, message.FIELD_FIELD_NUMBER, j)], enums)
            for j, field in enumerate(message.field)
        ]
        schema[message.name] = Message(message.name, comments[path], fields)
    return schema


def reachable(schema: Schema, root: str) -> list[Message]:
    """A message and all that it can hold, nearest first."""
    names = [root]
    for name in names:
        for field in schema[name].fields:
            if field.type in schema and field.type not in {*names, *LEFT_OUT}:
                names.append(field.type)
    return [schema[name] for name in names]


def link(text: str, title: str, page: str = "") -> str:
    return f"[{text}]({page}#{title.lower().replace(',', '').replace(' ', '-')})"


def table(rows: list[list[str]]) -> str:
    """The first row is the heading."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows
    ]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def field_table(schema: Schema, message: Message, page_of_types: str = "") -> str:
    rows = [["field", "type", "default", "origin", "meaning"]]
    for field in message.fields:
        kind = ", ".join(field.values) or field.type
        if field.type in schema and field.type not in LEFT_OUT:
            if schema[field.type].comment.layers:
                continue  # The layer's own section names this field.
            kind = link(field.type, field.type, page_of_types)
        rows.append(
            [f"`{field.name}`", f"{field.label} {kind}", field.default, field.origin, field.comment.text]
        )
    return table(rows)


def entries(comment: Comment) -> list[str]:
    return [f"**{name}**: {text}" for name, text in comment.layers.items()]


def page(blocks: list[str]) -> str:
    return "\n\n".join(block for block in [NOTICE, *blocks] if block) + "\n"


def layers_page(schema: Schema) -> str:
    messages = reachable(schema, "NetParameter")
    layers = sorted((m for m in messages if m.comment.layers), key=lambda m: m.title.lower())
    common = [m for m in messages if not m.comment.layers]
    fields = schema["LayerParameter"].fields
    holders = {field.type: field.name for field in fields}
    others = next(field.comment for field in fields if field.name == "type")
    titles = {name: message.title for message in layers for name in message.comment.layers}
    titles |= dict.fromkeys(others.layers, OTHER_LAYERS)

    blocks = [
        "# Nets and layers",
        "Layer types:\n" + ",\n".join(link(name, titles[name]) for name in sorted(titles, key=str.lower)),
        "Common messages:\n" + ",\n".join(link(message.name, message.name) for message in common),
        COLUMNS,
        "A layer has one bottom and one top unless its entry says otherwise, and a loss need not name its\n"
        "top. A negative `axis` counts from the end. [caffe.md](caffe.md) has the limits, and the forks'\n"
        "layers that are refused.",
        "## Layers",
    ]
    for message in layers:
        blocks += [f"### {message.title}", message.comment.text, *entries(message.comment)]
        if set(message.comment.layers.values()) != {REFUSED}:
            blocks += [f"In `{holders[message.name]}`:", field_table(schema, message)]
    blocks += [f"### {OTHER_LAYERS}", "These have no message of their own.", *entries(others)]
    blocks.append("## Common messages")
    for message in common:
        blocks += [f"### {message.title}", message.comment.text, field_table(schema, message)]
    return page(blocks)


def solver_page(schema: Schema) -> str:
    solver = schema["SolverParameter"]
    fields = field_table(schema, solver, "layers.md")
    return page(["# The solver", solver.comment.text, "## Fields", COLUMNS, fields])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schema", nargs="?", type=Path, default=ROOT / "proto", help="caffe.proto's folder")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    schema = read_schema(arguments.schema)
    for name, text in {"layers.md": layers_page(schema), "solver.md": solver_page(schema)}.items():
        path = ROOT / "docs" / name
        if not arguments.check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            print(f"{path} is not what tools/generate_reference.py writes", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
