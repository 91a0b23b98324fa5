import pytest

from accelrepro.analysis.results import Results
from support.made_up import HARDWARE, ended, quiz, records, summary_of, training
from support.tiny_models import QUESTIONS


def pair(project, task, baseline, variant, **options):
    return summary_of(project, task, {"base": baseline, "other": variant}, **options).rows[1]


@pytest.mark.parametrize(
    ("task", "baseline", "variant", "verdict"),
    [
        ("pretrain", training(), training(loss=4.04), "held"),
        ("pretrain", training(), training(loss=3.0), "held"),
        ("pretrain", training(), training(loss=4.2), "degraded"),
        ("pretrain", training(), training(loss=4.06, noise=0.5), "inconclusive"),
        ("pretrain", training(initial=4.01), training(initial=4.01), "inconclusive"),
        ("perplexity", training(), training(loss=4.01), "held"),
        ("perplexity", training(), training(loss=4.04), "degraded"),
        ("perplexity", training(initial=4.0), training(initial=4.0), "inconclusive"),
        ("evaluate", quiz(), quiz(shift=0.1), "held"),
        ("evaluate", quiz(), quiz(right=50), "degraded"),
        ("evaluate", quiz(), quiz(right=66), "inconclusive"),
        ("evaluate", quiz(), quiz(shift=1.0), "degraded"),
        ("evaluate", quiz(), quiz(shift=1.0, prompt="another"), "held"),
        ("evaluate", quiz(right=27), quiz(right=27), "inconclusive"),
        ("evaluate", quiz(right=10, total=10), quiz(right=10, total=10), "inconclusive"),
    ],
)
def test_quality_verdict(project, task, baseline, variant, verdict):
    assert pair(project, task, baseline, variant).quality == verdict


@pytest.mark.parametrize(("decoding", "verdict"), [("beam", "held"), ("greedy", "inconclusive")])
def test_another_way_of_decoding_is_not_vouched_for(project, decoding, verdict):
    baseline, variant = training(), training()
    baseline.first.samples["text_chosen_by"] = {"decoding": "beam"}
    variant.first.samples["text_chosen_by"] = {"decoding": decoding}
    assert pair(project, "generate", baseline, variant).quality == verdict


def test_the_tolerance_is_the_studys(project):
    row = pair(project, "pretrain", training(), training(loss=4.2), tolerance={"loss": 0.1})
    assert row.quality == "held" and "limit +10.0%" in row.quality_reason


@pytest.mark.parametrize(
    ("task", "variant", "options", "flags"),
    [
        ("evaluate", quiz(times=(5.0, 5.1)), {"settings": {"other": {"batch_size": 2}}}, []),
        ("evaluate", quiz(right=30), {}, ["chance"]),
        ("evaluate", quiz(always=0), {}, ["chance", "constant_answer"]),
        ("evaluate", quiz(times=(5.0, 7.0)), {}, ["noisy"]),
        ("evaluate", quiz(), {"settings": {"other": {"batch_size": 2, "seed": 1}}}, ["confounded"]),
        ("evaluate", quiz(), {"data": QUESTIONS}, ["sample_data"]),
        ("evaluate", quiz(other_load=0.5), {}, ["noisy"]),
        ("evaluate", quiz(observed={"emulated": True}), {}, ["emulated"]),
        ("evaluate", quiz(kit={"version": "0", "code_digest": "new"}), {}, ["drift"]),
        ("pretrain", training(), {}, []),
        ("pretrain", training(updates=50), {}, ["unequal_work"]),
        ("pretrain", training(overlap=3), {}, ["overlap"]),
    ],
)
def test_flags(project, task, variant, options, flags):
    baseline = quiz() if task == "evaluate" else training()
    assert [flag.code for flag in pair(project, task, baseline, variant, **options).flags] == flags


def test_there_is_no_speedup_across_hardware(project):
    row = pair(project, "evaluate", quiz(), quiz(times=(1.0,), hardware=HARDWARE | {"cores": 64}))
    assert row.speedup.value is None and [flag.code for flag in row.flags] == ["drift"]


def test_the_fastest_variant_that_held_is_recommended(project):
    ladder = {"base": training(), "good": training((5.0,)), "broken": training((1.0,), loss=5.0)}
    ladder["emulated"] = training((2.0,), observed={"emulated": True})
    assert summary_of(project, "pretrain", ladder).experiments[0].recommended == "good"


@pytest.mark.parametrize("times", [((10.0,), (8.5,)), ((10.0, 13.0, 9.0), (8.0, 11.0, 9.0))])
def test_a_gain_within_the_noise_recommends_the_baseline(project, times):
    ladder = {"base": training(times[0]), "same": training(times[1])}
    assert summary_of(project, "pretrain", ladder).experiments[0].recommended == "base"


def test_the_first_variant_that_ran_stands_in_for_the_baseline(project):
    ladder = {"base": ended("unsupported"), "next": training(), "last": training((5.0,))}
    base, following, last = summary_of(project, "pretrain", ladder).rows
    assert (base.metrics["time_s"], base.speedup.value, base.quality) == (None, None, None)
    assert following.quality == "baseline" and last.speedup.value == pytest.approx(2)


def test_a_variant_that_fails_in_one_repeat_has_no_figures(project):
    flaky = Results([*training((5.0, 5.0)).records, *ended("failed").records])
    row = pair(project, "pretrain", training((9.0, 9.0, 9.0)), flaky)
    assert (row.status, row.speedup.value) == ("failed", None)
    assert row.reason == "In 1 of 3 repeats: Because."


def reported(*lines, items=None, higher=False):
    samples = {
        "reported": list(lines),
        "reported_items": items or lines[-1:],
        "higher_is_better": higher,
    }
    return Results(records((1.0,), {"figure": lines[-1]}, samples=samples))


@pytest.mark.parametrize(
    ("baseline", "variant", "verdict"),
    [
        (reported(9, 2.0), reported(9, 2.02), "held"),
        (reported(9, 2.0), reported(9, 2.1), "degraded"),
        (reported(2.0, higher=True), reported(2.1), "held"),
        (reported(2.0, higher=True), reported(1.9), "degraded"),
        (reported(2.0, 2.0), reported(2.0, 2.0), "inconclusive"),
        (reported(2.0, items=[1, 2, 3]), reported(2.0, items=[3, 2, 1]), "inconclusive"),
    ],
)
def test_a_commands_verdict(project, baseline, variant, verdict):
    keys = {"command": ["x"], "quality_metric": "figure", "quality_direction": "lower"}
    assert pair(project, "command", baseline, variant, **keys).quality == verdict
