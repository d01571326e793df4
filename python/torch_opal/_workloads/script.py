"""`FILE.py:FUNCTION`. The function returns a module and a tuple of inputs."""

import importlib.machinery
import importlib.util
import reprlib
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from torch_opal._workloads.workload import Workload, require_known

_MODULE_NAME = "_opal_workload"


def load(path: Path, function: str) -> Workload:
    functions = {name: value for name, value in vars(_execute(path)).items() if callable(value)}
    require_known(f"function in {path} named", function, functions)
    match functions[function]():
        case (nn.Module() as model, tuple() | list() as inputs):
            args = tuple(inputs)
        case (nn.Module() as model, torch.Tensor() as tensor):
            args = (tensor,)
        case other:
            raise ValueError(
                f"opal: {path}:{function} must return a module and a tuple of inputs, "
                f"but returned {reprlib.repr(other)}"
            )
    return Workload(model.eval(), f"weights from {function}()", args)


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
