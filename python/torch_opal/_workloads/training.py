"""One step of training, for any model."""

from typing import Any

import torch
from torch import nn

from torch_opal._workloads.comparison import named_tensors
from torch_opal._workloads.workload import Workload


class TrainingStep:
    """Forward, loss, backward and AdamW, whose state exists beforehand as in any later step."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        parameters = [p for p in workload.model.parameters() if p.requires_grad]
        if not parameters:
            raise ValueError("opal: --train does not apply, because the model has no parameters")
        self._optimizer = torch.optim.AdamW(parameters)
        for parameter in parameters:
            self._optimizer.state[parameter] = {
                "step": torch.tensor(0.0),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def __call__(self) -> torch.Tensor:
        loss = _backward(self._workload)
        self._optimizer.step()
        return loss


def repeatable_results(workload: Workload) -> dict[str, torch.Tensor]:
    """The loss and gradients with dropout off, since each device draws its own random numbers.

    The gradients form one vector: some are zero but for rounding, and so have no scale.
    """
    for module in workload.model.modules():
        module.training = isinstance(module, nn.modules.batchnorm._NormBase)
    loss = _backward(workload)
    gradients = [p.grad.cpu().flatten() for p in workload.model.parameters() if p.grad is not None]
    return {"loss": loss.cpu(), "gradients": torch.cat(gradients)}


def _backward(workload: Workload) -> torch.Tensor:
    with torch.enable_grad():
        loss = _loss(workload.model(*workload.args, **workload.kwargs))
    torch.autograd.backward(loss)
    return loss.detach()


def _loss(outputs: Any) -> torch.Tensor:
    """The first differentiable output is the loss itself, one score, or scores for classes."""
    output = next((t for _, t in named_tensors(outputs, "output") if t.requires_grad), None)
    if output is None:
        raise ValueError("opal: --train does not apply, because no output has a gradient")
    if output.dim() == 0:
        return output
    if output.shape[-1] == 1:
        return output.square().mean()
    scores = output.reshape(-1, output.shape[-1])
    return nn.functional.cross_entropy(scores, scores.new_zeros(len(scores), dtype=torch.long))
