"""What only some cards have: graphs, fused AdamW, QLoRA, TF32 and cuDNN's attention."""

import pytest
import torch

from support import tiny_models
from support.card.runs import (
    DECODE,
    IMAGES,
    LORA,
    ONE_PASS,
    TEXT,
    TREE,
    assert_same_answers,
    assert_same_text,
    assert_same_training,
    seen_by_the_card,
    waits_in_an_update,
    weights_of,
)
from support.tiny_models import CHATS, PROMPTS, QUESTIONS, SENTENCES, SHAPES

pytestmark = pytest.mark.parametrize("card", ["cuda"], indirect=True)

GRAPHS = TREE | {"fused_layers": True, "fused_loss": True, "graphs": True}
REPLAYED = {"static_cache": True, "graphs": True}


@pytest.mark.parametrize(
    ("method", "recipe"),
    [
        *((method, {}) for method in ("pretrain", "lora", "full")),
        ("pretrain", ONE_PASS | {"max_grad_norm": 0.05}),
        ("pretrain", ONE_PASS | {"optimizer": "sgd", "learning_rate": 0.05}),
        ("lora", ONE_PASS | {"max_grad_norm": 0}),
    ],
    ids=str,
)
def test_training_under_graphs_makes_the_plain_updates(card, gpt2, llama, method, recipe):
    inputs, settings = ("finetune", llama, CHATS), LORA | recipe | {"method": method}
    if method == "pretrain":
        inputs, settings = ("pretrain", gpt2, SENTENCES), TEXT | recipe
    ran = card(*inputs, **settings | GRAPHS)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert set(ran.outcome["observed"]["techniques"]) == GRAPHS.keys()
    assert seen_by_the_card(ran)["cold_kernels"] == ["graph"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_graphs_in_half_precision_train_as_without(card, llama, precision):
    inputs, settings = ("finetune", llama, CHATS), LORA | GRAPHS | {"precision": precision}
    replayed, eager = card(*inputs, **settings), card(*inputs, **settings | {"graphs": False})
    assert replayed.metrics["eval_loss"] == pytest.approx(eager.metrics["eval_loss"], abs=2e-3)
    assert replayed.outcome["work"] == eager.outcome["work"]


@pytest.mark.parametrize(
    ("task", "techniques"),
    [
        ("pretrain", {"graphs": True}),
        ("finetune", {"graphs": True, "packing": True, "skip_unused_logits": True}),
        ("pretrain", {"graphs": True, "compile": True, "pad_vocabulary": True}),
        ("finetune", {"compile": True, "packing": True, "chunked_loss": True}),
    ],
    ids=str,
)
def test_plain_rows_are_recorded_and_compiled_off_the_clock(card, gpt2, llama, task, techniques):
    inputs, settings = (task, gpt2, SENTENCES), TEXT
    if task == "finetune":
        inputs, settings = (task, llama, CHATS), LORA | {"method": "lora"}
    ran = card(*inputs, **settings | techniques)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert set(ran.outcome["observed"]["techniques"]) == techniques.keys()
    assert seen_by_the_card(ran)["timed_compilations"] == 0


def test_compiling_draws_none_of_the_dropouts_numbers(card, gpt2):
    inputs, settings = ("pretrain", gpt2, SENTENCES), TEXT | {"dropout": 0.2}
    ran = card(*inputs, **settings, compile=True)
    assert_same_training(ran, card(*inputs, **settings))
    assert waits_in_an_update(ran) == 0 == seen_by_the_card(ran)["timed_compilations"]


@pytest.mark.parametrize(("recipe", "steps_in_python"), [({}, TEXT["steps"]), (ONE_PASS, 0)])
def test_a_replayed_update_never_waits(card, gpt2, recipe, steps_in_python):
    one_shape = {"concatenate": True, "max_length": 16, "graphs": True, "fused_loss": True}
    ran = card("pretrain", gpt2, SENTENCES, **TEXT | one_shape | recipe)
    assert waits_in_an_update(ran) == 0
    assert seen_by_the_card(ran)["timed_optimizer_steps"] == steps_in_python


def test_variable_length_attention_trains_as_a_mask_does(card, gpt2, tmp_path):
    """The kernel beneath torch's `varlen_attn` is the card's own; see support/card/flash.py."""
    shape = {"sliding_window": 6, "initializer_range": 0.2}
    inputs = ("pretrain", tiny_models.save(tmp_path / "windowed", "mistral", **shape), SENTENCES)
    settings = TEXT | {"precision": "fp16", "loss_scale": 64}
    padded, varlen = card(*inputs, **settings), {"packing": True, "varlen_attention": True}
    for more in (varlen, varlen | {"graphs": True}):
        ran = card(*inputs, **settings | more)
        for line, expected in zip(ran.lines("metrics"), padded.lines("metrics"), strict=True):
            assert line == pytest.approx(expected, abs=2e-3)
        assert set(ran.outcome["observed"]["techniques"]) == more.keys()
        assert ran.outcome["observed"]["attention"] == "sdpa"
        assert "graphs" in more or waits_in_an_update(ran) == 1
    dropping = card("pretrain", gpt2, SENTENCES, **settings | varlen | {"dropout": 0.1}).outcome
    assert dropping["status"] == "unsupported" and "`dropout: 0`" in dropping["reason"]


def test_tf32_rounds_the_products_of_the_run_and_of_its_ceiling(card, gpt2, resnet):
    for inputs, settings in [
        (("pretrain", gpt2, SENTENCES), TEXT),
        (("classify", resnet, SHAPES), IMAGES),
    ]:
        ran, plain = (
            card(*inputs, **settings, tf32_matmul=True),
            card.on_the_cpu(*inputs, **settings),
        )
        assert 1e-7 < abs(ran.metrics["eval_loss"] - plain.metrics["eval_loss"]) < 1e-3
        assert ran.outcome["observed"]["techniques"] == ["tf32_matmul"]
        assert seen_by_the_card(ran)["ceiling_in_tf32"]


@pytest.mark.parametrize("recipe", [{}, ONE_PASS], ids=str)
def test_a_run_under_graphs_resumes_to_the_same_weights(card, gpt2, recipe):
    inputs = ("pretrain", gpt2, SENTENCES)
    settings = TEXT | GRAPHS | recipe | {"dropout": 0.2, "steps": 4}
    unbroken, resumed = card(*inputs, **settings), card(*inputs, **settings, stop_after=2)
    torch.testing.assert_close(weights_of(resumed), weights_of(unbroken), rtol=0, atol=0)
    assert resumed.outcome["observed"]["resumed_at_step"] == 2


@pytest.mark.parametrize(
    ("architecture", "fused"),
    [
        *((each, fused) for each in ("gpt2", "llama", "qwen3") for fused in (False, True)),
        ("mistral", True),
        ("pangu", False),
    ],
)
def test_a_replayed_decode_step_gives_the_plain_tokens(card, tmp_path, architecture, fused):
    model = tiny_models.save(tmp_path / architecture, architecture, initializer_range=0.2)
    ran = card("generate", model, PROMPTS, **DECODE | REPLAYED, fused_layers=fused)
    assert_same_text(ran, card.on_the_cpu("generate", model, PROMPTS, **DECODE))
    assert "graphs" in ran.outcome["observed"]["techniques"]


def test_a_compiled_step_is_replayed_and_more_layers_compile_nothing_more(card, llama, tmp_path):
    deeper = tiny_models.save(tmp_path, "llama", num_hidden_layers=4, initializer_range=0.1)
    fast, sizes = REPLAYED | {"fused_layers": True, "compile": True}, []
    for model in (llama, deeper):
        ran = card("generate", model, PROMPTS, **DECODE | fast)
        assert_same_text(ran, card.on_the_cpu("generate", model, PROMPTS, **DECODE))
        assert set(ran.outcome["observed"]["techniques"]) == fast.keys()
        sizes.append(seen_by_the_card(ran)["compiled_operations"])
    assert sizes[0] == sizes[1] > 0


def test_4_bit_layers_of_any_width_are_right_or_refused_on_the_cpu(card, llama):
    """This model's rows are half a block, which one of bitsandbytes' CPU kernels misreads."""
    inputs, settings = ("evaluate", llama, QUESTIONS), {"limit": 2, "quantization": "nf4"}
    on_the_cpu = card.on_the_cpu(*inputs, **settings)
    if on_the_cpu.outcome["status"] == "ok":
        assert_same_answers(card(*inputs, **settings), on_the_cpu)
    else:
        assert "misreads nf4 layers with 32 inputs" in on_the_cpu.outcome["reason"]


def test_a_reply_of_one_token_has_no_step_to_replay(card, llama):
    ran = card("generate", llama, PROMPTS, **DECODE | REPLAYED | {"max_new_tokens": 1})
    assert ran.metrics["new_tokens"] == DECODE["limit"]
    assert ran.outcome["observed"]["techniques"] == ["static_cache"]


@pytest.mark.parametrize("loop", ["accelerate", "trainer"])
def test_qlora_with_fused_adamw_starts_warm(card, wide_llama, loop):
    inputs, settings = ("finetune", wide_llama, CHATS), LORA | {"quantization": "nf4"}
    ran = card(*inputs, **settings, loop=loop)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert seen_by_the_card(ran)["cold_kernels"] == []


@pytest.mark.parametrize(
    ("task", "data", "settings"), [("generate", PROMPTS, DECODE), ("pretrain", SENTENCES, TEXT)]
)
def test_cudnn_plans_no_attention_on_the_clock(card, llama, task, data, settings):
    ran = card(task, llama, data, **settings, precision="bf16")
    seen = seen_by_the_card(ran)
    assert seen["timed_attention_calls"] > 0 == seen["timed_attention_calls_with_cudnn"]
    assert ran.outcome["observed"]["attention_backends"] == ["math"]  # this card has no other


def test_the_ceiling_is_tf32s_only_where_the_work_is_convolutions(card, gpt2, resnet, tmp_path):
    vit = tiny_models.save_vit(tmp_path / "vit")  # it has one, to cut the image into patches
    for inputs, settings, has_any, convolves in [
        (("pretrain", gpt2, SENTENCES), TEXT, False, False),
        (("classify", vit, SHAPES), IMAGES | {"image_size": 16}, True, False),
        (("classify", resnet, SHAPES), IMAGES, True, True),
    ]:
        ran = card(*inputs, **settings, allow_tf32=True)
        assert ran.outcome["observed"]["tf32"] == has_any
        assert seen_by_the_card(ran)["ceiling_convolves"] == convolves
        assert not seen_by_the_card(ran)["ceiling_in_tf32"]


def test_int8_weights_compiled_and_replayed_give_the_cpus_text(card, gpt2):
    fast = REPLAYED | {"fused_layers": True, "compile": True}
    inputs, settings = ("generate", gpt2, PROMPTS), DECODE | {"quantization": "int8wo"}
    settings |= {"batch_size": 1, "limit": 2}
    ran = card(*inputs, **settings | fast)
    assert_same_text(ran, card.on_the_cpu(*inputs, **settings))
    assert set(ran.outcome["observed"]["techniques"]) == fast.keys()
    assert seen_by_the_card(ran)["timed_compilations"] == 0
