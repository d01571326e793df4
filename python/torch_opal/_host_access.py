"""Wraps the few calls of PyTorch that take a storage's address for one in host memory.

None has a hook for a device. Each wrapper leaves the tensors of other devices to the original.
"""

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage


def _refuse(owner: type, method: str, error: type[Exception], action: str) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.device.type == "opal":
            raise error(f"opal: {action} needs memory that the host can address. Use .cpu() first.")
        return original(self, *args, **kwargs)

    setattr(owner, method, guarded)


def _upload(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    return torch.UntypedStorage(storage.nbytes(), device="opal").copy_(storage)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """Each process has a device of its own, so a storage travels between them by value.

    PyTorch would raise on a queue's feeder thread, and leave a DataLoader waiting for ever.
    """
    if storage.device.type == "opal":
        return _upload, (storage.cpu(),)
    return reduce_storage(storage)


def install() -> None:
    _refuse(torch.UntypedStorage, "_byteswap", RuntimeError, "byteswap")
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
