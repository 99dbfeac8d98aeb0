"""Counts, sums and groups of statistics are those of the global batch."""

import re

import pytest
from annotated import data_layer, layer, set_net
from conftest import TRAIN

FILLER = 'weight_filler { type: "xavier" }'
STEM = data_layer("train_db", "x label", 12, "scale: 0.01 mean_value: 128") + layer(
    "InnerProduct", "x", "h", f"inner_product_param {{ num_output: 5 {FILLER} }}"
)
LOSS = layer("SoftmaxWithLoss", "h label", "loss")
BOXES = (
    layer("Slice", "h", "a b", "slice_param { slice_point: 1 }")
    + layer("Concat", "a a", "scores")
    + layer("Reshape", "label", "kind", "reshape_param { shape { dim: [0, 1, 1, 1] } }")
    # Only an image with a label above 2 has its box.
    + layer("Threshold", "kind", "one", "threshold_param { threshold: 2.5 }")
    + layer("Power", "one", "zero", "power_param { scale: 0 }")
    + layer("Concat", "zero one zero zero zero one one zero", "boxes", "concat_param { axis: 3 }")
    + layer("PriorBox", "kind kind", "anchors", "prior_box_param { min_size: 8 img_size: 10 }")
    + layer("MultiBoxLoss", "b scores anchors boxes", "loss", "multibox_loss_param { num_classes: 2 }")
)
HEADS = {
    "ignored labels": layer("SoftmaxWithLoss", "h label", "loss", "loss_param { ignore_label: 1 }")
    + layer("Accuracy", "h label", "accuracy", "accuracy_param { ignore_label: 1 }"),
    "ignored targets": layer("Reduction", "h", "y", "reduction_param { axis: 1 }")
    + layer("Clip", "label", "target", "clip_param { min: 0 max: 1 }")
    + layer(
        "SigmoidCrossEntropyLoss", "y target", "loss", "loss_param { ignore_label: 1 normalization: VALID }"
    ),
    "matches": BOXES,
    "a root of a mean": layer("SoftmaxWithLoss", "h label", "mean", "loss_weight: 0")
    + layer("Power", "mean", "loss", "power_param { power: 0.5 } loss_weight: 1"),
    "a ratio of sums": layer("Sigmoid", "h", "p")
    + layer("Reduction", "p", "all")
    + layer("Reduction", "h", "squares", "reduction_param { operation: SUMSQ }")
    + layer("Power", "all", "inverse", "power_param { power: -1 shift: 1 }")
    + layer("Eltwise", "squares inverse", "loss", "eltwise_param { operation: PROD } loss_weight: 1"),
    "samples over their sum": layer("Reduction", "h", "all", "reduction_param { operation: ASUM }")
    + layer("Power", "all", "inverse", "power_param { power: -1 scale: 0.01 }")
    + layer("Scale", "h inverse", "scaled")
    + layer("SoftmaxWithLoss", "scaled label", "loss"),
    "no normalisation": layer("SoftmaxWithLoss", "h label", "loss", "loss_param { normalization: NONE }"),
    "a weight on samples": LOSS
    + layer("AbsVal", "h", "sizes", "loss_weight: 0.1")
    + layer("Silence", "sizes", ""),
    "a sum over the batch": LOSS
    + layer("Reduction", "h", "sum", "reduction_param { operation: SUMSQ } loss_weight: 0.1"),
    "a sum over weights": LOSS
    + layer("Parameter", "", "p", "parameter_param { shape { dim: 12 } }")
    + layer("Reduction", "p", "sum", "loss_weight: 1"),
    "centres": LOSS
    + layer("CenterLoss", "h label", "pull", "center_loss_param { num_output: 5 } loss_weight: 0.1"),
}


def result(job, *flags, ranks=1):
    log = job.train(*flags, ranks=ranks)
    logged = [float(value) for value in re.findall(r"(?:loss|accuracy) = (\S+)", log)]
    return job.weights("out/small_iter_3.caffemodel") + logged


@pytest.mark.parametrize("head", HEADS)
def test_ranks_that_divide_a_batch_match_one(job, head):
    set_net(job, STEM + HEADS[head], "base_lr: 0.01 iter_size: 2")
    assert result(job, "--global_batch=12", ranks=4) == pytest.approx(result(job), rel=1e-4, abs=1e-6)


def test_ranks_with_their_own_batches_take_the_mean_of_a_summed_loss_as_caffe_does(job):
    set_net(job, STEM + HEADS["no normalisation"], "base_lr: 0.01")
    job.train("--set=iter_size: 2")
    expected = job.weights("out/small_iter_3.caffemodel")
    job.train(ranks=2)
    assert job.weights("out/small_iter_3.caffemodel") == pytest.approx(expected, abs=1e-6)


def grouped(size):
    norm = f"batch_norm_param {{ stats_batch_size: {size} moving_average_fraction: 0.7 }}"
    return STEM + layer("BatchNorm", "h", "h", norm) + layer("Scale", "h", "h") + LOSS


@pytest.mark.parametrize(("size", "ranks"), [(3, 2), (6, 2), (6, 4), (12, 4)])
def test_sync_bn_has_the_groups_of_one_rank(job, size, ranks):
    set_net(job, grouped(size), "base_lr: 0.01 iter_size: 2")
    shared = result(job, "--global_batch=12", "--sync_bn", ranks=ranks)
    assert shared == pytest.approx(result(job), rel=1e-4, abs=1e-5)


def test_a_group_may_not_cut_through_a_ranks_batch(job):
    set_net(job, grouped(4))
    assert 'layer "BatchNorm h": with --sync_bn' in job.error(
        *TRAIN, "--global_batch=12", "--sync_bn", ranks=4
    )


def test_a_file_of_nvidias_must_say_which_batch_it_means(job):
    job.train("--set=rampup_interval: 2 larc: true min_lr: 0.001", ranks=2)
    job.edit("net.prototxt", 'name: "Small"', "default_forward_type: FLOAT")
    assert "Give --global_batch 12 to train as NVIDIA's Caffe does, or --batch_size 12" in job.error(
        *TRAIN, ranks=2
    )
    assert "global batch 12" in job.train("--global_batch=12", ranks=2)


def test_a_batch_that_the_net_cuts_into_parts_is_not_divided(job):
    set_net(
        job,
        STEM + layer("Slice", "h", "a b", "slice_param { axis: 0 }") + layer("EuclideanLoss", "a b", "loss"),
    )
    assert "it splits the batch into parts" in job.error(*TRAIN, "--global_batch=12", ranks=2)
    job.train(ranks=2)
