"""The sequence of attempts, tested on a mock sampler with a known distribution."""

from functools import partial

import numpy as np
import pytest
from model_factories import sample_autoregressive
from scipy import stats

from conjucheck.draws import Draws
from conjucheck.samplers.protocol import FunctionSampler
from conjucheck.validation.comparison.evaluation import create_claim_distribution, evaluate_draws
from conjucheck.validation.comparison.sequential_test import run_sequential_test
from conjucheck.validation.options import parse_comparison_options


def run_mock_sampler(
    *,
    correlation=0.0,
    rho=0.0,
    step_count=3,
    min_target_accept=0.0,
    shift=0.0,
    is_adaptive=True,
    draws=None,
):
    """Return the outcome of the comparison, and the configuration and draws of every run."""
    cov, runs = np.array([[1, correlation], [correlation, 1]]), []

    def sample_draws(config):
        size = (config.chains, config.draws)
        noise = sample_autoregressive(np.random.default_rng(config.seed), rho, (*size, 2))
        values = shift + noise @ np.linalg.cholesky(cov).T
        diverging = np.full(size, config.target_accept < min_target_accept)
        runs.append((config, values))
        return Draws({"x": values}, {"n_steps": np.full(size, step_count), "diverging": diverging})

    evaluator = partial(
        evaluate_draws,
        create_claim_distribution({"x": stats.multivariate_normal([0, 0], cov)}, None),
    )
    options = parse_comparison_options(1, draws=draws)
    return run_sequential_test(
        FunctionSampler("mock", sample_draws, is_adaptive), evaluator, options, 2
    ), runs


@pytest.mark.parametrize(
    ("sampler_options", "expects_low_rank"),
    [
        ({}, False),
        ({"correlation": 0.9}, True),
        ({"correlation": -0.9}, True),
        ({"step_count": 200}, True),
    ],
)
def test_pilot_enables_low_rank_mass_matrix_only_for_correlated_parameters(
    sampler_options, expects_low_rank
):
    outcome, ((pilot_config, _), (first_config, _), *_) = run_mock_sampler(**sampler_options)
    assert (pilot_config.chains, pilot_config.low_rank, first_config.low_rank) == (
        1,
        False,
        expects_low_rank,
    )
    assert (outcome.attempts[0].purpose == "a pilot") == expects_low_rank
    assert outcome.verdict == "pass"


def test_resolution_retry_retains_earlier_draws():
    # The step count enables low rank in the first run; a later switch would discard the draws.
    outcome, (_, *runs) = run_mock_sampler(rho=0.75, step_count=200)
    assert len(runs) > 1
    assert len({config.seed for config, _ in runs}) == len(runs)
    pooled_values = np.concatenate([values for _, values in runs], axis=1)
    assert np.array_equal(outcome.draw_evaluation.draws.values["x"], pooled_values)
    assert outcome.resolution.mean_sd <= 0.05


def test_user_function_draws_are_not_pooled_across_attempts():
    outcome, runs = run_mock_sampler(rho=0.75, is_adaptive=False)
    assert len(runs) > 1
    assert np.array_equal(outcome.draw_evaluation.draws.values["x"], runs[-1][1])


def test_failure_uses_only_confirmation_draws():
    outcome, (_, (first_config, _), (second_config, confirmation_values)) = run_mock_sampler(
        shift=0.1
    )
    assert (outcome.verdict, second_config.draws) == ("fail", 4 * first_config.draws)
    assert np.array_equal(outcome.draw_evaluation.draws.values["x"], confirmation_values)


@pytest.mark.parametrize(
    ("min_target_accept", "expected_targets", "expected_verdict"),
    [(0.9, [0.8, 0.95], "pass"), (1, [0.8, 0.95, 0.99], "inconclusive")],
)
def test_divergences_raise_target_accept_up_to_its_maximum(
    min_target_accept, expected_targets, expected_verdict
):
    outcome, _ = run_mock_sampler(min_target_accept=min_target_accept, draws=10_000)
    assert [attempt.target_accept for attempt in outcome.attempts] == expected_targets
    assert outcome.verdict == expected_verdict
