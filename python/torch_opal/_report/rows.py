"""Records as flat rows of numbers and text."""

from collections.abc import Sequence
from dataclasses import fields

from torch_opal._report.costs import STALL_CAUSES
from torch_opal._report.record import OpRecord, TensorInfo

_ATTRIBUTES = [
    *(f.name for f in fields(OpRecord) if f.name != "counters"),
    "row_hit_rate",
    "busy_cycles",
]
_STALLS = [f"stall_{cause}" for cause in STALL_CAUSES]


def columns(ops: Sequence[OpRecord]) -> list[str]:
    counters = (name for op in ops for name in op.counters)
    return list(dict.fromkeys([*_ATTRIBUTES, *_STALLS, *dict.fromkeys(counters)]))


def flatten(op: OpRecord) -> dict[str, object]:
    row = {name: getattr(op, name) for name in _ATTRIBUTES}
    tensors = {"inputs": _spell(op.inputs), "outputs": _spell(op.outputs)}
    stalls = dict(zip(_STALLS, op.stalls.values(), strict=True))
    return {**op.counters, **row, **tensors, **stalls}


def _spell(tensors: tuple[TensorInfo, ...]) -> str:
    return "; ".join(f"{t.dtype}{list(t.shape)} {t.layout}".rstrip() for t in tensors)
