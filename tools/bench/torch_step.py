"""Times PyTorch's training step on one of the benchmarks' nets, and prints the result as JSON."""

import argparse
import json
import os
import time

import torch
from torch import Tensor, nn
from torch_nets import NETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=NETS)
    parser.add_argument("shape", help="NxCxHxW")
    parser.add_argument("memory_format", choices=("contiguous_format", "channels_last"))
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("iterations", type=int)
    parser.add_argument("--ddp", metavar="tcp://HOST:PORT", help="under mpirun: where the ranks meet")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16"), default="fp32")
    parser.add_argument("--compile", action="store_true", help="with torch.compile, not eagerly")
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.precision != "fp32"
    place = {"device": options.device, "memory_format": getattr(torch, options.memory_format)}
    net = NETS[options.net]().to(**place)
    rank, ranks = 0, 1
    if options.ddp:
        rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
        torch.distributed.init_process_group(init_method=options.ddp, rank=rank, world_size=ranks)
        net = nn.parallel.DistributedDataParallel(net, broadcast_buffers=False, gradient_as_bucket_view=True)
    images = torch.randn(*map(int, options.shape.split("x"))).to(**place)
    labels = torch.zeros(len(images), dtype=torch.long, device=options.device)
    # A rate of 0, as in `learner time`: the work is the same, and the values stay ordinary.
    optimiser = torch.optim.SGD(net.parameters(), lr=0, momentum=0.9, weight_decay=5e-4, fused=True)

    def find_loss() -> Tensor:
        with torch.autocast(options.device, torch.bfloat16, enabled=options.precision == "bf16"):
            scores = net(images)
            if isinstance(scores, Tensor):
                return nn.functional.cross_entropy(scores, labels)
            return sum(weight * nn.functional.cross_entropy(each, labels) for weight, each in scores)

    forward = torch.compile(find_loss) if options.compile else find_loss

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimiser.zero_grad()
            forward().backward()
            optimiser.step()
        if options.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(max(2, options.iterations // 5))
    result = {
        "images_per_second": ranks * len(images) * options.iterations / seconds_for(options.iterations),
        "parameters": sum(tensor.numel() for tensor in net.state_dict().values()),
        "device_bytes": torch.cuda.max_memory_allocated() if options.device == "cuda" else 0,
        "version": torch.__version__,
    }
    if rank == 0:
        print(json.dumps(result))
    if options.ddp:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
