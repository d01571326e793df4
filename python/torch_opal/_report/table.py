"""A report as plain text, at most 100 columns wide."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from torch_opal._hardware import nearest_preset
from torch_opal._hardware_file import spell
from torch_opal._report.record import OpRecord

if TYPE_CHECKING:
    from torch_opal._report.report import Report

WIDTH = 100
_HEADINGS = ("module", "operator", "cycles", "share", "MACs", "util", "read B", "write B")
_GAP = "  "
_MARKS = {"fallback": "*", "conversion": "~"}


def render(report: Report) -> str:
    total = report.total_cycles
    rows = [
        _HEADINGS,
        *(_row(op.module, _label(op), [op], total) for op in report.ops),
        _row("total", f"{len(report.ops):,} operators", report.ops, total),
    ]
    widths = _column_widths(rows)
    heading, *body, footing = (_line(row, widths) for row in rows)
    rule = "-" * len(heading)
    summary = (line for text in _summary(report) for line in textwrap.wrap(text, WIDTH))
    return "\n".join([heading, rule, *body, rule, footing, "", *summary])


def _label(op: OpRecord) -> str:
    return _MARKS.get(op.kind, "") + op.name.removeprefix("aten::")


def _row(module: str, operator: str, ops: Sequence[OpRecord], total: int) -> tuple[str, ...]:
    cycles = sum(op.cycles for op in ops)
    busy = sum(op.utilisation * op.cycles for op in ops)
    return (
        _printable(module),
        _printable(operator),
        f"{cycles:,}",
        f"{cycles / total:.1%}" if total else "-",
        _rounded(sum(op.macs for op in ops)),
        f"{busy / cycles:.0%}" if busy else "-",
        _rounded(sum(op.dram_read_bytes for op in ops)),
        _rounded(sum(op.dram_write_bytes for op in ops)),
    )


def _rounded(count: int) -> str:
    """Three significant digits and an SI prefix."""
    if count < 1000:
        return str(count) if count else "-"
    value = float(f"{count:.3g}")
    for prefix in "kMGTPE":
        value /= 1000
        if value < 1000:
            return f"{value:#.3g}".rstrip(".") + prefix
    return f"{count:.1e}"


def _printable(name: str) -> str:
    """Keeps a name from breaking its line or steering the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def _column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Numbers keep their width; the two names share the rest, the longer giving way first."""
    module, operator, *numbers = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    room = WIDTH - sum(numbers) - len(_GAP) * (len(_HEADINGS) - 1)
    operator = min(operator, max(room - module, room // 2))
    return [min(module, room - operator), operator, *numbers]


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    names = (_fit(name, width) for name, width in zip(row[:2], widths[:2], strict=True))
    numbers = (text.rjust(width) for text, width in zip(row[2:], widths[2:], strict=True))
    return _GAP.join([*names, *numbers])


def _fit(name: str, width: int) -> str:
    """Pads a name, or cuts out its middle: names differ at their two ends."""
    keep = min(len(name), width)
    fitted = name
    while cell_len(fitted) > width and keep > 0:
        keep -= 1
        fitted = f"{name[: keep // 2]}..{name[len(name) - (keep + 1) // 2 :]}"
    return fitted + " " * (width - cell_len(fitted))


def _summary(report: Report) -> Iterator[str]:
    name, changes = nearest_preset(report.hardware)
    settings = ", ".join(f"{key}={spell(value)}" for key, value in changes.items())
    clock_mhz = report.hardware["clock_mhz"]
    yield (
        f"{report.total_cycles:,} cycles, {report.total_cycles / clock_mhz / 1000:,.3f} ms at "
        f"{clock_mhz:,} MHz, on {name}" + (f" with {settings}" if changes else "")
    )
    for ops, meaning in (
        (report.fallbacks, "Ran on the CPU, and charged for transfers only"),
        (report.conversions, "Changed a layout"),
    ):
        if ops:
            counts = Counter(_printable(op.name) for op in ops)
            names = ", ".join(f"{name} ({count})" for name, count in counts.items())
            yield f"{_MARKS[ops[0].kind]} {meaning}: {names}"
