"""CPU time of a forward pass on Opal, with values and timing, against single-threaded PyTorch.

    python benchmarks/speed.py [WORKLOAD]... [--hw NAME|FILE] [--repeats N]

The two sides take turns in one process, so that both meet the same machine. Each figure is the
median of the repeats, after one pass that is reported apart because it also chooses the tiles.
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

import torch_opal as opal
from torch_opal import _C, _workloads
from torch_opal._workloads.comparison import compare

MODELS = ["torchvision:resnet18", "torchvision:resnet50"]


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def simulate(workload: _workloads.Workload) -> opal.Report:
    with opal.profile() as prof:
        workload.forward()
    return prof.report


def measure(name: str, repeats: int) -> str:
    on_cpu, on_opal = _workloads.load(name), _workloads.load(name).to("opal")
    first = cpu_seconds(lambda: simulate(on_opal))
    verdict = compare(on_opal.forward(), on_cpu.forward())
    if not verdict.passed:
        raise SystemExit(f"opal: {name}: {verdict.reason}")

    turns = [
        (cpu_seconds(on_cpu.forward), cpu_seconds(lambda: simulate(on_opal)))
        for _ in range(repeats)
    ]
    pytorch, simulated = (statistics.median(side) for side in zip(*turns, strict=True))
    return (
        f"| {name} | {simulate(on_opal).total_cycles:,} | {pytorch * 1e3:.1f} "
        f"| {simulated * 1e3:.1f} | {simulated / pytorch:.1f} | {first * 1e3:.1f} |"
    )


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=MODELS, metavar="WORKLOAD")
    parser.add_argument("--hw", default="default", metavar="NAME|FILE")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    torch.set_num_threads(1)
    opal.configure(arguments.hw, fallback="error")
    print(f"{processor()}; PyTorch {torch.__version__}; {_C.kernel_path()} kernels; {arguments.hw}")
    print("\n| Workload | Cycles | PyTorch, ms | Opal, ms | Ratio | Opal's first pass, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.workloads:
        print(measure(name, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
