"""`opal diff`."""

from pathlib import Path
from typing import Annotated

import typer

from torch_opal import _diff
from torch_opal._cli.status import CHECK_FAILED
from torch_opal._diff import text


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="A report or a baseline.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", help="Another.")],
    tolerance: Annotated[
        float,
        typer.Option(
            "--tolerance",
            metavar="PERCENT",
            help="How far the total may move, either way. At 0, no operator's cycles may change.",
        ),
    ] = 0,
    everything: Annotated[bool, typer.Option("--all", help="List every change.")] = False,
) -> None:
    """Compare two runs: rank the operators that changed, and name the causes."""
    _diff.require_tolerance(tolerance)
    difference = _diff.diff(old, new)
    print(text.render(difference, everything=everything))
    passed = difference.within(tolerance)
    if tolerance:
        print(f"\n{'Within' if passed else 'Outside'} the tolerance of {tolerance:g}%")
    if not passed:
        raise typer.Exit(CHECK_FAILED)
