"""The fast paths for conditional factors reproduce one function call for each point."""

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.claims.claim import parse_claim

COV = np.array([[1.0, 0.4], [0.4, 2.0]])


@pytest.mark.parametrize(
    ("conditional", "standardise"),
    [
        (lambda s: stats.norm([0, 3], s), lambda w, s: (w - [0, 3]) / s[:, None]),
        # This function accepts arrays, but does not broadcast over them.
        (lambda s: stats.norm(0 * s, np.max(s)), lambda w, s: (w / s)[:, None]),
        (
            lambda s: stats.multivariate_normal([0, 3], s**2 * COV),
            lambda w, s: np.linalg.solve(np.linalg.cholesky(COV), (w - [0, 3]).T).T / s[:, None],
        ),
    ],
    ids=["broadcasts", "non-broadcasting", "interpolated"],
)
def test_conditional_draws_and_scores_match_direct_evaluation(conditional, standardise):
    claim, rng = parse_claim({"s": stats.lognorm(0.7), "w": conditional}), np.random.default_rng(0)
    points = claim.sample(600, rng)
    expected_scores = standardise(points["w"], points["s"])
    assert stats.kstest(expected_scores.ravel(), "norm").pvalue > 1e-4
    norms = np.linalg.norm(claim.factors[1].compute_scores(points, rng), axis=1)
    np.testing.assert_allclose(norms, np.linalg.norm(expected_scores, axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("parent", "conditional", "max_call_count"),
    [
        (stats.gamma(3), lambda s: stats.poisson(s), 30),
        (stats.uniform(0.001, 0.001), lambda s: stats.gamma(s), 30),  # underflows to 0
        (stats.bernoulli(0.4), lambda s: stats.norm([0, 3][int(s)]), 10),
        # This function accepts arrays, but does not broadcast over them.
        (stats.gamma(3), lambda s: stats.poisson(np.max(s) + 0 * s), 700),
    ],
    ids=["discrete", "saturated", "discrete parent", "non-broadcasting"],
)
def test_randomized_scores_limit_the_function_call_count(parent, conditional, max_call_count):
    rng, calls = np.random.default_rng(0), []

    def record_call(s):
        calls.append(s)
        return conditional(s)

    claim = parse_claim({"s": parent, "w": record_call})
    parents = parent.rvs(600, random_state=rng)
    values = [conditional(value).rvs(random_state=rng) for value in parents]
    calls.clear()
    scores = claim.factors[1].compute_scores(
        {"s": parents * 1.0, "w": np.array(values, float)}, rng
    )
    assert len(calls) <= max_call_count
    assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-4


def test_discrete_parent_is_passed_as_an_integer_without_a_model():
    rng, means = np.random.default_rng(1), np.array([-2.0, 3.0])
    labels = rng.integers(2, size=(4, 1000))
    claim = {"z": stats.bernoulli(0.5), "x": lambda z: stats.norm(means[z])}
    draws = [{"z": labels, "x": rng.normal(means[labels] + shift)} for shift in (0, 0.3)]
    assert [cc.compare(source, claim).verdict for source in draws] == ["pass", "fail"]
