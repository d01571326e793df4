"""A topology's header, which tells what kind of layers follow and where their sizes stand."""

import re
from dataclasses import dataclass

# Both are in SCALE-Sim's order, which starts at the second column.
GEMM = ("M", "N", "K")
CONVOLUTION = (
    "IFMAP Height",
    "IFMAP Width",
    "Filter Height",
    "Filter Width",
    "Channels",
    "Num Filter",
    "Strides",
)
_SPELLINGS = {
    "Layer name": "layer(name)?|name",
    "M": "m",
    "N": "n",
    "K": "k",
    "IFMAP Height": "(ifmap|input)h(eight)?",
    "IFMAP Width": "(ifmap|input)w(idth)?",
    "Filter Height": "(filter|kernel)h(eight)?",
    "Filter Width": "(filter|kernel)w(idth)?",
    "Channels": "(num|in|input)?channels?",
    "Num Filter": "(num)?filters?",
    "Strides": "strides?(h|height)?",
    "Stride Width": "strides?w(idth)?",
    "Batch Size": "batch(size)?",
    "Sparsity": "sparsity(ratio)?(nm)?|nm",
}
_OPTIONAL = ("Layer name", "Stride Width", "Batch Size", "Sparsity")


@dataclass(frozen=True)
class Header:
    """`sizes` is `GEMM` or `CONVOLUTION`, and `columns` gives each field's index in a row."""

    sizes: tuple[str, ...]
    columns: dict[str, int]


def parse(cells: list[str]) -> Header | None:
    """None if the row is not a header."""
    if len(cells) < len(GEMM):
        return None
    fields = [_field(cell) for cell in cells]
    if len(set(CONVOLUTION) & set(fields)) >= 3:
        sizes: tuple[str, ...] = CONVOLUTION
    elif len(set(GEMM) & set(fields)) >= 2:
        sizes = GEMM
    else:
        return None

    columns = {field: fields.index(field) for field in (*sizes, *_OPTIONAL) if field in fields}
    usual = {field: place for place, field in enumerate(sizes, 1)}
    for field, place in usual.items():
        if fields[place : place + 1] == [field]:
            columns[field] = place
        elif fields.count(field) > 1:
            raise ValueError(f'opal: the header has "{field}" more than once')
    # SCALE-Sim goes by position alone, so its files have misspelt and repeated headings.
    for field, place in usual.items():
        if field not in columns:
            if not any(cells[place : place + 1]) or place in columns.values():
                raise ValueError(f'opal: the header has no column "{field}"')
            columns[field] = place

    before = min(columns[field] for field in sizes) - 1
    after = max(columns[field] for field in sizes) + 1
    if before >= 0 and before not in columns.values():
        columns.setdefault("Layer name", before)
    if not any(cells[after : after + 1]):
        columns["unnamed"] = after
    return Header(sizes, columns)


def _field(heading: str) -> str | None:
    letters = re.sub(r"\([^()]*\)|[^a-z0-9]", "", heading.lower())
    return next((f for f, spelling in _SPELLINGS.items() if re.fullmatch(spelling, letters)), None)
