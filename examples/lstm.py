"""Lowers `nn.LSTM` as one module, whose recurrent weights and state never leave the scratchpad.

    python examples/lstm.py

PyTorch runs a dozen operators for each time step, and each of them starts from DRAM.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_opal as opal

State = tuple[Tensor, Tensor]


def recur(
    inputs: Tensor, weight: Tensor, first: State, out: Tensor, last: State, *, reverse: bool
) -> None:
    """One direction of one layer. `inputs` holds each step's share of the four gates."""
    steps, batch, size = out.shape
    with opal.Builder() as k:
        w = k.load(k.scratchpad("weight", weight.shape, weight.dtype), weight)
        h = k.load(k.scratchpad("hidden", (batch, size), weight.dtype), first[0])
        c = k.load(k.scratchpad("cell", (batch, size)), first[1])
        sums = k.accumulator("sums", (batch, 4 * size))
        # With two buffers, the next step's inputs load during this step.
        buffers = [k.scratchpad(f"gates{n}", (batch, 4 * size)) for n in range(2)]
        for t in reversed(range(steps)) if reverse else range(steps):
            gates = k.load(buffers[t % 2], inputs[t])
            k.matmul(sums, h, w.T)
            k.compute(gates, gates + sums)
            i, f, g, o = (gates[:, n * size : (n + 1) * size] for n in range(4))
            k.compute(c, f.sigmoid() * c + i.sigmoid() * g.tanh())
            k.compute(h, o.sigmoid() * c.tanh())
            k.store(out[t], h)
        k.store(last[0], h)
        k.store(last[1], c)


def suits(module: nn.LSTM, x: object) -> bool:
    """Inference on a padded batch, with a layer's buffers fitting on the chip."""
    if not isinstance(x, Tensor) or x.dim() != 3 or x.numel() == 0 or module.proj_size:
        return False
    size, batch = module.hidden_size, x.shape[0 if module.batch_first else 1]
    gate_bytes = 4 * batch * size * 4
    with opal.Builder() as k:
        return (
            4 * size * size * x.itemsize + 3 * gate_bytes + 128 <= k.free_scratchpad
            and gate_bytes <= k.free_accumulator
        )


@opal.lower_module(nn.LSTM)
def lstm(module: nn.LSTM, x: Any, state: State | None) -> Any:
    # Autograd cannot see through the builder's commands.
    if torch.is_grad_enabled() or (module.training and module.dropout) or not suits(module, x):
        return module.forward(x, state)

    directions = ["", "_reverse"][: 1 + module.bidirectional]
    shape = module.get_expected_hidden_size(x, None)
    first = state or (x.new_zeros(shape),) * 2
    module.check_forward_args(x, first, None)
    last = x.new_empty(shape), x.new_empty(shape)

    x = x.transpose(0, 1) if module.batch_first else x
    for layer in range(module.num_layers):
        out = x.new_empty(*x.shape[:2], len(directions), module.hidden_size)
        for d, suffix in enumerate(directions):
            n = layer * len(directions) + d
            w_ih, w_hh, b_ih, b_hh = (
                getattr(module, f"{name}_l{layer}{suffix}", None)
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            # The inputs do not depend on the state, so one product serves every step.
            inputs = F.linear(x, w_ih, b_ih + b_hh if module.bias else None)
            before, after = (first[0][n], first[1][n]), (last[0][n], last[1][n])
            recur(inputs, w_hh, before, out[:, :, d], after, reverse=d == 1)
        x = out.flatten(2)
    return x.transpose(0, 1) if module.batch_first else x, last


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model, x = nn.LSTM(128, 256, num_layers=2), torch.randn(32, 8, 128)
    expected = model(x)
    model, x = model.to("opal"), x.to("opal")
    for name in ("lowered", "eager"):
        with opal.profile() as prof:
            result = model(x)
        torch.testing.assert_close(result, expected, check_device=False)
        report = prof.report
        print(f"{name:>7}: {report.total_cycles:,} cycles in {len(report.ops)} record(s)")
        lstm.remove()


if __name__ == "__main__":
    main()
