"""Makes `deepcopy` keep a layout. PyTorch has no hook for that."""

import functools
from typing import Any

import torch

from torch_opal import _C


def install() -> None:
    original: Any = torch.UntypedStorage.clone

    @functools.wraps(original)
    def clone(self: torch.UntypedStorage) -> Any:
        if self.device.type != "opal":
            return original(self)
        whole = torch.empty(0, dtype=torch.uint8, device=self.device).set_(self)
        return _C.clone_storage(whole).untyped_storage()

    torch.UntypedStorage.clone = clone  # type: ignore[method-assign, assignment]
