"""`histc`, with which mixtures of experts count each expert's tokens."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """It takes integers too, as on GPUs. Equal bounds stand for those of the data."""
    values = x.flatten().to(torch.promote_types(x.dtype, torch.float32))
    if low == high and x.numel() > 0:
        low, high = values.min().item(), values.max().item()
    if low == high:
        low, high = low - 1, high + 1
    if bins <= 0 or not -math.inf < low < high < math.inf:
        raise RuntimeError(
            f"opal: histc needs bins over a finite range, but got {bins} over [{low}, {high}]"
        )
    inside = (values >= low) & (values <= high)
    places = ((values - low) * bins / (high - low)).where(inside, 0).long().clamp_max(bins - 1)
    return places.new_zeros(bins).index_add_(0, places, inside.long()).to(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {"histc": _histc}
