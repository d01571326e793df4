"""The Pareto plot: each point's energy against its cycles."""

import io
from collections.abc import Sequence

from torch_opal._errors import import_extra
from torch_opal._sweep.results import Row, describe, fronts

_MOST_LABELS = 12
_PJ_PER_UJ = 1e6


def render_png(title: str, rows: Sequence[Row], keys: Sequence[str]) -> bytes:
    import_extra("matplotlib", extra="plots")
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    # Cycles of different clocks do not compare.
    cost, label = ("time_ms", "time (ms)") if "clock_mhz" in keys else ("total_cycles", "cycles")

    def coordinates(rows: Sequence[Row]) -> tuple[list[float], list[float]]:
        return [row[cost] for row in rows], [row["energy_pj"] / _PJ_PER_UJ for row in rows]

    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    axes.scatter(*coordinates([row for row in rows if row["status"] == "ok"]), color="0.7", s=20)
    best = []
    for front in fronts(rows):
        axes.step(*coordinates(front), where="post", color="0.3", linewidth=1)
        best += front
    for index, row in enumerate(best):
        name = describe(row, keys).replace("$", r"\$") if index < _MOST_LABELS else None
        axes.scatter(*coordinates([row]), s=55, zorder=3, label=name, marker="osD"[index % 3])

    axes.set(xlabel=label, ylabel="energy (µJ)")
    axes.set_title(title, parse_math=False)
    if cost == "total_cycles":
        axes.xaxis.set_major_formatter(EngFormatter())
    axes.grid(alpha=0.25)
    shown = f", first {_MOST_LABELS} of {len(best)}" if len(best) > _MOST_LABELS else ""
    figure.legend(loc="outside lower center", title=f"Pareto front{shown}", frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
