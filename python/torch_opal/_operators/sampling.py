"""`multinomial`, with which language models draw their tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _check(weights: Tensor, count: int, replacement: bool) -> None:
    if weights.dim() not in (1, 2) or not weights.is_floating_point() or weights.shape[-1] == 0:
        raise RuntimeError(
            "opal: multinomial needs a vector or matrix of real weights, "
            f"but got {weights.dtype} in the shape {list(weights.shape)}"
        )
    if count <= 0 or (count > weights.shape[-1] and not replacement):
        raise RuntimeError(f"opal: multinomial cannot draw {count} of {weights.shape[-1]} classes")
    if not ((weights >= 0) & (weights < torch.inf) & (weights > 0).any(-1, keepdim=True)).all():
        raise RuntimeError(
            "opal: multinomial needs finite weights, none negative and not all of a row zero"
        )


def _multinomial(
    weights: Tensor,
    count: int,
    replacement: bool = False,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    _check(weights, count, replacement)
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if count == 1 or not replacement:
        # A race: each class arrives after an exponential time, at the rate of its weight.
        speeds = weights / torch.empty_like(weights).exponential_(generator=generator)
        return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices

    # Bisection counts the classes whose running sum lies at or below each draw.
    sums = weights.cumsum(-1)
    draws = sums.new_empty(*sums.shape[:-1], count).uniform_(generator=generator) * sums[..., -1:]
    chosen = torch.zeros_like(draws, dtype=torch.int64)
    last = sums.shape[-1] - 1
    for bit in reversed(range(last.bit_length())):
        further = (chosen + (1 << bit)).clamp_max(last)
        chosen = further.where(sums.gather(-1, further - 1) <= draws, chosen)
    return chosen


KERNELS: dict[str, Callable[..., Any]] = {"multinomial": _multinomial}
