"""OpenCV must compute what the layers of detectors and pose nets do."""

import re

import cv2
import numpy as np
import pytest
from deploy_nets import INPUT, close_to, predict, write_net

pytestmark = pytest.mark.usefixtures("images")


def input_and_output(job, layer):
    files = write_net(job, INPUT + f'layer {{ name: "y" bottom: "data" top: "y" {layer} }}')
    prepared = [*files, "--scale=0.004", "--mean_value=100"]
    return np.float32(predict(job, prepared, "data")).reshape(3, 3, 9, 8), predict(job, prepared, "y")


def run_opencv(job, data):
    net = cv2.dnn.readNetFromCaffe(str(job.folder / "deploy.prototxt"), str(job.folder / "deploy.caffemodel"))
    net.setInput(data)
    return net.forward()


@pytest.mark.parametrize(
    "layer",
    [
        'type: "Permute" permute_param { order: 0 order: 2 order: 3 order: 1 }',
        'type: "Permute" permute_param { order: 0 order: 3 order: 2 order: 1 }',
        'type: "Normalize" norm_param { across_spatial: false channel_shared: false }',
    ],
)
def test_the_ssd_forks_layers(job, layer):
    data, rows = input_and_output(job, layer)
    assert rows == close_to(run_opencv(job, data).reshape(3, -1).tolist())


@pytest.mark.parametrize(("mode", "flag"), [("NEAREST", cv2.INTER_NEAREST), ("BILINEAR", cv2.INTER_LINEAR)])
@pytest.mark.parametrize(("height", "width"), [(18, 32), (13, 5)])
def test_upsample(job, mode, flag, height, width):
    data, rows = input_and_output(
        job, f'type: "Upsample" upsample_param {{ mode: {mode} size: [{height}, {width}] }}'
    )
    resized = [cv2.resize(plane, (width, height), interpolation=flag) for plane in data.reshape(-1, 9, 8)]
    assert rows == close_to(np.reshape(resized, (3, -1)).tolist())


@pytest.mark.parametrize(
    "layer",
    [
        'type: "Permute" permute_param { order: 1 }',
        'type: "Tile" tile_param { axis: 0 tiles: 2 }',
        'type: "Concat" bottom: "data" concat_param { axis: 0 }',
    ],
)
def test_predict_gives_no_image_another_ones_values(job, layer):
    files = write_net(job, INPUT + f'layer {{ name: "y" bottom: "data" top: "y" {layer} }}')
    files = [*files, "--mean_value=0"]
    words = ("predict", *files, "--images=images", "--blob=y")
    assert "give --batch_size 1" in job.error("learner", *words)
    rows = predict(job, [*files, "--batch_size=1"], "y")
    assert [row[: 3 * 9 * 8] for row in rows] == predict(job, files, "data")


def prior_boxes(job, settings):
    files = write_net(
        job,
        INPUT
        + f"""layer {{ name: "map" type: "Pooling" bottom: "data" top: "map"
          pooling_param {{ kernel_size: 4 stride: 4 }} }}
        layer {{ name: "y" type: "PriorBox" bottom: "map" bottom: "data" top: "y"
          prior_box_param {{ {settings} }} }}""",
    )
    log = job.run("learner", "test", *files, "--iterations=1")
    return [float(value) for value in re.findall(r"\] y = (\S+)", log.stderr)]


@pytest.mark.parametrize(
    "settings",
    [
        "min_size: 3 aspect_ratio: 2 variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2",
        "min_size: 3 max_size: 7 min_size: 5 max_size: 6 aspect_ratio: 2 aspect_ratio: 3 aspect_ratio: 1 "
        "flip: false variance: 0.3 step: 5 offset: 0.2",
        "min_size: 6 aspect_ratio: 2 aspect_ratio: 0.5 variance: 0.1",
    ],
)
def test_prior_boxes(job, settings):
    found = prior_boxes(job, f"{settings} clip: true")  # OpenCV has another default.
    expected = run_opencv(job, np.zeros((3, 3, 9, 8), np.float32))
    assert found == pytest.approx(expected.ravel().tolist(), abs=1e-5)


def test_what_opencv_reads_otherwise_than_the_fork(job):
    """The fork drops the fractions of sizes, and takes the image's from the layer."""
    expected = pytest.approx(prior_boxes(job, "min_size: 3 max_size: 6"), abs=1e-6)
    assert prior_boxes(job, "min_size: 3.8 max_size: 6.9") == expected
    assert prior_boxes(job, "min_size: 6 max_size: 12 img_h: 18 img_w: 16") == expected
