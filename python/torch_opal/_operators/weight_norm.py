"""The gradients of weight normalisation, for which PyTorch has no decomposition."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """The weight is `length * direction / norms`, with one length and norm for each `dim`."""
    wide = torch.promote_types(direction.dtype, torch.float32)
    norms = norms.to(wide)
    unit = direction / norms
    along = (gradient * unit).sum_to_size(length.shape)
    across = (gradient - unit * along) * (length / norms)
    return across.to(direction.dtype), along.to(length.dtype)


KERNELS: dict[str, Callable[..., Any]] = {"_weight_norm_interface_backward": _backward}
