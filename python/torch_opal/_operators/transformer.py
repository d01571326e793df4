"""The single operators that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become in
inference, built on the device's fused attention."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_KEY_PADDING_MASK = 1  # PyTorch's `mask_type` for a mask of shape [batch, keys].


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is key is value:
        projected = list(F.linear(query, qkv_weight, qkv_bias).chunk(3, -1))
    else:
        projected = list(map(F.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)))
    q, k, v = (t.unflatten(-1, (num_head, -1)).transpose(1, 2) for t in projected)
    hidden = None
    if mask is not None:
        hidden = mask.bool()[:, None, None] if mask_type == _KEY_PADDING_MASK else mask.bool()

    weights = None
    if need_weights:
        scores = q @ k.mT * (embed_dim // num_head) ** -0.5
        weights = (scores if hidden is None else scores.masked_fill(hidden, -torch.inf)).softmax(-1)
        heads = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        heads = F.scaled_dot_product_attention(q, k, v, None if hidden is None else ~hidden)
    return F.linear(heads.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


def _encoder_layer(
    x: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(t: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return _multi_head_attention(
            t, t, t, embed_dim, num_heads, *weights, mask, need_weights=False, mask_type=mask_type
        )[0]

    def feed_forward(t: Tensor) -> Tensor:
        t = F.linear(t, ffn_weight_1, ffn_bias_1)
        return F.linear(F.gelu(t) if use_gelu else F.relu(t), ffn_weight_2, ffn_bias_2)

    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(F.layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [embed_dim], weight, bias, eps)
    return x


def _may_nest(t: Tensor, mask: Tensor) -> bool:
    """The device holds no nested tensors, so `nn.TransformerEncoder` must keep its mask."""
    return False


KERNELS: dict[str, Callable[..., Any]] = {
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_nested_tensor_from_mask_left_aligned": _may_nest,
}
