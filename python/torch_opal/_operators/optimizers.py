"""The fused optimizers. PyTorch's take lists, and the device updates a parameter at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

_NAMES = ("_fused_sgd_", "_fused_adam_", "_fused_adamw_", "_fused_adagrad_")


def _update_each(
    name: str, *lists: Sequence[Tensor | None], lr: float | Tensor, **options: Any
) -> None:
    """A list is empty if the options do not need that state."""
    rate = lr if isinstance(lr, Tensor) else torch.tensor(lr, dtype=torch.float64, device="cpu")
    for tensors in zip(*(state or [None] * len(lists[0]) for state in lists), strict=True):
        getattr(torch.ops.opal, name)(*tensors, lr=rate, **options)


def _update_on_cpu(name: str, *tensors: Tensor | None, **options: Any) -> tuple[Tensor | None, ...]:
    """What the fallback runs, for a type that the device does not compute in."""
    getattr(torch.ops.aten, name)(*([] if t is None else [t] for t in tensors), **options)
    return tensors[: len(getattr(torch.ops.opal, name).default._schema.returns)]


_library = torch.library.Library("opal", "IMPL", "CPU")
for _name in _NAMES:
    _library.impl(_name, partial(_update_on_cpu, _name))

KERNELS: dict[str, Callable[..., Any]] = {
    name + overload: partial(_update_each, name)
    for name in _NAMES
    for overload in ("", ".tensor_lr")
}
