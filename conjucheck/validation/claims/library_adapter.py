"""Conversion of the distributions of PyMC, PreliZ and NumPyro.

A common family is rebuilt from its parameters, so that its errors can be named. Any other is
evaluated by its own library.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy import special

from conjucheck.analytic import distributions
from conjucheck.backends.library_distribution import LibraryDistribution, import_pymc_reader
from conjucheck.errors import InputError
from conjucheck.validation.claims.library_univariate import LibraryUnivariate, OpaqueDistribution


@dataclass(frozen=True)
class _Family:
    """`create` takes the parameters, and returns a SciPy or conjucheck distribution.

    `pymc` is the class of an Op that has those parameters. `preliz` and `numpyro` are a class
    name, followed by the attributes that contain them. `core_ndims` is empty for a scalar family,
    and otherwise has the number of axes that each parameter has in one unbatched distribution.
    """

    create: Callable[..., Any]
    pymc: str = ""
    preliz: str = ""
    numpyro: str = ""
    core_ndims: tuple[int, ...] = ()


def _defer_family(name: str) -> Callable[..., Any]:
    """Return a SciPy family without importing `scipy.stats`, which is slow, until it is called."""
    return lambda *parameters: getattr(scipy.stats, name)(*parameters)


def _create_gaussian(mean: np.ndarray, cov: np.ndarray) -> Any:
    return scipy.stats.multivariate_normal(
        np.broadcast_to(mean, len(cov)), cov, allow_singular=True
    )


def _create_truncated_normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    return scipy.stats.truncnorm((lower - mu) / sigma, (upper - mu) / sigma, mu, sigma)


_FAMILIES = (
    _Family(
        lambda mean, sd: distributions.Normal(mean=mean, sd=sd),
        *("NormalRV", "Normal mu sigma", "Normal loc scale"),
    ),
    _Family(
        lambda df, loc, scale: distributions.StudentT(df=df, loc=loc, scale=scale),
        *("StudentTRV", "StudentT nu mu sigma", "StudentT df loc scale"),
    ),
    _Family(lambda shape, scale: scipy.stats.gamma(shape, scale=scale), "GammaRV"),
    _Family(
        lambda shape, rate: distributions.Gamma(shape=shape, rate=rate),
        *("", "Gamma alpha beta", "Gamma concentration rate"),
    ),
    _Family(lambda scale: scipy.stats.expon(scale=scale), "ExponentialRV"),
    _Family(
        lambda rate: distributions.Gamma(shape=1, rate=rate),
        *("", "Exponential lam", "Exponential rate"),
    ),
    _Family(_defer_family("chi2"), "", "ChiSquared nu", "Chi2 df"),
    _Family(
        lambda shape, scale: distributions.InverseGamma(shape=shape, scale=scale),
        *("InvGammaRV", "InverseGamma alpha beta", "InverseGamma concentration rate"),
    ),
    _Family(
        lambda alpha, beta: distributions.Beta(alpha=alpha, beta=beta),
        *("BetaRV", "Beta alpha beta", "Beta concentration1 concentration0"),
    ),
    _Family(
        lambda shape, scale: distributions.Pareto(shape=shape, scale=scale),
        *("ParetoRV", "Pareto alpha m", "Pareto alpha scale"),
    ),
    _Family(
        lambda mu, sigma: scipy.stats.lognorm(sigma, scale=np.exp(mu)),
        *("LogNormalRV", "LogNormal mu sigma", "LogNormal loc scale"),
    ),
    _Family(
        lambda mu, kappa: distributions.VonMises(direction=mu, concentration=kappa),
        *("VonMisesRV", "VonMises mu kappa", "VonMises loc concentration"),
    ),
    _Family(
        lambda mu, lam, loc=0: scipy.stats.invgauss(mu / lam, loc, lam), "WaldRV", "Wald mu lam"
    ),
    _Family(_create_truncated_normal, "TruncatedNormalRV", "TruncatedNormal mu sigma lower upper"),
    _Family(_defer_family("poisson"), "PoissonRV", "Poisson mu", "Poisson rate"),
    _Family(_defer_family("bernoulli"), "BernoulliRV", "Bernoulli p", "BernoulliProbs probs"),
    _Family(
        lambda logits: scipy.stats.bernoulli(special.expit(logits)),
        "",
        "",
        "BernoulliLogits logits",
    ),
    _Family(
        _defer_family("binom"), "BinomialRV", "Binomial n p", "BinomialProbs total_count probs"
    ),
    _Family(_defer_family("nbinom"), "NegBinomialRV", "NegativeBinomial n p"),
    *(
        _Family(
            lambda shape, rate: scipy.stats.nbinom(shape, rate / (1 + rate)),
            numpyro=f"{name} concentration rate",
        )
        for name in ("GammaPoisson", "NegativeBinomial2", "NegativeBinomialProbs")
    ),
    _Family(lambda sd: scipy.stats.halfnorm(0, sd), "", "HalfNormal sigma", "HalfNormal scale"),
    _Family(
        _defer_family("betabinom"),
        *("BetaBinomialRV", "BetaBinomial n alpha beta"),
        "BetaBinomial total_count concentration1 concentration0",
    ),
    _Family(
        lambda p: distributions.Categorical(p=p),
        *("CategoricalRV", "Categorical p", "CategoricalProbs probs", (1,)),
    ),
    _Family(
        lambda logits: distributions.Categorical(p=special.softmax(logits, axis=-1)),
        *("", "", "CategoricalLogits logits", (1,)),
    ),
    _Family(
        lambda alpha: distributions.Dirichlet(alpha=alpha),
        *("DirichletRV", "Dirichlet alpha", "Dirichlet concentration", (1,)),
    ),
    _Family(
        lambda trials, alpha: distributions.DirichletMultinomial(trials=trials, alpha=alpha),
        *("DirichletMultinomialRV", "", "DirichletMultinomial total_count concentration", (0, 1)),
    ),
    _Family(
        _create_gaussian,
        *("MvNormalRV", "MvNormal mu cov", "MultivariateNormal loc covariance_matrix", (1, 2)),
    ),
    _Family(
        lambda df, loc, scale: distributions.MultivariateStudentT(df=df, loc=loc, scale=scale),
        *("MvStudentTRV", "", "", (0, 1, 2)),
    ),
    _Family(
        lambda df, loc, root: distributions.MultivariateStudentT(
            df=df, loc=loc, scale=root @ root.T
        ),
        *("", "", "MultivariateStudentT df loc scale_tril", (0, 1, 2)),
    ),
    _Family(
        lambda df, root: distributions.Wishart(df=df, scale=root @ root.T),
        *("WishartRV", "", "Wishart concentration scale_tril", (0, 2)),
    ),
    _Family(
        lambda df, scale: distributions.Wishart(df=df, scale=scale),
        *("", "Wishart nu V", "", (0, 2)),
    ),
    _Family(
        lambda df, root: distributions.InverseWishart(df=df, scale=root @ root.T),
        *("", "", "InverseWishart concentration scale_tril", (0, 2)),
    ),
)
_BATCH_SIZE = 64
_BATCHED_CLASSES = (distributions.Categorical, distributions.Dirichlet)


def get_library_name(source: Any) -> str | None:
    """Return "pymc", "preliz" or "numpyro" if `source` may be a distribution of that library."""
    for base in type(source).__mro__:
        if base.__module__ == "pytensor.tensor.variable":
            return "pymc"
        if base.__module__.startswith(("preliz.distributions", "numpyro.distributions")):
            return base.__module__.partition(".")[0]
    return None


def convert_library_distribution(source: Any) -> Any:
    """Return an equivalent SciPy-like or conjucheck distribution, or None if `source` is none."""
    match get_library_name(source):
        case "pymc":
            return _convert_pymc_distribution(source)
        case "preliz":
            return _convert_preliz_distribution(source)
        case "numpyro":
            with sys.modules["jax"].enable_x64():
                return _convert_numpyro_distribution(source)
    return None


def has_single_precision_parameters(source: Any) -> bool:
    """Return whether `source` is a NumPyro distribution with about 7 significant digits.

    JAX rounds arrays to float32, and some special functions are no more accurate in float64.
    """
    if get_library_name(source) != "numpyro":
        return False
    if type(source).__name__ not in {family.numpyro.partition(" ")[0] for family in _FAMILIES}:
        return True
    leaves = sys.modules["jax"].tree.leaves(source)
    return any(getattr(leaf, "dtype", None) == np.float32 for leaf in leaves)


def _create_member(
    family: _Family, parameters: Sequence[Any], shape: tuple[int, ...] | None
) -> Any | None:
    """Return the member of `family` with values of `shape`, or None if it cannot be batched."""
    values = [np.asarray(parameter, dtype=float) for parameter in parameters]
    if not family.core_ndims:
        shape = np.broadcast_shapes(shape or (), *(value.shape for value in values))
        return family.create(*(np.broadcast_to(value, shape) for value in values))
    cores = [
        value[(0,) * (value.ndim - ndim)]
        for value, ndim in zip(values, family.core_ndims, strict=True)
    ]
    member = family.create(*cores)
    if isinstance(member, _BATCHED_CLASSES):
        if shape is None:
            return family.create(*values)
        batch_shape = shape[: len(shape) - len(member.value_shape)]
        return family.create(np.broadcast_to(values[0], (*batch_shape, len(cores[0]))))
    core_shape = member.value_shape if hasattr(member, "value_shape") else member.mean.shape
    is_batched = any(core.size < value.size for core, value in zip(cores, values, strict=True))
    return None if is_batched or np.prod(shape or core_shape) > np.prod(core_shape) else member


def _read_attributes(source: Any, library: str, shape: tuple[int, ...] | None) -> Any | None:
    if not type(source).__module__.startswith(f"{library}."):  # a subclass may change the density
        return None
    for family in _FAMILIES:
        class_name, *attributes = getattr(family, library).split(" ")
        if class_name == type(source).__name__:
            return _create_member(family, [getattr(source, name) for name in attributes], shape)
    return None


def _wrap_functions(distribution: LibraryDistribution) -> Any:
    has_cdf = distribution.is_elementwise and "cdf" in distribution.functions
    return LibraryUnivariate(distribution) if has_cdf else OpaqueDistribution(distribution)


def _convert_pymc_distribution(variable: Any) -> Any:
    reader = import_pymc_reader()
    if (name := reader.get_family_name(variable)) is None:
        return None
    for family in _FAMILIES:
        if family.pymc == name and (
            member := _create_member(family, *reader.read_parameters(variable))
        ):
            return member
    return _wrap_functions(reader.wrap_distribution(variable))


def _convert_preliz_distribution(source: Any) -> Any:
    if not source.is_frozen:
        raise InputError(f"PreliZ's {type(source).__name__} has no parameter values")
    if member := _read_attributes(source, "preliz", None):
        return member
    shape = np.shape(source.rvs(random_state=0))
    return _wrap_functions(
        LibraryDistribution(
            type(source).__name__,
            shape,
            source.kind == "discrete",
            True,
            {name: getattr(source, name) for name in ("logpdf", "cdf", "sf", "ppf")},
            lambda count, rng: source.rvs((count, *shape), random_state=rng),
        )
    )


def _convert_numpyro_distribution(source: Any) -> Any:
    if not hasattr(source, "log_prob"):  # a transform or a constraint
        return None
    jax, shape = sys.modules["jax"], tuple(source.shape())
    while type(source).__name__ in ("Independent", "ExpandedDistribution"):
        source = source.base_dist
    if member := _read_attributes(source, "numpyro", shape):
        return member
    source = jax.tree.map(
        lambda leaf: np.asarray(leaf, float) if np.asarray(leaf).dtype.kind == "f" else leaf, source
    )
    expanded_source = source.expand(shape[: len(shape) - source.event_dim])

    @partial(jax.jit, static_argnums=0)
    def evaluate_batch(name: str, values: Any) -> Any:
        if name != "log_prob":
            return getattr(source, name)(values)
        # Without validation, `log_prob` can be finite outside the support.
        return jax.numpy.where(source.support(values), source.log_prob(values), -np.inf)

    def call_method(name: str, values: np.ndarray) -> np.ndarray:
        # JAX compiles a function for each shape, so every batch has the same length.
        padded_values = np.resize(values, (len(values) // _BATCH_SIZE + 1, _BATCH_SIZE, *shape))
        with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
            results = [evaluate_batch(name, batch) for batch in padded_values]
        return np.concatenate(results)[: len(values)]

    sample_batch = jax.jit(
        lambda seed: expanded_source.sample(jax.random.key(seed), (_BATCH_SIZE,))
    )

    def sample_values(count: int, rng: np.random.Generator) -> np.ndarray:
        with jax.enable_x64():
            seeds = rng.integers(2**31, size=count // _BATCH_SIZE + 1)
            return np.concatenate([sample_batch(seed) for seed in seeds], dtype=float)[:count]

    functions = {"logpdf": partial(call_method, "log_prob")}
    try:
        call_method("cdf", sample_values(1, np.random.default_rng(0)))
        functions["cdf"] = partial(call_method, "cdf")
    except NotImplementedError:
        pass
    name = type(source).__name__
    return _wrap_functions(
        LibraryDistribution(
            name, shape, source.is_discrete, not source.event_dim, functions, sample_values
        )
    )
