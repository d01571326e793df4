"""A fused SwiGLU operator that exists only on the device: a schema, a shape function, a kernel.

    python examples/swiglu.py

Both products of a tile stay in the accumulator, and the vector unit gates them there. The separate
operators write each product to DRAM and read it back.
"""

import itertools

import torch
import torch.nn.functional as F

import torch_opal as opal

torch.library.define("example::swiglu", "(Tensor x, Tensor gate, Tensor up) -> Tensor")


def reference(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


@torch.library.register_fake("example::swiglu")
def swiglu_shape(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    torch._check(
        gate.dim() == 2 and gate.shape == up.shape and x.shape[-1] == gate.shape[1],
        lambda: f"swiglu takes [..., k], [n, k] and [n, k], not {x.shape, gate.shape, up.shape}",
    )
    torch._check(x.dtype == gate.dtype == up.dtype, lambda: "swiglu takes one dtype")
    return x.new_empty(*x.shape[:-1], gate.shape[0])


def tile_sizes(k: opal.Builder, m: int, n: int, depth: int, itemsize: int) -> list[int]:
    """Rows, columns and depth of a tile, such that two sets of buffers fit."""

    def fits(rows: int, cols: int, deep: int) -> bool:
        operands = itemsize * (rows * deep + 2 * cols * deep + rows * cols)
        return 2 * operands + 128 <= k.free_scratchpad and 16 * rows * cols <= k.free_accumulator

    # Whole rows are best: DRAM reads them in long runs, and x is loaded only once.
    for rows, cols in itertools.product((256, 128), (32, 16)):
        if fits(*(tile := [min(m, rows), min(n, cols), depth])):
            return tile
    tile = [min(m, 256), min(n, 128), min(depth, 512)]
    while not fits(*tile):
        tile[tile.index(max(tile))] //= 2
    return tile


@opal.kernel("example::swiglu")
def swiglu(k: opal.Builder, x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    result = swiglu_shape(x, gate, up)
    if x.numel() == 0 or result.numel() == 0:
        return result.zero_()
    x, out = x.reshape(-1, x.shape[-1]), result.view(-1, result.shape[-1])
    (m, depth), n = x.shape, out.shape[1]
    rows, cols, deep = tile_sizes(k, m, n, depth, x.itemsize)

    # With two of each buffer, one is filled while the other is in use.
    xs = [k.scratchpad(f"x{i}", (rows, deep), x.dtype) for i in range(2)]
    weights = [k.scratchpad(f"weights{i}", (2, cols, deep), x.dtype) for i in range(2)]
    sums = [k.accumulator(f"sums{i}", (2, rows, cols)) for i in range(2)]
    outs = [k.scratchpad(f"out{i}", (rows, cols), x.dtype) for i in range(2)]
    next_x, next_weights = itertools.cycle(xs), itertools.cycle(weights)
    results = itertools.cycle(zip(sums, outs, strict=True))

    for i, j in itertools.product(range(0, m, rows), range(0, n, cols)):
        both, gated = next(results)
        both, gated = both[:, : m - i, : n - j], gated[: m - i, : n - j]  # Less at the edges.
        for d in range(0, depth, deep):
            if j == 0 or deep < depth:
                a = k.load(next(next_x)[: m - i, : depth - d], x[i : i + rows, d : d + deep])
            b = next(next_weights)[:, : n - j, : depth - d]
            k.load(b[0], gate[j : j + cols, d : d + deep])
            k.load(b[1], up[j : j + cols, d : d + deep])
            k.matmul(both, a, b.T, accumulate=d > 0)
        k.compute(gated, both[0].silu() * both[1])
        k.store(out[i : i + rows, j : j + cols], gated)
    return result


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(512, 512), torch.randn(1408, 512) / 23, torch.randn(1408, 512) / 23
    on_device = [tensor.to("opal") for tensor in inputs]
    for name, function in [("separate", reference), ("fused", torch.ops.example.swiglu)]:
        with opal.profile() as prof:
            result = function(*on_device)
        torch.testing.assert_close(result.cpu(), reference(*inputs), rtol=1e-4, atol=1e-4)
        print(f"{name:>8}: {prof.report.total_cycles:,} cycles")


if __name__ == "__main__":
    main()
