"""The two operators of `torch.amp.GradScaler`. Neither makes the host wait for a value."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def _unscale(gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    """`streak` counts the steps since the last overflow or growth."""
    overflowed = found_inf.reshape(()) != 0
    due = streak.add_(1).reshape(()) == interval
    streak.masked_fill_(overflowed | due, 0)
    grown = scale * growth
    return scale.copy_(
        (scale * backoff).where(overflowed, grown.where(due & grown.isfinite(), scale))
    )


KERNELS: dict[str, Callable[..., Any]] = {
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": _update_scale,
}
