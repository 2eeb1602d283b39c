"""Tests of the verdicts from the built-in samplers."""

import numpy as np
import pymc as pm
import pytest
from model_factories import (
    RATE_POSTERIOR,
    build_line_model,
    build_line_posterior,
    build_waiting_time_model,
    generate_line_data,
)

import conjucheck as cc
from conjucheck.limits import MAX_VALUE_COUNT
from conjucheck.samplers.pymc import promote_model_dtypes


def test_run_is_determined_by_seed():
    first_result, repeated_result, other_seed_result = (
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, seed=s) for s in (1, 1, 2)
    )
    assert first_result.verdict == other_seed_result.verdict == "pass"
    assert np.array_equal(first_result.draws.values["rate"], repeated_result.draws.values["rate"])
    assert first_result.rows == repeated_result.rows != other_seed_result.rows


def test_default_run_reaches_documented_resolution():
    result = cc.check(
        build_line_model(*generate_line_data(2)),
        build_line_posterior(*generate_line_data(2)),
        seed=1,
    )
    assert result.verdict == "pass"
    assert result.resolution.mean_sd <= 0.05
    assert result.resolution.sd_percent <= 5
    assert {row.kind for row in result.rows} == {"mean", "sd", "covariance", "quantile", "test"}


def test_ill_conditioned_posterior_passes_with_low_rank_mass_matrix():
    result = cc.run("polynomial-9", seed=1)
    assert result.verdict == "pass"
    assert result.attempts[-1].low_rank
    assert result.attempts[-1].min_ess_bulk > 10_000


def test_ill_conditioned_posterior_is_inconclusive_with_diagonal_mass_matrix():
    from conjucheck.mcmc_models.sampling import sample

    def sample_with_diagonal_mass_matrix(model, seed):
        return sample(model, seed=seed, draws=300, tune=300)

    assert (
        cc.run("polynomial-9", sampler=sample_with_diagonal_mass_matrix, seed=1).verdict
        == "inconclusive"
    )


def test_draw_count_above_limit_raises_input_error():
    with pytest.raises(cc.InputError, match="limit"):
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, draws=MAX_VALUE_COUNT)


def test_unknown_sampler_raises_input_error():
    with pytest.raises(cc.InputError, match="no sampler 'stan'"):
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, sampler="stan")


def test_dtype_promotion_preserves_coords_and_gives_64_bit_graphs():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        scale = pm.math.constant(np.array([1, 3], dtype="float32"))
        pm.Deterministic("root", pm.math.sqrt(scale), dims="group")
        pm.Normal("x", 0, model["root"], dims="group")
    promoted_model = promote_model_dtypes(model)
    assert promoted_model.coords == {"group": ("a", "b")}
    assert promoted_model.named_vars_to_dims == model.named_vars_to_dims
    assert (model["root"].dtype, promoted_model["root"].dtype) == ("float32", "float64")


@pytest.mark.slow
def test_pymc_nuts_passes_correct_posterior():
    result = cc.check(
        build_waiting_time_model(), RATE_POSTERIOR, sampler="pymc", draws=2000, seed=1
    )
    assert (result.verdict, result.attempts[-1].sampler) == ("pass", "pymc")
