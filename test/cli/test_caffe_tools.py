"""Caffe's smaller tools and flags, as its users' scripts call them."""

import json
import re
from contextlib import closing

import plyvel
import pytest
from annotated import blobs_of, data_layer, layer
from google.protobuf import text_format

WEIGHTS = "out/small_iter_6.caffemodel"
OLD_NET = """name: "Old" input: "x" input_dim: [1, 2, 3, 4]
layers { name: "in" type: DATA top: "d" data_param { source: "db" scale: 0.5 } }
layers { name: "ip" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: [1, 2]
  inner_product_param { num_output: 3 } }
"""
NEW_NET = """name: "Old"
layer { name: "input" type: "Input" top: "x" input_param { shape { dim: [1, 2, 3, 4] } } }
layer { name: "in" type: "Data" top: "d" data_param { source: "db" } transform_param { scale: 0.5 } }
layer { name: "ip" type: "InnerProduct" bottom: "x" top: "y" param { lr_mult: 1 } param { lr_mult: 2 }
  inner_product_param { num_output: 3 } }
"""


def test_time_takes_weights_and_ends_with_caffes_summary(job):
    job.train()
    log = job.run("learner", "time", "-model", "net.prototxt", "-weights", WEIGHTS, "-iterations", 4).stderr
    lines = [line.split("] ")[1] for line in log.splitlines()[-6:]]
    titles = ["Average Forward pass", "Average Backward pass", "Average Forward-Backward", "Total Time"]
    forward, backward, both, total = (
        float(re.fullmatch(rf"{title}: (\S+) ms\.", line)[1])
        for title, line in zip(titles, lines[:4], strict=True)
    )
    assert min(forward, backward) > 0 and lines[-1].startswith("Throughput")
    assert (both, total) == pytest.approx((forward + backward, 4 * both), 1e-4)


@pytest.mark.parametrize("shape", [[7], [2, 5], [1, 4, 5, 6]])
@pytest.mark.parametrize(
    "source", [data_layer("gone", "x", 3), layer("Input", "", "x", "input_param { shape { dim: [3, 9] } }")]
)
def test_input_shape_has_any_number_of_axes(job, source, shape):
    (job.folder / "net.prototxt").write_text(source + layer("Bias", "x", "y", "loss_weight: 1"))
    flags = ("--model=net.prototxt", "--input_shape=" + "x".join(map(str, shape)))
    assert json.loads(job.run("learner", "plan", "--json", *flags).stdout)["blobs"]["y"] == [3, *shape]
    job.run("learner", "time", "--iterations=1", *flags)


def test_extract_features_writes_either_kind_of_database(job):
    job.train()
    net = (job.folder / "net.prototxt").read_text()
    (expected,) = blobs_of(job, net, ["conv"], f"--weights={WEIGHTS}", "--iterations=3")
    job.run("extract_features", WEIGHTS, "net.prototxt", "conv,scores", "a,b", 3, "lmdb", ranks=2)
    records = job.records("a")
    assert list(records) == [f"{i:010}" for i in range(12)]
    assert [(r.channels, r.height, r.width) for r in (records["0" * 10], job.records("b")["0" * 10])] == [
        (4, 4, 4),
        (5, 1, 1),
    ]
    for record, values in zip(records.values(), expected, strict=True):
        assert list(record.float_data) == pytest.approx(values.ravel(), abs=1e-6)
    job.run("extract_features", WEIGHTS, "net.prototxt", "conv", "level", 3, "leveldb", "CPU")
    with closing(plyvel.DB(str(job.folder / "level"))) as database:
        assert {key.decode(): job.caffe.Datum.FromString(value) for key, value in database} == records
    words = ("extract_features", WEIGHTS, "net.prototxt", "conv,scores", "f,./f/", 1, "lmdb")
    assert "a database of its own" in job.error(*words, status=2)
    assert "a already exists" in job.error(
        "extract_features", WEIGHTS, "net.prototxt", "conv", "a", 1, "lmdb"
    )


def test_the_upgrade_tools_write_todays_syntax(job):
    old, new = (text_format.Parse(text, job.caffe.NetParameter()) for text in (OLD_NET, NEW_NET))
    (job.folder / "old.prototxt").write_text(OLD_NET)
    job.run("upgrade_net_proto_text", "old.prototxt", "new.prototxt")
    assert text_format.Parse((job.folder / "new.prototxt").read_text(), job.caffe.NetParameter()) == new
    for last in (old.layers[-1], new.layer[-1]):
        last.blobs.add(data=[1.5])
    (job.folder / "old.caffemodel").write_bytes(old.SerializeToString())
    job.run("upgrade_net_proto_binary", "old.caffemodel", "new.caffemodel")
    assert job.caffe.NetParameter.FromString((job.folder / "new.caffemodel").read_bytes()) == new
    (job.folder / "old.solver").write_text("solver_type: ADAGRAD")
    job.run("upgrade_solver_proto_text", "old.solver", "new.solver")
    assert (job.folder / "new.solver").read_text() == 'type: "AdaGrad"\n'
    assert "is also an input" in job.error(
        "upgrade_solver_proto_text", "--overwrite", "old.solver", "old.solver"
    )
