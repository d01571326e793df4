"""Compares ResNet-18 in four uniform layouts and under a searched plan, and plots the counters.

Usage: python examples/layout_study.py [IMAGE]. It needs the extras `models` and `plots`.
"""

import sys

import torch
import torchvision
from matplotlib.figure import Figure

import torch_opal as opal

UNIFORM = ("plain", "NHWC", "NCHW16c", "NCHW32c")
PARTS = ("stem", "layer1", "layer2", "layer3", "layer4", "head")
MEASURES = {
    "Cycles (thousands)": lambda op: op.cycles / 1e3,
    "DRAM traffic (MB)": lambda op: (op.dram_read_bytes + op.dram_write_bytes) / 1e6,
    "DRAM rows opened (thousands)": lambda op: op.counters["dram_activates"] / 1e3,
}


def measure(model: torch.nn.Module, x: torch.Tensor) -> opal.Report:
    with torch.no_grad(), opal.profile() as prof:
        model(x)
    return prof.report


def part_of(module: str) -> str:
    if module.startswith("layer"):
        return module.partition(".")[0]
    return "head" if module in ("avgpool", "fc") else "stem"


def plot(reports: dict[str, opal.Report]) -> Figure:
    """The totals are close, so each bar is a difference from the plain layout."""
    figure = Figure(figsize=(9, 7), layout="constrained")
    panels = figure.subplots(len(MEASURES), sharex=True)
    others = [name for name in reports if name != "plain"]
    width = 0.8 / len(others)
    for axes, (title, amount) in zip(panels, MEASURES.items(), strict=True):
        for index, name in enumerate(others):
            change = dict.fromkeys(PARTS, 0.0)
            for sign, report in ((1, reports[name]), (-1, reports["plain"])):
                for op in report.ops:
                    change[part_of(op.module)] += sign * amount(op)
            heights = [*change.values(), sum(change.values())]
            places = [place - 0.4 + (index + 0.5) * width for place in range(len(heights))]
            axes.bar(places, heights, width, label=name)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_title(title, loc="left")
    panels[-1].set_xticks(range(len(PARTS) + 1), [*PARTS, "whole model"])
    figure.legend(panels[0].containers, others, loc="outside lower center", ncols=len(others))
    figure.suptitle("ResNet-18 at batch 1: change from the plain layout (lower is better)")
    return figure


def main(image: str = "layout_study.png") -> None:
    model = torchvision.models.resnet18().eval().to("opal")
    x = torch.randn(1, 3, 224, 224)
    reports = {layout: measure(model, opal.to_layout(x, layout)) for layout in UNIFORM}
    opal.apply_layouts(model, opal.search_layouts(model, (x,)))
    reports["searched"] = measure(model, x.to("opal"))

    print(f"{'':<10}", *MEASURES, sep="  ")
    for name, report in reports.items():
        cells = (f"{sum(map(f, report.ops)):>{len(title)}.3f}" for title, f in MEASURES.items())
        print(f"{name:<10}", *cells, sep="  ")
    plot(reports).savefig(image, dpi=110)
    print(f"Wrote {image}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
