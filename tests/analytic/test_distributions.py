"""Tests of the distributions against SciPy, quadrature and direct simulation."""

import itertools
from dataclasses import replace

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import conjucheck as cc
from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import Joint, Univariate, format_distribution, get_parameters
from conjucheck.analytic.distributions.circular import Circular

SCALE = np.array([[2.0, 0.5, -0.3], [0.5, 1.2, 0.2], [-0.3, 0.2, 3.1]])
PROBABILITIES = np.array([1e-9, 1e-3, 0.2, 0.5, 0.81])
DRAW_COUNT = 20_000

SCIPY_CASES = [
    (cc.Normal(mean=-1.5, sd=0.7), stats.norm(-1.5, 0.7)),
    (cc.StudentT(df=9.5, loc=2, scale=1.3), stats.t(9.5, 2, 1.3)),
    (cc.StudentT(df=70, loc=2, scale=1.3), stats.t(70, 2, 1.3)),
    (cc.Gamma(shape=0.4, rate=21), stats.gamma(0.4, scale=1 / 21)),
    (cc.Gamma(shape=16.5, rate=2), stats.gamma(16.5, scale=1 / 2)),
    (cc.InverseGamma(shape=7.2, scale=8), stats.invgamma(7.2, scale=8)),
    (cc.RootInverseGamma(shape=4.2, scale=9), stats.gengamma(4.2, -2, scale=3)),
    (cc.RootInverseGamma(shape=25, scale=9), stats.gengamma(25, -2, scale=3)),
    (cc.Beta(alpha=0.6, beta=31), stats.beta(0.6, 31)),
    (cc.BetaPrime(alpha=2.6, beta=7.5, scale=3), stats.betaprime(2.6, 7.5, scale=3)),
    (cc.Lomax(shape=7.5, scale=3), stats.lomax(7.5, scale=3)),
    (cc.Pareto(shape=7.5, scale=3), stats.pareto(7.5, scale=3)),
    (cc.Burr(shape=4.5, power=1.8, scale=3), stats.burr12(1.8, 4.5, scale=3)),
    (cc.BetaBinomial(trials=40, alpha=0.6, beta=3.2, shift=5), stats.betabinom(40, 0.6, 3.2, 5)),
    (cc.BetaBinomial(trials=6, alpha=90, beta=31), stats.betabinom(6, 90, 31)),
    (
        cc.BetaNegativeBinomial(successes=3, alpha=12, beta=7.5, shift=1),
        stats.betanbinom(3, 12, 7.5, 1),
    ),
    (distributions.Bernoulli(p=0.3), stats.bernoulli(0.3)),
    (distributions.Binomial(trials=40, p=0.3, shift=5), stats.binom(40, 0.3, 5)),
    (distributions.LogNormal(mu=0.4, sigma=0.7), stats.lognorm(0.7, scale=np.exp(0.4))),
    (distributions.InverseGaussian(mean=2, shape=5), stats.invgauss(0.4, scale=5)),
    (
        cc.Categorical(p=[0.15, 0.6, 0.25], shift=-7),
        stats.rv_discrete(values=([-7, -6, -5], [0.15, 0.6, 0.25])),
    ),
    (cc.NegativeBinomial(mean=15, shape=3), stats.nbinom(3, 1 / 6)),
    (
        cc.Categorical(p=[0.15, 0.0, 0.6, 0.25]),
        stats.rv_discrete(values=(range(4), [0.15, 0, 0.6, 0.25])),
    ),
]


def _reject_outside(reference, lower, upper):
    def sample_by_rejection(rng, size):
        draws = reference.rvs(size=30 * size, random_state=rng)
        return draws[(draws > lower) & (draws < upper)][:size]

    return sample_by_rejection


# Each is paired with a sampler that implements its definition.
SIMULATED_CASES = [
    (
        distributions.GeneralisedInverseGaussian(p=1.5, a=0.5, b=8),
        lambda rng, size: stats.geninvgauss(1.5, 2, scale=4).rvs(size, rng),
    ),
    (
        distributions.GeneralisedInverseGaussian(p=-400, a=0.25, b=1),  # K_p overflows
        lambda rng, size: stats.geninvgauss(-400, 0.5, scale=2).rvs(size, rng),
    ),
    (
        distributions.TruncatedNormal(loc=1, scale=2, lower=-1, upper=2),
        _reject_outside(stats.norm(1, 2), -1, 2),
    ),
    (
        distributions.TruncatedGamma(shape=3, rate=2, lower=2),
        _reject_outside(stats.gamma(3, scale=0.5), 2, np.inf),
    ),
    (
        distributions.TruncatedInverseGamma(shape=0.8, scale=2, upper=5),
        _reject_outside(stats.invgamma(0.8, scale=2), 0, 5),
    ),
    (
        distributions.TruncatedRootInverseGamma(shape=2, scale=9, upper=3),
        _reject_outside(stats.gengamma(2, -2, scale=3), 0, 3),
    ),
    (
        distributions.TruncatedBeta(alpha=4, beta=3, lower=0.5),
        _reject_outside(stats.beta(4, 3), 0.5, 1),
    ),
    (
        cc.LogStudentT(df=30, loc=1, scale=0.5),
        lambda rng, size: np.exp(1 + rng.standard_t(30, size) / 2),
    ),
    (
        cc.LogLomax(shape=9, scale=4, minimum=2.5),
        lambda rng, size: 2.5 * (1 + rng.pareto(rng.gamma(9, 1 / 4, size))),
    ),
    (
        cc.UniformBelowPareto(shape=6.5, scale=2.5),
        lambda rng, size: rng.uniform(0, 2.5 * (1 + rng.pareto(6.5, size))),
    ),
    (cc.VonMises(direction=2.6, concentration=4), lambda rng, size: rng.vonmises(2.6, 4, size)),
    (cc.VonMises(direction=-7.0, concentration=900), lambda rng, size: rng.vonmises(-7, 900, size)),
    (
        cc.VonMises(direction=1.0, concentration=0),
        lambda rng, size: rng.uniform(-np.pi, np.pi, size),
    ),
    (
        cc.VonMisesSum(direction=-2.4, concentration=19, noise_concentration=3.5),
        lambda rng, size: rng.vonmises(rng.vonmises(-2.4, 19, size), 3.5),
    ),
]


def _sample_normal_gamma(rng, size):
    tau = rng.gamma(6.2, 1 / 1.8, size)
    return rng.normal(0.8, (2.5 * tau) ** -0.5), tau


def _sample_normal_inverse_wishart(rng, size):
    sigma = stats.invwishart(14.5, SCALE).rvs(size, rng)
    noise = np.linalg.cholesky(sigma / 2.5) @ rng.standard_normal((size, 3, 1))
    return np.array([1, -2, 3]) + noise[..., 0], sigma


def _sample_normal_wishart(rng, size):
    precision = stats.wishart(14.5, SCALE).rvs(size, rng)
    factor = np.linalg.cholesky(np.linalg.inv(2.5 * precision))
    return np.array([0.1, -0.2, 0.3]) + np.matvec(factor, rng.standard_normal((size, 3))), precision


COMPOSITE_CASES = [
    (cc.Dirichlet(alpha=[0.3, 4, 2.2]), lambda rng, size: rng.dirichlet([0.3, 4, 2.2], size)),
    (
        cc.Dirichlet(alpha=[[3, 0.4, 2], [1.5, 7, 0.9]]),
        lambda rng, size: np.stack(
            [rng.dirichlet([3, 0.4, 2], size), rng.dirichlet([1.5, 7, 0.9], size)], 1
        ),
    ),
    (cc.Wishart(df=4.5, scale=SCALE), lambda rng, size: stats.wishart(4.5, SCALE).rvs(size, rng)),
    (
        cc.InverseWishart(df=14.5, scale=SCALE),
        lambda rng, size: stats.invwishart(14.5, SCALE).rvs(size, rng),
    ),
    (
        cc.DirichletMultinomial(trials=7, alpha=[0.6, 4, 2.2]),
        lambda rng, size: rng.multinomial(7, rng.dirichlet([0.6, 4, 2.2], size)),
    ),
    (
        cc.NegativeMultinomial(mean=[1.5, 6], shape=3),
        lambda rng, size: rng.poisson(np.outer(rng.gamma(3, 1 / 2, size), [1, 4])),
    ),
    (cc.NormalGamma(mean=0.8, kappa=2.5, shape=6.2, rate=1.8), _sample_normal_gamma),
    (
        cc.NormalInverseWishart(mean=[1, -2, 3], kappa=2.5, df=14.5, scale=SCALE),
        _sample_normal_inverse_wishart,
    ),
    (
        distributions.NormalWishart(mean=[0.1, -0.2, 0.3], kappa=2.5, df=14.5, scale=SCALE),
        _sample_normal_wishart,
    ),
    (
        cc.Gamma(shape=[[2], [9]], rate=[1, 3]),
        lambda rng, size: rng.gamma([[2], [9]], [1, 1 / 3], (size, 2, 2)),
    ),
]
ALL_CASES = [
    *(
        (
            distribution,
            lambda rng, size, reference=reference: reference.rvs(size=size, random_state=rng),
        )
        for distribution, reference in SCIPY_CASES
    ),
    *SIMULATED_CASES,
    *COMPOSITE_CASES,
]
SCALAR_DISTRIBUTIONS = [distribution for distribution, _ in SCIPY_CASES + SIMULATED_CASES]


def parametrize_cases(pairs, reference_name="simulate"):
    return pytest.mark.parametrize(
        ("distribution", reference_name),
        pairs,
        ids=[type(distribution).__name__ for distribution, _ in pairs],
    )


parametrize_scalars = pytest.mark.parametrize(
    "distribution", SCALAR_DISTRIBUTIONS, ids=lambda distribution: type(distribution).__name__
)


def convert_to_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def compute_scores(distribution, value):
    return (
        distribution.to_scores(*value)
        if isinstance(distribution, Joint)
        else distribution.to_scores(value, seed=5)
    )


def is_independent_standard_normal(z):
    if not np.isfinite(z).all():
        return False
    p_values = [stats.kstest(column, "norm").pvalue for column in z.T]
    correlations = np.corrcoef(np.hstack([z, z**2]).T) * np.tile(1 - np.eye(z.shape[1]), (2, 2))
    return min(p_values) > 1e-5 and np.abs(correlations).max() < 5.5 / np.sqrt(len(z))


def integrate_density(distribution, function, low, high):
    """Integrate `function` times the density, splitting at quantiles to resolve narrow modes."""
    breakpoints = np.concatenate(
        [distribution.ppf(PROBABILITIES[:3]), distribution.isf(PROBABILITIES[:3])]
    )
    nonsmooth_points = (
        [distribution.scale] if isinstance(distribution, cc.UniformBelowPareto) else []
    )
    breakpoints = np.unique(np.clip([low, *breakpoints, *nonsmooth_points, high], low, high))
    result = integrate.tanhsinh(
        lambda x: function(x) * np.exp(distribution.logpdf(x)), breakpoints[:-1], breakpoints[1:]
    )
    return result.integral.sum()


def test_cases_cover_every_exported_distribution():
    excluded_modules = (".gaussian", "matrix_normal", "split_normal", "base")
    exports = [getattr(distributions, name) for name in distributions.__all__]
    classes = {
        export
        for export in exports
        if isinstance(export, type) and not export.__module__.endswith(excluded_modules)
    }
    assert classes == {type(distribution) for distribution, _ in ALL_CASES}


@parametrize_cases(SCIPY_CASES, "reference")
def test_scalar_distribution_matches_scipy(distribution, reference):
    x = np.concatenate([reference.ppf(PROBABILITIES), reference.isf(PROBABILITIES[1:])])
    np.testing.assert_allclose(
        np.concatenate([distribution.ppf(PROBABILITIES), distribution.isf(PROBABILITIES[1:])]),
        x,
        1e-9,
    )
    x = np.concatenate([x, [-50, 0.5, 1.5]])
    log_density = reference.logpmf if distribution.discrete else reference.logpdf
    np.testing.assert_allclose(distribution.logpdf(x), log_density(x), 1e-12, 1e-12)
    np.testing.assert_allclose(distribution.cdf(x), reference.cdf(x), 1e-6, 1e-13)
    np.testing.assert_allclose(distribution.sf(x), reference.sf(x), 1e-10, 1e-13)
    np.testing.assert_allclose(
        [distribution.mean, distribution.var], [reference.mean(), reference.var()], 1e-11
    )


@parametrize_scalars
def test_tail_probabilities_match_quadrature(distribution):
    low, high = distribution.support()
    for probability in PROBABILITIES[[0, 1, 3]]:
        lower_quantile, upper_quantile = (
            distribution.ppf(probability),
            distribution.isf(probability),
        )
        if distribution.discrete:
            k = np.arange(low, min(high, 20_000) + 1)
            mass = np.exp(distribution.logpdf(k))
            lower_tail, upper_tail = mass[k <= lower_quantile].sum(), mass[k > upper_quantile].sum()
            assert (
                distribution.cdf(lower_quantile - 1)
                < probability
                <= distribution.cdf(lower_quantile)
            )
            assert (
                distribution.sf(upper_quantile) <= probability < distribution.sf(upper_quantile - 1)
            )
        else:
            lower_tail = integrate_density(distribution, np.ones_like, low, lower_quantile)
            upper_tail = integrate_density(distribution, np.ones_like, upper_quantile, high)
            np.testing.assert_allclose(
                [lower_tail, upper_tail], probability, 1e-4 if probability < 1e-3 else 1e-8
            )
        tolerance = 1e-11 if distribution.discrete else 1e-4 if probability < 1e-3 else 1e-8
        np.testing.assert_allclose(
            [distribution.cdf(lower_quantile), distribution.sf(upper_quantile)],
            [lower_tail, upper_tail],
            tolerance,
        )


@parametrize_cases([pair for pair in SIMULATED_CASES if np.isfinite(pair[0].var)])
def test_moments_match_quadrature(distribution, simulate):
    mean = integrate_density(distribution, lambda x: x, *distribution.support())
    var = integrate_density(distribution, lambda x: (x - mean) ** 2, *distribution.support())
    np.testing.assert_allclose([distribution.mean, distribution.var], [mean, var], 1e-9, 1e-12)


@parametrize_cases(ALL_CASES)
def test_scores_of_simulated_values_are_independent_normals(distribution, simulate):
    value = simulate(np.random.default_rng(1), DRAW_COUNT)
    z = compute_scores(distribution, value)
    assert z.shape == (DRAW_COUNT, distribution.dimension)
    assert is_independent_standard_normal(z)
    assert is_independent_standard_normal(
        compute_scores(distribution, distribution.sample(DRAW_COUNT // 4, seed=2))
    )
    for actual, expected in zip(
        convert_to_tuple(distribution.from_scores(z[:200])), convert_to_tuple(value), strict=True
    ):
        np.testing.assert_allclose(actual, expected[:200], 1e-7, 1e-12)


@parametrize_cases(COMPOSITE_CASES)
def test_scores_are_not_normal_under_perturbed_parameter(distribution, simulate):
    value = simulate(np.random.default_rng(1), DRAW_COUNT)
    for name, parameter in get_parameters(distribution).items():
        perturbed_distribution = replace(
            distribution, **{name: parameter + 1 if name == "trials" else parameter * 1.5}
        )
        assert not is_independent_standard_normal(compute_scores(perturbed_distribution, value)), (
            name
        )


@parametrize_cases(COMPOSITE_CASES)
def test_moments_and_marginals_match_simulation(distribution, simulate):
    flat_draws = np.hstack(
        [
            part.reshape(DRAW_COUNT, -1)
            for part in convert_to_tuple(simulate(np.random.default_rng(3), DRAW_COUNT))
        ]
    )
    is_joint = isinstance(distribution, Joint)
    mean, cov = (
        (distribution.flat_mean, distribution.flat_cov)
        if is_joint
        else (distribution.mean.ravel(), distribution.cov)
    )
    products = np.einsum("ni,nj->nij", flat_draws - mean, flat_draws - mean)
    for series, expected in ((flat_draws, mean), (products, cov)):
        assert np.all(np.abs(series.mean(0) - expected) < 5 * series.std(0) / np.sqrt(DRAW_COUNT))
    if not is_joint:
        np.testing.assert_allclose(distribution.var.ravel(), np.diag(cov))
    for entries, marginal in distribution.marginals():
        np.testing.assert_allclose(
            [marginal.mean, marginal.var], [mean[entries], np.diag(cov)[entries]]
        )
        assert (
            stats.kstest(marginal.to_scores(flat_draws[:, entries], 4), "norm").pvalue.min() > 1e-5
        )


def test_truncated_normal_is_accurate_where_its_mass_underflows():
    distribution = distributions.TruncatedNormal(loc=-50, scale=1, lower=0)
    with mpmath.workdps(40):
        mass = mpmath.ncdf(-50)
        expected = [mpmath.npdf(50.02) / mass, mpmath.ncdf(-50.02) / mass]
        expected_mean = mpmath.npdf(50) / mass - 50
    actual = [np.exp(distribution.logpdf(0.02)), distribution.sf(0.02)]
    np.testing.assert_allclose(actual, np.array(expected, float), 1e-11)
    np.testing.assert_allclose(distribution.isf(actual[1]), 0.02, 1e-10)
    np.testing.assert_allclose(distribution.mean, float(expected_mean), 1e-10)


@pytest.mark.parametrize(("p", "a", "b"), [(1.5, 0.5, 8), (-400, 0.25, 1), (0, 1e-6, 1e-6)])
def test_generalised_inverse_gaussian_has_the_bessel_normaliser(p, a, b):
    log_normaliser = mpmath.log(2 * mpmath.besselk(p, mpmath.sqrt(a * b))) + p * np.log(b / a) / 2
    log_density = distributions.GeneralisedInverseGaussian(p=p, a=a, b=b).logpdf(1.0)
    assert log_density == pytest.approx(-(a + b) / 2 - float(log_normaliser), rel=1e-12)


def test_composite_densities_match_scipy():
    oracles = [
        stats.dirichlet([0.3, 4, 2.2]).logpdf,
        lambda x: (
            stats.dirichlet.logpdf(x[0], [3, 0.4, 2]) + stats.dirichlet.logpdf(x[1], [1.5, 7, 0.9])
        ),
        stats.wishart(4.5, SCALE).logpdf,
        stats.invwishart(14.5, SCALE).logpdf,
        stats.dirichlet_multinomial([0.6, 4, 2.2], 7).logpmf,
        lambda y: stats.nbinom.logpmf(y.sum(), 3, 2 / 7) + stats.binom.logpmf(y[0], y.sum(), 0.2),
        lambda mu, tau: (
            stats.norm.logpdf(mu, 0.8, (2.5 * tau) ** -0.5)
            + stats.gamma.logpdf(tau, 6.2, scale=1 / 1.8)
        ),
        lambda mu, sigma: (
            stats.multivariate_normal.logpdf(mu, [1, -2, 3], sigma / 2.5)
            + stats.invwishart.logpdf(sigma, 14.5, SCALE)
        ),
        lambda mu, precision: (
            stats.multivariate_normal.logpdf(mu, [0.1, -0.2, 0.3], np.linalg.inv(2.5 * precision))
            + stats.wishart.logpdf(precision, 14.5, SCALE)
        ),
        lambda x: stats.gamma.logpdf(x, [[2], [9]], scale=[1, 1 / 3]),
    ]
    for (distribution, simulate), oracle in zip(COMPOSITE_CASES, oracles, strict=True):
        value = convert_to_tuple(simulate(np.random.default_rng(6), 5))
        expected = list(itertools.starmap(oracle, zip(*value, strict=True)))
        np.testing.assert_allclose(
            distribution.logpdf(*value), expected, 1e-11, err_msg=str(distribution)
        )
        np.testing.assert_allclose(
            distribution.logpdf(*(part[0] for part in value)), expected[0], 1e-11
        )


@parametrize_scalars
def test_methods_return_limits_at_support_bounds_and_propagate_nan(distribution):
    low, high = distribution.support()
    outside_values = np.array([low - 1, high + 1])
    assert list(distribution.logpdf(outside_values)) == [-np.inf, -np.inf]
    assert (
        list(distribution.cdf(outside_values))
        == list(distribution.sf(outside_values[::-1]))
        == [0, 1]
    )
    if isinstance(distribution, Circular):
        np.testing.assert_allclose(
            distribution.to_scores(outside_values), distribution.to_scores([high - 1, low + 1])
        )
    else:
        assert list(distribution.to_scores(outside_values)[:, 0]) == [-np.inf, np.inf]
    assert list(distribution.ppf([0, 1])) == list(distribution.isf([1, 0])) == [low, high]
    assert not np.isnan(distribution.logpdf([low, high])).any()
    methods = (
        distribution.logpdf,
        distribution.cdf,
        distribution.sf,
        distribution.ppf,
        distribution.isf,
        distribution.to_scores,
    )
    assert all(np.isnan(method(np.nan)) for method in methods)


@parametrize_scalars
def test_vector_parameters_apply_elementwise(distribution):
    name, value = next(iter(get_parameters(distribution).items()))
    second_value = (value[::-1] if value.ndim else value / 2) if name == "p" else value + 1
    vector_distribution, second_distribution = (
        replace(distribution, **{name: [value, second_value]}),
        replace(distribution, **{name: second_value}),
    )
    z = np.array([[-2.0, 4.0], [3.5, -0.3]])
    x = vector_distribution.from_scores(z)
    np.testing.assert_allclose(
        x.T, [distribution.from_scores(z[:, :1]), second_distribution.from_scores(z[:, 1:])]
    )
    np.testing.assert_allclose(
        vector_distribution.take([1, 0]).cdf(x[:, ::-1]), vector_distribution.cdf(x)[:, ::-1]
    )
    np.testing.assert_allclose(
        np.diag(vector_distribution.cov), [distribution.var, second_distribution.var]
    )


@pytest.mark.parametrize(
    ("distribution", "value"),
    [
        (cc.Dirichlet(alpha=[2, 3, 4]), [0.5, 0.6, 0.2]),
        (cc.Dirichlet(alpha=[2, 3, 4]), [-0.1, 0.6, 0.5]),
        (cc.Wishart(df=4, scale=np.eye(2)), [[1, 2], [2, 1]]),
        (cc.InverseWishart(df=4, scale=np.eye(2)), [[0, 0], [0, 1]]),
        (cc.DirichletMultinomial(trials=4, alpha=[2, 3, 4]), [5, 0, -1]),
        (cc.DirichletMultinomial(trials=4, alpha=[2, 3, 4]), [1, 1, 1]),
        (cc.NegativeMultinomial(mean=[2, 3], shape=4), [0.5, 1]),
        (cc.Categorical(p=[0.5, 0, 0.5]), 1),
    ],
    ids=str,
)
def test_value_outside_support_has_zero_density_and_infinite_score(distribution, value):
    assert distribution.logpdf(value) == -np.inf
    assert np.isinf(distribution.to_scores(value)).any()


def test_scores_round_trip_in_extreme_tails():
    z = np.array([[-30.0], [-9.0], [9.0], [30.0]])
    for distribution in (cc.Gamma(shape=6, rate=21), cc.InverseGamma(shape=3, scale=2)):
        np.testing.assert_allclose(distribution.to_scores(distribution.from_scores(z)), z, 1e-10)
    sparse_dirichlet = cc.Dirichlet(alpha=[0.1, 0.2, 0.1])
    z = np.array([[3.0, -3.0], [-3.0, 3.0]])
    assert sparse_dirichlet.from_scores(z).min() < 1e-25
    np.testing.assert_allclose(
        sparse_dirichlet.to_scores(sparse_dirichlet.from_scores(z)), z, 1e-10
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_draws_rounded_to_support_bound_have_normal_scores(dtype):
    x = np.random.default_rng(1).beta(0.1, 0.1, DRAW_COUNT).astype(dtype)
    assert np.mean(x == 1) > 0.01
    assert is_independent_standard_normal(cc.Beta(alpha=0.1, beta=0.1).to_scores(x, seed=2))
    assert not is_independent_standard_normal(cc.Beta(alpha=0.1, beta=0.12).to_scores(x, seed=2))


def test_boundary_draw_does_not_mask_error_in_concentrated_distribution():
    x = np.append(1 - np.random.default_rng(1).beta(1, 1.2e9, DRAW_COUNT), 1.0)
    assert not is_independent_standard_normal(cc.Beta(alpha=1e9, beta=1).to_scores(x, seed=2))


class MinimalUnivariate(Univariate):
    """A subclass that implements only the abstract methods."""

    def __init__(self, reference, discrete):
        self.reference, self.discrete, self.mean, self.var = (
            reference,
            discrete,
            reference.mean(),
            reference.var(),
        )

    def support(self):
        return self.reference.support()

    def logpdf(self, x):
        return (self.reference.logpmf if self.discrete else self.reference.logpdf)(x)

    def cdf(self, x):
        return self.reference.cdf(x)

    def sf(self, x):
        return self.reference.sf(x)

    def ppf(self, p):
        return self.reference.ppf(p)

    def isf(self, p):
        return self.reference.isf(p)


@pytest.mark.parametrize("family", [stats.gamma, stats.poisson])
def test_inherited_methods_require_only_abstract_methods(family):
    shapes = np.array([[2.0, 5.0], [9.0, 0.7]])
    distribution = MinimalUnivariate(family(shapes), discrete=family is stats.poisson)
    x = family(shapes).rvs((DRAW_COUNT, 2, 2), random_state=1)
    z = distribution.to_scores(x, seed=2)
    assert is_independent_standard_normal(z)
    np.testing.assert_allclose(distribution.from_scores(z[:50]), x[:50], 1e-9)
    selection, expected = distribution.take([3, 0, 3]), family([0.7, 2.0, 0.7])
    np.testing.assert_allclose(selection.cdf([[1, 2, 3]]), expected.cdf([[1, 2, 3]]))
    np.testing.assert_allclose(selection.cov, np.diag(expected.var()))
    np.testing.assert_allclose(distribution.take(2).isf([0.1, 0.2]), family(9.0).isf([0.1, 0.2]))


@pytest.mark.parametrize(
    ("distribution", "has_finite_mean"),
    [
        (cc.StudentT(df=2, loc=0, scale=1), True),
        (cc.StudentT(df=1, loc=0, scale=1), False),
        (cc.InverseGamma(shape=2, scale=1), True),
        (cc.InverseGamma(shape=0.7, scale=1), False),
        (cc.RootInverseGamma(shape=1, scale=1), True),
        (cc.Pareto(shape=1, scale=1), False),
        (cc.Burr(shape=2, power=0.4, scale=1), False),
        (cc.BetaPrime(alpha=3, beta=1.5, scale=1), True),
        (cc.BetaNegativeBinomial(successes=2, alpha=1.5, beta=1), True),
        (cc.InverseWishart(df=5.5, scale=SCALE), True),
        (cc.InverseWishart(df=3.5, scale=SCALE), False),
    ],
    ids=str,
)
def test_undefined_moments_are_not_finite(distribution, has_finite_mean):
    assert np.isfinite(distribution.mean).any() == has_finite_mean
    assert not np.isfinite(distribution.var).any()


@pytest.mark.parametrize(
    ("build_distribution", "message"),
    [
        (lambda: cc.Gamma(shape=2, rate=-3), "Gamma's rate must be positive, but it is -3"),
        (lambda: cc.Normal(mean=[0, np.nan], sd=1), r"mean\[1\] is nan"),
        (lambda: cc.Normal(mean=[0, 1], sd=[1, 2, 3]), r"mean \(2,\), sd \(3,\)"),
        (lambda: cc.Beta(alpha="two", beta=1), "real numbers.*'two'"),
        (lambda: cc.Beta(alpha=None, beta=1), "real numbers.*None"),
        (lambda: cc.BetaBinomial(trials=2.5, alpha=1, beta=1), "integer-valued, but it is 2.5"),
        (lambda: cc.Categorical(p=[0.5, 0.75]), "1.25"),
        (lambda: cc.Dirichlet(alpha=[2]), "at least 2 entries"),
        (lambda: cc.Wishart(df=2, scale=SCALE), "exceed 2"),
        (lambda: cc.Wishart(df=3, scale=[[1, 2], [2, 1]]), "smallest eigenvalue is -1"),
        (lambda: cc.InverseWishart(df=3, scale=[[1, 0.2], [0.5, 1]]), r"\[0, 1\] is 0.2"),
        (lambda: cc.NormalInverseWishart(mean=[0], kappa=1, df=5, scale=SCALE), r"shape \(3,\)"),
    ],
)
def test_invalid_parameter_error_states_cause(build_distribution, message):
    with pytest.raises(cc.InputError, match=message):
        build_distribution()


def test_parameters_are_copied():
    mean = np.zeros(2)
    normal = cc.Normal(mean=mean, sd=1)
    mean += 1
    assert list(normal.mean) == [0, 0]


def test_string_representation_lists_non_default_parameters():
    assert str(cc.Gamma(shape=6, rate=21)) == "Gamma(shape 6, rate 21)"
    assert "shift" not in str(cc.BetaBinomial(trials=3, alpha=1, beta=2))
    assert format_distribution("X", {"a": [[1 / 3, 2]]}, digits=2) == "X(a [[0.33, 2]])"
    assert format_distribution("X", {"a": np.ones((5, 8))}) == "X(a [1, 1, 1, ... 5 x 8 values])"
