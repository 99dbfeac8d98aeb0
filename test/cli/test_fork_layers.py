"""What `selftest` cannot see of the forks' layers, and what is refused of others."""

import numpy
import pytest
from annotated import arrays_layer, blobs_of, layer, losses_in, save_arrays, set_net

PLAN = ("learner", "plan", "--model=net.prototxt")


def test_a_centre_moves_by_its_forks_rule(job):
    features = numpy.random.default_rng(0).normal(size=(5, 3))
    labels = numpy.array([0, 2, 0, 0, 2])
    save_arrays(job, x=features, label=labels)
    settings = "center_loss_param { num_output: 4 center_filler { value: 1 } } loss_weight: 0.01"
    set_net(
        job, arrays_layer("x label", 5) + layer("CenterLoss", "x label", "loss", settings), "base_lr: 0.5"
    )
    log = job.train("--set=max_iter: 1")
    assert losses_in(log)[0] == pytest.approx(0.01 * ((features - 1) ** 2).sum() / 10, 1e-5)
    steps = [(1 - features[labels == j]).sum(0) / (1 + (labels == j).sum()) for j in range(4)]
    assert job.weights("out/small_iter_1.caffemodel") == pytest.approx(1 - 0.5 * numpy.ravel(steps), 1e-5)


def test_relu6_has_no_slope_at_its_ends(job):
    save_arrays(job, x=[[0, 3, 6]])
    set_net(
        job,
        arrays_layer("x", 1) + layer("Bias", "x", "h") + layer("ReLU6", "h", "y", "loss_weight: 1"),
        "base_lr: 1",
    )
    job.train("--set=max_iter: 1")
    assert job.weights("out/small_iter_1.caffemodel") == [0, -1, 0]


def test_reorg_has_darknets_order(job):
    save_arrays(job, x=numpy.arange(16).reshape(1, 4, 2, 2))
    (y,) = blobs_of(job, arrays_layer("x", 1) + layer("Reorg", "x", "y", "reorg_param { stride: 2 }"), ["y"])
    assert y.shape == (1, 16, 1, 1)
    assert y.ravel().tolist() == [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]


def test_zero_inputs_leave_a_relu_shut_whichever_kernel_convolves(job):
    image = numpy.zeros((1, 32, 28, 28))
    image[:, :, 9, 9] = 1
    save_arrays(job, x=image)
    filters = "convolution_param { num_output: 32 kernel_size: 3 pad: 1 weight_filler { type: 'uniform' } }"
    net = (
        arrays_layer("x", 1)
        + layer("Convolution", "x", "h", filters)
        + layer("ReLU", "h", "y", "loss_weight: 1")
    )
    set_net(job, net, "base_lr: 1")
    job.train("--set=max_iter: 1 display: 0")
    assert job.weights("out/small_iter_1.caffemodel")[-32:] == [-9] * 32


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("DenseImageData", "dense_image_data_param { batch_size: 1 }"),
        ("Yolov3", ""),
        ("RReLU", ""),
        ("ReLU1", ""),
    ],
)
def test_another_forks_layer_is_refused_by_its_type(job, kind, settings):
    save_arrays(job, x=[[1]])
    set_net(job, arrays_layer("x", 1) + layer(kind, "x", "y", settings))
    message = job.error(*PLAN)
    assert f'"{kind}"' in message and "not supported" in message and "did you mean" not in message


def test_a_bn_must_show_its_fork(job):
    save_arrays(job, x=[[1]])
    set_net(job, arrays_layer("x", 1) + layer("BN", "x", "y"))
    assert "define BN differently" in job.error(*PLAN)


@pytest.mark.parametrize("kernel", [3, 5])
def test_a_window_of_zeros_gives_exactly_zero(job, kernel):
    """Rounding noise there would open the ReLU after it. This size gets Winograd's method."""
    x = numpy.zeros((4, 64, 22, 22))
    x[:, :, 9:14, 9:14] = numpy.random.default_rng(1).normal(size=(4, 64, 5, 5))
    save_arrays(job, x=x)
    rest = f"num_output: 64 kernel_size: {kernel} pad: {kernel // 2} weight_filler {{ type: 'msra' }}"
    net = arrays_layer("x", 4) + layer("Convolution", "x", "y", f"convolution_param {{ {rest} }}")
    net += (
        layer("AbsVal", "y", "size")
        + layer("Threshold", "size", "open")
        + layer("Reduction", "open", "count")
    )
    set_net(job, net + layer("Reduction", "y", "sum", "loss_weight: 1"), "base_lr: 0")
    assert f"count = {4 * 64 * (4 + kernel) ** 2}\n" in job.train()
