"""Finds the operators of a functional ATen graph that can run as one."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor
from torch.fx import GraphModule


@dataclass(frozen=True, eq=False)
class Fused:
    """The target of a node that stands for several operators.

    The node's value is one tensor, or a tuple that `getitem` nodes take apart if there are several.
    Its arguments are flat, and a product's two factors come first. Calling it allocates the outputs.
    """

    kind: Literal["elementwise", "matmul", "convolution"]
    names: tuple[str, ...]

    def run(self, outputs: list[Tensor], *args: Any) -> None:
        raise NotImplementedError


def fuse(gm: GraphModule) -> None:
    """Rewrites the graph in place."""
