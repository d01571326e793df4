"""When each engine was at work."""

from collections.abc import Mapping, Sequence
from sys import intern
from typing import Any, NamedTuple


class Span(NamedTuple):
    """One command or host copy. `op` is an index in `Report.ops`; cycles count from its start."""

    op: int
    core: int
    engine: str
    work: str
    start: int
    end: int


def spans_of(records: Sequence[Mapping[str, Any]]) -> list[Span]:
    """Takes the spans out of the driver's records, so that they are never held twice."""
    spans: list[Span] = []
    elapsed = 0
    for index, record in enumerate(records):
        shift = elapsed - record["start"]
        spans.extend(
            Span(index, core, intern(engine), intern(work), start + shift, end + shift)
            for core, engine, work, start, end in record["spans"]
        )
        record["spans"].clear()
        elapsed += record["counters"]["cycles"]
    return spans
