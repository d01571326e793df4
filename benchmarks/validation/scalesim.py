"""Array cycles against SCALE-Sim, which prints the last cycle's index: one less than the count."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import torch_opal as opal
from validation.comparison import Comparison, Row, Target, read_figures


def compare() -> Comparison:
    groups = {
        "matrix products": [_product(row) for row in read_figures("scalesim_gemm.csv")],
        "ResNet-18's layers": [_layer(row) for row in read_figures("scalesim_resnet18.csv")],
    }
    targets = []
    for name, rows in groups.items():
        exact = sum(row.opal == row.reference for row in rows)
        targets.append(Target(f"exact, of {name}", str(exact), str(len(rows)), exact == len(rows)))
    return Comparison("SCALE-Sim v3", [row for rows in groups.values() for row in rows], targets)


def _product(figures: dict[str, Any]) -> Row:
    m, n, k = (figures[size] for size in "MNK")
    array = {key: figures[f"array_{key}"] for key in ("rows", "cols")}
    settings = {"array": array | {"dataflow": figures["dataflow"]}}
    cycles = _array_cycles(settings, torch.mm, (m, k), (k, n))
    name = "{array_rows}x{array_cols} {dataflow}, M={M} N={N} K={K}".format_map(figures)
    return Row(name, figures["compute_cycles"] + 1, cycles)


def _layer(figures: dict[str, Any]) -> Row:
    m, n, k = (figures[size] for size in "MNK")
    # ResNet-18's filters are 7x7, 3x3 or 1x1, and it strides where it widens.
    taps = next(side for side in (7, 3, 1) if k % side**2 == 0)
    channels = k // taps**2
    stride = 2 if n > channels else 1
    side = (math.isqrt(m) - 1) * stride + taps
    shapes = (1, channels, side, side), (n, channels, taps, taps)
    cycles = _array_cycles({}, partial(F.conv2d, stride=stride), *shapes)
    return Row(figures["layer"], figures["compute_cycles"] + 1, cycles)


def _array_cycles(
    settings: dict[str, Any], function: Callable[..., object], *shapes: Sequence[int]
) -> int:
    hardware = opal.Hardware.load("scalesim").replace(settings)
    with opal.configure(hardware, values=False, fallback="error"):
        operands = [torch.empty(shape, device="opal") for shape in shapes]
        with opal.profile() as prof:
            function(*operands)
    return sum(op.array_cycles for op in prof.report.ops)
