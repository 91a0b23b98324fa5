import numpy as np
import pytest
from scipy import stats

from accelrepro.analysis.statistics import paired_proportions, proportion, ratio_of_sums, speedup


def coverage(draw, truth, trials=1500):
    random = np.random.default_rng(0)
    estimates = (draw(random) for _ in range(trials))
    return np.mean([each.low <= truth <= each.high for each in estimates])


def test_a_speedup_has_scipys_welch_interval():
    slow, fast = [10.0, 11.0, 12.5], [5.0, 5.2, 4.9, 5.1]
    expected = stats.ttest_ind(np.log(slow), np.log(fast), equal_var=False).confidence_interval()
    estimate = speedup(slow, fast)
    assert [estimate.low, estimate.high] == pytest.approx(np.exp(expected))
    assert estimate.value == pytest.approx(stats.gmean(slow) / stats.gmean(fast))


def test_two_repeats_give_no_interval():
    estimate = speedup([4.0, 4.0], [2.0, 2.0])
    assert (estimate.value, estimate.low, estimate.high) == (pytest.approx(2), None, None)


def test_speedup_intervals_cover_the_truth():
    def draw(random):
        return speedup(2 * random.lognormal(0, 0.1, 3), random.lognormal(0, 0.2, 3))

    assert 0.93 < coverage(draw, truth=2) < 0.98


def test_paired_accuracy_intervals_cover_the_truth():
    def draw(random):
        gained, lost, _ = random.multinomial(100, [0.03, 0.07, 0.9])
        return paired_proportions(gained, lost, 100)

    assert 0.93 < coverage(draw, truth=-0.04) < 0.98


def test_loss_intervals_cover_the_truth():
    def draw(random):
        lengths = random.integers(3, 40, 60)
        return ratio_of_sums(lengths * random.normal(0.1, 0.3, 60), lengths)

    assert 0.93 < coverage(draw, truth=0.1) < 0.97


def test_twenty_of_a_hundred_has_wilsons_interval():
    estimate = proportion(20, 100)
    assert (estimate.low, estimate.high) == pytest.approx((0.1334, 0.2888), abs=1e-4)
