"""`FILE.py:FUNCTION`. The function returns a module and a tuple of inputs."""

import importlib.machinery
import importlib.util
import inspect
import reprlib
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import Workload, require_known

_MODULE_NAME = "_opal_workload"


def load(path: Path, function: str, options: Options) -> Workload:
    functions = {name: value for name, value in vars(_execute(path)).items() if callable(value)}
    require_known(f"function in {path} named", function, functions)
    accepted = inspect.signature(functions[function]).parameters
    for size in options.sizes:
        if size not in accepted:
            options.refuse(size, because=f"{function}() has no parameter named {size}")
    match functions[function](**options.sizes):
        case (nn.Module() as model, tuple() | list() as inputs):
            args = tuple(inputs)
        case (nn.Module() as model, torch.Tensor() as tensor):
            args = (tensor,)
        case other:
            raise ValueError(
                f"opal: {path}:{function} must return a module and a tuple of inputs, "
                f"but returned {reprlib.repr(other)}"
            )
    args = tree_map_only(torch.Tensor, lambda tensor: _off_meta(tensor, options), args)
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        with torch.no_grad():  # The first pass gives lazy modules their weights.
            model.eval()(*tree_map_only(torch.Tensor, torch.clone, args))
    workload = Workload(model.train(options.train), f"weights from {function}()", args)
    return workload.cast(options.torch_dtype)


def _off_meta(tensor: torch.Tensor, options: Options) -> torch.Tensor:
    if not tensor.is_meta:
        return tensor
    if options.values:
        raise ValueError("opal: an input is on the meta device, so it needs --no-values")
    if not tensor.is_floating_point():
        raise ValueError("opal: an integer input may hold indices, so make it on the CPU, not meta")
    return torch.empty_like(tensor, device="cpu")


def _execute(path: Path) -> ModuleType:
    # As under `python FILE.py`, the file can import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    spec = importlib.machinery.ModuleSpec(_MODULE_NAME, None, origin=str(path))
    module = sys.modules[_MODULE_NAME] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    # An import would leave bytecode, which hides an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
