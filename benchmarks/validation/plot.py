"""A panel for each reference: every row's error against its size."""

import io
from collections.abc import Sequence

from torch_opal._errors import import_extra
from validation.comparison import Comparison


def render_png(comparisons: Sequence[Comparison]) -> bytes:
    import_extra("matplotlib", extra="plots")
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(1 + 3 * len(comparisons), 3.6), layout="constrained")
    panels = figure.subplots(1, len(comparisons), sharey=True, squeeze=False)[0]
    for axes, comparison in zip(panels, comparisons, strict=True):
        rows = comparison.rows
        axes.axhline(0, color="0.3", linewidth=1)
        axes.scatter([row.reference for row in rows], [row.error for row in rows], s=18, zorder=3)
        axes.set(title=f"{comparison.title}, {len(rows)} rows", xscale="log")
        axes.set_xlabel("the reference's cycles")
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("Opal's error")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
