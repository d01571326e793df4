"""Makes attention that is written out cost what `scaled_dot_product_attention` does.

Without `driver.fuse_reductions` a softmax is three launches, but attention's is one.
"""

import torch
from torch.fx import Graph, Node

from torch_opal._compile.aliases import is_view

aten = torch.ops.aten

# Whether each gives zeros for a row that is all masked.
_SOFTMAXES = {aten._softmax.default: False, aten._safe_softmax.default: True}
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def fuse_attention_weights(graph: Graph) -> None:
    for softmax, safe in _SOFTMAXES.items():
        for node in graph.find_nodes(op="call_function", target=softmax):
            source, dim = node.args[:2]
            scores, weights = node.all_input_nodes[0].meta["val"], node.meta["val"]
            native = scores.device.type == "opal" and scores.dtype in _DTYPES and scores.dim() > 1
            if native and scores.dtype == weights.dtype and _feeds_a_batched_product(node):
                node.target = torch.ops.opal.attention_weights.default
                node.args, node.kwargs = (source, dim, safe), {}


def _feeds_a_batched_product(node: Node) -> bool:
    return any(
        user.target is aten.bmm.default or (is_view(user) and _feeds_a_batched_product(user))
        for user in node.users
    )
