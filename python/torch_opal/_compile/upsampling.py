"""Keeps upsampling whole in traced graphs.

PyTorch's tracing always decomposes it, into gathers whose indices derive from tensors of floats.
Those take up to three times the cycles, and a timing-only run cannot compute them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

_NAMES = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d
""".split()  # noqa: SIM905
_DECOMPOSING = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextmanager
def kept_whole() -> Iterator[None]:
    with ExitStack() as stack:
        for name in _NAMES:
            forward = getattr(torch.ops.aten, name)
            backward = getattr(torch.ops.aten, f"{name}_backward")
            sized = dict.fromkeys(_DECOMPOSING, partial(_with_output_size, forward.default))
            stack.enter_context(_python_kernels(forward.vec, sized))
            stack.enter_context(_python_kernels(forward.default, {}))
            stack.enter_context(_python_kernels(backward.default, {DispatchKey.Meta: _gradient}))
        yield


@contextmanager
def _python_kernels(operator: Any, kernels: dict[DispatchKey, Any]) -> Iterator[None]:
    """Takes an operator's decompositions out of the Python dispatcher, and puts `kernels` in."""
    earlier = operator.py_kernels
    operator.py_kernels = kernels | {k: v for k, v in earlier.items() if k not in _DECOMPOSING}
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        operator.py_kernels = earlier
        operator._dispatch_cache.clear()


# PyTorch's C++ forms of these two take no symbolic sizes.
def _with_output_size(operator: Callable[..., Tensor], x: Tensor, size: Any, *rest: Any) -> Tensor:
    *align_corners, scales = rest
    size = upsample_compute_output_size(x.shape, size, scales)
    if isinstance(x.shape[0], int) and x.shape[0] == 0:  # Some of the meta kernels fail on this.
        return x.reshape(0, x.shape[1], *size)
    return operator(x, size, *align_corners, *(scales or ()))


def _gradient(gradient: Tensor, output_size: Any, input_size: Any, *rest: Any) -> Tensor:
    return gradient.new_empty(input_size)
