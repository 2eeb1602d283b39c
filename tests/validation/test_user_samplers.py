"""Samplers other than the default: users' functions of a model, and those chosen by name."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.mcmc_models.sampling import sample
from conjucheck.validation.comparison.evaluation import create_claim_distribution
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws

CASE = "gamma-poisson-typical"
ROOT_POSTERIOR = {"root": cc.RootInverseGamma(shape=5.0, scale=4.5)}


def build_root_model():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", alpha=3.0, beta=1.5)
        pm.Normal("y", 0, pm.Deterministic("root", pm.math.sqrt(variance)), observed=[1, -1, 2, 0])
    return model


def sample_variances(seed, draws=2000, scale=4.5):
    return scale / np.random.default_rng(seed).gamma(5.0, size=(4, draws))


@pytest.mark.parametrize(
    "output",
    [
        lambda values: {"root": np.sqrt(values)},
        lambda values: {"variance": values},
        lambda values: {"variance_log__": np.log(values).ravel()},
    ],
)
def test_deterministic_is_computed_from_any_sampler_output(output):
    def get_verdict(scale):
        def run_sampler(model, draws, seed):
            return output(sample_variances(seed, draws, scale))

        result = cc.check(
            build_root_model(), ROOT_POSTERIOR, sampler=run_sampler, draws=2000, seed=1
        )
        return result.verdict, result.blame

    assert get_verdict(4.5) == ("pass", None)
    assert get_verdict(5.0) == ("fail", "sampler")


def test_misnamed_output_is_reported_by_the_claimed_name():
    with pytest.raises(cc.InputError, match="must contain 'root'"):
        cc.check(
            build_root_model(), ROOT_POSTERIOR, sampler=lambda model: {"sd": sample_variances(0)}
        )


def test_a_sampler_of_fixed_length_is_repeated_only_to_confirm():
    def get_attempt_sizes(run_sampler):
        result = cc.check(build_root_model(), ROOT_POSTERIOR, sampler=run_sampler, seed=1)
        return result.verdict, [attempt.chains for attempt in result.attempts]

    assert get_attempt_sizes(lambda model, seed: {"variance": sample_variances(seed)}) == (
        "pass",
        [4],
    )
    assert get_attempt_sizes(lambda model, seed: {"variance": sample_variances(seed, scale=5)}) == (
        "fail",
        [4, 16],
    )
    assert get_attempt_sizes(lambda model: {"variance": sample_variances(0, scale=6)}) == (
        "fail",
        [4, 4],
    )


@pytest.mark.slow
def test_free_variables_suffice_for_a_catalogue_case():
    def run_sampler(model, draws, seed):
        values = sample(model, seed=seed, draws=draws).values
        return {rv.name: values[rv.name] for rv in model.free_RVs}

    assert (
        cc.run("wishart-precision-typical", sampler=run_sampler, draws=1000, seed=1).verdict
        == "pass"
    )


SAMPLE_OPTIONS = dict(
    cores=1, progressbar=False, compute_convergence_checks=False, nuts_sampler="pymc"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler",
    [
        partial(pm.sample, **SAMPLE_OPTIONS),
        lambda model: pm.sample(random_seed=1, chains=2, **SAMPLE_OPTIONS),
        lambda model: pm.sample(
            random_seed=1, chains=2, return_inferencedata=False, **SAMPLE_OPTIONS
        ),
    ],
)
def test_pm_sample_output_is_accepted(sampler):
    assert cc.run("non-centred", sampler=sampler, draws=1000, chains=2, seed=1).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpyro", "blackjax"])
@pytest.mark.parametrize("case", ["bishop-10", "unknown-noise", "dirichlet-multinomial-typical"])
def test_jax_samplers_pass_in_float64(name, case):
    pytest.importorskip(name)
    result = cc.run(case, sampler=name, draws=1000, seed=1)
    assert result.verdict == "pass"
    assert result.attempts[-1].divergences is not None
    assert all((v != v.astype(np.float32)).any() for v in result.draws.values.values())


@pytest.mark.slow
def test_metropolis_passes_and_advi_fails():
    assert cc.run(CASE, sampler="metropolis", draws=3000, seed=1).verdict == "pass"
    # A mean-field fit cannot represent the correlation of an intercept and a slope.
    result = cc.run("bishop-2", sampler="advi", draws=1000, seed=1)
    assert (result.verdict, result.blame) == ("fail", "sampler")


@pytest.mark.parametrize("name", ["variance", "variance_log__"])
def test_deterministic_is_computed_from_supplied_draws(name):
    def sample_free_variable(draws, seed, scale):
        values = sample_variances(seed, draws, scale)
        return {name: values if name == "variance" else np.log(values)}

    for scale, expected in ((4.5, "pass"), (5.0, "fail")):
        function = partial(sample_free_variable, scale=scale)
        for source in (function, function(2000, 1)):
            assert (
                cc.compare(source, ROOT_POSTERIOR, model=build_root_model(), seed=1).verdict
                == expected
            )


def test_only_missing_variables_are_computed_and_only_from_their_ancestors():
    with pm.Model(coords={"group": ["b", "a"]}) as model:
        scale = pm.HalfNormal("scale", dims="group")
        offset = pm.Normal("offset")
        pm.Normal("unused")
        pm.Deterministic("total", offset + scale * np.array([1, 10]), dims="group")
        pm.Deterministic("double", 2 * offset)
    offsets, doubles, *log_scales = np.random.default_rng(0).normal(size=(4, 2, 1500))
    source = {"offset": offsets, "double": doubles}
    source |= {"scale_log__[a]": log_scales[1], "scale_log__[b]": log_scales[0]}
    exact = create_claim_distribution(
        {"total": stats.norm(np.zeros(2)), "double": stats.norm()}, None
    )
    values = read_claimed_draws(source, exact, convert_model(model)).values
    expected = offsets[..., None] + np.exp(np.stack(log_scales, axis=-1)) * [1, 10]
    np.testing.assert_allclose(values["total"], expected)
    np.testing.assert_array_equal(values["double"], doubles)
