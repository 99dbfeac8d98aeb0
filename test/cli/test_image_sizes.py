"""A fully convolutional net on images of different sizes."""

import csv
import io
import random
import re

import pytest
from PIL import Image

SIZES = [(6, 8), (8, 6), (7, 7), (5, 9), (6, 8)]
LAYERS = """
layer { name: "conv" type: "Convolution" bottom: "x" top: "scores"
  convolution_param { num_output: 2 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
"""
NET = f"""
layer {{ name: "x" type: "Data" top: "x" transform_param {{ scale: 0.01 mean_value: 128 }}
  data_param {{ source: "images_db" batch_size: 1 }} }}
layer {{ name: "y" type: "Data" top: "y" data_param {{ source: "masks_db" batch_size: 1 }} }}
{LAYERS}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "y" top: "loss" }}
layer {{ name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "y" top: "accuracy" }}
"""
WEIGHTS = "--weights=out/small_iter_60.caffemodel"


def deploy_net(height, width):
    shape = f"shape {{ dim: [1, 3, {height}, {width}] }}"
    return f'layer {{ type: "Input" top: "x" input_param {{ {shape} }} }}{LAYERS}'


@pytest.fixture
def segmenter(job):
    """The masks say where an image's red is above the middle."""
    for folder in ("images", "masks"):
        (job.folder / folder).mkdir()
    for i, (height, width) in enumerate(SIZES):
        image = Image.frombytes("RGB", (width, height), random.Random(i).randbytes(3 * height * width))
        image.save(job.folder / f"images/{i}.png")
        image.getchannel("R").point(lambda red: int(red > 127)).save(job.folder / f"masks/{i}.png")
    (job.folder / "list.txt").write_text("".join(f"{i}.png 0\n" for i in range(len(SIZES))))
    job.run("convert_imageset", "images/", "list.txt", "images_db")
    job.run("convert_imageset", "--gray", "masks/", "list.txt", "masks_db")
    (job.folder / "net.prototxt").write_text(NET)
    job.edit("solver.prototxt", 'lr_policy: "step" stepsize: 4 gamma: 0.5', 'lr_policy: "fixed"')
    job.edit("solver.prototxt", "max_iter: 6 ", "max_iter: 60 ")
    job.edit("solver.prototxt", "base_lr: 0.02", "base_lr: 0.2")
    return job


def predicted(job, *words, **options):
    table = job.run("learner", "predict", WEIGHTS, "--images=images", *words, **options).stdout
    return list(csv.reader(io.StringIO(table)))


@pytest.mark.parametrize("ranks", [1, 2])
def test_it_trains_tests_and_predicts_at_each_images_size(segmenter, ranks):
    job = segmenter
    job.train(ranks=ranks)
    log = job.run("learner", "test", "--model=net.prototxt", WEIGHTS, "--per_class", ranks=ranks).stderr
    assert float(re.search(r"accuracy = (\S+)", log)[1]) > 0.95

    header, *rows = predicted(job, "--model=net.prototxt", "--blob=scores", ranks=ranks)
    assert header == ["file", "shape", "scores"]
    assert [row[1] for row in rows] == [f"1x2x{height}x{width}" for height, width in SIZES]
    for i in (1, 3):
        (job.folder / "deploy.prototxt").write_text(deploy_net(*SIZES[i]))
        fixed = predicted(job, "--model=deploy.prototxt", "--resize={}x{}".format(*SIZES[i]))[1 + i]
        assert rows[i][2:] == fixed[1:]
        assert predicted(job, "--model=deploy.prototxt")[1:] == rows


def test_weights_from_elsewhere_keep_the_sizes_when_asked_to(segmenter):
    job = segmenter
    job.train()
    file = job.folder / "out/small_iter_60.caffemodel"
    (job.folder / "deploy.prototxt").write_text(deploy_net(4, 4))
    own = predicted(job, "--model=deploy.prototxt")
    net = job.caffe.NetParameter.FromString(file.read_bytes())
    file.write_bytes(job.caffe.NetParameter(layer=net.layer).SerializeToString())
    given = ["--model=deploy.prototxt", "--mean_value=128", "--scale=0.01"]
    assert {len(row) for row in predicted(job, *given)} == {1 + 2 * 4 * 4}
    assert predicted(job, *given, "--resize=none") == own


def test_features_and_times_follow_the_sizes(segmenter):
    job = segmenter
    job.train()
    words = ["--model=net.prototxt", WEIGHTS, "--iterations=5"]
    job.run("learner", "extract", *words, "--blob=scores", "--output=features", ranks=2)
    assert [(it.height, it.width) for it in job.records("features").values()] == SIZES
    assert "Throughput" in job.run("learner", "time", *words).stderr


def test_a_run_resumes_bit_for_bit(segmenter):
    job = segmenter
    job.train("--set=snapshot: 27")
    whole = job.weights("out/small_iter_60.caffemodel")
    job.train("--snapshot=out/small_iter_27.solverstate")
    assert job.weights("out/small_iter_60.caffemodel") == whole


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("batch_size: 1", "batch_size: 2", "in the same batch has 3x6x8"),
        ('top: "accuracy" }', 'top: "accuracy" } layer { type: "ReLU" bottom: "x" top: "r" }', "Silence"),
        (
            'top: "accuracy" }',
            'top: "accuracy" } layer { name: "fc" type: "InnerProduct" bottom: "x" top: "f" '
            "inner_product_param { num_output: 1 } }",
            'layer "fc": the shapes of its weights',
        ),
    ],
)
def test_what_cannot_follow_the_sizes_is_named(segmenter, old, new, cause):
    segmenter.edit("net.prototxt", old, new)
    message = segmenter.error("learner", "--solver=solver.prototxt")
    assert cause in message
    assert "images_db has shape" in message


def test_statistics_are_not_shared_between_ranks_with_different_sizes(segmenter):
    norm = 'layer { type: "BatchNorm" bottom: "scores" top: "scores" }'
    segmenter.edit("net.prototxt", 'layer { name: "loss"', norm + 'layer { name: "loss"')
    message = segmenter.error("learner", "--solver=solver.prototxt", "--sync_bn", ranks=2)
    assert "--sync_bn needs blobs of the same size" in message
