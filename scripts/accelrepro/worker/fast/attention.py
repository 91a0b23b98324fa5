"""Attention under a mask, in the way that suits the device."""

import torch
from torch.nn import functional

from accelrepro.worker.fast.dropout import dropped_out

MASK_ALIGNED = 16  # attention kernels on cards want their masks so
_MOST_KEYS = 1024  # up to here, spelt-out scores take about as much memory as the feed-forward does

Tensor = torch.Tensor


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, seen: Tensor, dropout: float, scale: float
) -> Tensor:
    """All are batch × heads × tokens × size, but `seen`: batch × 1 × queries × keys."""
    group, on_cpu = query.shape[1] // key.shape[1], query.device.type == "cpu"
    # A CPU's fused kernel has no dropout, and is no faster in bf16 than in fp32.
    if on_cpu and (dropout or value.dtype == torch.bfloat16) and key.shape[2] <= _MOST_KEYS:
        return _spelt_out(query, key, value, seen, dropout, scale)
    if group > 1 and not on_cpu:  # a card's masked kernel takes no groups
        key, value = (each.repeat_interleave(group, 1) for each in (key, value))
    return functional.scaled_dot_product_attention(
        query, key, value, seen, dropout, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )


def _spelt_out(
    query: Tensor, key: Tensor, value: Tensor, seen: Tensor, dropout: float, scale: float
) -> Tensor:
    """As transformers' `eager` kernel has it."""
    batch, kept_heads, keys, size = key.shape
    # The heads that share keys pass for one head's several queries, so none are copied.
    scores = (query * scale).reshape(batch, kept_heads, -1, size) @ key.mT
    shut = torch.where(seen, 0.0, -torch.inf).to(scores.dtype)
    weights = scores.view(batch, -1, query.shape[2], keys).add_(shut).softmax(-1)
    return (dropped_out(weights, dropout).view_as(scores) @ value).view(*query.shape[:3], -1)
