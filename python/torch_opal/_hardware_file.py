"""The TOML form of a hardware description."""

import itertools
import json
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from torch_opal import _C

FORMAT_VERSION = 1
LIMIT_MIB = 1


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested tables into dotted keys."""
    flat: dict[str, Any] = {}
    for name, entry in table.items():
        key = f"{prefix}{name}"
        nested = isinstance(entry, Mapping)
        for leaf, value in (flatten(entry, f"{key}.") if nested else {key: entry}).items():
            if leaf in flat:
                raise ValueError(f'opal: "{leaf}" is set twice')
            flat[leaf] = value
    return flat


def parse(text: str) -> dict[str, Any]:
    """The values that a file sets, over those of its base preset."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"opal: not valid TOML: {error}") from None
    version = table.pop("format_version", FORMAT_VERSION)
    if type(version) is not int or version != FORMAT_VERSION:
        raise ValueError(
            f"opal: format_version is {version!r}, but this Opal reads version {FORMAT_VERSION}"
        )
    base = table.pop("base", "default")
    return {**_C.preset(str(base).lower()), **flatten(table)}


def spell(value: object) -> str:
    """A value as TOML writes it, which for these scalars is as JSON does."""
    return json.dumps(value)


def render(values: Mapping[str, Any]) -> str:
    """A file that sets every value, so that it means the same if a default changes."""
    return "\n".join(_lines(values)) + "\n"


def _lines(values: Mapping[str, Any]) -> Iterator[str]:
    def table_of(parameter: Mapping[str, Any]) -> str:
        return str(parameter["key"]).rpartition(".")[0]

    parameters = _C.parameters()
    # Keys outside any table have to come first.
    tables = list(dict.fromkeys(["", *map(table_of, parameters)]))
    parameters.sort(key=lambda parameter: tables.index(table_of(parameter)))

    yield f"format_version = {FORMAT_VERSION}"
    for table, members in itertools.groupby(parameters, table_of):
        if table:
            yield f"\n[{table}]"
        for parameter in members:
            key = parameter["key"]
            setting = f"{key.rpartition('.')[2]} = {spell(values[key])}"
            yield f"{setting:<28}  # {parameter['meaning']}"
