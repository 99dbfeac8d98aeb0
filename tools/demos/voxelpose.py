"""Finds 15 joints in generated volumes: what three cameras' noisy heatmaps give when projected back."""

from pathlib import Path
from typing import Any

import numpy

from demos.run import Run

SIDE = 16
TARGET = 1
# Each joint's parent, and the usual way from there in voxels, in the order of the Panoptic data set.
SKELETON = (
    *((0, (-3, 0, 0)), (0, (-2, 0, 0)), (0, (4, 0, 0))),
    *((0, (0, 2, 0)), (3, (2, 1, 0)), (4, (2, 0, 1)), (2, (0, 1, 0)), (6, (3, 0, 0)), (7, (2.5, 0, 0))),
    *((0, (0, -2, 0)), (9, (2, -1, 0)), (10, (2, 0, 1)), (2, (0, -1, 0)), (12, (3, 0, 0)), (13, (2.5, 0, 0))),
)


def draw_joints(draw: Any, count: int) -> Any:
    joints = numpy.zeros((count, len(SKELETON), 3))
    joints[:, 0] = draw.uniform((5.5, 6, 6), (8.5, 9, 9), (count, 3))
    for number, (parent, way) in enumerate(SKELETON):
        joints[:, number] = joints[:, parent] + way + draw.normal(0, 0.5, (count, 3))
    return joints.clip(0.5, SIDE - 1.5)


def write_volumes(folder: Path, count: int, seed: int) -> float:
    """Gives the mean error of taking each volume's largest value."""
    draw = numpy.random.default_rng(seed)
    joints = draw_joints(draw, count)
    volumes = draw.normal(0, 0.15, (count, len(SKELETON), SIDE, SIDE, SIDE)).astype("float32")
    for blind_axis in range(3):
        # A camera sees each joint a little off, and a ghost of it anywhere.
        for seen in (joints + draw.normal(0, 0.3, joints.shape), draw.uniform(0, SIDE, joints.shape)):
            along = numpy.exp(-((numpy.arange(SIDE) - seen[..., None]) ** 2) / 3).astype("float32")
            along[:, :, blind_axis] = draw.uniform(0.1, 0.5, (count, len(SKELETON), 1))
            volumes += (
                along[:, :, 0, :, None, None] * along[:, :, 1, None, :, None] * along[:, :, 2, None, None, :]
            )
    folder.mkdir()
    numpy.save(folder / "volumes.npy", volumes.astype("float16"))
    numpy.save(folder / "joints.npy", joints)
    peaks = numpy.unravel_index(volumes.reshape(count, len(SKELETON), -1).argmax(2), (SIDE,) * 3)
    return float(numpy.linalg.norm(numpy.stack(peaks, 2) - joints, axis=2).mean())


def demonstrate(run: Run) -> bool:
    run.say("Generating volumes")
    write_volumes(run.folder / "train", 1200, 1)
    untrained = write_volumes(run.folder / "test", 200, 2)
    solver = 'type: "Adam" base_lr: 0.005 momentum: 0.9 rampup_interval: 50'
    found = run.train("voxelpose", 1500, solver)
    run.say(f"Each volume's largest value is {untrained:.2f} voxels from its joint. PCP: {found['PCP']:.3f}")
    run.say(
        f"Mean joint error on 200 held-out volumes: {found['joint_error']:.3f}; the target is under {TARGET}"
    )
    return found["joint_error"] < TARGET
