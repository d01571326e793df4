"""Makes `repr` show a tensor's scalar type. PyTorch has no hook for that."""

import functools
from typing import Any

import torch

from torch_opal._scalars.arrays import scalar_type_of


def install() -> None:
    printing: Any = torch._tensor_str
    original = printing._str

    @functools.wraps(original)
    def _str(self: torch.Tensor, **kwargs: Any) -> Any:
        text = original(self, **kwargs)
        with torch._C.DisableTorchFunction():
            kind = scalar_type_of(self)
        if kind is None:
            return text
        suffix = f"opal_scalar_type={kind.__name__ if isinstance(kind, type) else repr(kind)}"
        indent = text.index("(") + 1
        return printing._add_suffixes(text.removesuffix(")"), [suffix], indent, force_newline=False)

    printing._str = _str
