"""Gives each gradient the layout of its leaf, as `backward` accumulates it.

A tensor can get a layout through any alias and at any time, so no hook is kept on it. Each backward
pass looks for the device's leaves in its own graph.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node

from torch_opal import _C, _device
from torch_opal._layouts.tensors import covers_allocation, has_allocation, is_laid_out


def install() -> None:
    original: Callable[..., Any] = vars(torch.autograd)["_engine_run_backward"]

    @functools.wraps(original)
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as hooks:
            if kwargs.get("accumulate_grad") and _device.memory_allocated():
                with torch._C.DisableTorchFunction():
                    for node, leaf in _leaves(roots):
                        if has_allocation(leaf):
                            hook = functools.partial(_match_layout, leaf, leaf.grad is None)
                            hooks.enter_context(node.register_hook(hook))
            return original(roots, *args, **kwargs)

    vars(torch.autograd)["_engine_run_backward"] = run_backward


def _leaves(roots: Iterable[torch.Tensor | GradientEdge]) -> Iterator[tuple[Node, torch.Tensor]]:
    """The graph's leaves, each with the node that accumulates its gradient."""
    pending: list[Node | None] = [
        root.node if isinstance(root, GradientEdge) else _node_of(root) for root in roots
    ]
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += (child for child, _ in node.next_functions)
        if node.name() == "torch::autograd::AccumulateGrad":
            yield node, node.variable  # type: ignore[attr-defined]


def _node_of(root: torch.Tensor) -> Node | None:
    if root.is_leaf and root.requires_grad and has_allocation(root):
        return torch.autograd.graph.get_gradient_edge(root).node
    return root.grad_fn


def _match_layout(leaf: torch.Tensor, is_first: bool, *_: object) -> None:
    with torch._C.DisableTorchFunction():
        gradient = leaf.grad
        if gradient is None or not has_allocation(gradient):
            return
        spelling, shape = _C.placement_of(leaf)
        if shape is None:
            if not is_laid_out(gradient):
                return
            shape = [leaf.numel()]
        if math.prod(shape) != leaf.numel() or not covers_allocation(leaf):
            return
        if covers_allocation(gradient) and _strides(gradient) == _strides(leaf):
            _C.relayout(gradient, spelling, shape, "a gradient takes its parameter's layout")
        elif is_first:  # Any other is the user's own buffer, which must stay in use.
            leaf.grad = torch.empty_like(leaf, dtype=gradient.dtype).copy_(gradient)


def _strides(t: torch.Tensor) -> list[int]:
    return [stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1]
