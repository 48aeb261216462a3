"""Bytes sent and peak memory per rank, beside the cost model. Linux only.

torchrun --standalone --nproc-per-node 4 -m perf.sharded 27
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import triton_powerset as tp
from perf.scaling import PeakMemory

CHANNEL_BITS = 3


class Traffic:
    """Counts the bytes that leave this rank."""

    def __init__(self):
        self.sent, exchange = 0, dist.all_to_all_single

        def counted(received, blocks, from_each, to_each, group):
            self.sent += sum(to_each) - to_each[group.rank()]
            exchange(received, blocks, from_each, to_each, group)

        dist.all_to_all_single = counted


def cases(x, layer_input, ranks):
    """Each call, with the shards that a rank sends on average and the shards in the result."""
    p, channels = ranks.bit_length() - 1, layer_input.shape[0]
    weight = torch.randn(channels, channels, layer_input.shape[-1].bit_length(), device=x.device)
    return {
        "hadamard, in place": (lambda: tp.hadamard(x, out=x), 2 * (1 - 1 / ranks), 0),
        "zeta": (lambda: tp.zeta(x), min(p / 2, 2 * (1 - 1 / ranks)), 1),
        "conv": (lambda: tp.conv(layer_input, weight), p / 2, 1),
        "max_pool": (lambda: tp.max_pool(x), 1 - 1 / ranks, 0.5),
        "shapley_values": (lambda: tp.games.shapley_values(x), 0, 0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("n", type=int)
    n, ranks = parser.parse_args().n, int(os.environ["WORLD_SIZE"])
    mesh, traffic = init_device_mesh("cpu", (ranks,)), Traffic()
    local = torch.randn(2**n // ranks)
    x = DTensor.from_local(local, mesh, [Shard(0)])
    layer_input = DTensor.from_local(local.view(2**CHANNEL_BITS, -1), mesh, [Shard(1)])
    for name, (call, sent, result) in cases(x, layer_input, ranks).items():
        call()  # compiles
        dist.barrier()
        traffic.sent, peak, start = 0, PeakMemory(), time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        own = torch.tensor([traffic.sent, peak.growth()]) / local.nbytes
        every = [torch.empty(2) for _ in range(ranks)]
        dist.all_gather(every, own)
        all_sent, all_peaks = torch.stack(every).T
        if dist.get_rank() == 0:
            print(
                f"{name}: sent {all_sent.mean():.3f} shards (model {sent:.3f}), "
                f"peak {all_peaks.max():.3f} (model under {result + 1 / 8:g}), {seconds:.2f} s"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
