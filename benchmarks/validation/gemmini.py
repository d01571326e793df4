"""Cycles of int8 convolutions, against those of Gemmini's RTL."""

import statistics
from collections.abc import Sequence
from typing import Any

import torch

import torch_opal as opal
from validation.comparison import Comparison, Row, Target, mean_error, read_figures

_LEAST_CORRELATION = 0.95
_NAME = "{in_channels} to {out_channels}, {out_h}x{out_w}, {filter_h}x{filter_w}, stride {stride}"


def compare() -> Comparison:
    rows = [measure(figures) for figures in read_figures("gemmini.csv")]
    targets = [mean_error(rows, at_most=0.30), _rank_correlation(rows)]
    return Comparison("Gemmini", rows, targets)


def measure(figures: dict[str, Any]) -> Row:
    channels, stride = figures["in_channels"], figures["stride"]
    taps = [figures[f"filter_{side}"] for side in "hw"]
    image = [(figures[f"out_{side}"] - 1) * stride + figures[f"filter_{side}"] for side in "hw"]
    with opal.configure("gemmini", values=False, fallback="error"):
        x = _skipped(1, channels, *image)
        weight = _skipped(figures["out_channels"], channels, *taps)
        with opal.profile() as prof:
            opal.int8_conv2d(x, weight, stride=stride, scale=1.0)
    return Row(_NAME.format_map(figures), figures["cycles"], prof.report.total_cycles)


def _skipped(*shape: int) -> torch.Tensor:
    """A timing-only run computes integers, unless they derive from floats."""
    zero = torch.zeros((), device="opal")
    return zero.expand(shape).to(torch.int8, memory_format=torch.channels_last)


def _rank_correlation(rows: Sequence[Row]) -> Target:
    def ranks(values: Sequence[int]) -> list[float]:
        """Equal values share the mean of their ranks."""
        return [sorted(values).index(value) + values.count(value) / 2 for value in values]

    rho = statistics.correlation(
        ranks([row.reference for row in rows]), ranks([row.opal for row in rows])
    )
    wanted = f"at least {_LEAST_CORRELATION}"
    return Target("rank correlation", f"{rho:.3f}", wanted, rho >= _LEAST_CORRELATION)
