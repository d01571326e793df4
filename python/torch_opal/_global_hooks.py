"""Hooks around every module's `forward` that leave `torch.compile` undisturbed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Dynamo guards on the keys of hooks. PyTorch's own registration takes a new key each time, so a
# model would be compiled again in every profile, and run eagerly once that had happened 8 times.
_KEY = -0x0BA1


@contextmanager
def around_forward(before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    """`after` runs even if `forward` raises. Only one such block may be open at a time."""
    module: Any = torch.nn.modules.module
    entries = (
        (module._global_forward_pre_hooks, before),
        (module._global_forward_hooks, after),
        (module._global_forward_hooks_always_called, True),
    )
    has_any_hook = module._has_any_global_hook

    def has_other_hooks() -> bool:
        """Decides on a warning that hooks fire once more for a compiled module, as these may."""
        forward = {*module._global_forward_pre_hooks, *module._global_forward_hooks} - {_KEY}
        return bool(forward or module._global_backward_pre_hooks or module._global_backward_hooks)

    _never_compile_alone(before)
    _never_compile_alone(after)
    for table, entry in entries:
        table[_KEY] = entry
    module._has_any_global_hook = has_other_hooks
    try:
        yield
    finally:
        module._has_any_global_hook = has_any_hook
        for table, _ in entries:
            table.pop(_KEY, None)


def _never_compile_alone(hook: Callable[..., None]) -> None:
    """Between graphs the hook then really runs. Within one, Dynamo still traces through it."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(hook.__code__, frames._FrameExecStrategy(skip, skip))
