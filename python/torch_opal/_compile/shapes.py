"""Gives a graph the sizes of one call, so that no pass has to reason about symbols."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves


def is_symbolic(gm: GraphModule) -> bool:
    kinds = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    values = tree_leaves([node.meta.get("val") for node in gm.graph.nodes])
    return any(free_symbols(value) for value in values if isinstance(value, kinds))


def signature(args: Sequence[Any]) -> tuple[object, ...]:
    """What `specialise` reads of its arguments."""
    return tuple(
        (a.shape, a.stride(), a.storage_offset()) if isinstance(a, torch.Tensor) else a
        for a in args
    )


def specialise(gm: GraphModule, args: Sequence[Any]) -> GraphModule | None:
    """A copy without symbols, or None if a size depends on the values in a tensor."""
    if not is_symbolic(gm):
        return GraphModule(gm, copy.deepcopy(gm.graph))
    try:
        return GraphModule(gm, _with_sizes_of(gm, args))
    except (DataDependentOutputException, DynamicOutputShapeException):
        return None


def _with_sizes_of(gm: GraphModule, args: Sequence[Any]) -> Graph:
    graph, mode = Graph(), FakeTensorMode(allow_non_fake_inputs=True)
    given = iter(args)
    values: dict[Node, Any] = {}
    copies: dict[Node, Any] = {}
    for node in gm.graph.nodes:
        if node.op == "call_function":
            with mode:
                value = node.target(
                    *map_arg(node.args, values.__getitem__),
                    **map_arg(node.kwargs, values.__getitem__),
                )
        elif node.op == "output":
            value = None
        else:
            value = (
                next(given) if node.op == "placeholder" else operator.attrgetter(node.target)(gm)
            )
            if isinstance(value, torch.Tensor):
                value = mode.from_tensor(value.detach())
        values[node] = value
        is_number = isinstance(value, int | float)
        if node.op == "placeholder" or not is_number:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta["val"] = value
        if is_number:
            copies[node] = value
    return graph
