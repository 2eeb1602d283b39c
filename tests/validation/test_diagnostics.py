import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr
from arviz_base import rc_context
from hypothesis import given, settings
from hypothesis import strategies as st
from model_factories import sample_autoregressive

from conjucheck.validation.comparison.diagnostics import compute_diagnostics
from conjucheck.validation.comparison.mean_estimation import estimate_means

SUMMARY_COLUMNS = {
    "rhat": "r_hat",
    "ess_bulk": "ess_bulk",
    "ess_tail": "ess_tail",
    "mcse_mean": "mcse_mean",
}


def assert_matches_arviz(values):
    actual = compute_diagnostics(
        [str(k) for k in range(len(values))], values, {"energy": values[0]}
    )
    with np.errstate(all="ignore"):
        dataset = xr.Dataset({"x": (("k", "chain", "draw"), values)})
        summary = azs.summary(dataset, kind="diagnostics", round_to="none")
    for name, column in SUMMARY_COLUMNS.items():
        if name != "rhat" or values.shape[1] > 1:  # ArviZ does not split a single chain
            np.testing.assert_allclose(getattr(actual, name), summary[column], 1e-9, err_msg=name)
    energy = xr.DataArray(values[0], dims=("chain", "draw"), name="energy")
    assert actual.min_bfmi == pytest.approx(float(azs.bfmi(energy).min()), rel=1e-12)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    chain_count=st.integers(1, 5),
    length=st.integers(8, 80) | st.integers(400, 1500),
    rho=st.sampled_from([-0.95, -0.5, 0, 0.5, 0.8, 0.97, 0.999]),
    seed=st.integers(0, 1000),
)
def test_diagnostics_match_arviz(chain_count, length, rho, seed):
    x = sample_autoregressive(np.random.default_rng(seed), rho, (chain_count, length))
    repeated_chains, shifted_chains = (
        np.repeat(x, 3, axis=1)[:, :length],
        x + np.arange(chain_count)[:, None],
    )
    assert_matches_arviz(
        np.array([x, np.exp(2 * x), np.round(3 * x), repeated_chains, shifted_chains, 1e4 + x])
    )


def test_diagnostics_match_arviz_across_chunks():
    rng = np.random.default_rng(0)
    assert_matches_arviz(
        np.array(
            [sample_autoregressive(rng, rho, (4, 1000)) for rho in np.linspace(-0.5, 0.99, 40)]
        )
    )


def test_diagnostics_ignore_arviz_settings():
    values = sample_autoregressive(np.random.default_rng(0), 0.8, (4, 500))[None]
    expected = compute_diagnostics(["x"], values, {}).ess_tail
    with rc_context({"stats.ci_prob": 0.5}):
        assert compute_diagnostics(["x"], values, {}).ess_tail == expected


def test_single_chain_with_drift_has_high_rhat():
    values = np.random.default_rng(0).normal(np.linspace(0, 2, 1000))[None, None]
    assert compute_diagnostics(["x"], values, {}).rhat[0] > 1.1


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_diagnostics_are_scale_invariant(unit):
    values = sample_autoregressive(np.random.default_rng(0), 0.8, (4, 500))[None]
    unscaled_diagnostics, scaled_diagnostics = (
        compute_diagnostics(["x"], values, {}),
        compute_diagnostics(["x"], unit * values, {}),
    )
    np.testing.assert_allclose(
        scaled_diagnostics.mcse_mean, unit * unscaled_diagnostics.mcse_mean, rtol=1e-9
    )
    np.testing.assert_allclose(scaled_diagnostics.ess, unscaled_diagnostics.ess, rtol=1e-9)


@pytest.mark.parametrize("rho", [-0.5, 0, 0.9])
def test_standard_error_matches_empirical_sd_of_means(rho):
    series = sample_autoregressive(np.random.default_rng(0), rho, (4 * 800, 2000)).reshape(
        800, 4, -1
    )
    actual = estimate_means(series)
    np.testing.assert_allclose(actual.mean, series.mean(axis=(1, 2)), atol=1e-12)
    assert np.sqrt(actual.variance.mean()) == pytest.approx(actual.mean.std(), rel=0.1)
