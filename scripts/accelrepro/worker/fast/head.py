"""`chunked_loss` and `pad_vocabulary`: other ways to compute the head. Its weights stay whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from accelrepro.api import usage
from accelrepro.core.protocol import Unsupported
from accelrepro.formats.indexed import IGNORED
from accelrepro.worker.fast.loss import replace_with_gradient

Tensor = torch.Tensor

_ALIGNED = 64  # a card's fastest kernels need each side of a matrix to be a multiple of this
# Each chunk reads the head's weights, so it needs a few hundred tokens to keep the device busy.
_LOGITS_IN_A_CHUNK = {"cpu": 1 << 25}
_LOGITS_ON_A_CARD = 1 << 26
_WORDS_IN_A_PRODUCT = 1024
_TINY, _HUGE = 2.0**-10, 2.0**40


class Head:
    """A model's head, computed in `dtype`, and with `padded` over more words than it has."""

    def __init__(self, model: Any, dtype: torch.dtype, padded: bool) -> None:
        self.layer, self.dtype = model.get_output_embeddings(), dtype
        if type(self.layer) is not torch.nn.Linear:
            raise Unsupported(
                "`chunked_loss` and `pad_vocabulary` need a plain linear head, with no adapter."
            )
        self.words = self.layer.out_features
        self._extra = -self.words % _ALIGNED if padded else 0
        if padded and not self._extra:
            raise Unsupported(
                f"`pad_vocabulary` has nothing to add: {self.words:,} is a multiple of {_ALIGNED}."
            )

    def operands(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias."""
        weight, bias = self.layer.weight.to(self.dtype), self.layer.bias
        if self._extra:
            usage.mark("pad_vocabulary")
            weight = functional.pad(weight, (0, 0, 0, self._extra))
        if bias is not None:
            bias = functional.pad(bias.to(self.dtype), (0, self._extra))
        return weight, bias

    @contextmanager
    def padded(self) -> Iterator[None]:
        """Within, the model's logits have the added words too. Pass them to `rule_out_padding`."""
        self.layer.forward = lambda hidden: functional.linear(hidden, *self.operands())
        try:
            yield
        finally:
            del self.layer.forward

    def rule_out_padding(self, logits: Tensor) -> None:
        # With no probability they get no gradient either, so autograd need not know.
        logits.detach()[..., self.words :].fill_(-torch.inf)


class _Squash(NamedTuple):
    """What a model does to its head's output: a factor, and then maybe a soft cap."""

    scale: float
    cap: float | None

    def apply_(self, outputs: Tensor) -> Tensor:
        if self.cap:
            return outputs.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return outputs if self.scale == 1 else outputs.mul_(self.scale)


class HeadInput(NamedTuple):
    hidden: Tensor  # tokens × width
    weight: Tensor


class ChunkedHead(Head):
    """Computes the logits of a few tokens at a time, takes their gradient, and drops them."""

    def __init__(self, model: Any, dtype: torch.dtype, padded: bool) -> None:
        super().__init__(model, dtype, padded)
        self.squash = _measure_squash(model)

    @contextmanager
    def taking_inputs(self) -> Iterator[list[HeadInput]]:
        """Within, the head's input is added to the list, and the model gets one token's logits."""
        taken, weight = [], _Last.apply(self.layer.weight)

        def take(_: Any, inputs: tuple[Tensor]) -> Tensor:
            taken.append(HeadInput(inputs[0].flatten(0, -2), weight))
            return inputs[0][:1, :1]

        with self.layer.register_forward_pre_hook(take):
            yield taken

    def summed_cross_entropy(self, taken: HeadInput, targets: Tensor) -> Tensor:
        usage.mark("chunked_loss")
        loss: Tensor = _ChunkedCrossEntropy.apply(*taken, self.layer.bias, targets, self)
        return loss

    @torch.no_grad()
    def losses(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return each token's, and 0 where it has no target."""
        operands = self.operands()
        return torch.cat(
            [
                replace_with_gradient(self.logits(hidden[rows], *operands), targets[rows])
                for rows in self.chunks(hidden)
            ]
        )

    def chunks(self, hidden: Tensor) -> list[slice]:
        most = _LOGITS_IN_A_CHUNK.get(hidden.device.type, _LOGITS_ON_A_CARD)
        count = -(-len(hidden) * self.words // most)
        size = -(-len(hidden) // count)
        size += -size % 8  # as the kernels for 16 bits prefer
        return [slice(first, first + size) for first in range(0, len(hidden), size)]

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        logits = self.squash.apply_(_linear(hidden.to(self.dtype), weight, bias))
        self.rule_out_padding(logits)
        return logits


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """MKL is slow to fill a very wide result in one product."""
    if hidden.device.type != "cpu" or hidden.dtype != torch.float32:
        return functional.linear(hidden, weight, bias)
    logits = hidden.new_empty(len(hidden), len(weight))
    parts = weight.split(_WORDS_IN_A_PRODUCT), logits.split(_WORDS_IN_A_PRODUCT, dim=1)
    for words, of_words in zip(*parts, strict=True):
        torch.mm(hidden, words.T, out=of_words)
    return logits if bias is None else logits.add_(bias)


class _Last(torch.autograd.Function):
    """Applied before the model's pass, it hands the head's gradient on after all the others.

    A tied embedding's sparse gradient is then added to that one. The other way round, torch copies.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor) -> Tensor:
        return weight

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Tensor:
        return upstream


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The forward pass takes the gradients too, so that no logits are computed twice."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Any, targets: Tensor, head: ChunkedHead
    ) -> Tensor:
        operands, words, (scale, cap) = head.operands(), head.words, head.squash
        of_hidden, of_weight, of_bias = (
            torch.zeros_like(each) if is_needed else None
            for each, is_needed in zip(
                (hidden, weight, bias), context.needs_input_grad, strict=False
            )
        )

        def chunk(rows: slice) -> Tensor:
            logits = head.logits(hidden[rows], *operands)
            slopes = logits[:, :words].div(cap).square_().neg_().add_(1) if cap else None
            loss = replace_with_gradient(logits, targets[rows]).sum()
            if slopes is not None:
                logits[:, :words].mul_(slopes)
            # Applied to the small side of each product, not to the logits.
            factors = (targets[rows, None] != IGNORED) * scale
            if of_hidden is not None:
                of_hidden[rows] = logits @ operands[0] * factors
            if of_weight is not None:
                inputs = (hidden[rows] * factors).to(head.dtype)
                if of_weight.dtype == head.dtype == torch.float32:
                    of_weight.addmm_(logits.T[:words], inputs)
                else:
                    of_weight.add_((logits.T @ inputs)[:words])
            if of_bias is not None:
                of_bias.add_((factors.T.to(head.dtype) @ logits)[0, :words])
            return loss

        loss = torch.stack([chunk(rows) for rows in head.chunks(hidden)]).sum()
        context.gradients = of_hidden, of_weight, of_bias
        return loss

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # With no other reference to them, autograd keeps them without a copy.
        gradients = vars(context).pop("gradients")
        return *(each if each is None else each.mul_(upstream) for each in gradients), None, None


@torch.no_grad()
def _measure_squash(model: Any) -> _Squash:
    """Have the head give known numbers, and see which logits the model makes of them."""
    head = model.get_output_embeddings()
    given = torch.linspace(-200, 200, head.out_features)
    given[:2] = torch.tensor([_TINY, _HUGE])

    def give(_head: Any, _inputs: Any, output: Tensor) -> Tensor:
        return given.to(output.device).expand(output.shape).clone()

    with head.register_forward_hook(give):
        tokens = torch.arange(1, 3, device=model.device)[None]
        logits = model(input_ids=tokens, use_cache=False).logits[0, -1].float().cpu()
    scale, highest = float(logits[0]) / _TINY, float(logits[1])
    scale = float(f"{scale:.6g}")  # without the rounding of the model's own steps
    squash = _Squash(scale, highest if highest < scale * _HUGE / 2 else None)
    expected = squash.apply_(given.clone())
    if logits.shape != expected.shape or not torch.allclose(logits, expected, 1e-4, 1e-6):
        raise Unsupported(
            f"{type(model).__name__} does more to its head's output than scale it and cap it, "
            "which `chunked_loss` cannot follow. Use `fused_loss`."
        )
    return squash
