"""A `NumPyroModel` works in every check, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model

COUNTS = np.array([3, 0, 7], dtype=np.int32)
POSTERIOR = {"rate": cc.Gamma(shape=12.1, rate=4)}


def define_counts(counts):
    rate = numpyro.sample("rate", dist.Gamma(2.1, 1))
    numpyro.deterministic("scale", 1 / rate)
    with numpyro.plate("unit", len(counts)):
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)


def test_identity_has_double_precision_and_leaves_the_settings_of_jax():
    with jax.enable_x64(False):
        model = cc.NumPyroModel(define_counts, jnp.asarray(COUNTS))
        result = cc.check(model, POSTERIOR, sampler=None, seed=1)
        assert jnp.zeros(1).dtype == np.float32
    assert result.verdict == "pass"
    expected = stats.nbinom.logpmf(10, 2.1, 1 / 4) + stats.multinomial.logpmf(
        COUNTS, 10, [1 / 3] * 3
    )
    assert result.log_evidence == pytest.approx(expected, abs=1e-11)
    result = cc.check(model, {"rate": cc.Gamma(shape=12.1, rate=4.000004)}, sampler=None, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")


@pytest.mark.slow
def test_nuts_and_predictive():
    model = cc.NumPyroModel(define_counts, counts=COUNTS)
    for probability, expected in ((4 / 5, "pass"), (3 / 4, "fail")):
        predictive = {"counts": stats.nbinom(12.1, probability)}
        result = cc.check(model, POSTERIOR, predictive=predictive, draws=1000, tune=200, seed=1)
        assert result.verdict == expected
        assert bool(result.attempts) == (expected == "pass")


@pytest.mark.slow
def test_sbc_simulates_the_observed_sites():
    model = cc.NumPyroModel(define_counts, COUNTS)
    for rate, expected in ((4, "pass"), (3, "fail")):
        result = cc.sbc(
            model,
            lambda counts, rate=rate: {"rate": cc.Gamma(shape=2.1 + counts.sum(), rate=rate)},
            replicates=200,
            seed=1,
        )
        assert result.verdict == expected


@pytest.mark.slow
def test_dependent_support_and_discrete_site():
    def define_model():
        label = numpyro.sample("label", dist.Categorical(np.array([0.25, 0.75])))
        upper = numpyro.sample("upper", dist.Gamma(jnp.array([2.0, 3.0])[label], 1))
        numpyro.sample("x", dist.Uniform(0, upper))

    model = cc.NumPyroModel(define_model)
    claim = {
        "label": stats.bernoulli(0.75),
        "upper": lambda label: stats.gamma(2 + label),
        "x": lambda upper: stats.uniform(0, upper),
    }
    assert cc.check(model, claim, seed=1).verdict == "pass"
    claim["x"] = lambda upper: stats.uniform(0, 1.01 * upper)
    assert cc.check(model, claim, seed=1).verdict == "fail"
    density = convert_model(model).density
    expected = np.log(0.75 * stats.gamma.pdf(1, 3) / 4)
    assert density.compute_unconstrained_density(np.array([[1.0, 0, 0]])) == pytest.approx(
        [expected]
    )


def test_sites_keep_the_order_of_the_model():
    def define_model():
        numpyro.sample("count", dist.Poisson(numpyro.sample("rate", dist.Gamma(5, 1))))

    density = convert_model(cc.NumPyroModel(define_model)).density
    assert list(density.shapes) == list(density.initial_values) == ["rate", "count"]
    assert density.is_discrete.tolist() == [False, True]


def define_subsampled_model():
    with numpyro.plate("unit", 10, subsample_size=3):
        numpyro.sample("x", dist.Normal())


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (define_subsampled_model, "The plate 'unit' is subsampled"),
        (lambda: None, "no free variables"),
        (lambda missing: None, "cannot be evaluated: TypeError"),
    ],
)
def test_unusable_model_is_rejected(function, pattern):
    with pytest.raises(cc.InputError, match=pattern):
        cc.identify(cc.NumPyroModel(function))
