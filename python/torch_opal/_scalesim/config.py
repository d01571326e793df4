"""Reads a `.cfg` file as changes to the `scalesim` preset."""

import configparser
import difflib
from pathlib import Path
from typing import Any

from torch_opal import _C
from torch_opal._errors import blaming
from torch_opal._scalesim import cells

_OPERAND_MEMORIES = ("IfmapSramSzkB", "FilterSramSzkB")
_MEMORIES = (*_OPERAND_MEMORIES, "OfmapSramSzkB")
_OTHERS = ("ArrayHeight", "ArrayWidth", "Dataflow", "InterfaceBandwidth", "Bandwidth")
_KEYS = {key.lower(): key for key in (*_MEMORIES, *_OTHERS, "SparsitySupport")}
# SCALE-Sim's first version left the unit out.
_KEYS |= {key.lower().removesuffix("kb"): key for key in _MEMORIES}


def load(path: Path) -> dict[str, Any]:
    text = cells.read_text(path)
    with blaming(path):
        return {**_C.preset("scalesim"), **_changes(_settings(text))}


def _settings(text: str) -> dict[str, str]:
    """The keys that matter, from whichever section has them."""
    parser = configparser.ConfigParser(
        interpolation=None, inline_comment_prefixes=("#", ";"), default_section=""
    )
    try:
        # An indented key would continue the value above it.
        parser.read_file((line.strip() for line in text.split("\n")), "the file")
    except configparser.Error as error:
        raise ValueError(f"opal: not a SCALE-Sim config: {' '.join(str(error).split())}") from None

    settings: dict[str, str] = {}
    entries = [entry for section in parser.sections() for entry in parser.items(section)]
    for name, value in entries:
        if key := _KEYS.get(name):
            if key in settings:
                raise ValueError(f"opal: {key} is set twice")
            settings[key] = value.strip("\"' ")
    # SCALE-Sim has many more keys, so only a near miss of an absent one counts as a mistake.
    absent = [name for name, key in _KEYS.items() if key not in settings]
    for name, _ in entries:
        if name not in _KEYS and (near := difflib.get_close_matches(name, absent, cutoff=0.85)):
            raise ValueError(
                f"opal: there is no key {cells.quoted(name)}; the nearest is {_KEYS[near[0]]}"
            )
    return settings


def _changes(settings: dict[str, str]) -> dict[str, Any]:
    def required(key: str) -> str:
        if key not in settings:
            raise ValueError(f"opal: {key} is missing")
        return settings[key]

    def size(key: str) -> int:
        return cells.size(required(key), key)

    def choice(key: str, default: str, *others: str) -> str:
        value = settings.get(key, default)
        if value.lower() not in (allowed := (default, *others)):
            raise ValueError(
                f"opal: {key} is {cells.quoted(value)}, but must be one of {', '.join(allowed)}"
            )
        return value.lower()

    truths = configparser.ConfigParser.BOOLEAN_STATES
    sparse = choice("SparsitySupport", "false", *(word for word in truths if word != "false"))
    changes = {
        "array.rows": size("ArrayHeight"),
        "array.cols": size("ArrayWidth"),
        "array.dataflow": choice("Dataflow", "ws", "os", "is"),
        "array.sparse": truths[sparse],
    }
    if any(key in settings for key in _OPERAND_MEMORIES):
        changes["scratchpad.kib"] = sum(map(size, _OPERAND_MEMORIES))
    if "OfmapSramSzkB" in settings:
        changes["accumulator.kib"] = size("OfmapSramSzkB")
    if choice("InterfaceBandwidth", "calc", "user") == "user":
        changes["dma.bytes_per_cycle"] = size("Bandwidth")
    return changes
