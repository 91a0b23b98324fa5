"""`varlen_attention`: packed rows through torch's flash kernel, which takes their ends, no mask."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from accelrepro.api import usage
from accelrepro.core.protocol import Unsupported
from accelrepro.core.software import torch_release
from accelrepro.worker.anatomy import without_adapter

ATTENTION = "sdpa_varlen"
_NOT_IN_THE_KERNEL = {
    "dropout": "dropout in attention (set `dropout: 0`)",
    "softcap": "soft cap",
    "s_aux": "attention sinks",
    "position_bias": "position bias",
}


def attend_within_rows(model: Any) -> None:
    """Let the model take `cu_seq_lens_q` in place of a mask. Without it, it attends as before."""
    if torch_release() < (2, 11):
        raise Unsupported(f"`varlen_attention` needs torch 2.11, and this is {torch.__version__}.")
    if model.config.get_text_config()._attn_implementation == "sdpa":
        transformers.AttentionInterface.register(ATTENTION, partial(_attend, _kernel()))
        masks = transformers.AttentionMaskInterface
        masks.register(ATTENTION, masks()["sdpa"])
        without_adapter(model).set_attn_implementation(ATTENTION)
    if model.config.get_text_config()._attn_implementation != ATTENTION:
        raise Unsupported(f"{type(model).__name__} cannot use `varlen_attention`.")


def _kernel() -> Callable[..., Any]:
    from torch.nn.attention.varlen import varlen_attn  # an older torch lacks it

    # The kernel always lets heads share keys. Newer releases want that asked for.
    must_ask = "enable_gqa" in inspect.signature(varlen_attn).parameters
    return partial(varlen_attn, enable_gqa=True) if must_ask else varlen_attn


def _attend(
    kernel: Callable[..., Any],
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    cu_seq_lens_q: torch.Tensor | None = None,
    **options: Any,
) -> Any:
    if cu_seq_lens_q is None:
        plain = transformers.AttentionInterface()["sdpa"]
        return plain(module, query, key, value, attention_mask, **options)
    for option, meaning in _NOT_IN_THE_KERNEL.items():
        if isinstance(given := options.get(option), torch.Tensor) or given:
            raise Unsupported(f"The kernel of `varlen_attention` has no {meaning}.")
    if (size := query.shape[-1]) % 8 or size > 256 or size != value.shape[-1]:
        raise Unsupported("`varlen_attention` needs heads of one size: a multiple of 8, up to 256.")
    usage.mark("varlen_attention")
    # Under autocast, rotary positions leave queries and keys in fp32.
    query, key, value = (each[0].transpose(0, 1).to(value.dtype) for each in (query, key, value))
    longest, window = options["max_length_q"], options.get("sliding_window")
    output = kernel(
        *(query, key, value),
        *(cu_seq_lens_q, cu_seq_lens_q),
        *(longest, longest),
        scale=options.get("scaling"),
        window_size=(window - 1 if window else -1, 0),
    )
    return output[None], None
