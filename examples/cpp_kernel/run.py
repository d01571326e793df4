"""Loads the C++ kernel of this folder, and compares it with PyTorch.

In a copy of the folder, anywhere:

    prefix=$(python -c 'import torch_opal; print(torch_opal.cmake_prefix_path)')
    cmake -B build -DCMAKE_PREFIX_PATH="$prefix"
    cmake --build build
    python run.py build/librms_norm.so
"""

import sys

import torch

import torch_opal as opal


def load(library: str) -> None:
    torch.ops.load_library(library)

    # Only torch.compile and torch.export need the shape function.
    @torch.library.register_fake("example::rms_norm")
    def shape(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
        return torch.empty_like(x)


def compare() -> None:
    x, weight = torch.randn(200, 768), torch.randn(768)
    operands = x.to("opal"), weight.to("opal")
    with opal.profile() as prof:
        y = torch.ops.example.rms_norm(*operands)
    torch.testing.assert_close(y.cpu(), torch.rms_norm(x, [768], weight, 1e-6))
    print(prof.report)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    load(sys.argv[1])
    compare()
