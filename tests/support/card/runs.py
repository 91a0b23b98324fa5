"""The same work on a card and on the CPU, and what must hold between the two."""

import itertools

import pytest
import safetensors.torch
import torch

from accelrepro.core.files import read_json
from support.card.server import CardServer
from support.in_process import Ran, run_spec, write_spec

# Rows of uneven length, two passes an update. A card draws other random numbers, so no dropout.
RECIPE = {"steps": 3, "batch_size": 4, "global_batch_size": 8, "limit": 40, "eval_every": 3}
RECIPE |= {"learning_rate": 1e-3, "adam_epsilon": 1e-5, "weight_decay": 0.1, "warmup_ratio": 0}
ONE_PASS = {"batch_size": 8}
TEXT = RECIPE | {"dropout": 0.0}
LORA = TEXT | {"sample_tokens": 2}
IMAGES = RECIPE | {"image_size": 32}
DECODE = {"max_new_tokens": 6, "quality_tokens": 16, "limit": 4, "batch_size": 2}
TREE = {"packing": True, "skip_unused_logits": True, "share_prefixes": True}

_DEVICE_TYPES = {"rocm": "cuda"}


class Runs:
    """Called with a task, a model, data and settings, it runs them on the card."""

    def __init__(self, folder, accelerator, library, first_on_the_path=()):
        self.accelerator, self._references = accelerator, {}
        self._folders = (folder / f"run-{number}" for number in itertools.count())
        self._server = CardServer(accelerator, library, first_on_the_path)

    def __call__(self, *work, stop_after=None, **settings):
        spec = write_spec(next(self._folders), *work, **settings)
        self._server.run(spec, stop_after)
        ran = Ran(spec.parent)
        if ran.outcome["status"] == "ok" and self.accelerator != "cpu":
            self._check_on_the_card(ran)
        return ran

    def on_the_cpu(self, *work, **settings):
        if (key := repr((work, settings))) not in self._references:
            self._references[key] = run_spec(write_spec(next(self._folders), *work, **settings))
        return self._references[key]

    def close(self):
        self._server.close()

    def _check_on_the_card(self, ran):
        device_type = _DEVICE_TYPES.get(self.accelerator, self.accelerator)
        assert ran.outcome["hardware"]["device_type"] == device_type
        for seen in map(read_json, ran.folder.glob("card-*.json")):
            assert seen["clock_reads"] and not seen["early_reads"], "work was still queued"
        if read_json(ran.folder / "spec.json")["task"] not in ("check", "command", "convert"):
            assert ran.outcome["observed"]["device_type"] == device_type


def each_of(*settings):
    return pytest.mark.parametrize("settings", settings, ids=lambda each: "+".join(each) or "plain")


def seen_by_the_card(ran):
    assert ran.metrics
    return read_json(ran.folder / "card-0.json")


def waits_in_an_update(ran):
    """The most, from the second update on. RECIPE has no evaluation or epoch's end among them."""
    return max(seen_by_the_card(ran)["waits_between_updates"])


def growth_of(count, shorter, longer):
    """Return how a count of the card's grows, without what each run or call does once."""
    return seen_by_the_card(longer)[count] - seen_by_the_card(shorter)[count]


def weights_of(ran):
    assert ran.metrics
    (file,) = ran.folder.glob("model/*.safetensors")
    return safetensors.torch.load_file(file)


def assert_same_training(found, expected):
    for line, reference in zip(found.lines("metrics"), expected.lines("metrics"), strict=True):
        assert line == pytest.approx(reference, abs=1e-4)
    assert found.outcome["work"] == expected.outcome["work"]
    # An update moves a weight by about 1e-3.
    torch.testing.assert_close(weights_of(found), weights_of(expected), rtol=0, atol=5e-5)


def assert_nearly_the_same_fall(half, full):
    falls = (each.metrics["initial_eval_loss"] - each.metrics["eval_loss"] for each in (half, full))
    assert next(falls) == pytest.approx(next(falls), rel=0.1)
    assert half.metrics["eval_loss"] != full.metrics["eval_loss"]


def assert_same_losses(found, expected, tolerance=1e-3):
    assert found.metrics and expected.metrics
    losses = (each.outcome["samples"]["loss_sums"] for each in (found, expected))
    assert next(losses) == pytest.approx(next(losses), abs=tolerance)


def assert_same_text(found, expected):
    assert found.lines("generations") == expected.lines("generations")
    assert_same_losses(found, expected)


def assert_same_answers(found, expected, tolerance=2e-4):
    for ours, reference in zip(found.logprobs, expected.logprobs, strict=True):
        assert ours == pytest.approx(reference, abs=tolerance)
