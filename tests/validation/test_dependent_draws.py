"""Copied chains, ensembles, and chains that mix too poorly to estimate a Monte Carlo error."""

import emcee
import numpy as np
import pytest
from model_factories import sample_autoregressive
from scipy import stats

import conjucheck as cc
from conjucheck.draws import Draws

NORMAL = {"x": stats.norm()}
COPY_PATTERNS = {
    "identical": lambda x: np.tile(x[:1000], (4, 1)),
    "one pair": lambda x: x.reshape(4, -1)[[0, 1, 2, 0]],
    "overlapping": lambda x: np.stack([x[start : start + 1000] for start in (0, 700, 1400, 2100)]),
    "repeated in time": lambda x: np.tile(x[:1000], (1, 4)),
}


@pytest.mark.parametrize("pattern", COPY_PATTERNS)
@pytest.mark.parametrize("distribution", [stats.norm(), stats.bernoulli(0.4), stats.poisson(5)])
def test_copied_chains_are_reported_as_inconclusive(distribution, pattern):
    draws = COPY_PATTERNS[pattern](distribution.rvs(4000, random_state=0))
    result = cc.compare({"x": draws}, {"x": distribution})
    assert (result.verdict, result.resolution) == ("inconclusive", None)
    assert "cop" in result.message


def test_copied_chains_with_a_large_error_fail():
    draws = COPY_PATTERNS["identical"](np.random.default_rng(0).normal(0.5, 1, 1000))
    result = cc.compare({"x": draws}, NORMAL)
    assert result.verdict == "fail"
    assert "copies" in result.message


def test_resampled_draws_are_reported_and_rejected_proposals_pass():
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000)
    assert "resampled" in cc.compare({"x": rng.choice(values, (4, 1000))}, NORMAL).message
    assert cc.compare({"x": np.repeat(values, 3).reshape(4, -1)}, NORMAL).verdict == "pass"


def test_nearly_identical_chains_have_the_resolution_of_one_chain():
    rng = np.random.default_rng(0)
    common_chain = rng.normal(size=(1, 4000))
    draws = np.sqrt(0.99) * common_chain + 0.1 * rng.normal(size=(8, 4000))
    coupled_result, single_chain_result = (
        cc.compare({"x": x}, NORMAL) for x in (draws, common_chain)
    )
    assert coupled_result.verdict == "pass"
    assert coupled_result.resolution.mean_sd > 0.8 * single_chain_result.resolution.mean_sd


@pytest.mark.parametrize("is_ensemble", [False, True])
def test_emcee_walkers_pass_and_injected_error_fails(is_ensemble):
    sampler = emcee.EnsembleSampler(32, 2, lambda x: -0.5 * (x**2).sum(axis=1), vectorize=True)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(32, 2)), 2000)
    walkers, claim = sampler.get_chain().swapaxes(0, 1), {"x": stats.norm(np.zeros(2))}
    for scale, expected in ((1, "pass"), (1.2, "fail")):
        draws = Draws({"x": scale * walkers}, is_ensemble=is_ensemble)
        assert cc.compare(draws, claim).verdict == expected


@pytest.fixture(scope="module")
def reference():
    return cc.Reference.record({"x": np.random.default_rng(0).normal(size=(4, 5000))})


@pytest.mark.parametrize("chain_count", [1, 4, 16])
@pytest.mark.parametrize("rho", [0.999, 0.9999999])
def test_unbiased_slow_chains_are_inconclusive(reference, chain_count, rho):
    for seed in range(5):
        draws = {"x": sample_autoregressive(np.random.default_rng(seed), rho, (chain_count, 500))}
        assert cc.compare(draws, NORMAL).verdict == "inconclusive"
        assert cc.compare(draws, reference).verdict == "inconclusive"


def test_slow_chains_from_one_shared_start_are_inconclusive():
    steps = np.random.default_rng(0).normal(0, 1e-3, (16, 500))
    assert cc.compare({"x": 2 + steps.cumsum(axis=1)}, NORMAL).verdict == "inconclusive"


@pytest.mark.parametrize("offsets", [[4, 4, 4, 4], [-6, 6, -6, 6]])
def test_large_error_fails_despite_poor_mixing(reference, offsets):
    draws = {
        "x": sample_autoregressive(np.random.default_rng(0), 0.9999, (4, 500)) + np.c_[offsets]
    }
    assert cc.compare(draws, NORMAL).verdict == "fail"
    assert cc.compare(draws, reference).verdict == "fail"


def test_constant_sampler_in_far_tail_fails(reference):
    for target in (NORMAL, reference):
        result = cc.compare(lambda draws, seed: {"x": np.full((4, draws), 30.0)}, target, seed=1)
        assert result.verdict == "fail"
        assert "never moved" in result.message


def test_strong_evidence_in_one_attempt_prevents_a_pass():
    def sample_with_transient(draws, seed):
        return {"x": np.random.default_rng(seed).normal(0.1 * (draws <= 10_000), 1, (4, draws))}

    result = cc.compare(sample_with_transient, NORMAL, seed=1)
    assert (result.verdict, result.resolution) == ("inconclusive", None)
    assert "in attempt 1" in result.message


def test_resolution_coarser_than_limit_is_inconclusive():
    claim = stats.t(0.2)
    result = cc.compare(claim.rvs((4, 200), random_state=0), {"x": claim})
    assert result.verdict == "inconclusive"
    assert result.draws_needed > 200


def test_fixed_draws_above_value_limit_raise_input_error():
    draws = np.broadcast_to(0.0, (4, 30_000, 2000))
    with pytest.raises(cc.InputError, match="limit"):
        cc.compare({"x": draws}, {"x": stats.norm(np.zeros(2000))})
