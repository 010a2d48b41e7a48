"""`scaled_dot_product_attention` on our kernel."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from .lowering import erase_unused, extern, laid_out_as, replace, reshaped
from .nodes import Size, arguments, aten, first, function, hint, same, same_shape, value

_OPERATORS = (
    aten._scaled_dot_product_cudnn_attention,
    aten._scaled_dot_product_efficient_attention,
    aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu,
)


def is_attention(node: Node) -> bool:
    return function(node) in _OPERATORS


def rewrite_attention(node: Node) -> None:
    """Replaces it if we can, and are faster."""
    named = arguments(node)
    inputs = [named["query"], named["key"], named["value"]]
    q, k, v = map(value, inputs)
    causal, scale = named["is_causal"], named["scale"]
    # A backward pass would use the other results.
    used = [user for user in node.users if user.users]
    if (
        [(user.target, user.args[1:]) for user in used] != [(operator.getitem, (0,))]
        or any(named.get(mask) is not None for mask in ("attn_bias", "attn_mask"))
        or named["dropout_p"] != 0
        or not isinstance(scale, float | None)
        or q.dtype not in (torch.bfloat16, torch.float16)
        or not same_shape(k.shape, v.shape)
        or not same(q.shape[0], k.shape[0])
        or not any(same(q.shape[-1], size) for size in (64, 128))
        # PyTorch's kernels differ in which corner they put the mask.
        or (causal and not same(q.shape[2], k.shape[2]))
    ):
        return
    unrepeated = [_unrepeated(each) for each in inputs[1:]]
    if same_shape(*(value(each).shape for each in unrepeated)):
        inputs[1:] = unrepeated
    batch, heads, queries, size = q.shape
    key_heads = value(inputs[1]).shape[1]
    # With one query a head, the heads that share keys can be the queries of one tile.
    is_folded = same(queries, 1) and not causal and isinstance(heads, int)
    shape = (batch, key_heads, heads // key_heads, size) if is_folded else q.shape
    if not _is_faster(shape, k.shape[2], causal):
        return
    examples = list(map(value, inputs))

    def lower(tensors: list[Any]) -> list[Any]:
        query, *rest = map(laid_out_as, tensors, examples)
        return [
            extern(
                torch.ops.kernkit.attention.default, reshaped(query, shape), *rest, causal, scale
            )
        ]

    replace(used, lower, inputs, node)
    erase_unused(list(node.users))
    if not node._erased:
        node.graph.erase_node(node)


def _is_faster(shape: Sequence[Size], keys: Size, causal: bool) -> bool:
    """Whether we beat PyTorch, at the sizes of the call that is being compiled."""
    batch, heads, queries, size = map(hint, shape)
    if min(batch, heads, queries, hint(keys)) < 1:
        return False
    if queries < 64 and not same(shape[2], keys):
        # PyTorch shares a long row of keys among multiprocessors, and a symbolic one may grow long.
        return isinstance(keys, int) and keys <= 256
    tiles = batch * heads * -(-queries // 128)
    return hint(keys) <= 1024 or (tiles >= 64 and (causal or size == 128))


def _unrepeated(node: Node) -> Node:
    """Keys or values before each head was repeated for the queries that share it."""
    steps = [node]
    for expected in (aten.reshape, aten.clone, aten.expand, aten.unsqueeze):
        if function(steps[-1]) is not expected:
            return node
        steps.append(first(steps[-1]))
    whole, repeated, own = (value(steps[index]).shape for index in (0, 2, 4))
    if len(own) != 4 or len(repeated) != 5 or steps[3].args[1] != 2:
        return node
    is_same = same_shape([*repeated[:2], *repeated[3:]], own)
    return steps[4] if is_same and same_shape([whole[0], *whole[2:]], [own[0], *own[2:]]) else node
