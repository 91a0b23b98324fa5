"""PanGu-α: GPT-2's blocks, and above them one whose queries depend on the position alone."""

import math
from typing import Any

import torch
from torch import nn
from transformers import Cache, DynamicCache, GenerationMixin, PreTrainedModel, initialization
from transformers.activations import ACT2FN
from transformers.masking_utils import create_causal_mask
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import eager_attention_forward
from transformers.utils.generic import can_return_tuple, merge_with_config_defaults
from transformers.utils.output_capturing import capture_outputs

from accelrepro.worker.anatomy import cache_argument
from accelrepro.worker.pangu.config import PanguConfig

_CACHE = cache_argument()


def _residual_projection(inputs: int, outputs: int) -> Any:
    projection: Any = nn.Linear(inputs, outputs)
    projection.adds_to_residual = True  # `_init_weights` sees each layer without its name
    return projection


class PanguAttention(nn.Module):
    is_causal = True
    num_key_value_groups = 1

    def __init__(self, config: PanguConfig, layer_idx: int) -> None:
        super().__init__()
        self.config, self.layer_idx = config, layer_idx
        self.head_dim = config.hidden_size // config.num_attention_heads
        self.q_proj = nn.Linear(config.hidden_size, config.hidden_size)
        self.k_proj = nn.Linear(config.hidden_size, config.hidden_size)
        self.v_proj = nn.Linear(config.hidden_size, config.hidden_size)
        self.o_proj = _residual_projection(config.hidden_size, config.hidden_size)

    def forward(
        self,
        hidden_states: torch.Tensor,
        queries: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        query = self._heads(self.q_proj(hidden_states if queries is None else queries))
        key = self._heads(self.k_proj(hidden_states))
        value = self._heads(self.v_proj(hidden_states))
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, eager_attention_forward
        )
        attended, weights = attend(
            self,
            query,
            key,
            value,
            attention_mask,
            dropout=self.config.attention_dropout if self.training else 0.0,
            scaling=self.head_dim**-0.5,
            **kwargs,
        )
        return self.o_proj(attended.flatten(2)), weights

    def _heads(self, projected: torch.Tensor) -> torch.Tensor:
        # Under tensor parallelism this rank holds only some of the heads.
        batch, length, _ = projected.shape
        return projected.view(batch, length, -1, self.head_dim).transpose(1, 2)


class PanguMLP(nn.Module):
    def __init__(self, config: PanguConfig) -> None:
        super().__init__()
        assert config.intermediate_size is not None
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down_proj = _residual_projection(config.intermediate_size, config.hidden_size)
        self.act_fn = ACT2FN[config.hidden_act]

    def forward(self, hidden_states: torch.Tensor) -> Any:
        return self.down_proj(self.act_fn(self.up_proj(hidden_states)))


class PanguBlock(GradientCheckpointingLayer):
    """A pre-norm block. Given `queries`, it is the query layer."""

    def __init__(self, config: PanguConfig, layer_idx: int) -> None:
        super().__init__()
        self.config = config
        self.input_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.self_attn = PanguAttention(config, layer_idx)
        self.post_attention_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.mlp = PanguMLP(config)

    def forward(
        self, hidden_states: torch.Tensor, queries: torch.Tensor | None = None, **kwargs: Any
    ) -> torch.Tensor:
        attended, _ = self.self_attn(self.input_layernorm(hidden_states), queries=queries, **kwargs)
        hidden_states = hidden_states + self._drop(attended)
        return hidden_states + self._drop(self.mlp(self.post_attention_layernorm(hidden_states)))

    def _drop(self, states: torch.Tensor) -> torch.Tensor:
        return nn.functional.dropout(states, self.config.hidden_dropout, self.training)


class PanguPreTrainedModel(PreTrainedModel):
    config: PanguConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["PanguBlock"]  # noqa: RUF012
    _skip_keys_device_placement = ["cache", "past_key_values"]  # noqa: RUF012
    _can_record_outputs = {"hidden_states": PanguBlock, "attentions": PanguAttention}  # noqa: RUF012
    _supports_sdpa = _supports_flash_attn = _supports_attention_backend = True
    _can_compile_fullgraph = True

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if getattr(module, "adds_to_residual", False):
            # Each block adds to the residual twice; this keeps the sum's scale at any depth.
            std = self.config.initializer_range / math.sqrt(2 * self.config.num_hidden_layers)
            initialization.normal_(module.weight, std=std)
            initialization.zeros_(module.bias)
        else:
            super()._init_weights(module)


class PanguModel(PanguPreTrainedModel):
    def __init__(self, config: PanguConfig) -> None:
        super().__init__(config)
        last = config.num_hidden_layers - 1
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.layers = nn.ModuleList(PanguBlock(config, index) for index in range(last))
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.embed_queries = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.query_layer = PanguBlock(config, last)
        self.gradient_checkpointing = False
        self.post_init()

    @merge_with_config_defaults
    @capture_outputs
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: torch.Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Give exactly one of `input_ids` and `inputs_embeds`.")
        embedded = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        batch, length, _ = embedded.shape
        cache = kwargs.pop("past_key_values", cache)
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)
        if position_ids is None:
            seen = 0 if cache is None else cache.get_seq_length()
            position_ids = torch.arange(length, device=embedded.device) + seen
        position_ids = position_ids.expand(batch, -1)  # the query layer needs queries for each row

        mask = create_causal_mask(self.config, embedded, attention_mask, cache, position_ids)
        # FlashAttention has no mask, and finds packed rows' ends by their positions.
        shared = {"attention_mask": mask, "position_ids": position_ids, "cache": cache, **kwargs}
        hidden_states = embedded + self.embed_positions(position_ids)
        hidden_states = nn.functional.dropout(
            hidden_states, self.config.hidden_dropout, self.training
        )
        for layer in self.layers:
            hidden_states = layer(hidden_states, **shared)
        hidden_states = self.norm(hidden_states)
        hidden_states = self.query_layer(hidden_states, self.embed_queries(position_ids), **shared)
        return BaseModelOutputWithPast(last_hidden_state=hidden_states, **{_CACHE: cache})


class PanguForCausalLM(PanguPreTrainedModel, GenerationMixin):
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}  # noqa: RUF012

    def __init__(self, config: PanguConfig) -> None:
        super().__init__(config)
        self.model = PanguModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=kwargs.pop("past_key_values", cache),
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            **kwargs,
        )
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(outputs.last_hidden_state[:, kept])
        loss = None
        if labels is not None:
            loss = self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return CausalLMOutputWithPast(
            loss=loss,
            logits=logits,
            hidden_states=outputs.hidden_states,
            attentions=outputs.attentions,
            **{_CACHE: getattr(outputs, _CACHE)},
        )
