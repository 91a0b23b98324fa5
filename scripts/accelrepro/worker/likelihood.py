"""Log-probabilities of given tokens: the one way in which every task scores text."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from accelrepro.worker.protocol import NOT_FINITE, Failed

_HOPELESS_LOSS = 200  # guessing gives about 12, and a little further its exponential overflows


class Query(NamedTuple):
    """Asks how likely each of `tokens[start:]` is, given those before it."""

    tokens: Sequence[int]
    start: int


def perplexity_of(losses: ArrayLike) -> float:
    if (loss := float(np.asarray(losses).mean())) > _HOPELESS_LOSS:
        raise Failed(f"The loss is {loss:.0f} nats a token: the model's output is broken.")
    return math.exp(loss)


@contextmanager
def logits_only_at(model: Any, positions: torch.Tensor) -> Iterator[None]:
    """Make the model's logits `[1, len(positions), vocabulary]`, by indexes into the flat batch.

    The head is a large share of a small model, and most positions' logits are never read.
    """

    def gather(_head: Any, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        hidden = inputs[0].flatten(0, 1)
        return (hidden[positions.to(hidden.device)].unsqueeze(0),)

    # First, before any hook by which a tensor-parallel head distributes its input.
    hook = model.get_output_embeddings().register_forward_pre_hook(gather, prepend=True)
    try:
        yield
    finally:
        hook.remove()


@torch.no_grad()
def token_logprobs(
    model: Any,
    queries: Sequence[Query],
    batch_size: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[NDArray[np.float64]]:
    """Answer the queries. Those that differ only in their last token share a forward pass."""
    by_input: dict[tuple[int, ...], list[int]] = {}
    for index, query in enumerate(queries):
        by_input.setdefault(tuple(query.tokens[:-1]), []).append(index)
    # Like lengths together waste little on padding; longest first meets a memory limit at once.
    inputs = sorted(by_input, key=len, reverse=True)

    answers: dict[int, NDArray[np.float64]] = {}
    for first in range(0, len(inputs), batch_size):
        rows = inputs[first : first + batch_size]
        asked = [(row, index) for row, tokens in enumerate(rows) for index in by_input[tokens]]
        scored = _score_batch(model, rows, [(row, queries[index]) for row, index in asked])
        answers.update(zip((index for _, index in asked), scored, strict=True))
        progress(first + len(rows), len(inputs))
    return [answers[index] for index in range(len(queries))]


def _score_batch(
    model: Any, rows: list[tuple[int, ...]], asked: list[tuple[int, Query]]
) -> list[NDArray[np.float64]]:
    width = len(rows[0])
    # Padding is on the right, where causal attention keeps it from every real token unmasked.
    input_ids = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows])
    predicting = [
        row * width + position
        for row, (tokens, start) in asked
        for position in range(start - 1, len(tokens) - 1)
    ]
    targets = [token for _, (tokens, start) in asked for token in tokens[start:]]
    positions, slots = torch.tensor(predicting).unique(return_inverse=True)
    with logits_only_at(model, positions):
        logits = model(input_ids=input_ids.to(model.device), use_cache=False).logits[0]
    logprobs = logits.float().log_softmax(-1)[slots, targets].cpu().double().numpy()
    if not np.isfinite(logprobs).all():
        raise Failed(NOT_FINITE)
    return np.split(logprobs, np.cumsum([len(tokens) - start for _, (tokens, start) in asked])[:-1])
