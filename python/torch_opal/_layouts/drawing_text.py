"""Draws a layout in plain ASCII, at most 100 columns wide."""

import textwrap
from collections.abc import Sequence

from torch_opal._layouts.drawing import Drawing

_COLUMNS = 100
_MAX_LINES = 64
_MARGIN = len("1099511627776  63:1023  ")  # The widest address and bank.


def as_text(drawing: Drawing) -> str:
    parts = [_wrap(drawing.title()) + _wrap(drawing.summary()), _tokens(drawing)]
    if obstacle := drawing.obstacle():
        parts.append(_wrap(f"The elements are not drawn: {obstacle}."))
    else:
        parts += [_memory(drawing), _walks(drawing)]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _tokens(drawing: Drawing) -> list[str]:
    placement = drawing.placement
    rows = list(zip(placement["tokens"], placement["extents"], placement["strides"], strict=True))
    return _table([("token", "extent", "stride"), *rows]) if rows else []


def _memory(drawing: Drawing) -> list[str]:
    cell = len(drawing.label(drawing.elements - 1))
    width = drawing.burst_slots
    while _MARGIN + width * (cell + 1) > _COLUMNS:
        width //= 2
    lines = drawing.lines(width, _MAX_LINES)
    margins = _table(
        [("byte", "ch:bank" if drawing.has_banks else "")]
        + [(line.address, line.bank if line.starts_burst else "") for line in lines]
    )
    indent = " " * len(margins[0])
    text = _wrap(
        f'Memory in address order. A cell is an element\'s {drawing.legend()}; "." is padding; '
        f'">" marks a new burst.'
    )
    text.append(margins[0].rstrip())
    for margin, line in zip(margins[1:], lines, strict=True):
        if line.skipped_bytes:
            text.append(f"{indent}   ({line.skipped_bytes:,} bytes of padding)")
        cells = ("." if slot is None else drawing.label(slot) for slot in line.slots)
        mark = ">" if line.starts_burst else " "
        text.append(f"{margin} {mark} {' '.join(label.rjust(cell) for label in cells)}")
    if remainder := drawing.remainder(lines):
        text.append(f"{indent}   ({remainder})")
    return text


def _walks(drawing: Drawing) -> list[str]:
    rows: list[Sequence[object]] = [("along", "elements", "bursts", "used", "channels", "banks")]
    rows += [
        (walk.dimension, walk.elements, walk.bursts, f"{walk.used:.0%}", walk.channels, walk.banks)
        for walk in drawing.walks()
    ]
    if not drawing.has_banks:
        rows = [row[:-2] for row in rows]
    return ["What a read along one dimension touches, from the first element:", *_table(rows)]


def _table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(str(cell).rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(text, _COLUMNS)
