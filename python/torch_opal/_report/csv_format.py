"""A report as CSV, with a row for each record."""

from __future__ import annotations

import csv
import io
from typing import TYPE_CHECKING

from torch_opal._report import rows

if TYPE_CHECKING:
    from torch_opal._report.report import Report


def text_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(tuple("=+-@"))
    return f"'{text}" if risky else text


def render(report: Report) -> str:
    columns = rows.columns(report.ops)
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(map(text_cell, columns))
    for row in map(rows.flatten, report.ops):
        cells = (row.get(column, 0) for column in columns)
        writer.writerow(text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue()
