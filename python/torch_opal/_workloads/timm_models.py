"""`timm:NAME`. A name with a tag, such as `resnet18.a1_in1k`, asks for pretrained weights."""

from functools import partial

import torch

from torch_opal._errors import import_extra
from torch_opal._workloads.workload import (
    RANDOM_WEIGHTS,
    Workload,
    download_or_random,
    require_known,
)


def load(name: str) -> Workload:
    timm = import_extra("timm", extra="models")
    architecture, tagged, _ = name.partition(".")
    require_known("timm model", architecture, timm.list_models())
    create = partial(timm.create_model, name)
    if tagged:
        require_known("timm model", name, timm.list_pretrained(f"{architecture}.*"))
        model, weights = download_or_random(partial(create, pretrained=True), create)
    else:
        model, weights = create(), RANDOM_WEIGHTS
    size = timm.data.resolve_model_data_config(model)["input_size"]
    return Workload(model.eval(), weights, (torch.randn(1, *size),))
