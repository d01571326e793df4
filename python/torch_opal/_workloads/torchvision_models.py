"""`torchvision:NAME`. A tag, as in `resnet18.IMAGENET1K_V1`, asks for those pretrained weights."""

import inspect
from functools import partial
from typing import Any

import torch

from torch_opal._errors import import_extra
from torch_opal._workloads import weights
from torch_opal._workloads.inputs import RandomInputs
from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import Workload, require_known

_IMAGE_SIDE = 224
_VIDEO_FRAMES = 16


def load(name: str, options: Options) -> Workload:
    options.refuse("seq", because="torchvision models take images")
    models = import_extra("torchvision", extra="models").models
    architecture, tagged, tag = name.partition(".")
    require_known("torchvision model", architecture, models.list_models())
    builder = models.get_model_builder(architecture)
    variants = models.get_model_weights(architecture).__members__

    # Detection and segmentation models would download their backbone's weights unasked.
    has_backbone = "weights_backbone" in inspect.signature(builder).parameters
    untrained = partial(builder, weights_backbone=None) if has_backbone else builder
    if tagged:
        require_known(f"tag of {architecture}", tag, variants)
    pretrained = partial(builder, weights=tag) if tagged else None
    model, source = weights.build(options, untrained, pretrained)
    inputs = _inputs(builder, variants.get(tag or "DEFAULT"), RandomInputs(options))
    return Workload(model.train(options.train), source, inputs).cast(options.torch_dtype)


def _inputs(builder: Any, variant: Any, random: RandomInputs) -> tuple[torch.Tensor, ...]:
    """Random inputs of the size that the model was trained on."""
    crop = getattr(variant.transforms(), "crop_size", None) if variant else None
    sides = crop or [_IMAGE_SIDE]
    image = (sides[0], sides[-1])
    if ".video." in builder.__module__:
        return (random.reals(3, _VIDEO_FRAMES, *image),)
    count = 2 if ".optical_flow." in builder.__module__ else 1
    return tuple(random.reals(3, *image) for _ in range(count))
