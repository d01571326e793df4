"""Cycles against other simulators' figures in reference/, and against what hardware must do."""

import csv
import math
import random
import statistics
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import torch_opal as opal

DEFAULT = opal.Hardware.load("default")
SCALESIM = opal.Hardware.load("scalesim")
DDR4 = opal.Hardware.load("ddr4-3200")


def reference(name):
    with (Path(__file__).parents[2] / "reference" / name).open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    return [{key: int(v) if v.isdigit() else v for key, v in row.items()} for row in rows]


def total(report, figure):
    return sum(getattr(op, figure) for op in report.ops)


@pytest.fixture
def gemm(profiled):
    def run(hardware, m, n, k):
        with opal.configure(hardware, fallback="error"):
            return profiled(torch.mm, torch.ones(m, k), torch.ones(k, n))

    return run


# SCALE-Sim gives the index of the last cycle, which is one less than the count.
@pytest.mark.parametrize("dataflow", ["ws", "os", "is"])
def test_every_gemm_takes_scalesims_array_cycles(gemm, dataflow):
    rows = [row for row in reference("scalesim_gemm.csv") if row["dataflow"] == dataflow]
    assert rows
    for row in rows:
        array = {"rows": row["array_rows"], "cols": row["array_cols"], "dataflow": dataflow}
        report = gemm(SCALESIM.replace({"array": array}), row["M"], row["N"], row["K"])
        assert total(report, "array_cycles") == row["compute_cycles"] + 1, row


@pytest.mark.parametrize("row", reference("scalesim_resnet18.csv"), ids=lambda row: row["layer"])
def test_a_convolution_takes_the_array_cycles_of_its_gemm(profiled, row):
    # ResNet-18's filters are 7x7, 3x3 or 1x1, and it strides where it widens.
    taps = next(side for side in (7, 3, 1) if row["K"] % side**2 == 0)
    channels = row["K"] // taps**2
    stride = 2 if row["N"] > channels else 1
    side = (math.isqrt(row["M"]) - 1) * stride + taps
    image, weight = torch.ones(1, channels, side, side), torch.ones(row["N"], channels, taps, taps)
    with opal.configure(SCALESIM, fallback="error"):
        report = profiled(lambda x, w: F.conv2d(x, w, stride=stride), image, weight)
    assert total(report, "macs") == row["M"] * row["N"] * row["K"]
    assert total(report, "array_cycles") == row["compute_cycles"] + 1


def test_the_dram_is_within_15_percent_of_dramsim3():
    capacity, generator = DDR4["dram.mib"] << 20, random.Random(0)
    errors = []
    for row in reference("dramsim3.csv"):
        if row["config"] != "stock_2rank":
            continue
        reads = range(row["reads_64B"])
        if row["pattern"] == "random":
            addresses = [generator.randrange(0, capacity, 64) for _ in reads]
        else:
            addresses = [i * row["stride_bytes"] % capacity for i in reads]
        outstanding = None if row["max_outstanding"] == "queue" else row["max_outstanding"]
        clocks = opal.measure_dram(DDR4, addresses, outstanding)
        errors.append(abs(clocks / row["total_cycles"] - 1))
    assert statistics.mean(errors) <= 0.15


def test_measure_dram_takes_any_collection_of_integers():
    addresses = range(0, 6400, 64)
    clocks = opal.measure_dram(DDR4, addresses)
    assert clocks >= len(addresses) * DDR4["dram.timing.burst"]
    for form in (iter(addresses), torch.tensor(addresses), torch.tensor(addresses).numpy()):
        assert opal.measure_dram(DDR4, form) == clocks
    assert opal.measure_dram(DDR4, []) == 0


@pytest.mark.parametrize(
    ("addresses", "outstanding"), [([-64], None), ([2**64], None), ([0.5], None), ([0], 0)]
)
def test_measure_dram_refuses_bad_numbers(addresses, outstanding):
    with pytest.raises(ValueError, match=r"^opal: .*(address|outstanding)"):
        opal.measure_dram(DDR4, addresses, outstanding)


def test_a_smaller_scratchpad_moves_more_dram_bytes(gemm):
    large, small = (
        total(gemm(DEFAULT.replace({"scratchpad.kib": kib}), 512, 512, 512), "dram_read_bytes")
        for kib in (2048, 32)
    )
    assert small > large >= 2 * 512 * 512 * 4


def test_fewer_channels_slow_a_memory_bound_operator(profiled):
    x = torch.ones(1 << 20)
    cycles = {}
    for channels in (1, 2, 4):
        with opal.configure(DEFAULT.replace({"dram.channels": channels})):
            cycles[channels] = profiled(torch.add, x, x).total_cycles
        # A channel moves 16 bytes a cycle, and the sum reads two tensors and writes one.
        assert cycles[channels] >= 3 * x.nbytes / (16 * channels)
    assert cycles[1] > 1.5 * cycles[2] > 1.5**2 * cycles[4]


def test_a_large_gemm_overlaps_dma_with_compute_and_keeps_the_array_busy(gemm):
    (op,) = gemm(DEFAULT, 1024, 1024, 1024).ops
    dma_cycles = max(op.counters["load_cycles"], op.counters["store_cycles"])
    assert op.array_cycles <= op.cycles < dma_cycles + op.array_cycles
    assert 0.8 < 1024**3 / (32 * 32 * op.cycles) <= 1
