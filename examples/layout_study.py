"""Compares ResNet-18 in four uniform layouts and under a searched plan, and plots the counters.

Usage: python examples/layout_study.py [IMAGE]. It needs the extras `models` and `plots`.
"""

import sys
from collections import Counter

import torch
import torchvision
from matplotlib.figure import Figure

import torch_opal as opal

UNIFORM = ("plain", "NHWC", "NCHW16c", "NCHW32c")
PARTS = ("stem", "layer1", "layer2", "layer3", "layer4", "head")
MEASURES = {
    "Cycles (millions)": lambda op: op.cycles / 1e6,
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
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, len(MEASURES), sharey=True)
    for axes, (title, amount) in zip(panels, MEASURES.items(), strict=True):
        for name, report in reports.items():
            shares: Counter[str] = Counter()
            for op in report.ops:
                shares[part_of(op.module)] += amount(op)
            left = 0.0
            for index, part in enumerate(PARTS):
                bar = axes.barh(name, shares[part], left=left, color=f"C{index}")
                left += shares[part]
            axes.bar_label(bar, [f"{left:.2f}"], padding=3)
        axes.set_xlabel(title)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.15)
    panels[0].invert_yaxis()
    figure.legend(panels[0].containers[: len(PARTS)], PARTS, loc="outside right center")
    figure.suptitle("ResNet-18 at batch 1, by layout")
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
