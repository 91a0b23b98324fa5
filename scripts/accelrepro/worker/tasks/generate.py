"""`generate`: text generation, timed token by token within each call."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from accelrepro.data.templates import ChatFormat, opening_tokens
from accelrepro.data.turns import Turn
from accelrepro.files import read_json_lines, write_json_lines
from accelrepro.worker import decode_quality, models
from accelrepro.worker.generation import Generator
from accelrepro.worker.job import Job, Result
from accelrepro.worker.likelihood import perplexity_of
from accelrepro.worker.precision import arithmetic
from accelrepro.worker.protocol import Failed
from accelrepro.worker.stopwatch import WORK
from accelrepro.worker.utilisation import decoding_metrics

_CHOOSE_THE_TEXT = (
    "decoding",
    "temperature",
    "top_k",
    "top_p",
    "num_beams",
    "no_repeat_ngram_size",
    "template",
    "system_prompt",
)


@dataclass
class Call:
    token_times_s: list[float]  # when each step's tokens were chosen, from the call's start
    completions: list[list[int]]


class _TokenClock(transformers.StoppingCriteria):
    """transformers asks whether to stop after each step, which is the moment to read the clock."""

    def __init__(self, job: Job) -> None:
        self._synchronize = job.accelerator.synchronize
        self._started = time.perf_counter()
        self.times_s: list[float] = []

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        self._synchronize()
        self.times_s.append(time.perf_counter() - self._started)
        return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)


def run(job: Job) -> Result:
    settings, stopwatch = job.settings, job.stopwatch
    with stopwatch.phase("loading"):
        model = models.load_model(job, default_weights=settings.precision)
        tokenizer = models.load_tokenizer(job) if models.has_tokenizer(job) else None
        chat_format = tokenizer and ChatFormat(tokenizer, settings.template, settings.system_prompt)
        texts, prompts = _prompts(job, model, chat_format)
        generator = Generator(model, tokenizer, chat_format.end_of_turn() if chat_format else None)
    batches = [
        prompts[i : i + settings.batch_size] for i in range(0, len(prompts), settings.batch_size)
    ]

    with arithmetic(job, model.dtype):
        with stopwatch.phase("warm_up"), models.observing(job, model):
            _timed_call(job, generator, batches[0], min(3, settings.max_new_tokens))
        transformers.set_seed(settings.seed)
        calls = []
        with stopwatch.phase(WORK):
            for batch in batches:
                calls.append(_timed_call(job, generator, batch, settings.max_new_tokens))
                job.progress("batches", len(calls), len(batches))
        memory = job.accelerator.memory_now_mib()
        with stopwatch.phase("quality"):
            opening, fixed = [], _random_tokens(model, 1, 600)[0]
            if tokenizer:
                opening = opening_tokens(tokenizer)
                fixed = tokenizer(decode_quality.TEXT, add_special_tokens=False)["input_ids"]
            losses = decode_quality.decode_losses(
                generator, opening, fixed, settings.quality_tokens, len(batches[0])
            )

    completions = [tokens for call in calls for tokens in call.completions]
    lines = (
        {
            "prompt": text,
            "text": tokenizer.decode(tokens, skip_special_tokens=True) if tokenizer else None,
            "tokens": tokens,
        }
        for text, tokens in zip(texts, completions, strict=True)
    )
    write_json_lines(job.output / "generations.jsonl", lines)
    prompt_tokens, new_tokens = sum(map(len, prompts)), sum(map(len, completions))
    return Result(
        metrics={
            **latencies(calls),
            "new_tokens": new_tokens,
            "tokens_per_s": new_tokens / stopwatch.seconds[WORK],
            "tokens_per_s_with_prompt": (prompt_tokens + new_tokens) / stopwatch.seconds[WORK],
            "perplexity": perplexity_of(losses),
            **memory,
            **decoding_metrics(job, model, [call.token_times_s for call in calls]),
        },
        work={"prompt_tokens": prompt_tokens, "generated_tokens": new_tokens},
        samples={
            "token_times_s": [call.token_times_s for call in calls],
            "loss_sums": losses,
            "target_counts": [1] * len(losses),
            "text_chosen_by": {name: getattr(settings, name) for name in _CHOOSE_THE_TEXT},
            "uniform_loss": math.log(model.config.vocab_size),
        },
    )


def latencies(calls: Sequence[Call]) -> dict[str, float | None]:
    """Return the figures for the first token and for those after it, from the same calls."""
    first_ms = [1000 * call.token_times_s[0] for call in calls]
    later_ms = [1000 * step for call in calls for step in np.diff(call.token_times_s)]
    decoding = [call for call in calls if len(call.token_times_s) > 1]
    tokens = np.array([sum(len(each) - 1 for each in call.completions) for call in decoding])
    seconds = np.array([call.token_times_s[-1] - call.token_times_s[0] for call in decoding])

    def percentile(values: Any, share: int) -> float | None:
        # One value has a median, but no tail.
        return float(np.percentile(values, share)) if len(values) > (share != 50) else None

    return {
        "ttft_ms": percentile(first_ms, 50),
        "ttft_p95_ms": percentile(first_ms, 95),
        "time_per_token_ms": percentile(later_ms, 50),
        "time_per_token_p95_ms": percentile(later_ms, 95),
        "decode_tokens_per_s": percentile(tokens / seconds, 50),
        "decode_p95_tokens_per_s": percentile(tokens / seconds, 5),  # the slow tail, as for times
    }


def _prompts(
    job: Job, model: Any, chat_format: ChatFormat | None
) -> tuple[Sequence[str | None], list[list[int]]]:
    settings = job.settings
    texts: Sequence[str | None]
    if settings.prompt_length:
        count = settings.prompt_count
        texts, prompts = [None] * count, _random_tokens(model, count, settings.prompt_length)
    elif chat_format is None:
        raise Failed("The model has no tokenizer to read prompts with. Use `prompt_length`.")
    else:
        turns = [Turn(**line) for line in read_json_lines(job.data / "prompts.jsonl")]
        texts = [turn.whole for turn in turns]
        prompts = [chat_format.prompt_tokens([turn]) for turn in turns]
        models.check_vocabulary(model, max(map(max, prompts)))
    needed = max(map(len, prompts)) + settings.max_new_tokens
    if needed > (context := models.context_length(model) or needed):
        raise Failed(
            f"The longest prompt and `max_new_tokens` come to {needed} tokens, but the model's "
            f"context is {context}."
        )
    return texts, prompts


def _random_tokens(model: Any, rows: int, length: int) -> list[list[int]]:
    tokens = np.random.RandomState(0).randint(model.config.vocab_size, size=(rows, length))
    return [row.tolist() for row in tokens]


def _timed_call(job: Job, generator: Generator, prompts: list[list[int]], new_tokens: int) -> Call:
    settings = job.settings
    options: dict[str, Any] = {"no_repeat_ngram_size": settings.no_repeat_ngram_size}
    if settings.decoding == "sample":
        shape = {name: getattr(settings, name) for name in ("temperature", "top_k", "top_p")}
        options |= {"do_sample": True, **shape}
    if settings.decoding == "beam":
        options |= {"num_beams": settings.num_beams, "early_stopping": True}
    if settings.fixed_length:
        options["eos_token_id"] = None
    clock = _TokenClock(job)
    criteria = transformers.StoppingCriteriaList([clock])
    completions = generator.call(prompts, new_tokens, stopping_criteria=criteria, **options)
    return Call(clock.times_s, completions)
