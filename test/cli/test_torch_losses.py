"""The losses of detectors, pose nets and sequences, and their gradients, as PyTorch computes them."""

import itertools

import numpy
import pytest
import torch
from annotated import arrays_layer, layer, save_arrays
from torch.nn import functional

STEP = 'net: "net.prototxt" base_lr: 1 lr_policy: "fixed" max_iter: 1 display: 1 snapshot_prefix: "step"'


def drawn(*shape, seed=0):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(seed + sum(shape)))
    return values.double().requires_grad_()


def parameter(name, tensor):
    return layer("Parameter", "", name, f"parameter_param {{ shape {{ dim: {list(tensor.shape)} }} }}")


def check_step(job, net, blobs, loss):
    """`blobs` has the tensors of each layer by its name, in the net's order."""
    weights = job.caffe.NetParameter()
    for name, tensors in blobs.items():
        stored = [{"shape": {"dim": list(each.shape)}, "data": each.flatten().tolist()} for each in tensors]
        weights.layer.add(name=name, blobs=stored)
    (job.folder / "start.caffemodel").write_bytes(weights.SerializeToString())
    (job.folder / "net.prototxt").write_text(net)
    (job.folder / "solver.prototxt").write_text(STEP)
    log = job.train("--weights=start.caffemodel", "--precision=fp32")
    assert float(log.split("loss = ")[1].split()[0]) == pytest.approx(loss.item(), rel=2e-5)
    tensors = [each for tensors in blobs.values() for each in tensors]
    gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, tensors)]).numpy()
    taken = numpy.subtract(job.weights("start.caffemodel"), job.weights("step_iter_1.caffemodel"))
    assert abs(taken - gradient).max() < 1e-4 * abs(gradient).max()


def overlaps(a, b):
    sides = (torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])).clamp(min=0)
    shared = sides.prod(2)
    return shared / ((a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - shared)


def multibox_terms(offsets, scores, anchors, labels, boxes):
    """The cost of one image, and its matches."""
    overlap = overlaps(anchors, boxes)
    most, nearest = overlap.max(1)
    matched = most >= 0.5
    for _ in boxes:
        anchor, box = divmod(int(overlap.argmax()), len(boxes))
        nearest[anchor], matched[anchor] = box, True
        overlap[anchor], overlap[:, box] = -1, -1
    truth, sides = boxes[nearest], anchors[:, 2:] - anchors[:, :2]
    moves = (truth[:, :2] + truth[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2 / sides / 0.1
    targets = torch.cat([moves, ((truth[:, 2:] - truth[:, :2]) / sides).log() / 0.2], 1)
    costs = functional.cross_entropy(scores, labels[nearest] * matched, reduction="none")
    hardest = costs[~matched].topk(3 * int(matched.sum())).values
    placing = functional.smooth_l1_loss(offsets[matched], targets[matched], reduction="sum")
    return placing + costs[matched].sum() + hardest.sum(), matched.sum()


def test_multibox_loss(job):
    sizes = [(9, 9), (12, 12), (9 * 2**0.5, 9 / 2**0.5), (9 / 2**0.5, 9 * 2**0.5)]
    cells = itertools.product(range(3, 36, 6), range(3, 36, 6), sizes)
    anchors = (
        torch.tensor([[x - w / 2, y - h / 2, x + w / 2, y + h / 2] for y, x, (w, h) in cells]).double() / 36
    )
    # The first two want one anchor. The last image has no box.
    scenes = [
        [(1, 0.11, 0.13, 0.38, 0.39), (3, 0.1, 0.12, 0.39, 0.37), (2, 0.52, 0.47, 0.93, 0.69)],
        [(2, 0.33, 0.21, 0.49, 0.62), (1, 0.63, 0.58, 0.77, 0.81)],
    ]
    rows = numpy.full((3, 1, 4, 8), -1.0)
    offsets, scores, terms = drawn(3, 144 * 4), drawn(3, 144 * 4, seed=1), []
    for image, scene in enumerate(scenes):
        rows[image, 0, : len(scene)] = [(image, label, 0, *box, 0) for label, *box in scene]
        given = torch.tensor(scene).double()
        own = (offsets[image].view(-1, 4), scores[image].view(-1, 4))
        terms.append(multibox_terms(*own, anchors, given[:, 0].long(), given[:, 1:]))
    save_arrays(job, boxes=rows, map=numpy.zeros((3, 1, 6, 6)))
    priors = "min_size: 9 max_size: 16 aspect_ratio: 2 img_size: 36 variance: [0.1, 0.1, 0.2, 0.2]"
    net = arrays_layer("boxes map", 3) + parameter("offsets", offsets) + parameter("scores", scores)
    net += layer("PriorBox", "map map", "anchors", f"prior_box_param {{ {priors} }}")
    settings = "multibox_loss_param { num_classes: 4 code_type: CENTER_SIZE }"
    net += layer("MultiBoxLoss", "offsets scores anchors boxes", "loss", settings)
    cost, matches = map(sum, zip(*terms, strict=True))
    assert matches > 5
    check_step(job, net, {"Parameter offsets": [offsets], "Parameter scores": [scores]}, cost / matches)


def test_weighted_loss_of_upsampled_heatmaps(job):
    maps, joints = drawn(2, 3, 4, 3), 12 + 5 * drawn(2, 3, 2).detach()
    weights = torch.tensor([[1, 0, 1], [0.5, 1, 0]])
    save_arrays(job, joints=joints, weights=weights)
    net = arrays_layer("joints weights", 2) + parameter("maps", maps)
    net += layer("Upsample", "maps", "large", "upsample_param { mode: BILINEAR }")
    net += layer("Heatmap", "joints", "targets", "heatmap_param { size: [8, 6] stride: 4 sigma: 1.5 }")
    net += layer("EuclideanLoss", "large targets weights", "loss")
    centres = torch.cartesian_prod(torch.arange(8), torch.arange(6)).double() * 4 + 1.5
    targets = torch.exp(-(torch.cdist(joints, centres) ** 2) / (2 * 6**2))
    found = functional.interpolate(maps, scale_factor=2, mode="bilinear").flatten(2)
    check_step(job, net, {"Parameter maps": [maps]}, (((found - targets) ** 2).sum(2) * weights).sum() / 4)


def test_l1_loss_of_a_volumes_soft_argmax(job):
    volumes, filters, joints = drawn(2, 4, 4, 6, 4), drawn(4, 3, 2, 2, 2), 2 + drawn(2, 3, 3).detach()
    save_arrays(job, joints=joints)
    net = arrays_layer("joints", 2) + parameter("volumes", volumes)
    net += layer(
        "Pooling", "volumes", "x", "pooling_param { kernel_shape { dim: 2 } stride_shape { dim: 2 } }"
    )
    doubled = "convolution_param { num_output: 3 kernel_size: 2 stride: 2 bias_term: false }"
    net += layer("Deconvolution", "x", "maps", doubled)
    net += layer("SoftArgmax", "maps", "found", "soft_argmax_param { beta: 0.5 }")
    net += layer("L1Loss", "found joints", "loss")
    maps = functional.conv_transpose3d(functional.max_pool3d(volumes, 2), filters, stride=2)
    found = (maps / 2).flatten(2).softmax(2) @ torch.cartesian_prod(*map(torch.arange, (4, 6, 4))).double()
    blobs = {"Parameter volumes": [volumes], "Deconvolution maps": [filters]}
    check_step(job, net, blobs, functional.l1_loss(found, joints, reduction="sum") / 2)


def test_cross_entropy_of_an_lstm(job):
    words, following = torch.tensor([[1, 4, 2], [0, 3, 3]]), torch.tensor([[4, 2, 0], [3, 3, 1]])
    save_arrays(job, words=words, following=following, flags=numpy.ones((2, 3)))
    table, inward, bias, around = drawn(5, 4), drawn(20, 4), drawn(20), drawn(20, 5)
    net = arrays_layer("words following flags", 2)
    net += layer("Embed", "words", "x", "embed_param { input_dim: 5 num_output: 4 bias_term: false }")
    net += layer("LSTM", "x flags", "h", "recurrent_param { num_output: 5 streams_first: true }")
    net += layer("SoftmaxWithLoss", "h following", "loss", "softmax_param { axis: 2 }")
    gates = (
        torch.arange(20).view(4, 5)[[0, 1, 3, 2]].flatten()
    )  # PyTorch has the candidate before the output.
    cells = [inward[gates], around[gates], bias[gates], torch.zeros(20).double()]
    start = [torch.zeros(1, 2, 5).double()] * 2
    hidden = torch.lstm(table[words], start, cells, True, 1, 0.0, True, False, True)[0]
    loss = functional.cross_entropy(hidden.flatten(0, 1), following.flatten())
    check_step(job, net, {"Embed x": [table], "LSTM h": [inward, bias, around]}, loss)


def test_mean_absolute_error_of_a_dilated_convolution(job):
    filters, series, future = drawn(2, 3, 3), drawn(4, 3, 9).detach(), drawn(4, 2, 5).detach()
    save_arrays(job, series=series, future=future)
    window = "convolution_param { num_output: 2 kernel_size: 3 dilation: 2 bias_term: false }"
    net = arrays_layer("series future", 4) + layer("Convolution", "series", "x", window)
    net += layer("MeanAbsoluteError", "x future", "loss", "loss_weight: 1")
    loss = functional.l1_loss(functional.conv1d(series, filters, dilation=2), future)
    check_step(job, net, {"Convolution x": [filters]}, loss)
