"""Turns a workload's name into a model and its inputs: a module to each kind of source."""

from collections.abc import Callable
from pathlib import Path

import torch

from torch_opal._workloads import exported, script, timm_models, torchvision_models
from torch_opal._workloads.workload import SEED, Workload

__all__ = ["FORMS", "Workload", "load"]

_LIBRARIES: dict[str, Callable[[str], Workload]] = {
    "timm": timm_models.load,
    "torchvision": torchvision_models.load,
}
_FILES: dict[str, Callable[[Path], Workload]] = {".pt2": exported.load}

FORMS = ", ".join(
    [*(f"{name}:NAME" for name in _LIBRARIES), "FILE.py:FUNCTION", *(f"FILE{s}" for s in _FILES)]
)


def load(name: str) -> Workload:
    """The workload on the CPU, with the same random numbers every time."""
    with torch.random.fork_rng(devices=[], device_type="cpu"):
        torch.default_generator.manual_seed(SEED)
        return _load(name)


def _load(name: str) -> Workload:
    library, _, model = name.partition(":")
    if library in _LIBRARIES:
        return _LIBRARIES[library](model)
    file, _, function = name.rpartition(":")
    if file.endswith(".py"):
        return script.load(_existing(file), function)
    if reader := _FILES.get(Path(name).suffix.lower()):
        return reader(_existing(name))
    raise ValueError(f'opal: "{name}" is not a workload; the forms are {FORMS}')


def _existing(file: str) -> Path:
    if not Path(file).is_file():
        raise FileNotFoundError(f"opal: there is no file {file}")
    return Path(file)
