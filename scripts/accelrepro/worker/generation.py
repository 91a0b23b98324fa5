"""Greedy text generation through either of transformers' two interfaces."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import transformers

from accelrepro.worker.protocol import Failed


class _NanWatch(transformers.LogitsProcessor):
    """Greedy decoding turns NaN into token 0 and carries on, so look at every step's logits."""

    def __init__(self) -> None:
        self.seen: torch.Tensor | bool = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.seen = ~scores.amax(-1).isfinite().all() | self.seen
        return scores


class Generator:
    def __init__(self, model: Any, tokenizer: Any, api: str) -> None:
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        ends = model.generation_config.eos_token_id
        ends = tokenizer.eos_token_id if ends is None else ends
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._model, self._tokenizer = model, tokenizer
        self._pipeline = None
        if api == "pipeline":
            placed = {} if hasattr(model, "hf_device_map") else {"device": model.device}
            self._pipeline = transformers.pipeline(
                "text-generation", model=model, tokenizer=tokenizer, **placed
            )

    def complete(
        self,
        prompts: Sequence[str],
        batch_size: int,
        max_new_tokens: int,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> list[list[int]]:
        """Return each prompt's new tokens, up to and including the first end token."""
        watch = _NanWatch()
        options = {
            "max_new_tokens": max_new_tokens,
            # A model's own defaults may sample, or penalise tokens that are only padding.
            "do_sample": False,
            "num_beams": 1,
            "repetition_penalty": 1.0,
            "eos_token_id": sorted(self._ends),
            "pad_token_id": self._tokenizer.pad_token_id,
            "logits_processor": transformers.LogitsProcessorList([watch]),
        }
        produce = self._by_pipeline if self._pipeline else self._by_generate
        completions = []
        for tokens in produce(prompts, batch_size, options):
            end = next((i + 1 for i, token in enumerate(tokens) if token in self._ends), None)
            completions.append(tokens[:end])
            progress(len(completions), len(prompts))
        if watch.seen:
            raise Failed("The model's output is NaN or infinite. Try a wider `precision`.")
        return completions

    def _by_generate(
        self, prompts: Sequence[str], batch_size: int, options: dict[str, Any]
    ) -> Iterator[list[int]]:
        for first in range(0, len(prompts), batch_size):
            batch = self._tokenizer(
                list(prompts[first : first + batch_size]),
                padding=True,
                return_token_type_ids=False,
                return_tensors="pt",
            ).to(self._model.device)
            output = self._model.generate(**batch, **options)
            yield from output[:, batch["input_ids"].shape[1] :].tolist()

    def _by_pipeline(
        self, prompts: Sequence[str], batch_size: int, options: dict[str, Any]
    ) -> Iterator[list[int]]:
        assert self._pipeline
        outputs = self._pipeline(
            (prompt for prompt in prompts),  # a generator makes it yield as it goes
            batch_size=batch_size,
            add_special_tokens=True,
            return_tensors=True,
            **options,
        )
        # It returns the padded prompt too.
        lengths = [len(tokens) for tokens in self._tokenizer(list(prompts))["input_ids"]]
        for index, output in enumerate(outputs):
            first = index - index % batch_size
            yield output[0]["generated_token_ids"][max(lengths[first : first + batch_size]) :]
