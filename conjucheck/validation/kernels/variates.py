"""The distributions of the scalar variates that a `numpy.random.Generator` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from scipy import special, stats

_LARGEST_UNIFORM = 1 - 2**-53
_REAL, _POSITIVE, _UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


class VariateKind(Enum):
    CONTINUOUS = auto()
    DISCRETE = auto()
    INDEX = auto()  # equiprobable integers, which usually select what to update
    PERMUTATION = auto()


@dataclass(frozen=True, eq=False)
class VariateFamily:
    """A distribution of independent scalars. Each callable takes the parameters last.

    `invert_score` returns the quantile whose probability is that of a standard normal score.
    """

    name: str
    kind: VariateKind
    sample: Callable[..., Any]  # (rng, *parameters, size)
    compute_log_density: Callable[..., Any]
    invert_score: Callable[..., Any]
    bounds: tuple[float, float] = _REAL


def _wrap_scipy(
    method_name: str,
    distribution: Any,
    convert: Callable[..., tuple[Any, ...]] = lambda *parameters: parameters,
    bounds: tuple[float, float] = _POSITIVE,
) -> VariateFamily:
    """Return the family of a Generator method. `convert` gives SciPy's positional arguments."""
    is_discrete = hasattr(distribution, "logpmf")
    log_density = distribution.logpmf if is_discrete else distribution.logpdf

    def invert_score(score: Any, *parameters: Any) -> Any:
        tail, arguments = special.ndtr(-np.abs(score)), convert(*parameters)
        if is_discrete:  # SciPy computes a discrete upper quantile from 1 - tail
            tail = np.maximum(tail, 1e-15)
        if np.ndim(score) == 0:
            return (distribution.isf if score > 0 else distribution.ppf)(tail, *arguments)
        upper, lower = distribution.isf(tail, *arguments), distribution.ppf(tail, *arguments)
        return np.where(score > 0, upper, lower)

    return VariateFamily(
        method_name,
        VariateKind.DISCRETE if is_discrete else VariateKind.CONTINUOUS,
        getattr(np.random.Generator, method_name),
        lambda x, *parameters: log_density(x, *convert(*parameters)),
        invert_score,
        bounds,
    )


def _invert_gamma_score(score: Any, shape: Any, scale: Any) -> Any:
    tail = special.ndtr(-np.abs(score))
    upper, lower = special.gammainccinv(shape, tail), special.gammaincinv(shape, tail)
    return scale * np.where(score > 0, upper, lower)


def _invert_beta_score(score: Any, a: Any, b: Any) -> Any:
    tail = special.ndtr(-np.abs(score))
    return np.where(score > 0, special.betainccinv(a, b, tail), special.betaincinv(a, b, tail))


@np.vectorize
def _invert_von_mises_score(score: float, mean: float, concentration: float) -> float:
    """Interpolate the quantile on [-pi, pi]. The identity needs probe points, not exact ones."""
    offsets = np.linspace(-1, 1, 801) * min(np.pi, 9 / np.sqrt(concentration))
    grid = np.union1d((mean + offsets + np.pi) % (2 * np.pi) - np.pi, [-np.pi, np.pi])
    density = np.exp(concentration * (np.cos(grid - mean) - 1))
    masses = np.cumulative_sum(np.diff(grid) * (density[1:] + density[:-1]), include_initial=True)
    return float(np.interp(special.ndtr(score) * masses[-1], masses, grid))


def _sample_categories(rng: np.random.Generator, probabilities: np.ndarray, size: Any) -> Any:
    return _invert_category_score(rng.standard_normal(size), probabilities)


def _invert_category_score(score: Any, probabilities: np.ndarray) -> Any:
    cumulative = np.cumsum(probabilities, axis=-1)
    level = np.minimum(special.ndtr(score), 1 - 1e-15)
    return (cumulative < np.asarray(level)[..., None] * cumulative[..., -1:]).sum(axis=-1)


def _compute_category_log_mass(index: Any, probabilities: np.ndarray) -> Any:
    is_selected = np.asarray(index)[..., None] == np.arange(probabilities.shape[-1])
    return np.log((probabilities * is_selected).sum(axis=-1))


def _sample_permutation(rng: np.random.Generator, count: int, *arguments: Any) -> np.ndarray:
    *weights, size = arguments
    return rng.choice(count, size, replace=False, p=weights[0] if weights else None)


NORMAL = VariateFamily(
    "normal",
    VariateKind.CONTINUOUS,
    np.random.Generator.normal,
    lambda x, mean, sd: -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)),
    lambda score, mean, sd: mean + sd * score,
)
UNIFORM = VariateFamily(
    "uniform",
    VariateKind.CONTINUOUS,
    np.random.Generator.random,
    lambda x: np.where((x >= 0) & (x < 1), 0.0, -np.inf),
    lambda score: np.minimum(special.ndtr(score), _LARGEST_UNIFORM),
    _UNIT,
)
GAMMA = VariateFamily(
    "gamma",
    VariateKind.CONTINUOUS,
    np.random.Generator.gamma,
    lambda x, shape, scale: (
        special.xlogy(shape - 1, x / scale) - x / scale - special.gammaln(shape) - np.log(scale)
    ),
    _invert_gamma_score,
    _POSITIVE,
)
BETA = VariateFamily(
    "beta",
    VariateKind.CONTINUOUS,
    np.random.Generator.beta,
    lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
    _invert_beta_score,
    _UNIT,
)
VON_MISES = VariateFamily(
    "vonmises",
    VariateKind.CONTINUOUS,
    np.random.Generator.vonmises,
    lambda x, mean, kappa: kappa * (np.cos(x - mean) - 1) - np.log(2 * np.pi * special.i0e(kappa)),
    _invert_von_mises_score,
    (-np.pi, np.pi),
)
# Its one parameter has a trailing axis over the categories.
CATEGORICAL = VariateFamily(
    "choice",
    VariateKind.DISCRETE,
    _sample_categories,
    _compute_category_log_mass,
    _invert_category_score,
)
INTEGERS = VariateFamily(
    "integers",
    VariateKind.INDEX,
    np.random.Generator.integers,
    lambda x, low, high: -np.log(high - low),
    lambda score, low, high: np.minimum(low + (high - low) * special.ndtr(score) // 1, high - 1),
)
PERMUTATION = VariateFamily(
    "permutation", VariateKind.PERMUTATION, _sample_permutation, lambda *_: 0.0, lambda *_: 0
)
BINOMIAL = _wrap_scipy("binomial", stats.binom)

# The other Generator methods: the family, and the default of each parameter (None if required).
SIMPLE_METHODS: dict[str, tuple[VariateFamily, dict[str, float | None]]] = {
    family.name: (family, dict.fromkeys(required_names.split()) | defaults)
    for family, required_names, defaults in [
        (BETA, "a b", {}),
        (BINOMIAL, "n p", {}),
        (VON_MISES, "mu kappa", {}),
        (_wrap_scipy("f", stats.f), "dfnum dfden", {}),
        (_wrap_scipy("geometric", stats.geom), "p", {}),
        (_wrap_scipy("gumbel", stats.gumbel_r, bounds=_REAL), "", {"loc": 0.0, "scale": 1.0}),
        (
            _wrap_scipy("hypergeometric", stats.hypergeom, lambda g, b, n: (g + b, g, n)),
            "ngood nbad nsample",
            {},
        ),
        (_wrap_scipy("laplace", stats.laplace, bounds=_REAL), "", {"loc": 0.0, "scale": 1.0}),
        (_wrap_scipy("logistic", stats.logistic, bounds=_REAL), "", {"loc": 0.0, "scale": 1.0}),
        (_wrap_scipy("negative_binomial", stats.nbinom), "n p", {}),
        (_wrap_scipy("noncentral_chisquare", stats.ncx2), "df nonc", {}),
        (_wrap_scipy("noncentral_f", stats.ncf), "dfnum dfden nonc", {}),
        (_wrap_scipy("pareto", stats.lomax), "a", {}),
        (_wrap_scipy("poisson", stats.poisson), "", {"lam": 1.0}),
        (_wrap_scipy("power", stats.powerlaw, bounds=_UNIT), "a", {}),
        (_wrap_scipy("rayleigh", stats.rayleigh, lambda scale: (0, scale)), "", {"scale": 1.0}),
        (_wrap_scipy("standard_cauchy", stats.cauchy, bounds=_REAL), "", {}),
        (_wrap_scipy("standard_t", stats.t, bounds=_REAL), "df", {}),
        (_wrap_scipy("wald", stats.invgauss, lambda m, s: (m / s, 0, s)), "mean scale", {}),
        (_wrap_scipy("weibull", stats.weibull_min), "a", {}),
    ]
}
