"""`fused_layers` in inference: a Llama's or a GPT-2's pass in as few operations as possible.

The projections that share an input are one matrix multiplication, and no module is called.
"""

from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional

from accelrepro.api import usage
from accelrepro.core.protocol import Unsupported
from accelrepro.worker.anatomy import head_size, stack_of
from accelrepro.worker.fast.layers import is_rms_norm, is_swiglu, replace_forward
from accelrepro.worker.fast.prefix_tree import attention_in_bands, check_window
from accelrepro.worker.fast.quantized import Int8Linear, PackedLinear, joined_quantized
from accelrepro.worker.torchao_weights import format_of

_BLOCK = {"input_layernorm", "self_attn", "post_attention_layernorm", "mlp"}
_PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj"}
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")
_FEW_ROWS = 16
_ROWS_IN_A_BLOCK = 1024  # on a CPU, larger results cost fresh pages and multiply no faster
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

Tensor = torch.Tensor
Rotation = tuple[Tensor, Tensor] | None


class Linear(NamedTuple):
    weight: Tensor  # outputs × inputs
    bias: Tensor | None
    parts: Tensor | None  # the weight again, as a batch of matrices, where that is faster

    def __call__(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        is_one_row, on_cpu = len(inputs) == 1, inputs.device.type == "cpu"
        # Short of AVX-512, torch's own kernel for one 16-bit row beats a compiled one.
        is_best_alone = on_cpu and not _HAS_AVX512 and inputs.dtype != torch.float32
        if is_one_row and torch.compiler.is_compiling() and not is_best_alone:
            # As a sum, it fuses with its neighbours; a matmul would be a library call.
            output = (inputs.float() * self.weight.float()).sum(-1)[None].to(inputs.dtype)
        elif len(inputs) <= _FEW_ROWS and self.parts is not None:
            parts = torch.bmm(inputs.expand(len(self.parts), -1, -1), self.parts)
            output = parts.transpose(0, 1).flatten(1)
        elif residual is not None and not on_cpu:
            output, residual = residual.addmm_(inputs, self.weight.T), None
        else:
            output = functional.linear(inputs, self.weight)
        for addend in (self.bias, residual):
            output = output if addend is None else output.add_(addend)
        return output


AnyLinear = Linear | Int8Linear | PackedLinear


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor | None  # None: it is an RMS norm
    epsilon: float

    def __call__(self, inputs: Tensor) -> Tensor:
        shape = self.weight.shape
        if self.bias is None:
            return torch.rms_norm(inputs, shape, self.weight, self.epsilon)
        return torch.layer_norm(inputs, shape, self.weight, self.bias, self.epsilon)


class Layer(NamedTuple):
    attention_norm: Norm
    projections: AnyLinear  # queries, keys and values
    head_norms: tuple[Norm, Norm] | None
    output: AnyLinear
    feed_norm: Norm
    up: AnyLinear  # the gate first, if there is one
    down: AnyLinear


class FusedTransformer:
    """It takes over the model's weights, and its head."""

    def __init__(self, model: Any) -> None:
        if obstacle := obstacle_in(model):
            raise Unsupported(f"`fused_layers` cannot decode this model: {obstacle}.")
        config, self._body, self._head = model.config, model.base_model, model.lm_head
        self._is_gpt2 = config.model_type == "gpt2"
        self._window = getattr(config, "sliding_window", None)
        self._heads = config.num_attention_heads
        self._kv_heads = getattr(config, "num_key_value_heads", self._heads)
        self._size = head_size(config)
        self._layers = list(map(_gpt2_layer if self._is_gpt2 else _llama_layer, stack_of(model)))
        self._norm = _norm(self._body.ln_f if self._is_gpt2 else self._body.norm)
        replace_forward(self._head, _joined(self._head))

    def new_cache(self, batch_size: int, length: int) -> list[Tensor]:
        """Return each layer's keys, with its values as further heads."""
        if (window := self._window) and window < length:
            raise Unsupported(f"`fused_layers` cannot decode past the model's window, {window}.")
        shape = (batch_size, 2 * self._kv_heads, length, self._size)
        return [self._norm.weight.new_zeros(shape) for _ in self._layers]

    def last_logits(
        self,
        tokens: Tensor,
        positions: Tensor,
        slots: Tensor,
        seen: Tensor,
        cache: list[Tensor],
        count: int = 1,
    ) -> Tensor:
        """Return a line for each row's last `count` tokens.

        `seen` is batch × tokens × the cache's first slots.
        """
        hidden, rotation, mask = self._before_layers(tokens, positions, seen, count)
        is_step = count == tokens.shape[1]
        for layer, kept in zip(self._layers, cache, strict=True):
            hidden = self._cached_layer(layer, kept, hidden, rotation, mask, slots, is_step)
        return self._after_layers(hidden.unflatten(0, tokens.shape)[:, -count:].flatten(0, 1))

    def stages(self) -> list[tuple[Any, str]]:
        """Name the methods that do the work of `last_logits`. One serves all the layers."""
        return [(self, name) for name in ("_before_layers", "_cached_layer", "_after_layers")]

    def tree_logits(self, tree: dict[str, Any], places: Tensor) -> Tensor:
        """Take a prefix tree's inputs, and return the logits at those places of its line."""
        counts = [self._heads, *[self._kv_heads] * 2]
        check_window(self._window, tree["attention_mask"])
        hidden, rotation = self._embedded(tree["input_ids"], tree["position_ids"])
        for layer in self._layers:
            heads = self._projected(layer, hidden, rotation, 1)[0].transpose(0, 1)
            query, key, value = heads.split(counts, dim=1)
            attended = attention_in_bands(tree["tree_bands"], query, key, value)
            if layer is self._layers[-1]:  # nothing attends to its output
                hidden, attended = hidden[places], attended[places]
            blocks = -(-len(hidden) // _ROWS_IN_A_BLOCK) if hidden.device.type == "cpu" else 1
            parts = (each.tensor_split(blocks) for each in (hidden, attended.flatten(1)))
            for rows, of_rows in zip(*parts, strict=True):
                rows.copy_(self._feed_forward(layer, rows, of_rows))
        return self._after_layers(hidden)

    def _before_layers(
        self, tokens: Tensor, positions: Tensor, seen: Tensor, count: int
    ) -> tuple[Tensor, Rotation, Tensor]:
        hidden, rotation = self._embedded(tokens, positions)
        mask = torch.where(seen[:, None], 0.0, -torch.inf).to(hidden.dtype)
        if count == tokens.shape[1] > 1:
            mask = mask.repeat(1, 1, self._heads // self._kv_heads, 1)
        return hidden, rotation, mask

    def _cached_layer(
        self,
        layer: Layer,
        kept: Tensor,
        hidden: Tensor,
        rotation: Rotation,
        mask: Tensor,
        slots: Tensor,
        is_step: bool,
    ) -> Tensor:
        heads = self._projected(layer, hidden, rotation, len(kept))
        kept.index_copy_(2, slots, heads[:, self._heads :])
        attend = self._attend_in_step if is_step else self._attend
        return self._feed_forward(layer, hidden, attend(heads[:, : self._heads], kept, mask))

    def _after_layers(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._head(self._norm(hidden))
        return logits

    def _embedded(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        usage.mark("fused_layers")
        hidden = self._body.get_input_embeddings()(tokens)
        if self._is_gpt2:
            return (hidden + self._body.wpe(positions)).flatten(0, 1), None
        return hidden.flatten(0, 1), self._rotation(hidden, positions)

    def _projected(self, layer: Layer, hidden: Tensor, rotation: Rotation, batch: int) -> Tensor:
        """Return batch × heads × tokens × size: the queries' heads, the keys' and the values'."""
        queries, rotated = self._heads, self._heads + self._kv_heads
        projected = layer.projections(layer.attention_norm(hidden))
        heads = projected.view(batch, len(hidden) // batch, -1, self._size).transpose(1, 2)
        if layer.head_norms:
            heads[:, :queries] = layer.head_norms[0](heads[:, :queries])
            heads[:, queries:rotated] = layer.head_norms[1](heads[:, queries:rotated])
        if rotation:
            halves = heads[:, :rotated].unflatten(-1, (2, -1))
            swapped = halves.flip(-2)
            halves.mul_(rotation[0]).addcmul_(swapped, rotation[1])
        return heads

    def _feed_forward(self, layer: Layer, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = layer.output(attended, residual=hidden)
        inner = layer.up(layer.feed_norm(hidden))
        if self._is_gpt2:
            return layer.down(functional.gelu(inner, approximate="tanh"), residual=hidden)
        gate, up = inner.chunk(2, dim=-1)
        return layer.down(functional.silu(gate).mul_(up), residual=hidden)

    def _attend(self, queries: Tensor, kept: Tensor, mask: Tensor) -> Tensor:
        so_far = kept[:, :, : mask.shape[-1]].repeat_interleave(self._heads // self._kv_heads, 1)
        keys, values = so_far.chunk(2, dim=1)
        attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)

    def _attend_in_step(self, queries: Tensor, kept: Tensor, mask: Tensor) -> Tensor:
        """Treat heads that share keys as extra queries of one head, so no keys are copied."""
        grouped = queries.reshape(len(queries), self._kv_heads, -1, self._size)
        keys, values = kept[:, :, : mask.shape[-1]].chunk(2, dim=1)
        attended = functional.scaled_dot_product_attention(grouped, keys, values, mask)
        return attended.reshape(queries.shape).transpose(1, 2).flatten(2).flatten(0, 1)

    def _rotation(self, like: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        cosine, sine = (
            each[:, None].unflatten(-1, (2, -1)) for each in self._body.rotary_emb(like, positions)
        )
        sine[..., 0, :].neg_()
        return cosine, sine


def obstacle_in(model: Any) -> str | None:
    """Go by the model's parts. Whether it uses them as Llama does is left to the proof."""
    config = model.config
    if config.model_type == "gpt2":
        is_plain = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
        is_plain &= config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
        return None if is_plain else "it is not GPT-2 as published"
    if not hasattr(model.base_model, "rotary_emb") or not all(map(_is_llama, stack_of(model))):
        return f"a {config.model_type} has other layers than Llama or GPT-2"
    kind = config.rope_parameters.get("rope_type", "not the same in all layers")
    return None if kind in _FIXED_ROTATIONS else f"its rotary embedding is {kind}"


def _is_llama(block: Any) -> bool:
    def parts(module: Any) -> set[str]:
        return {name.partition(".")[0] for name, _ in module.named_parameters()}

    return (
        parts(block) == _BLOCK
        and parts(block.self_attn) - {"q_norm", "k_norm"} == _PROJECTIONS
        and is_rms_norm(block.input_layernorm)
        and is_swiglu(block.mlp)
    )


def _llama_layer(block: Any) -> Layer:
    attention, feed = block.self_attn, block.mlp
    has_norms = hasattr(attention, "q_norm")
    return Layer(
        _norm(block.input_layernorm),
        _joined(attention.q_proj, attention.k_proj, attention.v_proj),
        (_norm(attention.q_norm), _norm(attention.k_norm)) if has_norms else None,
        _joined(attention.o_proj),
        _norm(block.post_attention_layernorm),
        _joined(feed.gate_proj, feed.up_proj),
        _joined(feed.down_proj),
    )


def _gpt2_layer(block: Any) -> Layer:
    attention, feed = block.attn, block.mlp
    return Layer(
        _norm(block.ln_1),
        _joined(attention.c_attn),
        None,
        _joined(attention.c_proj),
        _norm(block.ln_2),
        _joined(feed.c_fc),
        _joined(feed.c_proj),
    )


def _norm(module: Any) -> Norm:
    for parameter in module.parameters():  # so that nothing keeps the model's file in memory
        parameter.data = parameter.data.clone()
    if isinstance(module, torch.nn.LayerNorm):
        return Norm(module.weight.data, module.bias.data, module.eps)
    return Norm(module.weight.data, None, module.variance_epsilon)


def _joined(*layers: Any) -> AnyLinear:
    """Make one matrix of the layers' weights, and leave each layer a view of it."""
    bias = None if layers[0].bias is None else torch.cat([layer.bias.data for layer in layers])
    if format_of(layers[0].weight):
        return joined_quantized([layer.weight for layer in layers], bias)
    is_transposed = isinstance(layers[0], transformers.Conv1D)
    weights = [layer.weight.data.T if is_transposed else layer.weight.data for layer in layers]
    matrix = torch.cat(weights).contiguous()
    for layer, view in zip(layers, matrix.split(list(map(len, weights))), strict=True):
        layer.weight.data = view.T if is_transposed else view
    return Linear(matrix, bias, _in_parts(matrix))


def _in_parts(matrix: Tensor) -> Tensor | None:
    """On non-Intel CPUs, MKL's threads gain little on a few rows, but share a batch out well."""
    threads = torch.get_num_threads()
    if matrix.device.type != "cpu" or matrix.dtype != torch.float32 or threads == 1:
        return None
    rows, columns = matrix.shape
    count = next(n for n in range(min(threads, rows), rows + 1) if rows % n == 0)
    return matrix.view(count, -1, columns).mT
