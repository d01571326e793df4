"""DRAM clocks for patterns of reads, against DRAMsim3."""

import random
from typing import Any

import torch_opal as opal
from validation.comparison import Comparison, Row, mean_error, read_figures

_ONE_RANK = {"dram.ranks": 1, "dram.mib": 8192}
_CONFIGS: dict[str, dict[str, Any]] = {
    "stock_2rank": {},
    "1rank": _ONE_RANK,
    "1rank_bg_interleave": _ONE_RANK | {"dram.mapping": "row channel rank bank column group"},
}


def compare() -> Comparison:
    rows = [_measure(figures) for figures in read_figures("dramsim3.csv")]
    return Comparison("DRAMsim3", rows, [mean_error(rows, at_most=0.10)])


def _measure(figures: dict[str, Any]) -> Row:
    hardware = opal.Hardware.load("ddr4-3200").replace(_CONFIGS[figures["config"]])
    capacity, reads = int(hardware["dram.mib"]) << 20, range(figures["reads_64B"])
    if figures["pattern"] == "random":
        generator = random.Random(0)
        addresses = [generator.randrange(0, capacity, 64) for _ in reads]
    else:
        addresses = [i * figures["stride_bytes"] % capacity for i in reads]
    limit = figures["max_outstanding"]
    clocks = opal.measure_dram(hardware, addresses, None if limit == "queue" else limit)
    name = "{config}, {pattern}, outstanding: {max_outstanding}".format_map(figures)
    return Row(name, figures["total_cycles"], clocks)
