"""Conversion of SciPy's frozen distributions and random variables to those of `analytic`.

SciPy's classes are identified by name, since most of them are not exported.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import Distribution, Joint, Univariate, format_distribution
from conjucheck.analytic.distributions.base import Marginals, Seed
from conjucheck.analytic.distributions.counts import Poisson
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.distributions.finite import FiniteDiscrete
from conjucheck.analytic.distributions.matrix_normal import MatrixNormal
from conjucheck.analytic.distributions.singular_normal import SingularNormal
from conjucheck.errors import InputError, get_first_line
from conjucheck.validation.claims.library_adapter import (
    convert_library_distribution,
    get_library_name,
    has_single_precision_parameters,
)
from conjucheck.validation.claims.library_univariate import OpaqueDistribution
from conjucheck.validation.claims.scipy_univariate import FrozenUnivariate, RandomVariable

# SciPy allows df = inf. With this many degrees of freedom, Student's t is normal in float64.
_MAX_DF = 1e30
_LARGE_POISSON_MEAN = 1e5
# Each converter takes SciPy's parameters. Those without `loc` apply only if it is zero.
_LOCATION_CONVERTERS: dict[str, Callable[..., Univariate]] = {
    "norm": lambda loc, scale: distributions.Normal(mean=loc, sd=scale),
    "t": lambda df, loc, scale: distributions.StudentT(
        df=np.minimum(df, _MAX_DF), loc=loc, scale=scale
    ),
    "truncnorm": lambda a, b, loc, scale: distributions.TruncatedNormal(
        loc=loc, scale=scale, lower=loc + a * scale, upper=loc + b * scale
    ),
}
_ZERO_LOCATION_CONVERTERS: dict[str, Callable[..., Univariate]] = {
    "chi2": lambda df, scale: distributions.Gamma(shape=df / 2, rate=0.5 / scale),
    "expon": lambda scale: distributions.Gamma(shape=1, rate=1 / scale),
    "gamma": lambda a, scale: distributions.Gamma(shape=a, rate=1 / scale),
    "invgamma": lambda a, scale: distributions.InverseGamma(shape=a, scale=scale),
    "geninvgauss": lambda p, b, scale: distributions.GeneralisedInverseGaussian(
        p=p, a=b / scale, b=b * scale
    ),
    "invgauss": lambda mu, scale: distributions.InverseGaussian(mean=mu * scale, shape=scale),
    "lognorm": lambda s, scale: distributions.LogNormal(mu=np.log(scale), sigma=s),
    "pareto": lambda b, scale: distributions.Pareto(shape=b, scale=scale),
}
_MULTIVARIATE_CONVERTERS: dict[str, Callable[[Any], Distribution | Joint]] = {
    "dirichlet_frozen": lambda frozen: distributions.Dirichlet(alpha=frozen.alpha),
    "dirichlet_multinomial_frozen": lambda frozen: distributions.DirichletMultinomial(
        trials=frozen.n, alpha=frozen.alpha
    ),
    "invwishart_frozen": lambda frozen: distributions.InverseWishart(
        df=frozen.df, scale=frozen.scale
    ),
    "multivariate_normal_frozen": lambda frozen: _convert_multivariate_normal(frozen),
    "multivariate_t_frozen": lambda frozen: _convert_multivariate_t(frozen),
    "normal_inverse_gamma_frozen": lambda frozen: _convert_normal_inverse_gamma(*frozen._shapes),
    "wishart_frozen": lambda frozen: distributions.Wishart(df=frozen.df, scale=frozen.scale),
    "matrix_normal_frozen": lambda frozen: MatrixNormal(
        mean=frozen.mean, row_cov=frozen.rowcov, column_cov=frozen.colcov
    ),
}


def convert_distribution(source: Any) -> Distribution | Joint | None:
    """Return `source` as a conjucheck distribution, or None if it is not a distribution."""
    if isinstance(source, Distribution | Joint):
        return source
    if get_library_name(source):
        source = convert_library_distribution(source)
        return None if source is None else convert_distribution(source)
    if type(source).__name__ in ("rv_sample", "rv_histogram"):  # families without parameters
        source = source()
    if hasattr(source, "dist") and hasattr(source, "kwds"):
        return _convert_frozen_univariate(source)
    if hasattr(source, "icdf") and hasattr(source, "iccdf"):
        return _convert_random_variable(source)
    if type(source).__name__ in _MULTIVARIATE_CONVERTERS:
        return _MULTIVARIATE_CONVERTERS[type(source).__name__](source)
    if type(source).__module__.startswith("scipy.stats") and callable(source):
        raise InputError("it is a SciPy family with no parameters; call it, as in stats.gamma(6)")
    if hasattr(source, "rvs") and (hasattr(source, "logpdf") or hasattr(source, "logpmf")):
        return DuckTypedDistribution(source)
    return None


def is_single_precision(source: Any) -> bool:
    """Return whether `source` is a frozen distribution with a float32 parameter."""
    arguments = (*getattr(source, "args", ()), *getattr(source, "kwds", {}).values())
    return has_single_precision_parameters(source) or any(
        getattr(value, "dtype", None) == np.float32 for value in arguments
    )


def _convert_frozen_univariate(frozen: Any) -> Univariate:
    family, is_discrete = frozen.dist, hasattr(frozen.dist, "pmf")
    parameter_names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    arguments = {**dict(zip(parameter_names, frozen.args, strict=False)), **frozen.kwds}
    arguments = {name: np.asarray(value, dtype=float) for name, value in arguments.items()}
    name = family.name if type(family).__module__.startswith("scipy.") else ""
    parameters = {"loc": np.zeros(()), "scale": np.ones(()), **arguments}
    if not is_discrete and not (parameters["scale"] > 0).all():
        raise InputError(
            f"{format_distribution(family.name, arguments)} has a scale that is not positive"
        )
    if name in _LOCATION_CONVERTERS:
        return _LOCATION_CONVERTERS[name](**parameters)
    has_zero_loc = not parameters["loc"].ndim and parameters["loc"] == 0
    has_unit_scale = not parameters["scale"].ndim and parameters["scale"] == 1
    if name in _ZERO_LOCATION_CONVERTERS and has_zero_loc:
        return _ZERO_LOCATION_CONVERTERS[name](
            **{key: value for key, value in parameters.items() if key != "loc"}
        )
    if name == "beta" and has_zero_loc and has_unit_scale:
        return distributions.Beta(alpha=parameters["a"], beta=parameters["b"])
    if name == "vonmises" and has_unit_scale:
        return distributions.VonMises(
            direction=parameters["loc"], concentration=parameters["kappa"]
        )
    if name == "poisson" and has_zero_loc and parameters["mu"].min() > _LARGE_POISSON_MEAN:
        return Poisson(mean=parameters["mu"])
    if hasattr(family, "xk"):
        return FiniteDiscrete(values=family.xk.astype(float), p=family.pk, loc=parameters["loc"])
    return FrozenUnivariate(family, arguments)


def _convert_random_variable(variable: Any) -> Univariate:
    if type(variable).__name__ in ("Normal", "StandardNormal"):
        return distributions.Normal(mean=variable.mean(), sd=variable.standard_deviation())
    return RandomVariable(variable)


def _convert_multivariate_normal(frozen: Any) -> Distribution:
    covariance = frozen.cov_object
    if type(covariance).__name__ in ("CovViaPrecision", "CovViaCholesky"):
        # Forming the covariance matrix would lose the accuracy of the user's factorisation.
        rows = covariance.whiten(np.eye(frozen.dim)).T
        return distributions.MultivariateNormal(
            mean=frozen.mean, cov=CovarianceFactor.from_gram_root(rows, is_precision=True)
        )
    # SciPy reads the lower triangle only, and an inverse is rarely exactly symmetric.
    cov = np.tril(frozen.cov) + np.tril(frozen.cov, -1).T
    if covariance.rank < frozen.dim and _is_rank_deficient(cov):
        return SingularNormal(mean=frozen.mean, cov=cov, rank=covariance.rank)
    return distributions.MultivariateNormal(mean=frozen.mean, cov=cov)


def _convert_multivariate_t(frozen: Any) -> Distribution:
    if frozen.shape_info.rank < frozen.dim and _is_rank_deficient(frozen.shape):
        raise InputError(
            f"multivariate_t requires a shape matrix of rank {frozen.dim}; "
            f"got rank {frozen.shape_info.rank}"
        )
    return distributions.MultivariateStudentT(df=frozen.df, loc=frozen.loc, scale=frozen.shape)


def _is_rank_deficient(cov: np.ndarray) -> bool:
    """Return whether `cov` is singular up to rounding error.

    SciPy also reports a reduced rank for a full-rank matrix with a condition number > 5e9.
    """
    variances = np.diag(cov)
    if variances.min() <= 1e-15 * variances.max():
        return True
    eigenvalues = np.linalg.eigvalsh(cov / np.sqrt(np.outer(variances, variances)))
    return bool(eigenvalues[0] <= 1e-13 * eigenvalues[-1])


def _convert_normal_inverse_gamma(mu: Any, lmbda: Any, a: Any, b: Any) -> Joint:
    return distributions.NormalInverseGamma(
        mean=mu, cov=1 / np.asarray(lmbda, float), shape=a, scale=b
    )


class NoScoresError(Exception):
    """The distribution has no CDF, so the normal scores of draws cannot be computed."""


class DuckTypedDistribution(Distribution):
    """An adapter for any object with `rvs` and `logpdf` or `logpmf`, as the identity requires."""

    def __init__(self, source: Any) -> None:
        self._source, self.discrete = source, hasattr(source, "logpmf")
        try:
            self._shape = self.sample(2, 0).shape[1:]
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{self} cannot generate a batch of draws ({get_first_line(error)}). For labels "
                "with different probabilities, use Categorical(p=...)"
            ) from error
        self.mean = self.var = np.full(self._shape, np.nan)
        self.cov = np.full((self.dimension,) * 2, np.nan)

    def __str__(self) -> str:
        if isinstance(self._source, OpaqueDistribution):
            return str(self._source)
        return type(self._source).__name__.removesuffix("_frozen")

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dimension(self) -> int:
        return int(np.prod(self._shape))

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        method = self._source.logpmf if self.discrete else self._source.logpdf
        return np.array([np.sum(method(value)) for value in np.reshape(x, (-1, *self._shape))])

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        draws = self._source.rvs(size=max(size, 2), random_state=np.random.default_rng(seed))
        return np.asarray(draws, dtype=float)[:size]

    def marginals(self) -> Marginals:
        return []

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        raise NoScoresError(str(self))

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        raise NoScoresError(str(self))
