"""Runs a small network on the C++ class of this folder, and prints a formula for each output.

In a copy of the folder, anywhere:

    prefix=$(python -c 'import torch_opal; print(torch_opal.cmake_prefix_path)')
    cmake -B build -DCMAKE_PREFIX_PATH="$prefix"
    cmake --build build
    python run.py build/libsymbol.so
"""

import sys

import torch
from torch import nn

import torch_opal as opal


def network() -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2), nn.Tanh()), torch.randn(1, 2)


def formulas(model: nn.Module, x: torch.Tensor) -> list[str]:
    with opal.scalar_type("symbol"):
        y = model.to("opal")(x.to("opal"))
    return [str(value) for value in opal.scalars(y).flat]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.ops.load_library(sys.argv[1])
    print(*formulas(*network()), sep="\n")
