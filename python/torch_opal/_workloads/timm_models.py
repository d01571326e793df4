"""`timm:NAME`. A name with a tag, such as `resnet18.a1_in1k`, asks for pretrained weights."""

from functools import partial

from torch_opal._errors import import_extra
from torch_opal._workloads import weights
from torch_opal._workloads.inputs import RandomInputs
from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import Workload, require_known


def load(name: str, options: Options) -> Workload:
    options.refuse("seq", because="timm models take images")
    timm = import_extra("timm", extra="models")
    architecture, tagged, _ = name.partition(".")
    require_known("timm model", architecture, timm.list_models())
    create = partial(timm.create_model, name)
    if tagged:
        require_known("timm model", name, timm.list_pretrained(f"{architecture}.*"))
    pretrained = partial(create, pretrained=True) if tagged else None
    model, source = weights.build(options, create, pretrained)
    size = timm.data.resolve_model_data_config(model)["input_size"]
    image = RandomInputs(options).reals(*size)
    return Workload(model.train(options.train), source, (image,)).cast(options.torch_dtype)
