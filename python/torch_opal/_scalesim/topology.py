"""Reads a topology: a CSV file with a convolution or a matrix product in each row."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_opal._errors import blaming
from torch_opal._scalesim import cells, header
from torch_opal._scalesim.header import CONVOLUTION, GEMM, Header

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 100
# Spreadsheets take 2:4 for a time of day.
_RATIO = re.compile(r"(\d{1,4}) *: *(\d{1,4})(:00)?( AM)?")
_SIZES_IN_ONE_CELL = re.compile(r"[,;|\s]\d[\d.]*([,;|\s]+\d[\d.]*){2}")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A layer as a convolution without padding. A product has M x 1 positions and K channels."""

    name: str
    line: int
    is_gemm: bool = False
    batch: int
    positions: tuple[int, int]
    window: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    channels: int
    filters: int
    groups: int = 1
    sparsity: tuple[int, int] | None

    @property
    def input_shape(self) -> tuple[int, ...]:
        """NHWC. It holds the last window whole, even if that overhangs the file's input."""
        axes = zip(self.positions, self.stride, self.window, strict=True)
        return self.batch, *((n - 1) * step + taps for n, step, taps in axes), self.channels

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """OHWI."""
        return self.filters, *self.window, self.channels // self.groups

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.batch, *self.positions, self.filters

    @property
    def terms(self) -> int:
        """The products in each sum."""
        return math.prod(self.weight_shape[1:])


def read(path: Path) -> list[Row]:
    text = cells.read_text(path)
    with blaming(path):
        delimiter, start, heading = _find_header(text)
        rows = []
        for line, record in _records(text, delimiter):
            with blaming(f"line {line}"):
                if line < start:
                    continue
                if _is_layer(record, heading):
                    rows.append(_row(line, record, heading, delimiter))
                else:
                    heading = header.parse(record) or heading
        if not rows:
            raise ValueError("opal: there is no layer below the header")
    return rows


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if any(stripped := [cell.strip() for cell in record]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"opal: line {line}: {error}") from None


def _find_header(text: str) -> tuple[str, int, Header]:
    """The delimiter, the header's line and the header."""
    top = "\n".join(text.split("\n")[:_HEADER_WITHIN_ROWS])
    for delimiter in _DELIMITERS:
        for line, record in _records(top, delimiter):
            with blaming(f"line {line}"):
                if heading := header.parse(record):
                    return delimiter, line, heading
    raise ValueError(
        f'opal: a topology needs the header "Layer name, {", ".join(CONVOLUTION)}" or '
        f'"Layer name, {", ".join(GEMM)}" in its first {_HEADER_WITHIN_ROWS} lines'
    )


def _is_layer(record: list[str], heading: Header) -> bool:
    """False for a comment, a title or a header."""
    if re.match(r"#(?!\d)", record[0]):
        return False
    places = [heading.columns[field] for field in heading.sizes]
    sizes = [record[place] for place in places if place < len(record) and record[place]]
    for cell in record:
        if (not sizes or "\n" in cell) and _SIZES_IN_ONE_CELL.search(cell):
            raise ValueError(
                f"opal: the cell {cells.quoted(cell)} holds a whole row; close its quote, or "
                "separate the sizes as the header is separated"
            )
    return bool(sizes) and (any(cell.isdigit() for cell in sizes) or not header.parse(record))


def _row(line: int, record: list[str], heading: Header, delimiter: str) -> Row:
    found = {field: record[i] for field, i in heading.columns.items() if i < len(record)}
    name = cells.printable(found.get("Layer name", "")) or f"row {line}"
    found = {field: cell.partition("#")[0].strip() for field, cell in found.items()}

    def size(field: str, default: int | None = None) -> int:
        cell = found.get(field, "")
        if default and not cell:
            return default
        what = f"{field} of {cells.quoted(name)} (column {heading.columns[field] + 1})"
        return cells.size(cell, what, thousands=" '," if delimiter == "," else " '")

    sizes = [size(field) for field in heading.sizes]
    batch = size("Batch Size", default=1)
    unnamed = found.get("unnamed", "")
    sparsity = _sparsity(found.get("Sparsity", unnamed if _RATIO.fullmatch(unnamed) else ""))
    if heading.sizes == GEMM:
        m, n, k = sizes
        return Row(
            name=name,
            line=line,
            is_gemm=True,
            batch=batch,
            positions=(m, 1),
            channels=k,
            filters=n,
            sparsity=sparsity,
        )

    height, width, rows, columns, channels, filters, down = sizes
    across = size("Stride Width", default=down)
    if rows > height or columns > width:
        raise ValueError(
            f"opal: the {rows}x{columns} filter of {cells.quoted(name)} is larger than its "
            f"{height}x{width} input"
        )
    # SCALE-Sim runs a depthwise layer once for each channel, with all of the row's filters.
    groups = channels if "DP" in name else 1
    return Row(
        name=name,
        line=line,
        batch=batch,
        positions=(_positions(height, rows, down), _positions(width, columns, across)),
        window=(rows, columns),
        stride=(down, across),
        channels=channels,
        filters=filters * groups,
        groups=groups,
        sparsity=sparsity,
    )


def _positions(extent: int, taps: int, stride: int) -> int:
    """SCALE-Sim's rule, which rounds up where PyTorch rounds down."""
    return math.ceil((extent - taps + stride) / stride)


def _sparsity(cell: str) -> tuple[int, int] | None:
    if not cell:
        return None
    ratio = _RATIO.fullmatch(cell)
    kept, group = (int(ratio[1]), int(ratio[2])) if ratio else (0, 0)
    if not 1 <= kept <= group:
        raise ValueError(f"opal: Sparsity is {cells.quoted(cell)}, but must be N:M, 1 <= N <= M")
    return (kept, group) if kept < group else None
