"""Adds the PyTorch that a wheel is built against to the wheel's requirements.

libtorch's C++ interface changes with every release, so the extension loads under that one alone.
scikit-build-core calls these hooks; see `tool.dynamic-metadata` in pyproject.toml.
"""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from packaging.version import Version


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    torch = Version(version("torch"))
    requirements = [f"torch=={torch.public}"]
    # No published torchvision goes with a nightly or self-built PyTorch.
    if not torch.is_prerelease:
        requirements.append("torchvision")
    return {"dependencies": requirements}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"dependencies": True}
