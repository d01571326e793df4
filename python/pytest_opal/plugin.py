"""The hooks and the fixture.

pytest loads this in every project of the environment, so it must not import torch or torch_opal.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_opal.fixture import Cycles

# A test's properties reach the main process from xdist's workers.
WRITTEN = "opal_baseline_written"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("opal").addoption(
        "--opal-update",
        action="store_true",
        help="write the baselines of the `cycles` fixture, instead of comparing with them",
    )


@pytest.fixture
def cycles(request: pytest.FixtureRequest) -> Cycles:
    """`with cycles():` compares a block's cycles on the Opal device with a stored baseline."""
    from pytest_opal.fixture import Cycles

    return Cycles(request.node)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if not terminalreporter.config.getoption("opal_update"):
        return
    written = {
        str(path)
        for reports in terminalreporter.stats.values()
        for report in reports
        for key, path in getattr(report, "user_properties", ())
        if key == WRITTEN
    }
    terminalreporter.section(f"opal: cycle baselines written: {len(written)}")
    for path in sorted(written):
        terminalreporter.line(path)
