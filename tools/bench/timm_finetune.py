"""Fine-tunes a timm model on a folder with train and val, and prints each epoch's seconds and accuracy.

It trains at the model's own size, with AdamW, a warm-up, a cosine schedule and a faster head.
"""

import argparse
import time
from pathlib import Path

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_data_config
from timm.optim import param_groups_weight_decay
from timm.scheduler import CosineLRScheduler
from torch.nn import functional

BATCH = 32


def main() -> None:
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--rate", type=float, default=1e-3)
    options = parser.parse_args()
    torch.manual_seed(1)
    parts = {name: create_dataset("", root=str(options.folder), split=name) for name in ("train", "val")}
    classes = len(parts["train"].reader.class_to_idx)
    model = timm.create_model(options.model, pretrained=True, num_classes=classes)
    model.to(memory_format=torch.channels_last)
    usual = resolve_data_config(model=model) | {"batch_size": BATCH, "num_workers": 1, "use_prefetcher": False}
    training = create_loader(parts["train"], is_training=True, scale=(0.5, 1), color_jitter=None, **usual)
    validation = create_loader(parts["val"], **usual)
    head = set(model.get_classifier().parameters())
    groups = [
        group | {"params": [p for p in group["params"] if (p in head) == is_head], "lr": options.rate * factor}
        for group in param_groups_weight_decay(model, 0.05)
        for is_head, factor in ((False, 1), (True, 10))
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    steps = options.epochs * len(training)
    schedule = CosineLRScheduler(optimiser, steps, warmup_t=steps // 10, t_in_epochs=False)
    for epoch in range(options.epochs):
        model.train()
        for step, (images, labels) in enumerate(training, epoch * len(training)):
            schedule.step_update(step)
            optimiser.zero_grad()
            functional.cross_entropy(model(images.to(memory_format=torch.channels_last)), labels).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in validation)
        print(f"{time.perf_counter() - start:.0f} {right / len(parts['val']):.4f}", flush=True)


if __name__ == "__main__":
    main()
