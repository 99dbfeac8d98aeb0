"""Small nets for the tests of the module. Real Caffe runs them too, on Python 3.6."""

import itertools

import numpy as np

import caffe

NUMBERS = itertools.count()


def layer(kind, name, bottoms, tops, rest=""):
    blobs = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ type: "{kind}" name: "{name}" {" ".join(blobs)} {rest} }}\n'


def python(kind, name, bottoms, tops, text="", rest=""):
    settings = f'python_param {{ module: "python_layers" layer: "{kind}" param_str: "{text}" }} {rest}'
    return layer("Python", name, bottoms, tops, settings)


def inputs(**shapes):
    sizes = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", "in", "", " ".join(shapes), f"input_param {{ {sizes} }}")


def convolution(name, bottom, rest=""):
    settings = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"
    return layer("Convolution", name, bottom, name, f"{settings} {rest}")


def head(bottom):
    """From any size of image to two scores."""
    return layer("Pooling", "pool", bottom, "pool", "pooling_param { pool: AVE global_pooling: true }") + (
        layer("InnerProduct", "fc", "pool", "fc", "inner_product_param { num_output: 2 }")
    )


LOSS = layer("EuclideanLoss", "loss", "fc y", "loss")
INPUTS = inputs(x=(4, 3, 6, 5), y=(4, 2))

# It has layers that are fused, layers that work in place, and a blob with two readers.
RESIDUAL = (
    convolution("a", "x")
    + layer("ReLU", "relu", "a", "a")
    + convolution("b", "a")
    + layer("BatchNorm", "norm", "b", "b", "param { lr_mult: 0 } " * 3)
    + layer("Scale", "scale", "b", "b", "scale_param { bias_term: true }")
    + layer("Eltwise", "sum", "a b", "sum")
    + layer("TanH", "squash", "sum", "squash")
    + head("squash")
)


def write(text):
    name = f"file{next(NUMBERS)}.prototxt"
    with open(name, "w") as file:
        file.write(text)
    return name


def draw(shape, seed):
    return np.random.RandomState(seed).randn(*shape).astype(np.float32)


def fill_inputs(net, seed=0):
    for number, name in enumerate(net.inputs):
        net.blobs[name].data[...] = draw(net.blobs[name].shape, 100 * seed + number)


def prepared(net):
    """With the same values in any Caffe."""
    for number, (name, blobs) in enumerate(net.params.items()):
        for index, blob in enumerate(blobs):
            values = 0.3 * draw(blob.shape, 10 * number + index)
            if net.layer_dict[name].type != "Python":
                blob.data[...] = 1 + abs(values) if name == "norm" else values
    fill_inputs(net)
    return net


def make_net(text, phase=caffe.TRAIN):
    return prepared(caffe.Net(write(text), phase))


def solver_file(net, settings=""):
    rule = "" if "type:" in settings else "momentum: 0.9"
    return write(
        f'net: "{write(net)}" base_lr: 0.05 weight_decay: 0.01 lr_policy: "step" stepsize: 3 gamma: 0.5 '
        f'snapshot_prefix: "run" solver_mode: CPU {rule} {settings}'
    )


def make_solver(net, settings=""):
    solver = caffe.get_solver(solver_file(net, settings))
    prepared(solver.net)
    return solver


def state_of(net):
    """Copies of all that a script can see."""
    named = list(net.blobs.items())
    named += [(f"{name}[{i}]", blob) for name, blobs in net.params.items() for i, blob in enumerate(blobs)]
    return {f"{name}.{part}": getattr(blob, part).copy() for name, blob in named for part in ("data", "diff")}
