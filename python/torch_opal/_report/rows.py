"""Records as flat rows of numbers and text."""

from dataclasses import fields

from torch_opal._report.record import OpRecord, TensorInfo

COLUMNS = [*(f.name for f in fields(OpRecord) if f.name != "counters"), "row_hit_rate"]


def flatten(op: OpRecord) -> dict[str, object]:
    row = {column: getattr(op, column) for column in COLUMNS}
    tensors = {"inputs": _spell(op.inputs), "outputs": _spell(op.outputs)}
    return {**row, **tensors, **op.counters}


def _spell(tensors: tuple[TensorInfo, ...]) -> str:
    return "; ".join(f"{t.dtype}{list(t.shape)} {t.layout}".rstrip() for t in tensors)
