"""Where a library model's weights come from: a download, the generator, or nowhere."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import SEED

_RANDOM = f"random weights (seed {SEED})"

Builder = Callable[[], nn.Module]


def build(options: Options, random: Builder, pretrained: Builder | None) -> tuple[nn.Module, str]:
    """A model and its `Workload.weights`. Cycles do not depend on weights, so offline is fine."""
    if not options.values:
        hook: Callable[..., Any] = _move_to_meta  # PyTorch's annotation allows no result.
        # A constructor that computes with its weights fails here, and is then given real ones.
        with suppress(RuntimeError), register_module_parameter_registration_hook(hook):
            return random(), "no weights (timing only)"
        torch.default_generator.manual_seed(SEED)
        return random(), _RANDOM
    if pretrained is None:
        return random(), _RANDOM
    try:
        return pretrained(), "pretrained weights"
    except (OSError, RuntimeError) as error:  # The hub's HTTP client raises the latter, too.
        torch.default_generator.manual_seed(SEED)
        cause = type(error).__name__
        return random(), f"{_RANDOM}: the pretrained ones could not be downloaded ({cause})"


def _move_to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
    """Unlike `torch.device("meta")`, this leaves buffers their values, which may be indices."""
    if parameter.is_meta or not parameter.is_floating_point():
        return parameter
    return nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
