"""HRNet (Sun et al., 2019), and the volume-to-volume net of VoxelPose (Tu et al., 2020)."""

import math
from dataclasses import dataclass, field

from nets.builder import Fields, Learning, Net, Word, gaussian

# Both sources start every convolution so.
SMALL_START = Learning(filler=gaussian(0.001))

# Of the Panoptic data set's 15 joints: the head, torso, and upper and lower arms and legs.
LIMBS = ((0, 1), (0, 2), (3, 4), (4, 5), (9, 10), (10, 11), (6, 7), (7, 8), (12, 13), (13, 14))


@dataclass(frozen=True)
class Resolutions:
    folder: str = "data/coco"
    size: tuple[int, int] = (256, 192)
    joints: int = 17
    batch: int = 32
    stem: int = 64
    width: int = 32
    blocks: int = 4
    modules: tuple[int, ...] = (1, 4, 3)  # For two branches, three, and so on.
    sigma: float = 2
    rotation: int = 45
    draws: Fields = field(
        default_factory=lambda: {
            "normal_draws": True,
            "half_body_prob": 0.3,
            "upper_body_joint": list(range(11)),
        }
    )
    learning: Learning = SMALL_START


def add_people(net: Net, shape: Resolutions) -> None:
    colours: Fields = {"mean_value": [103.53, 116.28, 123.675], "std_value": [57.375, 57.12, 58.395]}
    plain = {"resize_param": {"height": shape.size[0], "width": shape.size[1]}, **colours}
    joints, tops = {"num_joints": shape.joints}, ["data", "joints", "weights"]
    net.source(
        "KeypointData",
        "TRAIN",
        tops,
        transform_param={**plain, "mirror": True},
        data_param={"source": f"{shape.folder}/train_lmdb", "batch_size": shape.batch, "shuffle": True},
        keypoint_data_param={**joints, "scale_factor": 0.35, "rotation": shape.rotation, **shape.draws},
    )
    net.source(
        "KeypointData",
        "TEST",
        [*tops, "people"],
        transform_param=plain,
        data_param={"source": f"{shape.folder}/test_lmdb", "batch_size": 16},
        keypoint_data_param=joints,
    )


def fused(net: Net, name: str, branches: list[str], target: int, width: int) -> str:
    """The sum of all branches, each brought to the resolution of branch number `target`."""
    parts = []
    for number, branch in enumerate(branches):
        x = branch
        if number > target:
            x = net.unit(f"{name}_from{number}", x, width << target, 1)
            x = net.add(f"{x}_up", "Upsample", x, upsample_param={"scale": 1 << (number - target)})
        for step in range(number + 1, target + 1):
            x = net.unit(
                f"{name}_from{number}_{step}", x, width << (step if step == target else number), 3, 2
            )
            x = x if step == target else net.relu(x)
        parts.append(x)
    return net.relu(net.add(name, "Eltwise", parts))


def hrnet(shape: Resolutions | None = None) -> Net:
    shape = shape or Resolutions()
    note = (
        "The source that solver.prototxt names centres each target heatmap on a whole cell, where this net "
        "uses the joint's exact position. In tests, the source also averages the results for each image and "
        "its mirror image."
    )
    net = Net(f"HRNet-W{shape.width}", note, shape.learning)
    add_people(net, shape)
    x = net.relu(net.unit("conv2", net.relu(net.unit("conv1", "data", shape.stem, 3, 2)), shape.stem, 3, 2))
    for block in range(shape.blocks):
        name = f"stage1_{block}"
        shortcut = net.unit(f"{name}_shortcut", x, 4 * shape.stem, 1) if block == 0 else x
        x = net.relu(net.unit(f"{name}_2", net.relu(net.unit(f"{name}_1", x, shape.stem, 1)), shape.stem, 3))
        x = net.relu(net.add(name, "Eltwise", [net.unit(f"{name}_3", x, 4 * shape.stem, 1), shortcut]))

    branches = [net.relu(net.unit("branch0", x, shape.width, 3))]
    for stage, modules in enumerate(shape.modules, 2):
        branches.append(net.relu(net.unit(f"branch{stage - 1}", x, shape.width << (stage - 1), 3, 2)))
        for module in range(modules):
            for number in range(stage):
                for block in range(shape.blocks):
                    name, width = f"stage{stage}_{module}_{number}_{block}", shape.width << number
                    y = net.unit(
                        f"{name}_2", net.relu(net.unit(f"{name}_1", branches[number], width, 3)), width, 3
                    )
                    branches[number] = net.relu(net.add(name, "Eltwise", [y, branches[number]]))
            is_last = stage == len(shape.modules) + 1 and module == modules - 1
            targets = range(1 if is_last else stage)
            branches = [fused(net, f"fuse{stage}_{module}_{i}", branches, i, shape.width) for i in targets]
        x = branches[-1]

    maps = net.weighted("heatmaps", x, gaussian(0.001), 0, num_output=shape.joints, kernel_size=1)
    cells = [side // 4 for side in shape.size]
    grid = {"size": cells, "sigma": shape.sigma, "stride": 4}
    wanted = net.add("targets", "Heatmap", "joints", heatmap_param=grid)
    # The source takes a mean over the maps, which makes gradients small enough for Adam's delta to count.
    share = float(f"{1 / (shape.joints * math.prod(cells)):.6g}")
    net.add("loss", "EuclideanLoss", [maps, wanted, "weights"], loss_weight=share)
    net.in_tests("peaks", "HeatmapPeak", maps, top=["peaks", "heights"], heatmap_param={"stride": 4})
    net.in_tests(
        "figures", "KeypointEvaluate", ["peaks", "heights", "people"], top=["PCK", "AP", "AP50", "AP75"]
    )
    return net


@dataclass(frozen=True)
class Volumes:
    folder: str = "data/panoptic"
    joints: int = 15
    batch: int = 1
    width: int = 32
    first_kernel: int = 7
    beta: float = 100
    learning: Learning = SMALL_START


def voxelpose(shape: Volumes | None = None) -> Net:
    shape = shape or Volumes()
    note = (
        "In the source that solver.prototxt names, a step trains on all the people of one frame, and "
        "normalises each person separately. Here a step trains on one person. The source's loss is a mean in "
        "millimetres that leaves out hidden joints; this net's loss is a sum in voxels over all joints. "
        "Convolutions here have no bias where BatchNorm would cancel it."
    )
    net, width = Net("VoxelPose", note, shape.learning), shape.width
    for phase in ("TRAIN", "TEST"):
        rows: Fields = {"source": f"{shape.folder}/{phase.lower()}", "batch_size": shape.batch}
        net.source(
            "NumpyData", phase, ["volumes", "joints"], numpy_data_param=rows | {"shuffle": phase == "TRAIN"}
        )

    def residual(name: str, x: str, inputs: int, outputs: int) -> str:
        shortcut = x if inputs == outputs else net.unit(f"{name}_shortcut", x, outputs, 1)
        x = net.unit(f"{name}_2", net.relu(net.unit(f"{name}_1", x, outputs, 3)), outputs, 3)
        return net.relu(net.add(name, "Eltwise", [x, shortcut]))

    x = net.relu(net.unit("front", "volumes", width // 2, shape.first_kernel))
    x = residual("front_res", x, width // 2, width)
    skips = []
    for level in (1, 2):
        skips.append(residual(f"skip{level}", x, level * width, level * width))
        halved = {"pool": Word("MAX"), "kernel_shape": {"dim": 2}, "stride_shape": {"dim": 2}}
        x = net.add(f"pool{level}", "Pooling", x, pooling_param=halved)
        x = residual(f"encoder{level}", x, level * width, 2 * level * width)
    x = residual("middle", x, 4 * width, 4 * width)
    for level in (2, 1):
        x = residual(f"decoder{level}", x, 2 * level * width, 2 * level * width)
        doubled = {"num_output": level * width, "kernel_size": 2, "stride": 2}
        x = net.relu(net.normalised(f"up{level}", "Deconvolution", x, doubled))
        x = net.add(f"join{level}", "Eltwise", [x, skips.pop()])
    x = net.weighted("heatmaps", x, gaussian(0.001), 0, num_output=shape.joints, kernel_size=1)
    found = net.add("positions", "SoftArgmax", x, soft_argmax_param={"beta": shape.beta})
    net.add("loss", "L1Loss", [found, "joints"])
    limbs = {"limb": [{"a": a, "b": b} for a, b in LIMBS]}
    net.in_tests(
        "figures", "JointError", [found, "joints"], top=["joint_error", "PCP"], joint_error_param=limbs
    )
    return net
