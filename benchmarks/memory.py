"""Host and device memory over rounds that allocate, compute and free.

    python benchmarks/memory.py [--rounds N]

A round uploads a matrix of one of 64 sizes, runs native operators and a fallback on it, forward and
backward, and reads the result. A tenth as many rounds first warm up the caches.
"""

import argparse
import resource
from pathlib import Path

import torch

import torch_opal as opal


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def run(rounds: int) -> None:
    for count in range(rounds):
        x = torch.rand(1 + count % 64, 32).to("opal").requires_grad_()
        (x @ x.t()).relu().lgamma().sum().backward()
        x.grad.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10_000)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    opal.configure(fallback="allow")
    run(rounds // 10)
    host, device = resident_bytes(), torch.opal.memory_allocated()
    run(rounds)
    after = resident_bytes()
    print(f"host:   {host >> 10} KiB -> {after >> 10} KiB resident, ratio {after / host:.4f}")
    print(f"device: {device} -> {torch.opal.memory_allocated()} bytes")


if __name__ == "__main__":
    main()
