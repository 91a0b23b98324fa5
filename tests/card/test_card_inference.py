"""Inference, and the tasks without a model of their own, on a card that no library knows."""

import pytest

from support.card.runs import (
    DECODE,
    LORA,
    assert_same_answers,
    assert_same_losses,
    assert_same_text,
    each_of,
)
from support.tiny_models import CHATS, EXAMPLES, PROMPTS, QUESTIONS, STORY

ASKED = {"limit": 4, "examples": EXAMPLES, "shots": 1, "batch_size": 3}
STATIC = {"static_cache": True}
FUSED = {"fused_layers": True}


@each_of({}, FUSED, {"share_prefixes": True}, FUSED | {"share_prefixes": True}, {"devices": 2})
def test_scoring(card, model, settings):
    ran = card("evaluate", model, QUESTIONS, **ASKED | settings, scoring="text")
    assert_same_answers(ran, card.on_the_cpu("evaluate", model, QUESTIONS, **ASKED, scoring="text"))
    assert set(ran.outcome["observed"]["techniques"]) == settings.keys() - {"devices"}


@pytest.mark.parametrize("api", ["generate", "pipeline"])
def test_answers_in_generated_text(card, llama, api):
    inputs, asked = ("evaluate", llama, QUESTIONS), ASKED | {"scoring": "generate"}
    ran, reference = card(*inputs, **asked, api=api), card.on_the_cpu(*inputs, **asked)
    assert ran.lines("generations") == reference.lines("generations")


@each_of({}, FUSED, {"attention": "eager"})
def test_perplexity(card, model, settings):
    ran = card("perplexity", model, STORY, window=128, **settings)
    assert_same_losses(ran, card.on_the_cpu("perplexity", model, STORY, window=128))


@each_of({}, FUSED, STATIC, STATIC | FUSED, {"devices": 2})
def test_generating(card, model, settings):
    ran = card("generate", model, PROMPTS, **DECODE | settings)
    assert_same_text(ran, card.on_the_cpu("generate", model, PROMPTS, **DECODE))
    assert set(ran.outcome["observed"]["techniques"]) == settings.keys() - {"devices"}


@each_of({"decoding": "beam"}, STATIC | {"no_repeat_ngram_size": 1})
def test_other_ways_of_choosing(card, llama, settings):
    inputs, settings = ("generate", llama, PROMPTS), DECODE | settings
    assert_same_text(card(*inputs, **settings), card.on_the_cpu(*inputs, **settings))


def test_both_decode_loops_sample_alike_from_the_cards_own_random_numbers(card, llama):
    settings = DECODE | {"decoding": "sample", "top_k": 20, "top_p": 0.9}
    plain, static = (card("generate", llama, PROMPTS, **settings | each) for each in ({}, STATIC))
    assert_same_text(static, plain)


def test_random_weights_are_made_on_the_card(card, model):
    settings = DECODE | {"model_keys": {"random_weights": True}}
    plain, fused = (
        card("generate", model, PROMPTS, **settings | each) for each in ({}, STATIC | FUSED)
    )
    assert_same_text(fused, plain)
    reference = card.on_the_cpu("generate", model, PROMPTS, **settings)
    assert plain.outcome["observed"]["parameters"] == reference.outcome["observed"]["parameters"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@each_of({}, STATIC | FUSED, STATIC | {"weights_precision": "fp32"})
def test_half_precision(card, llama, precision, settings):
    half = card("generate", llama, PROMPTS, **DECODE | settings, precision=precision)
    assert_same_losses(half, card.on_the_cpu("generate", llama, PROMPTS, **DECODE), tolerance=0.05)
    assert half.outcome["observed"]["precision"] == precision


def test_an_adapter_from_an_earlier_stage(card, llama):
    adapter = card("finetune", llama, CHATS, **LORA | {"learning_rate": 0.03}).folder / "model"
    inputs = ("evaluate", llama, QUESTIONS)
    settings = ASKED | {"model_keys": {"adapters": [str(adapter)]}}
    ran = card(*inputs, **settings)
    assert_same_answers(ran, card.on_the_cpu(*inputs, **settings))
    with pytest.raises(AssertionError):
        assert_same_answers(ran, card.on_the_cpu(*inputs, **ASKED))


@each_of(
    STATIC | {"graphs": True},
    STATIC | {"compile": True},
    {"quantization": "nf4"},
    {"attention": "flash_attention_2", "precision": "bf16"},
    {"onednn": True},
)
def test_what_the_card_lacks_is_unsupported(card, llama, settings):
    assert card("generate", llama, PROMPTS, **DECODE | settings).outcome["status"] == "unsupported"


def test_converting(card, llama):
    ran = card("convert", llama, None, format="megatron")
    assert ran.metrics["tensors"] > 0 == ran.metrics["max_abs_error"]


def test_a_command(card, tmp_path):
    (tmp_path / "metrics.json").write_text('{"loss": 2}')
    command = ["cp", str(tmp_path / "metrics.json"), "{metrics}"]
    quality = {"quality_metric": "loss", "quality_direction": "lower"}
    assert card("command", tmp_path, None, command=command, **quality).metrics["loss"] == 2
