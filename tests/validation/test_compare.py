"""Verdicts on draws with injected errors."""

import numpy as np
import pytest
from model_factories import RATE_POSTERIOR, build_waiting_time_model, sample_autoregressive
from scipy import signal, stats

import conjucheck as cc
from conjucheck.validation.comparison.mean_estimation import estimate_many_means

STANDARD_NORMAL = {"x": stats.norm()}
BIVARIATE_NORMAL = {"x": stats.multivariate_normal([1, -2], [[1, 1.2], [1.2, 4]])}


def simulate_chains(seed=0, rho=0.3, length=10_000, chain_count=4, *shape):
    return sample_autoregressive(np.random.default_rng(seed), rho, (chain_count, length, *shape))


def transform_to_bivariate_normal(scores, correlation=0.6):
    first, second = scores[..., 0], scores[..., 1]
    correlated_scores = correlation * first + np.sqrt(1 - correlation**2) * second
    return {"x": np.stack([1 + first, -2 + 2 * correlated_scores], axis=-1)}


@pytest.mark.parametrize("chain_count", [1, 4])
@pytest.mark.parametrize("rho", [-0.7, 0, 0.8])
def test_correct_draws_pass_with_resolution(chain_count, rho):
    result = cc.compare({"x": simulate_chains(0, rho, 20_000, chain_count)}, STANDARD_NORMAL)
    assert (result.verdict, result.blame, result.false_alarm) == ("pass", None, 1e-3)
    assert 0 < result.resolution.mean_sd < 0.2


@pytest.mark.parametrize(
    ("add_error", "expected_text"),
    [
        (lambda x: x + 0.06, "too high"),
        (lambda x: x * 0.95, "too narrow"),
        (lambda x: x * 1.05, "too wide"),
        (lambda x: stats.t(12).ppf(stats.norm.cdf(x)) / np.sqrt(1.2), ""),
        (lambda x: stats.truncnorm(-2.8, 2.8).ppf(stats.norm.cdf(x)) / 0.9775, ""),
        (lambda x: np.where(np.arange(x.size).reshape(x.shape) == 77, 9.0, x), "most extreme draw"),
    ],
    ids=["shift", "narrow", "wide", "heavy tails", "truncated tails", "one outlier"],
)
def test_incorrect_marginals_fail_without_blame(add_error, expected_text):
    result = cc.compare({"x": add_error(simulate_chains())}, STANDARD_NORMAL)
    assert (result.verdict, result.blame) == ("fail", None)
    assert expected_text in result.message


def test_incorrect_correlation_fails_despite_correct_marginals():
    scores = simulate_chains(0, 0.3, 10_000, 4, 2)
    assert cc.compare(transform_to_bivariate_normal(scores), BIVARIATE_NORMAL).verdict == "pass"
    assert (
        cc.compare(transform_to_bivariate_normal(scores, 0.55), BIVARIATE_NORMAL).verdict == "fail"
    )


def test_dependence_without_correlation_fails():
    scores = simulate_chains(0, 0.3, 10_000, 4, 2)
    claim = {"x": stats.norm(np.zeros(2))}
    assert cc.compare({"x": scores}, claim).verdict == "pass"
    scores[..., 1] = np.sign(scores[..., 1]) * np.abs(scores[..., 0])
    assert cc.compare({"x": scores}, claim).verdict == "fail"


@pytest.mark.parametrize(("first", "second"), [(3, 700), (40, 1100), (1020, 1150)])
def test_dependent_pair_among_many_parameters_is_reported(first, second):
    x = np.random.default_rng(0).standard_normal((4, 500, 1200))
    x[..., second] = 0.6 * x[..., first] + 0.8 * x[..., second]
    result = cc.compare({"x": x}, {"x": stats.norm(np.zeros(1200))})
    assert result.verdict == "fail"
    assert f"the dependence of x[{first}], x[{second}] differs" in result.message


def test_model_determines_blame():
    correct_draws = RATE_POSTERIOR["rate"].ppf(stats.norm.cdf(simulate_chains()))

    def get_blame(draws, claim):
        return cc.compare({"rate": draws}, claim, model=build_waiting_time_model()).blame

    assert get_blame(correct_draws * 1.05, RATE_POSTERIOR) == "sampler"
    assert get_blame(correct_draws, {"rate": stats.gamma(6, scale=1 / 20)}) == "derivation"


def test_undefined_moments_do_not_affect_verdict():
    result = cc.compare(
        {"x": stats.cauchy.ppf(stats.norm.cdf(simulate_chains()))}, {"x": stats.cauchy()}
    )
    assert result.verdict == "pass"
    moment_rows = [row for row in result.rows if row.kind in ("mean", "sd")]
    assert [(row.exact, row.status) for row in moment_rows] == [(None, "shown")] * 2


@pytest.mark.parametrize(
    ("draws", "expected_text"),
    [
        (np.where(simulate_chains() > 3, np.nan, simulate_chains()), "NaN"),
        (np.ones((4, 1000)), "never moved"),
        (simulate_chains(length=10), "too few"),
        (simulate_chains(rho=0.995, length=2000), "effective sample size"),
        (simulate_chains(length=2000) + np.array([[-0.3], [0.3], [-0.3], [0.3]]), "R-hat"),
    ],
    ids=["NaN", "constant", "too few draws", "low ESS", "high R-hat"],
)
def test_unusable_draws_are_inconclusive_and_raise(draws, expected_text):
    result = cc.compare({"x": draws}, STANDARD_NORMAL)
    assert (result.verdict, result.resolution) == ("inconclusive", None)
    assert expected_text in result.message
    assert result.advice
    with pytest.raises(cc.MismatchError, match="INCONCLUSIVE"):
        cc.assert_matches({"x": draws}, STANDARD_NORMAL)


def test_divergences_are_inconclusive():
    diverging = np.random.default_rng(1).random((4, 10_000)) < 0.02
    result = cc.compare({"x": simulate_chains(), "diverging": diverging}, STANDARD_NORMAL)
    assert result.verdict == "inconclusive"
    assert "diverged" in result.message


def test_detect_reports_sufficient_draw_count():
    short_result = cc.compare({"x": simulate_chains(length=2000)}, STANDARD_NORMAL, detect=0.03)
    assert short_result.verdict == "inconclusive"
    long_result = cc.compare(
        {"x": simulate_chains(1, length=2 * short_result.draws_needed)},
        STANDARD_NORMAL,
        detect=0.03,
    )
    assert long_result.verdict == "pass"
    assert long_result.draws_needed == pytest.approx(short_result.draws_needed, rel=0.5)


def test_significant_first_attempt_is_retested_with_new_seed():
    calls = []

    def sample_with_initial_bias(draws, seed):
        calls.append((draws, seed))
        x = simulate_chains(seed, 0, draws)
        # z = 4.4 is significant at 1%, and not at the false-alarm budget.
        return {"x": x - x.mean() + 0.022 if len(calls) == 1 else x}

    result = cc.compare(sample_with_initial_bias, STANDARD_NORMAL, seed=1)
    assert (result.verdict, result.false_alarm) == ("pass", 1e-6)
    (first_length, first_seed), (second_length, second_seed) = calls
    assert second_length > first_length
    assert second_seed != first_seed
    assert "differs" in result.attempts[0].outcome


def test_autocorrelated_sampler_reaches_default_resolution():
    result = cc.compare(
        lambda draws, seed: {"x": simulate_chains(seed, 0.8, draws)}, STANDARD_NORMAL, seed=1
    )
    assert result.verdict == "pass"
    assert result.resolution.mean_sd <= 0.05
    assert result.resolution.sd_percent <= 5


@pytest.mark.parametrize("rho", [-0.6, 0.7])
def test_false_alarm_rate_is_within_budget(rho):
    verdicts = [
        cc.compare(
            {"x": simulate_chains(seed, rho, 2000)}, STANDARD_NORMAL, false_alarm=0.1
        ).verdict
        for seed in range(150)
    ]
    assert 0 < verdicts.count("fail") <= stats.binom(150, 0.1).ppf(0.99)


@pytest.mark.parametrize(
    "options", [{"false_alarm": 0}, {"false_alarm": "low"}, {"detect": 5}, {"seed": -1}]
)
def test_invalid_option_error_names_parameter(options):
    with pytest.raises(cc.InputError, match=next(iter(options))):
        cc.compare({"x": simulate_chains()}, STANDARD_NORMAL, **options)


def test_resolution_of_many_entries_is_near_independent_draw_limit():
    draws = np.random.default_rng(0).normal(size=(4, 4000, 150))
    claim = {"x": stats.norm(np.zeros(150))}
    result = cc.compare(draws, claim)
    limit = (result.attempts[-1].threshold_z + 2.576) / np.sqrt(16_000)
    assert limit < result.resolution.mean_sd < 1.35 * limit
    draws[..., 70] += result.resolution.mean_sd
    assert cc.compare(draws, claim).verdict == "fail"


def test_estimate_many_means_includes_weak_slow_component():
    noise, innovations = np.random.default_rng(0).normal(size=(2, 20, 4, 10_000))
    slow_component = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], innovations)
    expected_variance = (1 + 0.005 * (1 + 0.99) / (1 - 0.99)) / 40_000
    variance = estimate_many_means(noise + np.sqrt(0.005) * slow_component).variance
    assert variance.mean() == pytest.approx(expected_variance, rel=0.15)
