"""The formulas of conjugate-models 0.14.0, checked against the models that they document."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pymc as pm
from conjugate import distributions as conjugate_distributions
from conjugate import models
from scipy import stats

import conjucheck as cc
from benchmarks.measurement import print_header, print_row

# Each defect was confirmed in the library's source. Every other function must pass.
KNOWN_DEFECTS = {
    "exponential_gamma": "the count and the sum are swapped",
    "exponential_gamma_predictive": "the shape and the scale are swapped",
    "geometric_beta_predictive": "the support is off by one",
    "poisson_gamma_predictive": "the rate is drawn afresh for each of `n` periods",
    "von_mises_known_concentration": "the concentration is not the length of the resultant",
}
COUNTS, Y = np.array([3, 1, 6, 2]), np.array([1.3, 2.9, 4.2, 1.7])
VECTORS = np.column_stack([Y, COUNTS])
COV, PRIOR_COV, PRIOR_MEAN = (
    np.array([[2, 0.6], [0.6, 1.5]]),
    np.array([[3, -1], [-1, 4]]),
    [0.4, 1.2],
)
N, STATISTICS = len(Y), {"n": len(Y), "x_total": Y.sum()}
BETA, GAMMA, INVERSE_GAMMA = (
    conjugate_distributions.Beta(2.5, 3.5),
    conjugate_distributions.Gamma(3.2, 1.7),
    conjugate_distributions.InverseGamma(3.2, 1.7),
)
NORMAL, MULTIVARIATE_NORMAL = (
    conjugate_distributions.Normal(0.4, 1.9),
    conjugate_distributions.MultivariateNormal(np.array(PRIOR_MEAN), PRIOR_COV),
)
_PRIOR_FACTORIES: dict[type, Callable[[Any], Any]] = {
    conjugate_distributions.Beta: lambda p: pm.Beta("theta", p.alpha, p.beta),
    conjugate_distributions.Gamma: lambda p: pm.Gamma("theta", p.alpha, p.beta),
    conjugate_distributions.InverseGamma: lambda p: pm.InverseGamma("theta", p.alpha, p.beta),
    conjugate_distributions.Normal: lambda p: pm.Normal("theta", p.mu, p.sigma),
    conjugate_distributions.MultivariateNormal: lambda p: pm.MvNormal("theta", p.mu, p.cov),
    conjugate_distributions.Dirichlet: lambda p: pm.Dirichlet("theta", p.alpha),
    conjugate_distributions.Pareto: lambda p: pm.Pareto("theta", p.alpha, p.x_m),
    conjugate_distributions.VonMisesKnownConcentration: lambda p: pm.VonMises("theta", p.b, p.a),
}
NamedResult = tuple[str, cc.Result]


def _convert_to_claim(distribution: Any) -> Any:
    if isinstance(distribution, conjugate_distributions.VonMisesKnownConcentration):
        return cc.VonMises(direction=distribution.b, concentration=abs(distribution.a))
    if isinstance(
        distribution, conjugate_distributions.BetaGeometric
    ):  # has a PMF but cannot be sampled
        return lambda y: np.log(distribution.dist.pmf(y))
    return distribution.dist


def _check_update(
    name: str,
    prior: Any,
    define_likelihood: Callable[[Any], object],
    inputs: dict[str, Any],
    predictive_inputs: dict[str, Any] | None = None,
    new_data: dict[str, float] | None = None,
) -> Iterator[NamedResult]:
    """Check the update function `name`, and its predictive if `predictive_inputs` is not None."""
    with pm.Model() as model:
        define_likelihood(_PRIOR_FACTORIES[type(prior)](prior))
    posterior = getattr(models, name)(prior=prior, **inputs)
    yield name, (result := cc.check(model, {"theta": _convert_to_claim(posterior)}, sampler=None))
    if predictive_inputs is None:
        return
    if result.verdict != "pass":  # test the predictive with the correct posterior
        correct_posterior = cc.identify(model)["theta"]
        posterior = conjugate_distributions.Gamma(
            float(correct_posterior.shape), float(correct_posterior.rate)
        )
    claims = {
        "predictive": _convert_to_claim(
            getattr(models, name := f"{name}_predictive")(
                distribution=posterior, **predictive_inputs
            )
        ),
        "new_data": new_data,
    }
    yield name, cc.check(model, {"theta": _convert_to_claim(posterior)}, **claims, sampler=None)


def _build_likelihood(
    family: Any, data: Any, get_parameters: Callable[[Any], dict[str, Any]]
) -> Callable[..., Any]:
    return lambda theta: family("y", **get_parameters(theta), observed=data)


def _check_single_parameter_families() -> Iterator[NamedResult]:
    total, dirichlet = (
        COUNTS.sum(),
        conjugate_distributions.Dirichlet(np.array([1.5, 2.5, 0.8, 3.0])),
    )
    count_statistics, square_statistics = (
        {"n": N, "x_total": total},
        {**STATISTICS, "x2_total": Y @ Y},
    )
    mean_statistics = {"n": N, "x_bar": VECTORS.mean(axis=0)}
    angle_statistics = {"cos_total": np.cos(Y - 2).sum(), "sin_total": np.sin(Y - 2).sum(), "n": N}
    for arguments in [
        (
            "bernoulli_beta",
            BETA,
            _build_likelihood(pm.Bernoulli, 1, lambda t: dict(p=t)),
            dict(x=1),
            {},
        ),
        (
            "binomial_beta",
            BETA,
            _build_likelihood(pm.Binomial, 3, lambda t: dict(n=9, p=t)),
            dict(n=9, x=3),
            dict(n=9),
        ),
        (
            "negative_binomial_beta",
            BETA,
            _build_likelihood(pm.NegativeBinomial, COUNTS, lambda t: dict(n=3, p=t)),
            dict(r=3, n=N, x=total),
            dict(r=3),
        ),
        (
            "geometric_beta",
            BETA,
            _build_likelihood(pm.Geometric, COUNTS, lambda t: dict(p=t)),
            count_statistics,
            {},
        ),
        (
            "categorical_dirichlet",
            dirichlet,
            _build_likelihood(pm.Categorical, 2, lambda t: dict(p=t)),
            dict(x=np.eye(4)[2]),
        ),
        (
            "multinomial_dirichlet",
            dirichlet,
            _build_likelihood(pm.Multinomial, COUNTS, lambda t: dict(n=total, p=t)),
            dict(x=COUNTS),
        ),
        (
            "poisson_gamma",
            GAMMA,
            _build_likelihood(pm.Poisson, COUNTS, lambda t: dict(mu=t * pm.Data("periods", 1.0))),
            count_statistics,
            dict(n=10),
            dict(periods=10.0),
        ),
        (
            "exponential_gamma",
            GAMMA,
            _build_likelihood(pm.Exponential, Y, lambda t: dict(lam=t)),
            STATISTICS,
            {},
        ),
        (
            "gamma_known_shape",
            GAMMA,
            _build_likelihood(pm.Gamma, Y, lambda t: dict(alpha=2.3, beta=t)),
            dict(STATISTICS, alpha=2.3),
        ),
        (
            "inverse_gamma_known_rate",
            GAMMA,
            _build_likelihood(pm.InverseGamma, Y, lambda t: dict(alpha=2.3, beta=t)),
            dict(reciprocal_x_total=(1 / Y).sum(), n=N, alpha=2.3),
        ),
        (
            "pareto_gamma",
            GAMMA,
            _build_likelihood(pm.Pareto, Y, lambda t: dict(alpha=t, m=1.1)),
            dict(n=N, ln_x_total=np.log(Y).sum(), x_m=1.1),
        ),
        (
            "normal_known_variance",
            NORMAL,
            _build_likelihood(pm.Normal, Y, lambda t: dict(mu=t, sigma=1.5)),
            dict(STATISTICS, var=2.25),
            dict(var=2.25),
        ),
        (
            "normal_known_precision",
            NORMAL,
            _build_likelihood(pm.Normal, Y, lambda t: dict(mu=t, tau=0.7)),
            dict(STATISTICS, precision=0.7),
            dict(precision=0.7),
        ),
        (
            "normal_known_mean",
            INVERSE_GAMMA,
            _build_likelihood(pm.Normal, Y, lambda t: dict(mu=0.8, tau=1 / t)),
            dict(square_statistics, mu=0.8),
            dict(mu=0.8),
        ),
        (
            "weibull_inverse_gamma_known_shape",
            INVERSE_GAMMA,
            _build_likelihood(pm.Weibull, Y, lambda t: dict(alpha=1.6, beta=t ** (1 / 1.6))),
            dict(n=N, x_beta_total=(Y**1.6).sum()),
        ),
        (
            "uniform_pareto",
            conjugate_distributions.Pareto(2.2, 3.1),
            _build_likelihood(pm.Uniform, Y, lambda t: dict(lower=0, upper=t)),
            dict(n=N, x_max=Y.max()),
        ),
        (
            "multivariate_normal_known_covariance",
            MULTIVARIATE_NORMAL,
            _build_likelihood(pm.MvNormal, VECTORS, lambda t: dict(mu=t, cov=COV)),
            dict(mean_statistics, cov=COV),
            dict(cov=COV),
        ),
        (
            "multivariate_normal_known_precision",
            MULTIVARIATE_NORMAL,
            _build_likelihood(pm.MvNormal, VECTORS, lambda t: dict(mu=t, tau=COV)),
            dict(mean_statistics, precision=COV),
            dict(precision=COV),
        ),
        (
            "von_mises_known_concentration",
            conjugate_distributions.VonMisesKnownConcentration(1.4, 0.3),
            _build_likelihood(pm.VonMises, Y - 2, lambda t: dict(mu=t, kappa=2.1)),
            dict(angle_statistics, kappa=2.1),
        ),
    ]:
        yield from _check_update(*arguments)


def _check_mean_and_variance() -> Iterator[NamedResult]:
    with pm.Model() as model:
        sd = pm.math.sqrt(pm.InverseGamma("s2", 3.2, 1.7))
        pm.Normal("y", pm.Normal("mu", 0.4, sd / 1.5), sd, observed=Y)
    prior = conjugate_distributions.NormalInverseGamma(mu=0.4, alpha=3.2, beta=1.7, nu=2.25)
    posterior = models.normal(**STATISTICS, x2_total=Y @ Y, prior=prior)
    claim = {
        "s2": stats.invgamma(posterior.alpha, scale=posterior.beta),
        "mu": lambda s2: stats.norm(posterior.mu, np.sqrt(s2 / posterior.nu)),
    }
    yield "normal", cc.check(model, claim, sampler=None)
    predictive = models.normal_predictive(distribution=posterior).dist
    yield "normal_predictive", cc.check(model, claim, predictive=predictive, sampler=None)


def _check_regression() -> Iterator[NamedResult]:
    design = np.vander(COUNTS, 2).astype(float)
    with pm.Model() as model:
        s2 = pm.InverseGamma("s2", 3.2, 1.7)
        pm.Normal("y", design @ pm.MvNormal("w", PRIOR_MEAN, s2 * COV), tau=1 / s2, observed=Y)
    prior = conjugate_distributions.NormalInverseGamma(
        mu=np.array(PRIOR_MEAN), alpha=3.2, beta=1.7, delta_inverse=COV
    )
    posterior = models.linear_regression(X=design, y=Y, prior=prior)
    claim = {
        "s2": stats.invgamma(posterior.alpha, scale=posterior.beta),
        "w": lambda s2: stats.multivariate_normal(posterior.mu, s2 * posterior.delta_inverse),
    }
    yield "linear_regression", cc.check(model, claim, sampler=None)


def main() -> None:
    results = dict(
        [*_check_single_parameter_families(), *_check_mean_and_variance(), *_check_regression()]
    )
    print_header("Function", "Verdict", "Message")
    for name, result in results.items():
        print_row(f"`{name}`", result.verdict, "" if result.verdict == "pass" else result.message)
    verdicts = {name: result.verdict for name, result in results.items()}
    assert verdicts == {name: "fail" if name in KNOWN_DEFECTS else "pass" for name in results}
    print(f"\n{len(results) - len(KNOWN_DEFECTS)} functions pass, and {len(KNOWN_DEFECTS)} fail.")
