"""Times PyTorch's training step on one of the benchmarks' nets, and prints the result as JSON."""

import argparse
import json
import os
import time

import torch
from torch import Tensor, nn
from torch_net import Lstm, TorchNet
from torch_transformers import WRITTEN
from workloads import WORKLOADS, Workload


def random_inputs(work: Workload, batch: int) -> dict[str, Tensor]:
    if work.reads_text:
        return {name: torch.randint(1000, (batch, *work.sample)) for name in (work.input, "label", "goes_on")}
    labels = torch.zeros(batch, *(work.label or ()), dtype=torch.long)
    return {work.input: torch.randn(batch, *work.sample), "label": labels, "classes": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=WORKLOADS)
    parser.add_argument("batch", type=int)
    parser.add_argument("memory_format", choices=("contiguous_format", "channels_last"))
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("iterations", type=int)
    parser.add_argument("--ddp", metavar="tcp://HOST:PORT", help="under mpirun: where the ranks meet")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16", "fp16"), default="fp32")
    parser.add_argument("--compile", action="store_true", help="with torch.compile, not eagerly")
    options = parser.parse_args()

    torch.set_flush_denormal(True)  # As learner does. A sharp softmax makes many.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.precision != "fp32"
    work = WORKLOADS[options.net]
    is_volume = len(work.sample) == 4 and options.memory_format == "channels_last"
    layout = getattr(torch, "channels_last_3d" if is_volume else options.memory_format)
    net: nn.Module = (
        WRITTEN[work.name]()
        if work.name in WRITTEN
        else TorchNet(work.training_net("", options.batch), random_inputs(work, 2))
    )
    for module in net.modules():
        if isinstance(module, Lstm):
            module.state = None  # It is of the batch that found the shapes.
    # Caffe's LSTM has one bias where PyTorch's has two.
    parameters = sum(tensor.numel() for name, tensor in net.state_dict().items() if "bias_hh" not in name)
    net.to(options.device, memory_format=layout)
    inputs = {name: value.to(options.device) for name, value in random_inputs(work, options.batch).items()}
    inputs[work.input] = inputs[work.input].contiguous(memory_format=layout)
    rank, ranks = 0, 1
    if options.ddp:
        rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
        torch.distributed.init_process_group(init_method=options.ddp, rank=rank, world_size=ranks)
        net = nn.parallel.DistributedDataParallel(net, broadcast_buffers=False, gradient_as_bucket_view=True)
    # A rate of 0, as in `learner time`: the work is the same, and the values stay ordinary.
    optimiser = torch.optim.SGD(net.parameters(), lr=0, momentum=0.9, weight_decay=5e-4, fused=True)

    narrow = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(options.precision)
    scaler = torch.amp.GradScaler(options.device, enabled=options.precision == "fp16")

    def find_loss() -> Tensor:
        with torch.autocast(options.device, narrow, enabled=narrow is not None):
            return net(inputs)

    forward = torch.compile(find_loss) if options.compile else find_loss

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimiser.zero_grad()
            scaler.scale(forward()).backward()
            scaler.step(optimiser)
            scaler.update()
        if options.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(max(2, options.iterations // 5))
    result = {
        "images_per_second": ranks * options.batch * options.iterations / seconds_for(options.iterations),
        "parameters": parameters,
        "device_bytes": torch.cuda.max_memory_allocated() if options.device == "cuda" else 0,
    }
    if rank == 0:
        print(json.dumps(result))
    if options.ddp:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
