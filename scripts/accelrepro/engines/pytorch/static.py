"""`static_cache`: decoding in tensors that never move, so a step can be compiled or replayed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import transformers

from accelrepro.api import usage
from accelrepro.api.job import Job
from accelrepro.core.protocol import Unsupported
from accelrepro.core.software import require_transformers
from accelrepro.worker.anatomy import cache_argument
from accelrepro.worker.attention_backends import recording_attention_backends
from accelrepro.worker.fast.attention import MASK_ALIGNED
from accelrepro.worker.fast.compiling import (
    CompiledMethods,
    compiled,
    decoding_options,
    mark_if_compiled,
)
from accelrepro.worker.fast.processor import without_onednn
from accelrepro.worker.fast.transformer import FusedTransformer
from accelrepro.worker.inference.likelihood import Tokens
from accelrepro.worker.inference.padding import known_padding
from accelrepro.worker.precision import DTYPES
from accelrepro.worker.transfers import to_device

Step = Callable[[], torch.Tensor]


class Decoder(ABC):
    """For one batch size. Prompts are padded on the left, so all rows write to the same slot."""

    def __init__(self, job: Job, batch_size: int, length: int, most_guesses: int) -> None:
        self._job, self.device, self.most_guesses = job, job.device, most_guesses
        self._last_position = length - 1
        self._length = -(-(length + most_guesses) // MASK_ALIGNED) * MASK_ALIGNED
        self._slots = torch.arange(self._length, device=job.device)
        self._slot = torch.zeros(1, dtype=torch.int64, device=job.device)  # the next to be written
        self._tokens, self._padding = torch.zeros(2, batch_size, 1).to(self._slot)
        self._with_guesses = self._slot.new_zeros(batch_size, 1 + most_guesses)
        self._step: Step = self._advance
        self._verify: Step = self._advance_over_guesses

    def prefill(self, prompts: list[Tokens]) -> torch.Tensor:
        usage.mark("static_cache")
        width = max(map(len, prompts))
        padded = torch.tensor([[*[0] * (width - len(row)), *row] for row in prompts])
        padding = torch.tensor([[width - len(row)] for row in prompts])
        self._padding.copy_(to_device(padding, self.device))
        self._slot.fill_(width)
        return self._prefill(to_device(padded, self.device), self._slots[:width])

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        """Take a token for each row, and return rows × vocabulary."""
        self._tokens.copy_(to_device(tokens[:, None], self.device))
        with without_onednn() if len(tokens) == 1 else nullcontext():
            return self._step()

    def verify(self, tokens: torch.Tensor) -> torch.Tensor:
        """Take each row's last token and its guesses, and return rows × tokens × vocabulary."""
        count = tokens.shape[1]
        # The pass has one shape, so with fewer guesses it also reads some stale ones.
        self._with_guesses[:, :count] = to_device(tokens, self.device)
        logits = self._verify()
        self.rewind(1 + self.most_guesses - count)
        return logits[:, :count]

    def rewind(self, count: int) -> None:
        """Forget the last tokens. The mask hides their slots until they are written again."""
        if count:
            torch._foreach_sub_(self._counters(), count)

    def _counters(self) -> list[torch.Tensor]:
        return [self._slot]

    def _compile_and_record(self) -> None:
        """Do it now, before the clock starts."""
        if self._job.settings.compile or self._job.settings.graphs:
            with self._job.stopwatch.phase("compiling"):
                self._step = self._optimised(self._step)
                if self.most_guesses:
                    self._verify = self._optimised(self._verify)

    def _optimised(self, step: Step) -> Step:
        job, prompts = self._job, [[0, 0]] * len(self._tokens)
        with recording_attention_backends(job):
            self.prefill(list(prompts))
            step()
        if job.settings.compile:
            step = self._compiled(step)
            self.prefill(list(prompts))
            step()
        if job.settings.graphs:
            self.prefill(list(prompts))
            step = job.accelerator.record(step)
        return step

    def _compiled(self, step: Step) -> Step:
        return compiled(step, self.device)

    def _advance(self) -> torch.Tensor:
        mark_if_compiled()
        logits = self._decode(self._tokens, self._slot)
        self._slot += 1
        return logits[:, 0]

    def _advance_over_guesses(self) -> torch.Tensor:
        mark_if_compiled()
        count = 1 + self.most_guesses
        logits = self._decode(self._with_guesses, self._slot + self._slots[:count])
        self._slot += count
        return logits

    def _positions(self, slots: torch.Tensor) -> torch.Tensor:
        # Stale guesses may lie past the end of the model's context.
        return torch.clamp(slots - self._padding, min=0, max=self._last_position)

    @abstractmethod
    def _prefill(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """Return the logits after each row's last token."""

    @abstractmethod
    def _decode(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """Return the logits after every token."""


class WholeModelDecoder(Decoder):
    """Any model that takes transformers' `StaticCache`."""

    def __init__(
        self, job: Job, model: Any, batch_size: int, length: int, most_guesses: int
    ) -> None:
        super().__init__(job, batch_size, length, most_guesses)
        self._cache = transformers.StaticCache(model.config, max_cache_len=self._length)
        # Sliding and recurrent layers count their steps in Python, and lay out their own slots.
        if any(type(layer) is not transformers.StaticLayer for layer in self._cache.layers):
            raise Unsupported("`static_cache` needs a model with full attention in every layer.")
        settings, is_rotary = job.settings, getattr(model.config, "rope_parameters", None)
        if is_rotary and model.dtype != DTYPES[settings.precision]:
            # Rotated keys have the weights' type and values autocast's. Older caches hold one type.
            require_transformers(5, 24, f"`static_cache` with fp32 weights in {settings.precision}")
        if settings.graphs and settings.attention == "eager":
            # Older masks copy a number from the host, which a graph cannot capture.
            require_transformers(5, 21, "`graphs` with `attention: eager`")
        self._model = model
        self._compile_and_record()

    def _prefill(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        self._cache.reset()
        return self._logits(tokens, slots, kept=1)[:, 0]

    def _decode(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        # Given several tokens, transformers would ask the device whether the cache is empty.
        would_ask = len(slots) > 1 and not torch.compiler.is_compiling()
        with known_padding(needs_mask=True) if would_ask else nullcontext():
            return self._logits(tokens, slots, kept=len(slots))

    def _counters(self) -> list[torch.Tensor]:
        return [self._slot, *(layer.cumulative_length for layer in self._cache.layers)]

    def _logits(self, tokens: torch.Tensor, slots: torch.Tensor, kept: int) -> torch.Tensor:
        logits: torch.Tensor = self._model(
            input_ids=tokens,
            position_ids=self._positions(slots),
            attention_mask=self._slots >= self._padding,
            use_cache=True,
            logits_to_keep=kept,
            **{cache_argument(): self._cache},
        ).logits
        return logits[:, -kept:]


class FusedDecoder(Decoder):
    def __init__(
        self, job: Job, model: FusedTransformer, batch_size: int, length: int, most_guesses: int
    ) -> None:
        super().__init__(job, batch_size, length, most_guesses)
        self._model, self._cache = model, model.new_cache(batch_size, self._length)
        self._compile_and_record()

    def _compiled(self, step: Step) -> Step:
        if not self._job.settings.graphs:
            return super()._compiled(step)
        # A replay runs no Python between the layers, so it is enough to compile one of them.
        stages = CompiledMethods(self._model.stages(), False, decoding_options(self.device))
        return stages.in_place()(step)

    def _prefill(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        return self._logits(tokens, slots, among=slots, kept=1)

    def _decode(self, tokens: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        logits = self._logits(tokens, slots, among=self._slots, kept=len(slots))
        return logits.view(*tokens.shape, -1)

    def _logits(
        self, tokens: torch.Tensor, slots: torch.Tensor, among: torch.Tensor, kept: int
    ) -> torch.Tensor:
        # Padding sees itself, as a fully masked row gives NaN in some kernels.
        first_seen = torch.minimum(self._padding, slots)[..., None]
        seen = (among >= first_seen) & (among <= slots[:, None])
        positions = self._positions(slots)
        return self._model.last_logits(tokens, positions, slots, seen, self._cache, kept)
