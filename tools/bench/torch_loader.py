"""Prints the images a second that PyTorch's DataLoader gives, with random-resized crop to 224 and mirror.

Its batches are bytes, as learner's are, so it is spared the conversion to floats.

    torch_loader.py FOLDER pil|v2 WORKERS [cold]
"""

import os
import sys
import time
from pathlib import Path

import torch
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

BATCH = 50


def decode_bytes(path: str) -> torch.Tensor:
    return io.decode_jpeg(io.read_file(path), mode=io.ImageReadMode.RGB)


def image_folder(folder: str, kind: str) -> datasets.ImageFolder:
    if kind == "pil":
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
        return datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.PILToTensor()]))
    steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
    return datasets.ImageFolder(folder, v2.Compose(steps), loader=decode_bytes)


def main() -> None:
    folder, kind, workers, *cold = sys.argv[1:]
    torch.set_num_threads(1)
    images = image_folder(folder, kind)
    loader = torch.utils.data.DataLoader(
        images, BATCH, shuffle=True, num_workers=int(workers), persistent_workers=True
    )
    sum(1 for _ in loader)  # It starts the workers.
    for path in Path(folder).glob("*/*") if cold else []:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    count = sum(len(labels) for _, labels in loader)
    print(count / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
