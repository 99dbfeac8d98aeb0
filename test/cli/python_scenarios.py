"""Uses of the module whose results must be real Caffe's. Each yields what it sees along the way.

python python_scenarios.py FILE runs them all, and pickles their results.
"""

import os
import pickle
import sys

import numpy as np
import python_layers
from python_nets import (
    INPUTS,
    LOSS,
    RESIDUAL,
    convolution,
    draw,
    fill_inputs,
    head,
    inputs,
    layer,
    make_net,
    make_solver,
    prepared,
    python,
    solver_file,
    state_of,
    write,
)

import caffe

FORCED = "force_backward: true "
CLASSES = layer("SoftmaxWithLoss", "loss", "fc y", "loss")
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def values_of(net):
    return {name: values for name, values in state_of(net).items() if name.endswith(".data")}


def taken_calls():
    calls = list(python_layers.CALLS)
    python_layers.CALLS.clear()
    return calls


@scenario
def names():
    weighted = layer("AbsVal", "size", "fc", "size", "loss_weight: 0.5") + layer(
        "Exp", "more", "size", "more"
    )
    net = make_net(INPUTS + RESIDUAL + LOSS + weighted)
    yield [list(net.blobs), list(net.params), list(net._layer_names), list(net.inputs), list(net.outputs)]
    yield [each.type for each in net.layers]
    yield [(name, list(net.bottom_names[name]), list(net.top_names[name])) for name in net._layer_names]
    yield dict(net.blob_loss_weights)
    yield {name: [*b.shape, b.num, b.channels, b.height, b.width, b.count] for name, b in net.blobs.items()}
    net.forward()
    net.backward()
    yield state_of(net)


@scenario
def passes_add_up_gradients_and_statistics():
    for forced in ("", FORCED):
        net = make_net(forced + INPUTS + RESIDUAL + LOSS)
        for seed in range(3):
            fill_inputs(net, seed)
            yield net.forward()
            yield net.backward()
        yield state_of(net)
        net.clear_param_diffs()
        net.blobs["loss"].diff[...] = 3
        net.forward()
        net.backward()
        yield state_of(net)


@scenario
def frozen_and_stopped_layers():
    frozen = "param { lr_mult: 0 } param { lr_mult: 0 }"
    stopped = layer("Eltwise", "sum", "b c", "sum", "propagate_down: [true, false]")
    layers = convolution("a", "x", frozen) + convolution("b", "a") + convolution("c", "a") + stopped
    net = make_net(INPUTS + layers + head("sum") + LOSS)
    net.forward()
    net.backward()
    yield state_of(net)


@scenario
def views_stay_live():
    net = make_net(FORCED + INPUTS + RESIDUAL + LOSS, caffe.TEST)
    views = [net.blobs["b"].data, net.blobs["a"].diff, net.params["a"][0].diff, net.blobs["loss"].data]
    x, weights = net.blobs["x"].data, net.params["b"][0].data
    for seed in range(3):
        x[...] = draw(x.shape, seed)
        weights *= 0.5
        net.forward()
        net.backward()
        yield views


@scenario
def blobs_keep_the_last_pass():
    net = make_net(INPUTS + RESIDUAL + LOSS, caffe.TEST)
    net.save("first.caffemodel")
    net.params["a"][0].data[...] *= 2
    net.forward()
    fill_inputs(net, 1)
    net.copy_from("first.caffemodel")
    net.params["b"][1].data[...] = 7
    yield values_of(net)
    net.forward()
    net.params["a"][1].data[...] = 1
    net.forward(end="a")
    yield values_of(net)


@scenario
def partial_passes():
    net = make_net(FORCED + INPUTS + RESIDUAL + LOSS, caffe.TEST)
    net.forward()
    net.blobs["sum"].data[...] = draw(net.blobs["sum"].shape, 5)
    yield net.forward(start="squash")
    net.backward()
    yield state_of(net)
    fill_inputs(net, 1)
    for name in net._layer_names:
        yield net.forward(start=name, end=name)
    net.blobs["squash"].diff[...] = 1
    yield net.backward(start="squash", end="sum")
    net.blobs["b"].diff[...] += 2
    yield net.backward(start="scale")
    yield state_of(net)


@scenario
def dreaming():
    net = make_net(FORCED + inputs(x=(1, 3, 6, 5)) + RESIDUAL, caffe.TEST)
    source, target = net.blobs["x"], net.blobs["sum"]
    for side in (4, 9, 6):
        source.reshape(1, 3, side, side + 1)
        source.data[...] = draw(source.shape, side)
        for _ in range(2):
            net.forward(end="sum")
            target.diff[...] = target.data
            net.backward(start="sum")
            source.data[...] += 0.1 * source.diff / abs(source.diff).mean()
            yield source.data


@scenario
def reshaping():
    net = make_net(inputs(x=(2, 3, 6, 5)) + RESIDUAL, caffe.TEST)
    for shape in ((1, 3, 9, 9), (5, 3, 2, 3)):
        net.blobs["x"].reshape(*shape)
        net.reshape()
        yield {name: list(blob.shape) for name, blob in net.blobs.items()}
        yield net.forward(x=draw(shape, 1), blobs=["a"])
    yield net.forward_all(x=draw((12, 3, 2, 3), 2), blobs=["pool"])


@scenario
def surgery_and_sharing():
    net = make_net(INPUTS + RESIDUAL, caffe.TEST)
    other = make_net(inputs(x=(1, 3, 3, 3)) + convolution("a", "x") + convolution("new", "a"), caffe.TEST)
    other.params["a"][0].data[...] = 0
    other.share_with(net)
    yield other.forward()
    net.params["a"][0].data[...] *= -1
    yield other.forward()
    other.params["a"][1].data[...] = 2
    yield net.forward()
    other.save_hdf5("other.h5")
    del other
    third = make_net(INPUTS + RESIDUAL, caffe.TEST)
    third.load_hdf5("other.h5")
    yield third.forward()


@scenario
def steps_show_their_blobs():
    for settings in ("", "iter_size: 2", 'type: "Adam" momentum: 0.8'):
        solver = make_solver(INPUTS + RESIDUAL + LOSS, settings)
        held = solver.net.params["fc"][0].data
        for count in (1, 3, 1):
            fill_inputs(solver.net, count)
            solver.net.params["a"][1].data[...] += 0.1
            solver.step(count)
            yield [solver.iter, held]
            # Adam makes a whole step of this bias's gradient, which is only rounding.
            skipped = ("b[1]", "norm[0]") if "Adam" in settings else ()
            yield {name: each for name, each in state_of(solver.net).items() if not name.startswith(skipped)}


@scenario
def tests_use_the_inputs_and_show_their_last_batch():
    solver = make_solver(INPUTS + RESIDUAL + LOSS, "test_iter: 2 test_interval: 2")
    tested = solver.test_nets[0]
    fill_inputs(tested, 3)
    solver.step(4)
    yield values_of(tested)
    yield tested.forward()
    solver.step(1)
    yield values_of(tested)


@scenario
def restoring():
    file = solver_file(INPUTS + RESIDUAL + LOSS, "snapshot: 2 max_iter: 5")
    solver = caffe.get_solver(file)
    prepared(solver.net)
    solver.step(3)
    solver.restore("run_iter_2.solverstate")
    solver.step(2)
    yield [solver.iter, solver.net.params["a"][0].data]
    second = caffe.get_solver(file)
    fill_inputs(second.net)
    second.solve("run_iter_2.solverstate")
    second.step(1)
    yield [second.iter, second.net.params["a"][0].data, os.path.exists("run_iter_5.caffemodel")]


@scenario
def callbacks():
    solver = make_solver(INPUTS + RESIDUAL + LOSS)
    seen = []

    def on_start():
        fill_inputs(solver.net, solver.iter)

    def on_gradients_ready():
        seen.append(
            [solver.iter, solver.net.blobs["loss"].data.copy(), solver.net.params["a"][0].diff.copy()]
        )
        solver.net.params["fc"][0].diff[...] *= 0.5

    solver.add_callback(on_start, on_gradients_ready)
    solver.step(3)
    yield seen
    yield state_of(solver.net)


@scenario
def memory_data():
    settings = "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 4 }"
    solver = make_solver(layer("MemoryData", "in", "", "x y", settings) + RESIDUAL + CLASSES)
    images, labels = draw((6, 3, 4, 4), 0), np.float32([0, 1, 1, 0, 1, 1]).reshape(6, 1, 1, 1)
    solver.net.set_input_arrays(images, labels)
    yield solver.net.forward()
    solver.step(3)
    images[2:4] = 1
    solver.step(1)
    yield {name: values.ravel() for name, values in state_of(solver.net).items()}


WITH_PYTHON = (
    convolution("a", "x")
    + python("Scaled", "scaled", "a", "scaled", "1.5")
    + convolution("b", "scaled")
    + python("Squash", "squash", "b", "b")
    + python("Note", "note", "b", "")
    + head("b")
)
PYTHON_LOSS = python("SquaredLoss", "loss", "fc y", "loss", rest="loss_weight: 1")


@scenario
def python_layers_in_passes():
    taken_calls()
    net = make_net(INPUTS + WITH_PYTHON + PYTHON_LOSS)
    yield taken_calls()
    for side in (6, 6, 3):
        net.blobs["x"].reshape(4, 3, side, 5)
        fill_inputs(net, side)
        net.forward()
        net.backward()
        yield state_of(net)
        yield taken_calls()


@scenario
def python_layers_in_steps():
    for data in ("batch=3", "batch=3 sizes=3"):
        source = python("Samples", "in", "", "x y", data)
        solver = make_solver(source + WITH_PYTHON + PYTHON_LOSS, "iter_size: 2")
        taken_calls()
        for count in (1, 4):
            solver.step(count)
            yield state_of(solver.net)
            yield taken_calls()


@scenario
def shapes_that_change_in_mid_pass():
    layers = convolution("a", "x") + python("KeepPositive", "keep", "a all", "kept y") + head("kept") + LOSS
    for data in ("batch=6", "batch=6 sizes=2"):
        solver = make_solver(python("Samples", "in", "", "x all", data) + layers, "iter_size: 2")
        taken_calls()
        for _ in range(4):
            solver.step(1)
            yield state_of(solver.net)
        yield solver.net.forward()
        yield taken_calls()


@scenario
def a_python_layer_on_an_input():
    text = FORCED + inputs(x=(2, 3)) + python("Scaled", "one", "x", "one", "2")
    net = caffe.Net(write(text + python("Scaled", "two", "one", "two", "3")), caffe.TEST)
    yield net.backward(two=draw((2, 3), 0))
    yield net.forward(x=draw((2, 3), 1))
    net.backward()
    yield state_of(net)


@scenario
def forced_steps_through_python_layers():
    """Nothing below them learns, and one leads to no loss."""
    frozen = convolution("a", "x", "param { lr_mult: 0 } " * 2)
    below = frozen + python("Squash", "squash", "a", "a") + python("Scaled", "one", "a", "one", "2")
    unweighted = python("SquaredLoss", "aside", "fc y", "aside")
    for extra in ("", unweighted):
        solver = make_solver(FORCED + INPUTS + below + head("one") + LOSS + extra)
        taken_calls()
        for count in (1, 2):
            solver.step(count)
            yield state_of(solver.net)
            yield taken_calls()


@scenario
def edits_between_forward_and_backward():
    layers = convolution("a", "x") + layer("ReLU", "relu", "a", "relu") + convolution("b", "relu") + head("b")
    net = make_net(FORCED + inputs(x=(4, 3, 6, 5), y=(4,)) + layers + CLASSES)
    net.blobs["y"].data[...] = 0
    for edited in (net.params["b"][0], net.blobs["x"], net.blobs["a"], net.blobs["y"]):
        net.forward()
        edited.data[...] = 1 - edited.data
        net.backward()
        yield state_of(net)
    solver = make_solver(FORCED + INPUTS + layers + LOSS)
    solver.step(1)
    yield solver.net.backward()


@scenario
def steps_from_given_gradients():
    for loss, top in (("", "fc"), (LOSS, "loss")):
        solver = make_solver(FORCED + INPUTS + convolution("a", "x") + head("a") + loss)
        for seed in range(2):
            solver.net.blobs[top].diff[...] = draw(tuple(solver.net.blobs[top].shape) or (1,), seed)
            solver.step(2)
            yield state_of(solver.net)


@scenario
def a_loss_weight_outside_the_range():
    weighted = layer("Reduction", "sum", "fc", "sum", "loss_weight: 2")
    twice = layer("Power", "again", "sum", "again", "loss_weight: 3")
    net = make_net(INPUTS + head("x") + weighted + twice)
    net.forward()
    net.backward()
    net.backward(start="sum")
    yield state_of(net)


@scenario
def python_parameters_that_are_shared_or_edited():
    shared = 'param { name: "factor" }'
    layers = (
        convolution("a", "x")
        + python("Scaled", "one", "a", "one", "1.5", shared)
        + python("Scaled", "two", "one", "two", "1.5", shared)
        + python("Counting", "three", "two", "three", "0.5")
    )
    solver = make_solver(INPUTS + layers + head("three") + LOSS)
    solver.net.forward()
    solver.net.backward()
    yield state_of(solver.net)
    solver.step(3)
    yield state_of(solver.net)


def plain(seen):
    """As lists, which any version of NumPy can unpickle."""
    if isinstance(seen, dict):
        return {name: plain(each) for name, each in seen.items()}
    if isinstance(seen, (list, tuple)):
        return [plain(each) for each in seen]
    return {"shape": list(seen.shape), "values": seen.ravel().tolist()} if hasattr(seen, "ravel") else seen


def results_of(name):
    return [plain(seen) for seen in SCENARIOS[name]()]


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as output:
        pickle.dump({name: results_of(name) for name in SCENARIOS}, output)
