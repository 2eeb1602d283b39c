"""The same tests for every registered family, with the distributions' `logpdf` as the oracle."""

import numpy as np
import pymc as pm
import pytest
import sympy
from scipy import integrate, stats

import conjucheck as cc
from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import get_parameters
from conjucheck.backends.points import flatten_points
from conjucheck.validation.claims.bound_distribution import BoundDistribution, get_part_shapes
from conjucheck.validation.corrections.families.normal_inverse_gamma import MultivariateNormalGamma
from conjucheck.validation.corrections.families.protocol import StatisticFamily
from conjucheck.validation.corrections.families.registry import FAMILIES, SCALAR_FAMILIES
from conjucheck.validation.corrections.families.scalar import ScalarFamily, Support
from conjucheck.validation.corrections.family_fitting import fit_family

COV = np.array([[2.0, 0.6], [0.6, 1.0]])
JOINT_PARAMETERS = {"mean": [1.0, -2.0], "cov": COV, "shape": 5.0, "scale": 3.0}
MATRIX_PARAMETERS = {"mean": [1.0, -2.0], "kappa": 2.5, "df": 9.0, "scale": COV}
PARAMETERS_BY_TYPE = {
    distributions.Normal: {"mean": [1.0, -2.0], "sd": [0.5, 3.0]},
    distributions.Gamma: {"shape": [2.0, 6.0], "rate": 3.0},
    distributions.InverseGamma: {"shape": 4.0, "scale": 7.0},
    distributions.Beta: {"alpha": 9.0, "beta": 2.5},
    distributions.RootInverseGamma: {"shape": 4.0, "scale": 7.0},
    distributions.VonMises: {"direction": 0.5, "concentration": 3.0},
    distributions.Pareto: {"shape": 5.0, "scale": [1.5, 0.7]},
    distributions.LogNormal: {"mu": [0.4, -3.0], "sigma": 0.7},
    distributions.InverseGaussian: {"mean": [2.0, 0.3], "shape": 5.0},
    distributions.GeneralisedInverseGaussian: {"p": -3.5, "a": 0.5, "b": 8.0},
    distributions.TruncatedGamma: {"shape": 3.0, "rate": 2.0, "lower": 0.5, "upper": 2.5},
    distributions.TruncatedBeta: {"alpha": 4.0, "beta": 3.0, "lower": 0.5},
    distributions.TruncatedInverseGamma: {"shape": 3.0, "scale": 2.0, "upper": 1.5},
    distributions.TruncatedRootInverseGamma: {"shape": 2.0, "scale": 9.0, "upper": 3.0},
    distributions.TruncatedNormal: {
        "loc": 1.0,
        "scale": 2.0,
        "lower": [0.0, -np.inf, -1.0, -2.0, -3.0, 0.0],
        "upper": [np.inf, 0.0, 2.0, 3.0, 4.0, 5.0],
    },
    distributions.Bernoulli: {"p": [0.3, 0.9]},
    distributions.Binomial: {"trials": [40, 7], "p": 0.3, "shift": 5},
    distributions.BetaBinomial: {"trials": 400, "alpha": 0.6, "beta": 3.2, "shift": 5},
    distributions.Categorical: {"p": [[0.2, 0.0, 0.8], [0.1, 0.6, 0.3]], "shift": 1851},
    distributions.MultivariateNormal: {"mean": [1.0, -2.0], "cov": COV},
    distributions.NormalInverseGamma: JOINT_PARAMETERS,
    distributions.NormalGamma: {"mean": 1.0, "kappa": 2.5, "shape": 5.0, "rate": 3.0},
    MultivariateNormalGamma: JOINT_PARAMETERS,
    distributions.NormalRootInverseGamma: JOINT_PARAMETERS,
    distributions.Dirichlet: {"alpha": [5.5, 2.0, 8.0]},
    distributions.Wishart: {"df": 9.0, "scale": COV},
    distributions.InverseWishart: {"df": 9.0, "scale": COV},
    distributions.NormalInverseWishart: MATRIX_PARAMETERS,
    distributions.NormalWishart: MATRIX_PARAMETERS,
    distributions.MatrixNormalInverseWishart: {
        "loc": [[1.0, -2.0], [0.5, 3.0], [0.2, 0.1]],
        "row_cov": np.eye(3) + 0.4,
        "df": 9.0,
        "scale": COV,
    },
}


def build_block(family_type):
    distribution_type = family_type.distribution_type
    distribution = distribution_type(**PARAMETERS_BY_TYPE[distribution_type])
    shapes = {f"x{index}": shape for index, shape in enumerate(get_part_shapes(distribution))}
    return BoundDistribution(shapes, distribution)


@pytest.mark.parametrize("family_type", FAMILIES)
def test_fit_recovers_the_parameters_from_an_unnormalised_density(family_type):
    block, rng = build_block(family_type), np.random.default_rng(0)
    family = family_type(block.shapes)
    points = block.sample(family.required_point_count, rng)
    fit = fit_family(family, lambda points: block.logpdf(points) - 123.4, points, rng)
    actual, expected = get_parameters(fit.distribution), get_parameters(block.distribution)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("family_type", FAMILIES)
def test_fit_rejects_a_density_outside_the_family(family_type):
    block, rng = build_block(family_type), np.random.default_rng(0)

    def compute_log_density(points):
        x = flatten_points(points, block.shapes)
        return block.logpdf(points) + 0.3 * np.sin(3 * x[:, 0] * x[:, -1])

    family = family_type(block.shapes)
    points = block.sample(family.required_point_count, rng)
    assert fit_family(family, compute_log_density, points, rng) is None


@pytest.mark.parametrize("is_standardised", [False, True])
@pytest.mark.parametrize("family_type", [f for f in FAMILIES if issubclass(f, StatisticFamily)])
def test_natural_parameters_reproduce_the_log_density(family_type, is_standardised):
    block = build_block(family_type)
    points = block.sample(40, np.random.default_rng(0))
    x, expected = flatten_points(points, block.shapes), block.logpdf(points)
    family = family_type(block.shapes)
    if is_standardised:
        family = family.standardise_statistics(x)
    if isinstance(family, ScalarFamily):
        expected -= family.compute_log_base_measure(x).sum(axis=1)
    statistics = family.compute_statistics(x)
    assert statistics.shape == (40, family.statistic_count)
    natural_parameters = family.compute_natural_parameters(block.distribution)
    assert np.ptp(statistics @ natural_parameters - expected) < 1e-10


@pytest.mark.parametrize("family_type", SCALAR_FAMILIES)
def test_symbolic_conversions_give_the_normalised_density(family_type):
    distribution = build_block(family_type).distribution.take(0)
    symbols = sympy.symbols(f"eta:{len(family_type.statistics)}")
    eta = dict(
        zip(symbols, family_type({"x": ()}).compute_natural_parameters(distribution), strict=True)
    )
    expressions = family_type.convert_to_named(symbols, sympy)
    assert not any(expression.has(sympy.Float) for expression in expressions.values())
    for name, expression in expressions.items():
        assert float(expression.subs(eta)) == pytest.approx(getattr(distribution, name))

    bounds = {name: float(getattr(distribution, name)) for name in family_type.bound_names if name}
    log_normaliser = family_type.compute_log_normaliser({**expressions, **bounds}, sympy)
    if log_normaliser is None:
        assert family_type.support is Support.TRUNCATED
        return
    x = float(distribution.ppf(0.8))
    terms = dict(zip(family_type.statistics, symbols, strict=True)) | dict(family_type.base_measure)
    log_kernel = sum(weight * statistic.evaluate(x, sympy) for statistic, weight in terms.items())
    actual = float((log_kernel - log_normaliser).subs(eta))
    assert actual == pytest.approx(distribution.logpdf(x), rel=1e-12)


@pytest.mark.parametrize(
    "family_type", [f for f in SCALAR_FAMILIES if f.support is not Support.BINARY]
)
def test_expected_statistics_match_quadrature(family_type):
    distribution, family = build_block(family_type).distribution.take(0), family_type({"x": ()})
    expected = [
        integrate.tanhsinh(
            lambda x, statistic=statistic: statistic.evaluate(x) * np.exp(distribution.logpdf(x)),
            *distribution.support(),
            minlevel=6,
        ).integral
        for statistic in family.statistics
    ]
    np.testing.assert_allclose(family.compute_expected_statistics(distribution), expected, 1e-10)


def test_correct_variable_with_zero_mean_gets_no_correction():
    with pm.Model() as model:
        pm.Normal("mu", 0, 1)
        pm.Gamma("rate", 3, 2)
    claim = {"mu": stats.norm(0, 1), "rate": stats.gamma(4, scale=1 / 2)}
    result = cc.check(model, claim, sampler=None, seed=1)
    assert [correction.variable for correction in result.corrections] == ["rate"]
