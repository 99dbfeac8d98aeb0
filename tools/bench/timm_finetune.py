"""Fine-tunes timm's ResNet-18 on a folder with train and val, and prints each epoch's seconds and accuracy.

The recipe "usual" is AdamW with a cosine schedule and a faster head. The recipe "same" is that of
`learner new`, with its smaller training images and its rates that decay by block.
"""

import argparse
import time
from pathlib import Path

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_data_config
from timm.scheduler import CosineLRScheduler
from torch.nn import functional

BATCH = 32


def main() -> None:
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("recipe", choices=("usual", "same"))
    options = parser.parse_args()
    torch.manual_seed(1)
    parts = {name: create_dataset("", root=str(options.folder), split=name) for name in ("train", "val")}
    classes = len(parts["train"].reader.class_to_idx)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    model.to(memory_format=torch.channels_last)
    usual = resolve_data_config(model=model) | {
        "batch_size": BATCH,
        "num_workers": 1,
        "use_prefetcher": False,
    }
    is_same = options.recipe == "same"
    crops = {"input_size": (3, 160, 160), "scale": (0.2, 1)} if is_same else {"scale": (0.5, 1)}
    training = create_loader(parts["train"], is_training=True, color_jitter=None, **usual | crops)
    validation = create_loader(parts["val"], **usual)
    blocks = [[model.conv1, model.bn1]]
    blocks += [
        [block] for stage in (model.layer1, model.layer2, model.layer3, model.layer4) for block in stage
    ]
    rates = [7e-3 * 0.65 ** (len(blocks) - i) if is_same else 1e-3 for i in range(len(blocks))]
    groups = [
        {"params": [parameter], "lr": rate, "weight_decay": 0.05 if parameter.dim() > 1 else 0}
        for modules, rate in zip([*blocks, [model.fc]], [*rates, 0.021 if is_same else 0.01], strict=True)
        for module in modules
        for parameter in module.parameters()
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
