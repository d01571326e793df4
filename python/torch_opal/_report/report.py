"""`Report`: the records of one profile, and the hardware that they were taken on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from torch_opal import _files
from torch_opal._errors import blaming, import_extra
from torch_opal._hardware import Hardware
from torch_opal._report import json_format, rows, table
from torch_opal._report.record import OpRecord
from torch_opal._version import __version__

if TYPE_CHECKING:
    import pandas

_WRITERS: dict[str, Callable[[Report], str]] = {".json": json_format.render}


def _current_versions() -> dict[str, str]:
    return {"opal": __version__, "torch": str(torch.__version__)}


@dataclass(frozen=True, repr=False)
class Report:
    """Operators in program order. Reports are equal when their hardware and records are."""

    hardware: Hardware
    ops: list[OpRecord] = field(hash=False)
    versions: dict[str, str] = field(default_factory=_current_versions, compare=False)

    @property
    def total_cycles(self) -> int:
        return sum(op.cycles for op in self.ops)

    @property
    def fallbacks(self) -> list[OpRecord]:
        """The records that ran on the CPU."""
        return [op for op in self.ops if op.kind == "fallback"]

    @property
    def conversions(self) -> list[OpRecord]:
        """The records that changed a layout."""
        return [op for op in self.ops if op.kind == "conversion"]

    def save(self, path: _files.StrPath) -> None:
        """Writes the form that the suffix names. A failure leaves an existing file as it was."""
        _files.write_text(Path(path), _writer_for(Path(path))(self))

    @classmethod
    def load(cls, path: _files.StrPath) -> Report:
        """Reads a report that was saved as JSON. Any other file raises `ValueError`."""
        text = _files.read_text(Path(path), limit_mib=json_format.LIMIT_MIB)
        with blaming(path):
            stored = json_format.parse(text)
            return cls(Hardware(stored.hardware), stored.ops, stored.versions)

    def to_dataframe(self) -> pandas.DataFrame:
        """A pandas DataFrame with a row for each record, and a column for each counter."""
        frame = import_extra("pandas", extra="pandas").DataFrame
        return frame(map(rows.flatten, self.ops)) if self.ops else frame(columns=rows.COLUMNS)

    def __str__(self) -> str:
        return table.render(self)

    def __repr__(self) -> str:
        return f"<Report of {len(self.ops):,} operators, {self.total_cycles:,} cycles>"


def require_savable(path: Path) -> None:
    """Raises before a run what `Report.save` would raise after it."""
    _writer_for(path)
    _files.require_writable(path)


def _writer_for(path: Path) -> Callable[[Report], str]:
    name = path.name.lower()
    # A trace is another format than a report, although its name ends in .json too.
    suffix = ".trace.json" if name.endswith(".trace.json") else path.suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(
            f'opal: cannot save a report as {path}: the suffix is "{suffix}", and must be '
            + " or ".join(_WRITERS)
        )
    return _WRITERS[suffix]
