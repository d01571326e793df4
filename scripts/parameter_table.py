"""Rewrites the tables between the markers in docs/hardware.md, from the parameters' declaration."""

from collections.abc import Iterable
from pathlib import Path

from torch_opal import _C
from torch_opal._hardware_file import spell

PAGE = Path(__file__).resolve().parents[1] / "docs" / "hardware.md"
BEGIN = "<!-- BEGIN parameters: written by scripts/parameter_table.py -->"
END = "<!-- END parameters -->"


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def code(value: object) -> str:
    return f"`{value if isinstance(value, str) else spell(value)}`"


def parameters() -> str:
    return table(
        ["Key", "Default", "Unit", "Allowed", "Meaning"],
        (
            [code(p["key"]), code(p["default"]), p["unit"], p["allowed"], p["meaning"]]
            for p in _C.parameters()
        ),
    )


def presets() -> str:
    default = _C.preset("default")
    rows = []
    for name in _C.preset_names():
        changes = [
            code(f"{key}={spell(value)}")
            for key, value in _C.preset(name).items()
            if value != default[key]
        ]
        if changes:
            rows.append([code(name), ", ".join(changes)])
    return table(["Preset", "Differences from `default`"], rows)


def updated(page: str) -> str:
    before, after = page[: page.index(BEGIN)], page[page.index(END) :]
    return f"{before}{BEGIN}\n\n{parameters()}\n\n{presets()}\n\n{after}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
