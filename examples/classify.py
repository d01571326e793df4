"""Classifies a photograph with a pretrained ResNet-18 on the device, and prints the cycles."""

import timm
import torch
from PIL import Image
from skimage import data

import torch_opal as opal

MODEL = "resnet18.a1_in1k"
CREDIT = "a cup of coffee, by Rachel Michetti (CC0), from scikit-image's sample data"


def load_model() -> tuple[torch.nn.Module, str]:
    try:
        return timm.create_model(MODEL, pretrained=True), "pretrained weights"
    except (OSError, RuntimeError):
        torch.manual_seed(0)
        return timm.create_model(MODEL), (
            "seeded random weights: the pretrained ones could not be downloaded (offline?).\n"
            "The label means nothing, but the cycles are the same"
        )


def main() -> None:
    model, weights = load_model()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = transform(Image.fromarray(data.coffee())).unsqueeze(0)

    opal.configure(opal.Hardware.load("default"), fallback="error")
    model, image = model.eval().to("opal"), image.to("opal")
    with torch.no_grad(), opal.profile() as prof:
        logits = model(image)

    probability, index = logits.cpu()[0].softmax(0).max(0)
    label = timm.data.ImageNetInfo().index_to_description(int(index))
    print(prof.report)
    print(f"\nModel: timm:{MODEL}, with {weights}")
    print(f"Photograph: {CREDIT}")
    print(f"Label: {label} ({probability:.0%})")


if __name__ == "__main__":
    main()
