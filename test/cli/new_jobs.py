"""Photos and pretrained weights for the tests of `learner new`."""

import array
import json
import os
import random
import re
import struct

import pytest
from conftest import BUILD
from google.protobuf import text_format
from PIL import Image

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
SMALL = ("--size=32", "--epochs=2")
HUB_CACHE = {"HF_HUB_CACHE": str(BUILD / "hub")}


def download_or_skip(job, *words):
    done = job.attempt("learner", "new", *words, env=os.environ | HUB_CACHE)
    if re.search("error: .*(cannot be reached|refuses|has no model.safetensors)", done.stderr):
        pytest.skip("Hugging Face does not give the weights here")
    assert done.returncode == 0, done.stderr


def write_photos(folder, count=8, size=(48, 40), names=COLOURS):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            draw = random.Random(f"{folder.name}{name}{number}")
            noise = Image.frombytes("RGB", size, draw.randbytes(3 * size[0] * size[1]))
            Image.blend(Image.new("RGB", size, COLOURS[name]), noise, 0.3).save(
                folder / name / f"{number}.jpg"
            )


def safetensors(tensors, kind="F32"):
    """`tensors` has a shape and values for each name."""
    header, content = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, (shape, values) in tensors.items():
        raw = array.array("f", values).tobytes()
        if kind == "BF16":
            raw = array.array("H", raw)[1::2].tobytes()
        header[name] = {
            "dtype": kind,
            "shape": shape,
            "data_offsets": [len(content), len(content) + len(raw)],
        }
        content += raw
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content


def layers_of(job, file):
    net = job.caffe.NetParameter()
    if file.endswith(".prototxt"):
        text_format.Parse((job.folder / file).read_text(), net)
    else:
        net.ParseFromString((job.folder / file).read_bytes())
    return {layer.name: layer for layer in net.layer}


def mobilenet_tensors(job):
    """Random weights, with the names and shapes that PyTorch would save."""
    job.run("learner", "new", "mobilenet_v3", "--pretrained=none", "--output=random")
    tensors = {}
    for name, layer in layers_of(job, "random/weights.caffemodel").items():
        endings = ("running_mean", "running_var") if layer.type == "BatchNorm" else ("weight", "bias")
        for ending, blob in zip(endings, layer.blobs, strict=False):
            values = [2.0] * len(blob.data) if ending == "running_var" else blob.data
            tensors[f"{name.removesuffix('.scale')}.{ending}"] = (list(blob.shape.dim), values)
    return tensors
