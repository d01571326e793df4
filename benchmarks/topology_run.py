"""One side of topology_speed.py: runs a topology once, and prints what it cost as JSON.

    python benchmarks/topology_run.py scalesim|opal|opal-values TOPOLOGY.csv

Each side has a process of its own, so that the peak memory is its own. SCALE-Sim's environment has
no Opal and Opal's has no SCALE-Sim, so each is imported only when it is chosen.
"""

import csv
import importlib
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# A 32x32 weight-stationary array that never waits for memory. SCALE-Sim requires every key.
CONFIG = """
[general]
run_name: speed
[run_presets]
InterfaceBandwidth: CALC
UseRamulatorTrace: False
[architecture_presets]
ArrayHeight: 32
ArrayWidth: 32
Dataflow: ws
IfmapSramSzkB: 64
FilterSramSzkB: 64
OfmapSramSzkB: 64
IfmapOffset: 0
FilterOffset: 10000000
OfmapOffset: 20000000
ReadRequestBuffer: 32
WriteRequestBuffer: 32
[layout]
IfmapCustomLayout: False
IfmapSRAMBankBandwidth: 10
IfmapSRAMBankNum: 10
IfmapSRAMBankPort: 2
FilterCustomLayout: False
FilterSRAMBankBandwidth: 10
FilterSRAMBankNum: 10
FilterSRAMBankPort: 2
[sparsity]
SparsitySupport: false
"""

# Reads the two files, simulates, and returns each layer's count of array cycles.
Simulator = Callable[[Path, Path], list[int]]


def start_scalesim() -> Simulator:
    scalesim = importlib.import_module("scalesim.scale_sim").scalesim

    def simulate(topology: Path, config: Path) -> list[int]:
        layout = config.with_name("layout.csv")  # Required even without custom layouts.
        layout.write_text("Layer name,\n")
        scalesim(
            save_disk_space=True,
            verbose=False,
            config=str(config),
            topology=str(topology),
            layout=str(layout),
        ).run_scale(top_path=str(config.parent))
        with (config.parent / "speed/COMPUTE_REPORT.csv").open() as report:
            rows = csv.DictReader(report, skipinitialspace=True)
            return [int(row["Total Cycles"]) + 1 for row in rows]  # It gives the last one's index.

    return simulate


def start_opal(*, values: bool) -> Simulator:
    import torch

    import torch_opal as opal
    from torch_opal import _workloads

    torch.set_num_threads(1)

    def simulate(topology: Path, config: Path) -> list[int]:
        options = _workloads.Options(values=values)
        report = _workloads.run(str(topology), options, opal.Hardware.load(config))
        return [op.array_cycles for op in report.ops if op.array_cycles]

    return simulate


def peak_mib() -> float:
    # Unlike getrusage's figure, this one does not start from the parent's.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(side: str, topology: str) -> None:
    simulate = start_scalesim() if side == "scalesim" else start_opal(values=side == "opal-values")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "speed.cfg")
        config.write_text(CONFIG)
        start_mib, start = peak_mib(), time.process_time()
        cycles = simulate(Path(topology), config)
        seconds = time.process_time() - start
    memory = {"peak_mib": peak_mib(), "added_mib": peak_mib() - start_mib}
    print(json.dumps({"cycles": cycles, "seconds": seconds, **memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])
