"""Small deploy nets, whose blobs are compared with what other programs compute."""

import csv
import json
import random

import pytest

INPUT = (
    'layer { name: "in" type: "Input" top: "data" input_param { shape { dim: 3 dim: 3 dim: 9 dim: 8 } } }\n'
)


def write_net(job, text):
    """With random weights, all positive so that they can be variances."""
    (job.folder / "deploy.prototxt").write_text(text)
    plan = json.loads(job.run("learner", "plan", "--json", "--phase=TEST", "--model=deploy.prototxt").stdout)
    net, draw = job.caffe.NetParameter(), random.Random(1)
    for layer in plan["layers"]:
        stored = net.layer.add(name=layer["name"])
        for shape in layer["weights"]:
            blob, count = stored.blobs.add(), 1
            blob.shape.SetInParent()
            for length in shape:
                blob.shape.dim.append(length)
                count *= length
            blob.data.extend(draw.uniform(0.1, 0.6) for _ in range(count))
    (job.folder / "deploy.caffemodel").write_bytes(net.SerializeToString())
    return ["--model=deploy.prototxt", "--weights=deploy.caffemodel"]


def predict(job, files, blob):
    table = job.run("learner", "predict", *files, "--images=images", f"--blob={blob}").stdout
    return [[float(cell) for cell in row[1:]] for row in list(csv.reader(table.splitlines()))[1:]]


def close_to(rows):
    return [pytest.approx(row, rel=1e-4, abs=1e-5) for row in rows]
