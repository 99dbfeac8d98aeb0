"""Exports each of a zoo's classification nets with random weights, and has ONNX Runtime repeat `predict`.

build/readers/bin/python tools/check_onnx.py ZOO [--only TEXT]
"""

import argparse
import csv
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
from check_zoo import DATA_LAYER, LEARNER, REFUSED, MismatchError, Row

TOLERANCE = 1e-4
# Probabilities of 1,000 classes are small, so a wrong net could pass on that alone.
SHARE_OF_SPREAD = 1e-3
IMAGES = 2


def learner(*words: object) -> str:
    done = subprocess.run(
        [str(word) for word in (LEARNER, *words)], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise MismatchError(done.stderr[-1000:])
    return done.stdout


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: bytes | int) -> bytes:
    """In Protobuf's encoding."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def random_blob(draw: Any, kind: str, index: int, shape: list[int]) -> bytes:
    """Such that activations neither fade nor grow through the layers."""
    values = draw.standard_normal(math.prod(shape), dtype="float32")
    if kind in ("Convolution", "InnerProduct") and index == 0:
        values *= math.sqrt(1.5 / math.prod(shape[1:]))
    elif (kind == "Scale" and index == 0) or (kind == "BatchNorm" and index in (1, 2, 3)):
        values = 0.9 + 0.1 * numpy.tanh(values)
    else:
        values *= 0.1
    return field(7, b"".join(field(1, size) for size in shape)) + field(5, values.tobytes())


def write_weights(file: Path, layers: list[dict[str, Any]], image: list[int]) -> None:
    """They also say what size their images have, as the zoo has no databases."""
    draw = numpy.random.default_rng(1)
    with file.open("wb") as out:
        for layer in layers:
            blobs = [
                field(7, random_blob(draw, layer["type"], *blob)) for blob in enumerate(layer["weights"])
            ]
            out.write(field(100, field(1, layer["name"].encode()) + b"".join(blobs)))
        storage = field(1, 1) + field(2, image[0])
        out.write(field(7001, field(1, 1) + field(2, storage) + field(3, image[1]) + field(4, image[2])))


def write_images(folder: Path) -> None:
    folder.mkdir()
    draw = numpy.random.default_rng(2)
    for i in range(IMAGES):
        (folder / f"{i}.ppm").write_bytes(b"P6 16 16 255\n" + draw.bytes(16 * 16 * 3))


def is_classifier(row: Row, text: str) -> bool:
    """Of single images."""
    is_refused = REFUSED.intersection(row["beyond_bvlc"].split(","))
    is_detector = '"PriorBox"' in text or '"ROIPooling"' in text
    has_classes = "softmax" in text.lower() and '"LSTM"' not in text and not is_detector
    return has_classes and not is_refused and row["input"].count("x") == 2


def check(net: Path, row: Row, scratch: Path) -> float:
    """Gives the largest difference."""
    shape = ["--input_shape", row["input"]] if DATA_LAYER.search(net.read_text()) else []
    plan = json.loads(learner("plan", "--json", "--phase=TEST", "--model", net, *shape))
    write_weights(scratch / "weights", plan["layers"], [int(size) for size in row["input"].split("x")])
    files = ("--model", net, "--weights", scratch / "weights")
    learner("export", *files, *shape, "--output", scratch / "net.onnx")
    onnx.checker.check_model(scratch / "net.onnx")
    session = onnxruntime.InferenceSession(scratch / "net.onnx")

    def predict(*flags: object) -> list[list[str]]:
        prepared = ("--mean_value=128", "--scale=0.015", f"--batch_size={IMAGES}", "--device=cpu")
        table = learner("predict", *files, "--images", scratch / "images", *prepared, *flags)
        return [cells[1:] for cells in csv.reader(table.splitlines()[1:])]

    (given,) = session.get_inputs()
    pixels = numpy.array(predict("--blob", given.name), "float32").reshape(IMAGES, *given.shape[1:])
    worst = 0.0
    for output, result in zip(session.get_outputs(), session.run(None, {given.name: pixels}), strict=True):
        found = result.reshape(IMAGES, -1)
        if shape:  # Only the best classes have the Softmax that stands for the loss.
            ranked = numpy.array(predict(f"--top_k={found.shape[1]}"), "float64")
            wanted = ranked[:, 1::2]
            found = numpy.take_along_axis(found, ranked[:, ::2].astype(int), 1)
        else:
            wanted = numpy.array(predict("--blob", output.name), "float64")
        difference = float(abs(found - wanted).max())
        if not difference < min(TOLERANCE, SHARE_OF_SPREAD * numpy.ptp(wanted)):
            raise MismatchError(f"{output.name} differs by {difference:g}, and spans {numpy.ptp(wanted):g}")
        worst = max(worst, difference)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", default="", help="checks only the files with this in their path")
    options = parser.parse_args()
    with (options.zoo / "INDEX.tsv").open(newline="") as index:
        rows = list(csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row["role"] == "net" and options.only in row["file"]]
    rows = [row for row in rows if is_classifier(row, (options.zoo / row["file"]).read_text())]
    differences = []
    with tempfile.TemporaryDirectory() as scratch:
        write_images(Path(scratch, "images"))
        for row in rows:
            try:
                differences.append(check(options.zoo / row["file"], row, Path(scratch)))
            except MismatchError as error:
                print(f"FAILED {row['file']}: {error}", flush=True)
    print(f"{len(differences)} of {len(rows)} nets agree, within {max(differences, default=0):.1g}")
    sys.exit(not rows or len(differences) < len(rows))


if __name__ == "__main__":
    main()
