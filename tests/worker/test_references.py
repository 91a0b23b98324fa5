"""Real models on real data, against the figures of other programs."""

import json

import numpy as np
import pytest
from huggingface_hub import snapshot_download


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


GEOGRAPHY = ("mmlu/test/high_school_geography_test.csv", "high_school_geography-letter", "letter")
ARC = ("arc_easy.jsonl", "arc_easy-text", "text")


@pytest.mark.parametrize(
    ("questions", "reference", "scoring", "limit", "batch_size"),
    [(*GEOGRAPHY, 8, 1), (*GEOGRAPHY, 24, 7), (*ARC, 16, 32)],
)
def test_logprobs_are_lm_evals(
    real_data, run_task, questions, reference, scoring, limit, batch_size
):
    expected = json.loads((real_data / "reference" / f"{reference}.json").read_text())["logprobs"]
    model, data = (
        download("HuggingFaceTB/SmolLM2-135M-Instruct"),
        real_data / "questions" / questions,
    )
    ran = run_task("evaluate", model, data, limit=limit, scoring=scoring, batch_size=batch_size)
    np.testing.assert_allclose(ran.logprobs, expected[:limit], atol=0.01)


def test_gpt2_perplexity_on_wikitext(real_data, run_task):
    text = real_data / "text" / "wikitext2-short.txt"
    metrics = run_task("perplexity", download("openai-community/gpt2"), text).metrics
    assert metrics["tokens"] == 4499
    assert metrics["perplexity"] == pytest.approx(30.2973, abs=1e-3)
