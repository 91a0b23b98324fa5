"""A real card against the CPU, with its own kernels, compiler and graphs. They skip without one."""

import itertools

import pytest
import torch

from accelrepro.accelerators import seen_without_torch
from accelrepro.core.files import read_json, write_json
from support import tiny_models
from support.card.runs import (
    DECODE,
    IMAGES,
    LORA,
    ONE_PASS,
    TEXT,
    TREE,
    assert_nearly_the_same_fall,
    assert_same_answers,
    assert_same_losses,
    assert_same_text,
    assert_same_training,
    each_of,
    weights_of,
)
from support.in_process import run_spec, write_spec
from support.tiny_models import CHATS, PROMPTS, QUESTIONS, SENTENCES, SHAPES, STORY

CARD = seen_without_torch()
pytestmark = pytest.mark.skipif(CARD.name == "cpu", reason="needs a real card")

FUSED = {"fused_layers": True}
GRAPHS = {"graphs": True}
STATIC = {"static_cache": True}
TUNED = TREE | FUSED | GRAPHS | {"fused_loss": True}
REPLAYED = STATIC | FUSED | GRAPHS
COMPILED = REPLAYED | {"compile": True}


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def run(*work, on=CARD.name, **settings):
        spec = write_spec(tmp_path / f"run-{next(numbers)}", *work, **settings)
        write_json(spec, read_json(spec) | {"accelerator": on})
        ran = run_spec(spec)
        if ran.outcome["status"] == "unsupported" and not ran.outcome["observed"].get(
            "device_type"
        ):
            skip_if_lacking(ran.outcome["reason"])
        return ran

    return run


def skip_if_lacking(reason):
    if any(sign in reason for sign in ("This device", "needs torch", "not installed", "Ampere")):
        pytest.skip(reason)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its sizes suit the kernels for 16 bits and fewer."""
    shape = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.04}
    return tiny_models.save(tmp_path_factory.mktemp("wide"), "llama", adds_bos=True, **shape)


@pytest.fixture(params=["pretrain", "lora"])
def training(request, gpt2, llama):
    if request.param == "pretrain":
        return ("pretrain", gpt2, SENTENCES), TEXT
    return ("finetune", llama, CHATS), LORA


@each_of(
    {},
    {"loop": "trainer"},
    {"packing": True, "activation_checkpointing": True},
    {"skip_unused_logits": True, "chunked_loss": True, "pad_vocabulary": True},
    GRAPHS,
    TUNED,
    TUNED | ONE_PASS,
    ONE_PASS | GRAPHS | {"packing": True, "chunked_loss": True},
    ONE_PASS | GRAPHS | {"compile": True, "pad_vocabulary": True},
    {"strategy": "fsdp"},
)
def test_training_makes_the_cpus_updates(run, training, settings):
    inputs, recipe = training
    assert_same_training(run(*inputs, **recipe | settings), run(*inputs, **recipe, on="cpu"))


@each_of(
    {"tf32_matmul": True},
    {"precision": "bf16", "loop": "trainer"},
    TUNED | {"precision": "fp16", "loss_scale": 64},
    TUNED | ONE_PASS | {"precision": "bf16"},
    {"precision": "bf16", "packing": True, "varlen_attention": True},
)
def test_rounded_training_falls_as_the_cpus(run, training, settings):
    inputs, recipe = training
    assert_nearly_the_same_fall(run(*inputs, **recipe | settings), run(*inputs, **recipe, on="cpu"))


def test_a_replay_draws_the_dropout_that_a_plain_pass_draws(run, gpt2):
    inputs = ("pretrain", gpt2, SENTENCES)
    settings = TEXT | ONE_PASS | {"concatenate": True, "max_length": 17, "dropout": 0.2}
    replayed, plain = run(*inputs, **settings | GRAPHS), run(*inputs, **settings)
    assert_same_training(replayed, plain)
    without = run(*inputs, **settings | {"dropout": 0.0})
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights_of(replayed), weights_of(without), rtol=0, atol=5e-5)


@each_of({}, {"channels_last": True, "cache_images": True}, {"adapter": "lora"}, {"compile": True})
def test_images(run, resnet, settings):
    inputs, settings = ("classify", resnet, SHAPES), IMAGES | {"allow_tf32": False} | settings
    reference = run(*inputs, **settings | {"compile": False}, on="cpu")
    assert_same_training(run(*inputs, **settings), reference)


@each_of({}, {"share_prefixes": True}, FUSED | {"share_prefixes": True})
def test_scoring(run, model, settings):
    inputs, asked = ("evaluate", model, QUESTIONS), {"limit": 6, "batch_size": 3, "scoring": "text"}
    assert_same_answers(run(*inputs, **asked | settings), run(*inputs, **asked, on="cpu"))


def test_perplexity(run, model):
    inputs = ("perplexity", model, STORY)
    assert_same_losses(run(*inputs, window=128), run(*inputs, window=128, on="cpu"))


@each_of(
    {},
    STATIC | GRAPHS,
    REPLAYED,
    COMPILED,
    COMPILED | {"batch_size": 1},
    STATIC | FUSED | {"compile": True},
    REPLAYED | {"prompt_lookup": True},
)
def test_decoding_gives_the_cpus_text(run, model, settings):
    inputs = ("generate", model, PROMPTS)
    assert_same_text(run(*inputs, **DECODE | settings), run(*inputs, **DECODE, on="cpu"))


def test_a_draft_model_shares_the_graphs_memory(run, llama, wide):
    inputs = ("generate", wide, PROMPTS)
    ran = run(*inputs, **DECODE | REPLAYED, draft_model=str(llama))
    assert_same_text(ran, run(*inputs, **DECODE, on="cpu"))


@pytest.mark.parametrize("quantization", ["int8wo", "fp8", "int4wo"])
@each_of(REPLAYED, COMPILED | {"batch_size": 1})
def test_quantised_decoding_is_as_torchaos_own(run, wide, quantization, settings):
    inputs, asked = ("generate", wide, PROMPTS), {"precision": "bf16", "quantization": quantization}
    fast, plain = run(*inputs, **DECODE | asked | settings), run(*inputs, **DECODE | asked)
    assert_same_losses(fast, plain, tolerance=0.1)
    assert fast.outcome["observed"]["quantization"] == quantization
