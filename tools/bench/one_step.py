"""Runs one training step of a job's deploy net on given arrays, to compare it with PyTorch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import h5py
import numpy
from numpy.typing import NDArray
from processes import run

Array: TypeAlias = NDArray[numpy.float32]


@dataclass
class Step:
    scores: Array
    input_gradient: Array  # Summed over the batch.
    weights: list[tuple[Array, Array]]  # The values and the gradient of each blob that learns.


def one_step(learner: Path, job: Path, images: Array, scores: str, direction: Array) -> Step:
    """The objective is the sum of the blob `scores` times `direction`."""
    numpy.save(job / "images.npy", images)
    numpy.save(job / "direction.npy", direction)
    _, first, *layers = (job / "deploy.prototxt").read_text().split("\nlayer {")
    data = re.findall(r"top: (.*)", first)[0]
    # The gradient of a bias of zeros is that of the input.
    (job / "step.prototxt").write_text(f"""
        layer {{ name: "given" type: "NumpyData" top: "images" top: "direction"
          numpy_data_param {{ source: "{job}" batch_size: {len(images)} }} }}
        layer {{ name: "probe" type: "Bias" bottom: "images" top: {data} bias_param {{ num_axes: -1 }} }}
        {"".join(f"layer {{{layer}{chr(10)}" for layer in layers)}
        layer {{ name: "objective" type: "Eltwise" bottom: "{scores}" bottom: "direction" top: "objective"
          eltwise_param {{ operation: PROD }} loss_weight: 1 }}
        layer {{ name: "written" type: "HDF5Output" bottom: "{scores}" bottom: "direction"
          hdf5_output_param {{ file_name: "{job}/scores.h5" }} }}""")
    (job / "step_solver.prototxt").write_text("""net: "step.prototxt" weights: "weights.caffemodel"
        paths_from_file: true lr_policy: "fixed" max_iter: 1 snapshot_diff: true snapshot_format: HDF5""")

    def snapshot_at(rate: float) -> h5py.File:
        settings = f'base_lr: {rate} snapshot_prefix: "{job}/rate{rate}"'
        run([learner, "--solver", job / "step_solver.prototxt", "--device", "cpu", "--set", settings])
        return h5py.File(job / f"rate{rate}_iter_1.caffemodel.h5")

    # The update is the gradient times the rate, and a large one is not lost in the rounding of the weights.
    rate = 1024
    blobs: list[tuple[Array, Array]] = []
    with snapshot_at(0) as start, snapshot_at(rate) as file, h5py.File(job / "scores.h5") as output:

        def note(name: str, entry: object) -> None:
            if isinstance(entry, h5py.Dataset) and entry[()].any():
                blobs.append((start["data"][name][()], entry[()] / rate))

        file["diff"].visititems(note)
        return Step(output["data"][()], file["diff/probe/0"][()] / rate, blobs)
