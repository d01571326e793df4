"""`hf:NAME`: a transformers model, from the Hugging Face Hub or a folder."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torch_opal._errors import import_extra
from torch_opal._workloads import weights
from torch_opal._workloads.inputs import RandomInputs
from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import Workload

_TOKENS = 128
_IMAGE_SIDE = 224
# Given no attention mask, these and most encoder-decoders make one of floats and then read it,
# which a timing-only run cannot do.
_FLOAT_MASKS = ("biogpt", "opt")
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")


def load(name: str, options: Options) -> Workload:
    transformers = import_extra("transformers", extra="models")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(f'opal: cannot read the config.json of "hf:{name}": {error}') from None
    kind = _model_class(transformers, config)
    inputs = _inputs(kind, config, options)

    dtype = options.torch_dtype or torch.float32
    folder = Path(name)
    has_weights = not folder.is_dir() or any(any(folder.glob(files)) for files in _WEIGHT_FILES)
    model, source = weights.build(
        options,
        partial(kind._from_config, config, dtype=dtype),
        partial(kind.from_pretrained, name, config=config, dtype=dtype) if has_weights else None,
    )
    return Workload(model.train(options.train), source, (), inputs)


def _model_class(transformers: Any, config: Any) -> Any:
    """The class that the configuration names, or else the usual one for its family."""
    for architecture in config.architectures or []:
        if hasattr(transformers, architecture):
            return getattr(transformers, architecture)
    family = type(config)
    heads = [transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING]
    # Encoders such as BERT have a causal head too, which is not their usual one.
    if family not in transformers.MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder:
        heads.append(transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    for classes in (*heads, transformers.MODEL_MAPPING):
        if family in classes:
            found = classes[family]
            return found[0] if isinstance(found, tuple) else found
    raise ValueError(f'opal: config.json must list "architectures" for a {config.model_type} model')


def _inputs(kind: Any, config: Any, options: Options) -> dict[str, Any]:
    random, accepted = RandomInputs(options), inspect.signature(kind.forward).parameters
    names = [kind.main_input_name]
    if "return_loss" in accepted and hasattr(config, "vision_config"):  # Two towers, as in CLIP.
        names = ["input_ids", "pixel_values"]
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        names.append("decoder_input_ids")
    if not any(name.endswith("input_ids") for name in names):
        options.refuse("seq", because=f"{kind.__name__} takes no tokens")

    inputs: dict[str, Any] = {}
    for name in names:
        match name:
            case "input_ids" | "decoder_input_ids":
                text = config.get_text_config(decoder=name == "decoder_input_ids" or None)
                inputs[name] = random.tokens(_length(text, options), text.vocab_size)
            case "pixel_values":
                inputs[name] = random.reals(*_image_shape(config))
            case "input_features" if hasattr(config, "num_mel_bins"):
                inputs[name] = random.reals(config.num_mel_bins, 2 * config.max_source_positions)
            case _:
                raise ValueError(
                    f"opal: cannot make the {name} of {kind.__name__}; use FILE.py:FUNCTION"
                )
    if "input_ids" in inputs and (config.is_encoder_decoder or config.model_type in _FLOAT_MASKS):
        for name in names:
            if (mask := name.replace("input_ids", "attention_mask")) in accepted:
                inputs[mask] = torch.ones_like(inputs[name])
    if options.train and "use_cache" in accepted:
        inputs["use_cache"] = False
    return inputs


def _length(config: Any, options: Options) -> int:
    positions = getattr(config, "max_position_embeddings", None) or 0
    if positions <= 0 or getattr(config, "rope_parameters", None):  # No table of positions.
        return options.seq or _TOKENS
    if options.seq and options.seq > positions:
        raise ValueError(f"opal: --seq is {options.seq}, but the model has {positions} positions")
    return options.seq or min(_TOKENS, positions)


def _image_shape(config: Any) -> tuple[int, ...]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = getattr(vision, "image_size", None) or _IMAGE_SIDE
    sides = (size, size) if isinstance(size, int) else size
    frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
    return (*frames, getattr(vision, "num_channels", 3), *sides)
