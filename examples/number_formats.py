"""Plots the error of a pretrained ResNet-18's outputs across number formats.

Usage: python examples/number_formats.py [IMAGE]. It needs the extras `models` and `plots`, and
scikit-image for its sample photographs.
"""

import copy
import sys

import timm
import torch
from matplotlib.figure import Figure
from PIL import Image
from skimage import data

import torch_opal as opal

MODEL = "resnet18.a1_in1k"
# Each is a tensor's format, and the accumulator's.
FORMATS = (
    ("q16.16", "float32"),
    ("tf32", "float32"),
    ("float16", "float32"),
    ("bfloat16", "float32"),
    ("q8.8", "float32"),
    ("fp8_e4m3", "float32"),
    ("fp8_e5m2", "float32"),
    ("float16", "float16"),
)


def run(model: torch.nn.Module, x: torch.Tensor, name: str, accumulator: str) -> torch.Tensor:
    """Weights, batch-norm statistics, the image and every activation are in the format."""
    model = copy.deepcopy(model)
    with torch.no_grad(), opal.scalar_type(name, accumulator=accumulator):
        return model.to("opal")(x.to("opal")).cpu()


def plot(errors: dict[str, float]) -> Figure:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    names = sorted(errors, key=errors.__getitem__, reverse=True)
    bars = axes.barh(names, [errors[name] for name in names], log=True)
    axes.bar_label(bars, fmt="%.2g", padding=3)
    axes.margins(x=0.12)
    axes.set_xlabel("Relative L2 error of the logits, against float32 on the CPU")
    axes.set_title(f"Pretrained ResNet-18 ({MODEL}), without rescaling")
    return figure


def main(image_path: str = "number_formats.png") -> None:
    model = timm.create_model(MODEL, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = transform(Image.fromarray(data.coffee())).unsqueeze(0)
    with torch.no_grad():
        expected = model(x)

    errors = {}
    for name, accumulator in FORMATS:
        logits = run(model, x, name, accumulator)
        label = name if accumulator == "float32" else f"{name}, summed in {accumulator}"
        errors[label] = float((logits - expected).norm() / expected.norm())
        verdict = "same" if logits.argmax() == expected.argmax() else "another"
        print(f"{label:28} error {errors[label]:8.2g}  {verdict} class", flush=True)
    plot(errors).savefig(image_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:2])
