import numpy as np
import pytest
from scipy import stats

from conjucheck.validation.calibration import uniformity
from conjucheck.validation.calibration.uniformity import RANK_COUNT

UNIFORM = np.full(RANK_COUNT, 1 / RANK_COUNT)


@pytest.mark.parametrize("count", [40, 1000])
def test_band_exit_rate_matches_its_level(count):
    histograms = np.random.default_rng(0).multinomial(count, UNIFORM, 40_000)
    cumulative = histograms.cumsum(axis=1)[:, :-1]
    lower, upper = uniformity.compute_band(count, 0.05)
    exit_rate = ((cumulative < lower) | (cumulative > upper)).any(axis=1).mean()
    assert exit_rate == pytest.approx(
        1 - uniformity.compute_band_coverage(count, lower, upper), abs=0.004
    )
    assert 0.04 < exit_rate < 0.054


@pytest.mark.parametrize("count", [20, 1000])
def test_false_alarm_rate_is_shared_by_all_quantities(count):
    """Tested together, these quantities may raise 20,000 x 0.002 = 40 false alarms."""
    histograms = np.random.default_rng(1).multinomial(count, UNIFORM, 20_000)
    assert (
        10
        < uniformity.run_uniformity_tests(histograms, 40.0).is_rejected.sum()
        <= stats.poisson.isf(0.01, 40)
    )


def test_error_of_the_stated_resolution_is_rejected():
    rng, count, run_count = np.random.default_rng(2), 500, 500
    threshold = uniformity.run_uniformity_tests(
        rng.multinomial(count, UNIFORM, run_count), 0.1
    ).threshold
    resolution = uniformity.compute_rank_resolution(count, threshold)
    scale_factor = 1 + resolution.sd_percent / 100
    for shift, scale in [(resolution.mean_sd, 1), (0, scale_factor), (0, 2 - scale_factor)]:
        cumulative = stats.norm.cdf(rng.normal(size=(run_count, count)), shift, scale)
        histograms = [
            np.bincount(ranks, minlength=RANK_COUNT)
            for ranks in rng.binomial(RANK_COUNT - 1, cumulative)
        ]
        assert uniformity.run_uniformity_tests(np.array(histograms), 0.1).is_rejected.mean() >= 0.98


def test_unknown_ranks_cannot_cause_a_failure():
    skewed_counts = np.array([[10] * 85 + [0] * 15])
    assert uniformity.run_uniformity_tests(skewed_counts, 1e-3).is_rejected.all()
    assert not uniformity.run_uniformity_tests(
        skewed_counts, 1e-3, unknown_count=150
    ).is_rejected.any()
