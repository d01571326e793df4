"""Runs a node into tensors that the caller has allocated, and so has placed."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from torch_opal._compile.aliases import is_foreign, is_view
from torch_opal._compile.fusion import Fused

OutForm = Callable[..., object]  # Takes the list of outputs, and then the node's arguments.


def traced_results(node: Node) -> list[Any]:
    value = node.meta.get("val")
    return list(value) if isinstance(value, tuple | list) else [value]


def out_form(node: Node) -> OutForm | None:
    if isinstance(node.target, Fused):
        return node.target.run
    if not isinstance(node.target, OpOverload) or is_foreign(node) or is_view(node):
        return None
    on_device = (
        isinstance(t, torch.Tensor) and t.device.type == "opal" for t in traced_results(node)
    )
    return _native_out_form(node.target) if all(on_device) else None


@cache
def _native_out_form(op: OpOverload[..., Any]) -> OutForm | None:
    """PyTorch's generated `out=` forms would compute elsewhere and copy, so they do not count."""
    if not all(isinstance(result.type, torch.TensorType) for result in op._schema.returns):
        return None
    wanted = [(a.name, str(a.type)) for a in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        outs = [a.name for a in other._schema.arguments if a.is_out]
        inputs = [(a.name, str(a.type)) for a in other._schema.arguments if not a.is_out]
        if outs and inputs == wanted and _is_native(other):
            return _passing(other, outs)
    return None


def _is_native(op: OpOverload[..., Any]) -> bool:
    return op.name() in _native_names()


@cache
def _native_names() -> frozenset[str]:
    return frozenset(torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1"))


def _passing(op: OpOverload[..., Any], names: list[str]) -> OutForm:
    return lambda outputs, *args, **kwargs: op(
        *args, **kwargs, **dict(zip(names, outputs, strict=True))
    )
