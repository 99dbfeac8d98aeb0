"""A small job that has every kind of state: shuffling, augmentation, dropout, BatchNorm and an LSTM."""

import argparse
import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

NET = """
layer { type: "Data" top: "data" top: "label"
  transform_param { crop_size: 8 mirror: true scale: 0.01 mean_value: 128 }
  data_param { source: "db" batch_size: 4 shuffle: true } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "x"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "x" top: "x" }
layer { name: "wide" type: "InnerProduct" bottom: "x" top: "y"
  inner_product_param { num_output: %d weight_filler { type: "xavier" } } }
layer { type: "Dropout" bottom: "y" top: "y" }
layer { type: "Reshape" bottom: "y" top: "steps" reshape_param { shape { dim: [2, 2, -1] } } }
layer { type: "DummyData" top: "goes_on" dummy_data_param { shape { dim: [2, 2] } data_filler { value: 1 } } }
layer { name: "lstm" type: "LSTM" bottom: ["steps", "goes_on"] top: "hidden"
  recurrent_param { num_output: 5 weight_filler { type: "uniform" min: -0.02 max: 0.02 } } }
layer { type: "SoftmaxWithLoss" bottom: ["hidden", "label"] top: "loss" softmax_param { axis: 2 } }
"""
# No setting depends on max_iter, so a run can be given its end later.
SOLVER = """net: "net.prototxt" random_seed: 1 snapshot_prefix: "out/run" snapshot_keep: 2
base_lr: 0.002 momentum: 0.9 weight_decay: 0.01 lr_policy: "inv" gamma: 0.001 power: 0.5
test_iter: 3 test_interval: 50
"""
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def common_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--programs", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("flags", nargs="*", help="after --, more flags for learner")
    return parser


@dataclass
class Job:
    folder: Path
    options: argparse.Namespace

    def write(self, width: int) -> None:
        """`width` sets the size of a snapshot: 1.3 kB for each unit."""
        for i in range(53):
            image = self.folder / f"images/{i % 5}/{i}.ppm"
            image.parent.mkdir(parents=True, exist_ok=True)
            image.write_bytes(b"P6 10 10 255\n" + random.Random(i).randbytes(300))
        convert = [self.options.programs.resolve() / "convert_imageset", "images", "db"]
        subprocess.run(convert, cwd=self.folder, capture_output=True, check=True)
        (self.folder / "net.prototxt").write_text(NET % width)
        (self.folder / "solver.prototxt").write_text(SOLVER)

    def start(self, settings: str, *flags: str) -> subprocess.Popen[str]:
        mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(self.options.ranks)]
        # The other ranks then die at once too, wherever they are.
        mpirun += ["--mca", "odls_base_sigkill_timeout", "0"]
        learner = [
            str(self.options.programs.resolve() / "learner"),
            "--solver=solver.prototxt",
            "--deterministic",
        ]
        command = [*mpirun, *learner, "--set", settings, *flags, *self.options.flags]
        return subprocess.Popen(
            command, cwd=self.folder, env=os.environ | AS_ROOT, stderr=subprocess.PIPE, text=True
        )


def ranks_of(mpirun: subprocess.Popen[str]) -> list[int]:
    return [int(pid) for pid in Path(f"/proc/{mpirun.pid}/task/{mpirun.pid}/children").read_text().split()]
