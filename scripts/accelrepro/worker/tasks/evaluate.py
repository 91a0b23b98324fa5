"""`evaluate`: multiple-choice questions, by log-probability or from generated text."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from accelrepro.data.templates import opening_tokens
from accelrepro.files import read_json_lines, write_json_lines
from accelrepro.worker import models
from accelrepro.worker.extractors import EXTRACTORS
from accelrepro.worker.job import Job, Result
from accelrepro.worker.likelihood import Query, token_logprobs
from accelrepro.worker.precision import arithmetic
from accelrepro.worker.protocol import Failed
from accelrepro.worker.stopwatch import WORK

Item = dict[str, Any]


def run(job: Job) -> Result:
    settings, stopwatch = job.settings, job.stopwatch
    with stopwatch.phase("loading"):
        model = models.load_model(job, default_weights=settings.precision)
        tokenizer = models.load_tokenizer(job)
        items = read_json_lines(job.data / "questions.jsonl")
        _check_fit(job, model, _queries(items, tokenizer))

    with arithmetic(job, model.dtype):
        with stopwatch.phase("warm_up"), models.observing(job, model):
            _choice_logprobs(job, model, tokenizer, job.for_warm_up(items))
        answer = _by_generating if settings.scoring == "generate" else _by_likelihood
        answers = answer(job, model, tokenizer, items)

    predictions = [
        {"answer": item["answer"], **answered, "subject": item["subject"]}
        for item, answered in zip(items, answers, strict=True)
    ]
    write_json_lines(job.output / "predictions.jsonl", predictions)
    return Result(
        metrics={
            "accuracy": sum(each["predicted"] == each["answer"] for each in predictions)
            / len(items),
            "items": len(items),
            "items_per_s": len(items) / stopwatch.seconds[WORK],
            "unanswered": sum(each["predicted"] is None for each in predictions),
        },
        work={
            "questions": len(items),
            "generated_tokens": sum(each.get("new_tokens", 0) for each in predictions),
        },
    )


def _queries(items: list[Item], tokenizer: Any) -> list[list[Query]]:
    opening = opening_tokens(tokenizer)
    return [_queries_of(item, tokenizer, opening) for item in items]


def _queries_of(item: Item, tokenizer: Any, opening: list[int]) -> list[Query]:
    """Tokenise a prompt with each continuation, split where lm-evaluation-harness splits them."""

    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    # A space belongs to the word after it, so trailing white space moves to the continuation.
    prompt = item["prompt"].rstrip()
    context = encode(prompt)
    queries = []
    for continuation in item["continuations"]:
        text = item["prompt"] + continuation
        whole = encode(text)
        if whole[: len(context)] != context or whole == context:
            whole = context + encode(text[len(prompt) :])  # a token straddles the boundary
        queries.append(Query(opening + whole, len(opening) + len(context)))
    return queries


def _check_fit(job: Job, model: Any, queries: list[list[Query]]) -> None:
    models.check_vocabulary(model, max(max(q.tokens) for each in queries for q in each))
    generated = job.settings.max_new_tokens if job.settings.scoring == "generate" else 0
    context = models.context_length(model)
    for number, each in enumerate(queries, 1):
        needed = max(len(query.tokens) for query in each) - 1 + generated
        if context and needed > context:
            raise Failed(
                f"Question {number} takes {needed} tokens, but the model's context is {context}. "
                "Lower `shots` or `max_new_tokens`."
            )


def _by_likelihood(job: Job, model: Any, tokenizer: Any, items: list[Item]) -> list[Item]:
    with job.stopwatch.phase(WORK):
        logprobs = _choice_logprobs(job, model, tokenizer, items)
        return [{"predicted": int(np.argmax(each)), "logprobs": each} for each in logprobs]


def _by_generating(job: Job, model: Any, tokenizer: Any, items: list[Item]) -> list[Item]:
    from accelrepro.worker.generation import TextGenerator  # slow to import, and seldom needed

    settings, prompts = job.settings, [item["prompt"] for item in items]
    with job.stopwatch.phase("warm_up"):
        generator = TextGenerator(model, tokenizer, settings.api)
        generator.complete_text(
            job.for_warm_up(prompts), settings.batch_size, min(2, settings.max_new_tokens)
        )
    with job.stopwatch.phase(WORK):
        completions = generator.complete_text(
            prompts,
            settings.batch_size,
            settings.max_new_tokens,
            partial(job.progress, "questions"),
        )
        texts = tokenizer.batch_decode(completions, skip_special_tokens=True)
        extract = EXTRACTORS[settings.extractor]
        found = [extract(text, item["choices"]) for text, item in zip(texts, items, strict=True)]
    # Equal answers prove little, so the quality verdict needs these as well.
    with job.stopwatch.phase("quality"):
        logprobs = _choice_logprobs(job, model, tokenizer, items)

    generations = ({"prompt": p, "text": t} for p, t in zip(prompts, texts, strict=True))
    write_json_lines(job.output / "generations.jsonl", generations)
    return [
        {"predicted": predicted, "logprobs": each, "new_tokens": len(tokens)}
        for predicted, each, tokens in zip(found, logprobs, completions, strict=True)
    ]


def _choice_logprobs(job: Job, model: Any, tokenizer: Any, items: list[Item]) -> list[list[float]]:
    queries = [query for each in _queries(items, tokenizer) for query in each]
    scored = token_logprobs(
        model, queries, job.settings.batch_size, partial(job.progress, "sequences scored")
    )
    sums = (float(each.sum()) for each in scored)
    return [list(itertools.islice(sums, len(item["continuations"]))) for item in items]
