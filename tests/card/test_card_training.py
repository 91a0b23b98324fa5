"""Training on a card that no library knows, against the CPU."""

import pytest
import torch

from support import tiny_models
from support.card.runs import (
    IMAGES,
    LORA,
    TEXT,
    TREE,
    assert_nearly_the_same_fall,
    assert_same_training,
    seen_by_the_card,
    waits_in_an_update,
    weights_of,
)
from support.tiny_models import CHATS, SENTENCES, SHAPES

LOOPS = ["accelerate", "trainer"]
RANDOM = {"model_keys": {"random_weights": True}}
TECHNIQUES = [
    {"packing": True},
    {"skip_unused_logits": True, "chunked_loss": True, "pad_vocabulary": True},
    {"fused_loss": True},
    {"fused_layers": True},
    {"fused_layers": True, "activation_checkpointing": True, "loop": "trainer"},
    TREE | {"fused_layers": True, "fused_loss": True, "activation_checkpointing": True},
]


@pytest.fixture
def work(request, gpt2, llama, resnet):
    """A task, a model and data, and their settings."""
    return {
        "pretrain": (("pretrain", gpt2, SENTENCES), TEXT),
        "lora": (("finetune", llama, CHATS), LORA),
        "full": (("finetune", llama, CHATS), LORA | {"method": "full"}),
        "images": (("classify", resnet, SHAPES), IMAGES),
    }[request.param]


def each_of(*names):
    return pytest.mark.parametrize("work", names, indirect=True)


@pytest.mark.parametrize("loop", LOOPS)
@each_of("pretrain", "lora", "full")
def test_both_loops_make_the_cpus_updates_and_start_warm(card, work, loop):
    inputs, settings = work
    ran = card(*inputs, **settings, loop=loop)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert seen_by_the_card(ran)["cold_kernels"] == []
    # The Trainer is left as people have it, and shows that this card counts waits.
    assert waits_in_an_update(ran) == 0 if loop == "accelerate" else waits_in_an_update(ran) > 4


@pytest.mark.parametrize("loop", LOOPS)
def test_random_weights_stay_tied(card, gpt2, loop):
    ran = card("pretrain", gpt2, SENTENCES, **TEXT | RANDOM, loop=loop)
    reference = card.on_the_cpu("pretrain", gpt2, SENTENCES, **TEXT | RANDOM)
    assert ran.outcome["observed"]["parameters"] == reference.outcome["observed"]["parameters"]
    assert_same_training(ran, reference)


@pytest.mark.parametrize("techniques", TECHNIQUES, ids="+".join)
@each_of("pretrain", "lora")
def test_each_technique_is_seen_at_work_and_changes_no_update(card, work, techniques):
    inputs, settings = work
    ran = card(*inputs, **settings | techniques)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert set(ran.outcome["observed"]["techniques"]) == techniques.keys() - {"loop"}
    assert "loop" in techniques or waits_in_an_update(ran) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"attention": "eager"},
        {"optimizer": "sgd", "learning_rate": 0.05},
        {"concatenate": True, "reset_attention_mask": True, "append_eod": True, "max_length": 25},
    ],
    ids="+".join,
)
def test_other_recipes(card, llama, settings):
    inputs, settings = ("pretrain", llama, SENTENCES), TEXT | settings
    ran = card(*inputs, **settings)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert waits_in_an_update(ran) == 0


def test_pangu(card, tmp_path):
    inputs = ("pretrain", tiny_models.save(tmp_path / "pangu", "pangu"), SENTENCES)
    settings = TEXT | RANDOM
    assert_same_training(card(*inputs, **settings), card.on_the_cpu(*inputs, **settings))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("loop", LOOPS)
@each_of("pretrain", "lora")
def test_half_precision_is_observed_and_trains_nearly_as_fp32(card, work, loop, precision):
    inputs, settings = work
    half = card(*inputs, **settings, loop=loop, precision=precision)
    assert_nearly_the_same_fall(half, card.on_the_cpu(*inputs, **settings))
    assert half.outcome["observed"]["precision"] == precision
    assert seen_by_the_card(half)["cold_kernels"] == []
    # fp16 must learn whether its gradients overflowed.
    assert loop == "trainer" or waits_in_an_update(half) == (precision == "fp16")


@pytest.mark.parametrize("loop", LOOPS)
@each_of("pretrain", "lora")
def test_a_stopped_run_resumes_to_the_same_weights_with_dropout_on(card, work, loop):
    inputs, settings = work
    settings = settings | {"loop": loop, "dropout": 0.2, "steps": 4}
    unbroken, resumed = card(*inputs, **settings), card(*inputs, **settings, stop_after=2)
    torch.testing.assert_close(weights_of(resumed), weights_of(unbroken), rtol=0, atol=0)
    assert resumed.outcome["observed"]["resumed_at_step"] == 2
    assert resumed.lines("metrics") == unbroken.lines("metrics")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        RANDOM | {"channels_last": True, "cache_images": True, "epochs": 2},
        {"adapter": "lora"},
        {"adapter": "pixel_branch", "cache_features": True, "learning_rate": 1e-5},
    ],
    ids=["whole", "random", "lora", "pixel_branch"],
)
def test_images(card, resnet, settings):
    inputs, settings = ("classify", resnet, SHAPES), IMAGES | settings
    if "cache_features" in settings:
        classes = card.on_the_cpu(*inputs, **IMAGES).outcome["samples"]["classes"]
        settings["classes"] = {name: number for number, name in enumerate(classes)}
    ran = card(*inputs, **settings)
    assert_same_training(ran, card.on_the_cpu(*inputs, **settings))
    assert seen_by_the_card(ran)["cold_kernels"] == []
    assert waits_in_an_update(ran) == 0
    assert seen_by_the_card(ran)["decoding_threads"] == ["decode_0"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_images_in_half_precision(card, resnet, precision):
    half = card("classify", resnet, SHAPES, **IMAGES, precision=precision, loss_scale=256)
    full = card.on_the_cpu("classify", resnet, SHAPES, **IMAGES)
    assert half.metrics["train_loss"] == pytest.approx(full.metrics["train_loss"], rel=0.02)
    assert waits_in_an_update(half) == (precision == "fp16")
    assert half.outcome["observed"]["precision"] == precision
