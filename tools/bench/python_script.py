"""The scripts that python_speed.py times. They also run under real Caffe, on Python 3.6.

python_script.py TASK FOLDER CALLS [STEPS] prints the seconds of one pass or step.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import caffe


def seconds_per_call(call: Any, calls: int) -> float:
    call()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def pyramid_pass(folder: Path) -> Any:
    """A net like the first stage of a face detector, which sees each photo at many sizes."""
    layers = caffe.layers
    top = layers.Input(shape={"dim": [1, 3, 12, 12]})
    for index, width in enumerate((10, 16, 32)):
        top = layers.PReLU(layers.Convolution(top, num_output=width, kernel_size=3), in_place=True)
        top = layers.Pooling(top, kernel_size=2, stride=2) if index == 0 else top
    (folder / "small.prototxt").write_text(
        str(layers.Softmax(layers.Convolution(top, num_output=2, kernel_size=1)).to_proto())
    )
    net = caffe.Net(str(folder / "small.prototxt"), caffe.TEST)
    image, sizes = net.blobs[net.inputs[0]], np.random.RandomState(0)

    def call() -> None:
        image.reshape(1, 3, *map(int, sizes.randint(12, 200, 2)))
        image.data[...] = 1
        net.forward()

    return call


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure(task: str, folder: Path, calls: int, steps: int = 1) -> float:
    if task == "forward":
        net = caffe.Net(str(folder / "deploy.prototxt"), caffe.TEST)
        for name, blobs in net.params.items():
            if net.layer_dict[name].type == "BatchNorm":
                blobs[1].data[...] = blobs[2].data[...] = 1
        images = np.random.rand(*net.blobs["data"].shape).astype(np.float32)
        return seconds_per_call(lambda: net.forward(data=images), calls)
    if task == "step":
        solver = caffe.SGDSolver(str(folder / "solver.prototxt"))
        return seconds_per_call(lambda: solver.step(steps), calls) / steps
    call = pyramid_pass(folder)
    if task == "shapes":
        return seconds_per_call(call, calls)
    seconds_per_call(call, calls // 10)
    before = resident_mebibytes()
    seconds_per_call(call, calls - calls // 10)
    return resident_mebibytes() - before


if __name__ == "__main__":
    print(measure(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])))
