"""Predictives that `check` derives from `new_data`, the names of their rows, and their band."""

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import conjucheck as cc

X = np.linspace(-1, 1, 9)
Y = -0.3 + 0.5 * X + np.random.default_rng(0).normal(0, 0.2, 9)
NEW_X = np.array([0.25, 2.0])
COUNTS = np.array([3, 0, 5, 2])


def run_check(model, new_data, posterior=None, **options):
    return cc.check(model, posterior, new_data=new_data, sampler=None, seed=1, **options)


def get_limits(result, level=0.95):
    return {
        interval.name: interval.exact
        for interval in result.intervals
        if interval.kind == "predictive" and interval.level == level
    }


def build_regression(x=X, y=Y, *, degree=1, is_named=True, has_unknown_noise=False):
    with pm.Model() as model:
        design = np.vander(x, degree + 1, increasing=True)
        design = pm.Data("design", design) if is_named else design
        sd = pm.InverseGamma("variance", 2, 0.1) ** 0.5 if has_unknown_noise else 0.2
        w = pm.Normal("w", 0, 5 * sd, shape=degree + 1)
        pm.Normal("y", pm.math.dot(design, w), sd, observed=y)
    return model


def fit_regression(degree=1, has_unknown_noise=False):
    basis, mean, identity = (
        cc.PolynomialBasis(degree=degree),
        [0] * (degree + 1),
        np.eye(degree + 1),
    )
    if has_unknown_noise:
        prior = cc.NormalInverseGamma(mean=mean, cov=25 * identity, shape=2, scale=0.1)
        return cc.UnknownNoiseRegression(prior=prior, basis=basis).update(X, Y)
    prior = cc.MultivariateNormal(mean=mean, cov=identity)
    return cc.KnownNoiseRegression(prior=prior, noise_precision=25, basis=basis).update(X, Y)


def build_line(transform_input=lambda x: x):
    with pm.Model() as model:
        w = pm.Normal("w", 0, 1, shape=2)
        pm.Normal("y", w[0] + w[1] * transform_input(pm.Data("dose", X)), 0.2, observed=Y)
    return model


def assert_band_matches(result, fit):
    band = result.exhibits.band
    np.testing.assert_allclose([band.data_x, band.data_y], [X, Y])
    assert (band.x[0], band.x[-1]) == (-1, 2)
    for level, lower, upper in band.limits:
        np.testing.assert_allclose([lower, upper], fit.limits(band.x, level=level), atol=1e-7)


@pytest.mark.parametrize(("degree", "has_unknown_noise"), [(1, False), (3, False), (1, True)])
def test_regression_predictive_and_band_are_derived(degree, has_unknown_noise):
    model = build_regression(degree=degree, has_unknown_noise=has_unknown_noise)
    result = run_check(model, {"design": np.vander(NEW_X, degree + 1, increasing=True)})
    fit, limits = fit_regression(degree, has_unknown_noise), get_limits(result)
    assert (result.verdict, result.reference) == ("pass", "closed form")
    assert list(limits) == ["y(design[1]=0.25)", "y(design[1]=2)"]
    np.testing.assert_allclose(np.transpose([*limits.values()]), fit.limits(NEW_X, level=0.95))
    assert_band_matches(result, fit)


def test_claimed_predictive_gets_inputs_and_band():
    fit = fit_regression()
    result = run_check(
        build_line(), {"dose": NEW_X}, {"w": fit.posterior}, predictive=fit.predictive(NEW_X)
    )
    assert result.exhibits.band.inputs == {"y(dose=0.25)": 0.25, "y(dose=2)": 2.0}
    assert list(get_limits(result)) == ["y(dose=0.25)", "y(dose=2)"]
    ax = cc.plots.band(result, ax=Figure().add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "y")


def test_model_with_unnamed_inputs_gets_band():
    new_model = build_regression(NEW_X, 0 * NEW_X, is_named=False)
    result = run_check(build_regression(is_named=False), new_model)
    assert list(get_limits(result)) == ["y(x[1]=0.25)", "y(x[1]=2)"]
    assert_band_matches(result, fit_regression())


def test_model_itself_predicts_at_observed_inputs():
    model, fit = build_line(), fit_regression()
    limits = get_limits(run_check(model, model, {"w": fit.posterior}))
    np.testing.assert_allclose(np.transpose([*limits.values()]), fit.limits(X, level=0.95))


def test_factorised_posterior_gives_student_t_predictive():
    fit = fit_regression(has_unknown_noise=True)
    joint = fit.posterior
    posterior = {
        "variance": joint.noise,
        "w": lambda variance: stats.multivariate_normal(joint.mean, variance * joint.cov),
    }
    model = build_regression(has_unknown_noise=True)
    result = run_check(model, {"design": np.vander(NEW_X, 2, increasing=True)}, posterior)
    assert_band_matches(result, fit)


def test_numpyro_regression_gets_band():
    import numpyro
    from numpyro import distributions

    def regression(dose, y=None):
        w = numpyro.sample("w", distributions.Normal(0, 1).expand([2]).to_event(1))
        numpyro.sample("y", distributions.Normal(w[0] + w[1] * dose, 0.2), obs=y)

    fit = fit_regression()
    result = run_check(cc.NumPyroModel(regression, X, y=Y), {"dose": NEW_X}, {"w": fit.posterior})
    assert list(get_limits(result)) == ["y(dose=0.25)", "y(dose=2)"]
    assert_band_matches(result, fit)


def test_repeated_inputs_get_distinct_names_and_labels_take_precedence():
    model, posterior = build_line(), {"w": fit_regression().posterior}
    result = run_check(model, {"dose": [1, 1]}, posterior)
    assert list(get_limits(result)) == ["y[0](dose=1)", "y[1](dose=1)"]
    result = run_check(model, {"dose": NEW_X}, posterior, labels={"y": ["low", "high"]})
    assert result.exhibits.band.inputs == {"low": 0.25, "high": 2.0}


def test_two_predictors_name_rows_without_band():
    with pm.Model() as model:
        w = pm.Normal("w", 0, 1, shape=2)
        mean = w[0] * pm.Data("dose", X) + w[1] * pm.Data("age", np.cos(7 * np.arange(9)))
        pm.Normal("y", mean, 0.2, observed=Y)
    result = run_check(model, {"dose": [0.5], "age": [3.0]})
    assert (list(get_limits(result)), result.exhibits.band) == (["y(dose=0.5; age=3)"], None)


def test_band_is_omitted_if_rows_depend_on_each_other():
    result = run_check(build_line(lambda x: x - x.mean()), {"dose": NEW_X})
    assert (result.verdict, result.exhibits.band) == ("pass", None)


def test_incorrect_posterior_fails_without_predictive():
    posterior = {"w": cc.Normal(mean=[0, 0], sd=1)}
    result = run_check(build_line(), {"dose": NEW_X}, posterior)
    assert (result.verdict, result.blame, get_limits(result)) == ("fail", "derivation", {})


def test_derived_predictive_is_tested_on_draws():
    fit = fit_regression()
    draws = {"w": fit.posterior.sample(4000, seed=2).reshape(4, 1000, 2)}
    result = cc.check(build_line(), new_data={"dose": NEW_X}, draws_from=draws, seed=1)
    intervals = [interval for interval in result.intervals if interval.kind == "predictive"]
    assert result.verdict == "pass"
    assert [interval.status for interval in intervals] == ["agrees"] * 6


# The prior, the likelihood, the posterior, the CDF given the parameter, and `new_data`.
SCALAR_CASES = {
    "Poisson": (
        lambda: pm.Gamma("a", 2, 1),
        lambda a: pm.Poisson("y", a * pm.Data("x", [1.0, 2, 3, 4]), observed=COUNTS),
        stats.gamma(12, scale=1 / 11),
        lambda y, a: stats.poisson.cdf(y, 30 * a),
        {"x": [30.0]},
    ),
    "binomial": (
        lambda: pm.Beta("a", 2, 1),
        lambda a: pm.Binomial("y", pm.Data("n", [5, 6, 7, 8]), 1 - a, observed=COUNTS),
        stats.beta(18, 11),
        lambda y, a: stats.binom.cdf(y, 200, 1 - a),
        {"n": [200]},
    ),
    "exponential": (
        lambda: pm.InverseGamma("a", 2, 1),
        lambda a: pm.Exponential("y", scale=a, observed=COUNTS + 1.0),
        stats.invgamma(6, scale=15),
        lambda y, a: stats.expon.cdf(y, scale=a),
        {},
    ),
    "gamma": (
        lambda: pm.Gamma("a", 2, 1),
        lambda a: pm.Gamma("y", 2.5, a, observed=COUNTS + 1.0),
        stats.gamma(12, scale=1 / 15),
        lambda y, a: stats.gamma.cdf(y, 2.5, scale=1 / a),
        {},
    ),
    "log-normal": (
        lambda: pm.Gamma("a", 2, 1),
        lambda a: pm.LogNormal("y", 1, tau=a, observed=np.exp(COUNTS)),
        stats.gamma(4, scale=1 / 12),
        lambda y, a: stats.norm.cdf(np.log(y), 1, a**-0.5),
        {},
    ),
}


@pytest.mark.parametrize("name", SCALAR_CASES)
def test_scalar_predictive_matches_quadrature(name):
    build_prior, build_likelihood, posterior, compute_cdf, new_data = SCALAR_CASES[name]
    with pm.Model() as model:
        build_likelihood(build_prior())
    result = run_check(model, new_data, {"a": posterior})
    intervals = [interval for interval in result.intervals if interval.kind == "predictive"]
    assert (result.verdict, len(intervals)) == ("pass", 3)
    lower, upper = intervals[-1].exact
    lower -= name in ("Poisson", "binomial")
    mass = integrate.quad(
        lambda a: (compute_cdf(upper, a) - compute_cdf(lower, a)) * posterior.pdf(a),
        *posterior.ppf([1e-12, 1 - 1e-12]),
        points=posterior.ppf([0.01, 0.5, 0.99]),
    )[0]
    assert intervals[-1].exact_coverage == pytest.approx(mass, abs=1e-7)


@pytest.mark.parametrize("shape", [0.01, 0.001])
def test_diffuse_gamma_posterior_gives_negative_binomial(shape):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("a", shape, 1), observed=[0])
    result = run_check(model, {}, {"a": cc.Gamma(shape=shape, rate=2)})
    interval = next(interval for interval in result.intervals if interval.kind == "predictive")
    assert interval.exact == (0, 0)
    assert interval.exact_coverage == pytest.approx(stats.nbinom.pmf(0, shape, 2 / 3), rel=1e-9)


def test_categorical_predictive_is_posterior_mean():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[0, 2, 2, 1, 2])
    result = run_check(model, {}, {"p": cc.Dirichlet(alpha=[2, 2, 4])})
    assert any("Categorical(p [0.25, 0.25, 0.5]" in check.detail for check in result.checks)


def test_predictive_without_closed_form_raises_input_error():
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1)
        is_new = pm.Data("is_new", np.zeros(9))
        pm.Normal("y", mean + 0.01 * is_new * mean**2, 0.2, observed=Y)
    with pytest.raises(cc.InputError, match=r"No closed form .* predictive of 'y'"):
        run_check(model, {"is_new": [1.0]})


def test_posterior_without_closed_form_raises_input_error():
    with pm.Model() as model:
        pm.StudentT("y", 3, mu=pm.Normal("a", 0, 1) * pm.Data("x", X), sigma=0.2, observed=Y)
    with pytest.raises(cc.InputError, match="requires a closed-form posterior"):
        run_check(model, {"x": [1.0]})


@pytest.mark.parametrize(
    ("new_data", "message"),
    [
        ({"does": NEW_X}, "'does'.*dose"),
        ({"dose": ["a"]}, "numbers for 'dose'"),
        ({"dose": []}, "at least one row"),
        ({"dose": [np.nan]}, "finite"),
        ({"dose": np.ones((2, 3))}, "shape"),
        ({}, "no values for 'dose'"),
        (NEW_X, "must be a dict or a model"),
    ],
)
def test_invalid_new_data_raises_input_error(new_data, message):
    with pytest.raises(cc.InputError, match=message):
        run_check(build_line(), new_data, {"w": fit_regression().posterior})


def test_omitted_predictor_is_named():
    with pm.Model() as model:
        w = pm.Normal("w", 0, 1, shape=2)
        mean = w[0] * pm.Data("dose", X) + w[1] * pm.Data("age", np.cos(9 * X + 1))
        pm.Normal("y", mean, 0.2, observed=Y)
    with pytest.raises(cc.InputError, match="no values for 'age'"):
        run_check(model, {"dose": NEW_X})
    result = run_check(model, {"dose": X + 2})
    assert next(iter(get_limits(result))) == f"y(dose=1; age={np.cos(-8):g})"
    assert result.exhibits.band is None
    assert result.message.startswith("No `posterior` was given")


def test_correction_of_predictive_names_its_inputs():
    posterior, predictive = {"w": fit_regression().posterior}, {"y": stats.norm(NEW_X, 0.1)}
    result = run_check(build_line(), {"dose": NEW_X}, posterior, predictive=predictive)
    (correction,) = result.corrections
    assert [pair.name for pair in correction.marginals] == ["y(dose=0.25)", "y(dose=2)"]
