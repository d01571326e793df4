"""Keeps tracing off the device, where it would add records and cycles to an open profile."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode


def keep_constants_on_the_host() -> None:
    """Fake tensors really compute constants, such as `torch.tensor(2, device=...)`, if any
    accelerator is available. Where Opal is the only one, this restores what they do without it."""
    others = (getattr(torch, name, None) for name in ("cuda", "xpu", "hpu"))
    if not any(device and device.is_available() for device in others):
        FakeTensorMode.avoid_device_init = property(lambda mode: True)  # type: ignore[assignment, method-assign]
