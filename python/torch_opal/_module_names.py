"""Tells the driver which module's `forward` is running, so that records carry its name.

A name is qualified from the outermost module that was called, whose own name is empty.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from torch_opal import _C


@dataclass
class _Call:
    """One running `forward`."""

    module: nn.Module
    name: str
    # False for a module that none of its callers has as a submodule.
    registered: bool = True
    _paths: dict[int, list[str]] | None = None
    _calls: Counter[int] = field(default_factory=Counter)

    def name_callee(self, callee: nn.Module) -> str | None:
        if self._paths is None:
            self._paths = _shortest_paths(self.module) if self.registered else {}
        paths = self._paths.get(id(callee))
        if paths is None:
            return None
        # A module that stands in a container several times takes its names in turn.
        path = paths[self._calls[id(callee)] % len(paths)]
        self._calls[id(callee)] += 1
        return f"{self.name}.{path}" if self.name else path


def _shortest_paths(root: nn.Module) -> dict[int, list[str]]:
    """The names of each descendant, by its id, at the least depth where it occurs."""
    paths: dict[int, list[str]] = {}
    level = [("", root)]
    while level:
        found: dict[int, list[str]] = {}
        next_level = []
        for prefix, parent in level:
            # named_children() would give a shared module's first name only.
            for key, child in parent._modules.items():
                if child is None or id(child) in paths:
                    continue
                if id(child) not in found:
                    next_level.append((f"{prefix}{key}.", child))
                found.setdefault(id(child), []).append(prefix + key)
        paths |= found
        level = next_level
    return paths


class _Tracker(threading.local):
    """The calls in progress, which are each thread's own."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.last_left = ""

    def enter(self, module: nn.Module) -> None:
        for caller in reversed(self.calls):
            if (name := caller.name_callee(module)) is not None:
                self.calls.append(_Call(module, name))
                break
        else:
            self.calls.append(_Call(module, self.name, registered=not self.calls))
        _C.set_module(self.name)

    def leave(self, module: nn.Module) -> None:
        # A call may have begun before the hooks were set, or a callee's may have been interrupted.
        for depth in reversed(range(len(self.calls))):
            if self.calls[depth].module is module:
                self.last_left = self.calls[depth].name
                del self.calls[depth:]
                break
        _C.set_module(self.name)

    @property
    def name(self) -> str:
        return self.calls[-1].name if self.calls else ""


class _Hooks:
    """PyTorch's global module hooks, set while any profile is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._handles = ExitStack()
        self._tracker = _Tracker()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._tracker = _Tracker()
                self._handles.enter_context(register_module_forward_pre_hook(self._before))
                self._handles.enter_context(
                    register_module_forward_hook(self._after, always_call=True)
                )
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._handles.close()
                _C.set_module("")

    # Dynamo traces into hooks, and native code there would break its graph.
    def _before(self, module: nn.Module, args: object) -> None:
        if not torch.compiler.is_compiling():
            self._tracker.enter(module)

    def _after(self, module: nn.Module, args: object, output: object) -> None:
        if not torch.compiler.is_compiling():
            self._tracker.leave(module)

    @property
    def is_profiling(self) -> bool:
        return self._users > 0

    def resumed(self) -> AbstractContextManager[None]:
        """Charges a module's own forward hook to it, although the global hooks have left it."""
        return self.named(self._tracker.last_left if self.is_profiling else "")

    @contextmanager
    def named(self, name: str) -> Iterator[None]:
        """Names the operators of a traced graph, whose modules no longer run."""
        _C.set_module(name)
        try:
            yield
        finally:
            _C.set_module(self._tracker.name)


module_names = _Hooks()
