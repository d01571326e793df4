"""Compares one entry of PyTorch's OpInfo database on the device with the CPU."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import torch_opal as opal

# Relative and absolute, by the dtype under test. Sums are taken in another order than on the CPU.
TOLERANCES = {
    torch.float64: 1e-7,
    torch.complex128: 1e-7,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 4e-2,
}

# The positions of arguments that PyTorch wants on the CPU, whatever the device.
HOST_ARGUMENTS = {"tensor_split": {1}}


@dataclass(frozen=True)
class Outcome:
    status: Literal["native", "fallback", "random", "failed", "crashed", "untested"]
    detail: str = ""


class Mover:
    """Copies tensors to a device whole storages at a time, so that views stay what they were."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._storages: dict[int, torch.UntypedStorage] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._view(value.detach()).requires_grad_(value.requires_grad)
        if isinstance(value, str | torch.device) and str(value) == "cpu":
            return self._device
        return value

    def _view(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided:
            return tensor.to(self._device, copy=True)
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            data = torch.empty(0, dtype=torch.uint8).set_(storage).to(self._device, copy=True)
            self._storages[storage.data_ptr()] = data.untyped_storage()
        view = torch.empty(0, dtype=tensor.dtype, device=self._device).set_(
            self._storages[storage.data_ptr()],
            tensor.storage_offset(),
            tensor.shape,
            tensor.stride(),
        )
        view = view.conj() if tensor.is_conj() else view
        return view._neg_view() if tensor.is_neg() else view


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class CpuDraws(TorchDispatchMode):
    """Overwrites what the device draws with what the CPU draws, once shapes and dtypes agree.

    Everything that is computed from random numbers can then be compared as usual.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.used = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or kwargs.get("generator"):
            return func(*args, **kwargs)
        cpu_args, cpu_kwargs = tree_map(self._on_cpu, (args, kwargs))
        state = torch.get_rng_state()
        expected = func(*cpu_args, **cpu_kwargs)
        drew = not torch.equal(torch.get_rng_state(), state)
        result = func(*args, **kwargs)
        if drew:  # Attention has the tag even without dropout.
            self.used = True
            for own, theirs in zip(tensors_in(result), tensors_in(expected), strict=True):
                if (own.shape, own.dtype) != (theirs.shape, theirs.dtype):
                    raise AssertionError(f"{func} draws {own.dtype} of shape {list(own.shape)}")
                own.copy_(theirs)
        return result

    @staticmethod
    def _on_cpu(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to("cpu", copy=True)
        return torch.device("cpu") if isinstance(value, torch.device) else value


def gradients(result: Any, operands: Any) -> tuple[torch.Tensor | None, ...]:
    outputs = [t for t in tensors_in(result) if t.requires_grad]
    inputs = [t for t in tensors_in(operands) if t.requires_grad]
    if not outputs or not inputs:
        return ()
    generator = torch.Generator().manual_seed(0)
    weights = [torch.rand(t.shape, generator=generator).to(t.dtype).to(t.device) for t in outputs]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def evaluate(op: OpInfo, sample: SampleInput, device: str) -> dict[str, Any]:
    """Everything that a call leaves behind, with the operands in case of hidden writes."""
    move = Mover(device)
    args = [
        value if position in HOST_ARGUMENTS.get(op.name, ()) else tree_map(move, value)
        for position, value in enumerate((sample.input, *sample.args))
    ]
    kwargs = tree_map(move, sample.kwargs)
    torch.default_generator.manual_seed(0)
    torch.opal.manual_seed(0)
    result = op(*args, **kwargs)
    # Factories that were given no device, and `.cpu()`, rightly answer on the CPU.
    stray = [t for t in tensors_in(result) if t.device.type != device]
    if stray and op.name not in ("cpu", "to") and (tensors_in(args) or "device" in kwargs):
        raise AssertionError(f"a result is on {stray[0].device}")
    if op.has_nondeterministic_output or "empty" in op.name:
        return {"shapes": [t.shape for t in tensors_in(result)]}
    return {
        "result": result,
        "operands": tensors_in((args, kwargs)),
        "gradients": gradients(sample.output_process_fn_grad(result), (args, kwargs)),
    }


def compare(
    op: OpInfo, sample: SampleInput, actual: Any, expected: Any, tolerance: float | None
) -> bool:
    """Raise unless the two agree. True if they agree only when given the same random numbers."""
    assert_close = partial(torch.testing.assert_close, equal_nan=True, check_device=False)
    try:
        assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    except AssertionError:
        with CpuDraws() as draws:
            served = evaluate(op, sample, "opal")
        if not draws.used:
            raise
        assert_close(served, expected, rtol=tolerance, atol=tolerance)
        assert_close(evaluate(op, sample, "opal"), actual, rtol=0, atol=0)
        return True
    return False


def check(op: OpInfo, dtype: torch.dtype, backward: bool, limit: int | None) -> Outcome:
    """Run up to `limit` samples, and stop at the first that differs."""
    torch.manual_seed(0)
    tolerance = TOLERANCES.get(dtype)
    compared = 0
    random = False
    fallbacks: set[str] = set()
    for sample in itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=backward), limit):
        try:
            expected = evaluate(op, sample, "cpu")
        except Exception:
            continue  # The CPU has no answer to compare with.
        try:
            with opal.profile() as prof:
                actual = evaluate(op, sample, "opal")
            random |= compare(op, sample, actual, expected, tolerance)
        except Exception as error:
            message = " ".join(str(error).split())[:300]
            return Outcome("failed", f"{type(error).__name__}: {message} {sample.summary()[:300]}")
        compared += 1
        fallbacks.update(record.name for record in prof.report.fallbacks)
    if not compared:
        return Outcome("untested", "the CPU runs none of its samples")
    if random:
        return Outcome("random", "matches when it is given the CPU's random numbers")
    return Outcome("fallback", " ".join(sorted(fallbacks))) if fallbacks else Outcome("native")
