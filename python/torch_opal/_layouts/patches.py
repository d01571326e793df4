"""Makes `repr` show a layout, and `deepcopy` keep one. PyTorch has a hook for neither."""

import functools
from typing import Any

import torch

from torch_opal import _C
from torch_opal._layouts.tensors import is_laid_out, layout_of


def install() -> None:
    _show_in_repr()
    _keep_in_storage_clones()


def _show_in_repr() -> None:
    printing: Any = torch._tensor_str
    original = printing._str

    @functools.wraps(original)
    def _str(self: torch.Tensor, **kwargs: Any) -> Any:
        text = original(self, **kwargs)
        with torch._C.DisableTorchFunction():
            if not is_laid_out(self):
                return text
            suffix = f"opal_layout='{layout_of(self)}'"
        indent = text.index("(") + 1
        return printing._add_suffixes(text.removesuffix(")"), [suffix], indent, force_newline=False)

    printing._str = _str


def _keep_in_storage_clones() -> None:
    original: Any = torch.UntypedStorage.clone

    @functools.wraps(original)
    def clone(self: torch.UntypedStorage) -> Any:
        if self.device.type != "opal":
            return original(self)
        whole = torch.empty(0, dtype=torch.uint8, device=self.device).set_(self)
        return _C.clone_storage(whole).untyped_storage()

    torch.UntypedStorage.clone = clone  # type: ignore[method-assign, assignment]
