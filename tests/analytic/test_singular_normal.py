import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.claims.factors import bind_distribution


def create_singular_normal(size, rank):
    rng = np.random.default_rng(size)
    loadings = rng.normal(size=(size, rank))
    mean = 10 * rng.normal(size=size)
    return stats.multivariate_normal(mean, loadings @ loadings.T, allow_singular=True)


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (3, 2), (6, 2), (30, 29)])
def test_log_density_matches_scipy_on_subspace_and_is_minus_infinity_elsewhere(size, rank):
    claim = create_singular_normal(size, rank)
    block = bind_distribution({"x": (size,)}, claim)
    assert (block.is_singular, block.distribution.dimension) == (True, rank)
    values = claim.rvs(200, random_state=1)
    np.testing.assert_allclose(block.logpdf({"x": values}), claim.logpdf(values), rtol=1e-8)
    values[:, 0] += 1e-3
    assert (block.logpdf({"x": values}) == -np.inf).all()


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (3, 2), (6, 2)])
def test_draws_pass_only_on_the_subspace_and_at_the_claimed_scale(size, rank):
    claim = create_singular_normal(size, rank)
    for seed in range(5):
        values = claim.rvs((4, 1000), random_state=seed)
        assert cc.compare(values, {"x": claim}).verdict == "pass"
    noise = 1e-3 * np.random.default_rng(0).normal(size=values.shape)
    assert cc.compare(values + noise, {"x": claim}).verdict == "fail"
    assert cc.compare(claim.mean + 1.2 * (values - claim.mean), {"x": claim}).verdict == "fail"


def test_ill_conditioned_covariance_has_full_rank():
    claim = stats.multivariate_normal([0, 0], np.diag([1e6, 1e-6]), allow_singular=True)
    assert not bind_distribution({"x": (2,)}, claim).is_singular
