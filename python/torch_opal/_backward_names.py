"""Finds the module that made each node of an autograd graph, and says when the node runs.

Autograd numbers a thread's nodes as it makes them, so a module's are a range of numbers.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from operator import itemgetter
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node

# So many changes of module outlast their profile, for a backward pass in a later one.
_KEPT_CHANGES = 1 << 16


class NodeNames:
    """One thread's changes of module, each with the number of the first node after it."""

    def __init__(self) -> None:
        self._changes: list[tuple[int, str]] = [(0, "")]

    def switch(self, name: str) -> None:
        number = torch._C._autograd._get_sequence_nr()
        if self._changes[-1][0] == number:
            self._changes.pop()
        self._changes.append((number, name))

    def forget_old(self) -> None:
        if len(self._changes) > _KEPT_CHANGES:
            self._changes[:-_KEPT_CHANGES] = [(0, "")]

    def name_of(self, node: Node) -> str:
        after = bisect_right(self._changes, node._sequence_nr(), key=itemgetter(0))
        return self._changes[after - 1][1]

    @contextmanager
    def announcing(self, roots: Iterable[object], tell: Callable[[str], None]) -> Iterator[None]:
        """Calls `tell` with the module's name before each node below `roots` runs."""

        def before(name: str, gradients: object) -> None:
            tell(name)

        with ExitStack() as hooks:
            for node in _nodes_below(roots):
                # A leaf's node has no number. It runs right after the one that made its gradient.
                if node.next_functions:
                    hooks.enter_context(node.register_prehook(partial(before, self.name_of(node))))
            yield


def _nodes_below(roots: Iterable[object]) -> set[Node]:
    waiting = [
        root.node if isinstance(root, GradientEdge) else getattr(root, "grad_fn", None)
        for root in roots
    ]
    found: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting.extend(child for child, _ in node.next_functions)
    return found


@contextmanager
def around_backward(context: Callable[[Any], AbstractContextManager[None]]) -> Iterator[None]:
    """Runs every `backward` and `grad` inside `context(roots)`. PyTorch has no hook for this."""
    autograd: Any = torch.autograd
    original = autograd._engine_run_backward

    @wraps(original)
    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        with context(roots):
            return original(roots, *args, **kwargs)

    autograd._engine_run_backward = run_backward
    try:
        yield
    finally:
        autograd._engine_run_backward = original
