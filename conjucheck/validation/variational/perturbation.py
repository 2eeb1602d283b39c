"""Random changes to a user's distribution object that preserve its type."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from conjucheck.analytic import distributions
from conjucheck.validation.claims.bound_distribution import BoundDistribution

_SCALED_PARAMETERS = ("alpha", "beta", "kappa", "rate", "scale", "sd", "cov")


def perturb_distribution(source: Any, block: BoundDistribution, rng: np.random.Generator) -> Any:
    """Return a distribution like `source`, which `block` represents, with the same support.

    Its entries differ, even if those of `source` are exchangeable. An unknown type is unchanged.
    """
    distribution = block.distribution
    if source is distribution and is_dataclass(source):
        return _perturb_fields(source, rng)
    match type(source).__name__, _perturb_fields(distribution, rng):
        case "multivariate_normal_frozen", distributions.MultivariateNormal() as normal:
            return stats.multivariate_normal(normal.mean, normal.cov)
        case _, distributions.Normal() as normal if isinstance(source, stats.Normal):
            return stats.Normal(mu=normal.mean, sigma=normal.sd)
        case "dirichlet_frozen", dirichlet:
            return stats.dirichlet(dirichlet.alpha)
        case "wishart_frozen", wishart:
            return stats.wishart(source.df, wishart.scale)
        case "invwishart_frozen", wishart:
            return stats.invwishart(source.df, wishart.scale)
        case (("rv_continuous_frozen" | "rv_discrete_frozen"), _):
            return _perturb_frozen(source, block.part_shapes[0], rng)
    return source


def _perturb_fields(distribution: Any, rng: np.random.Generator) -> Any:
    if not is_dataclass(distribution) or isinstance(distribution, type | distributions.Pareto):
        return distribution
    member: Any = distribution
    is_elementwise = isinstance(member, distributions.Univariate | distributions.Dirichlet)
    parameters = {}
    for name in (field.name for field in fields(member)):
        value = getattr(member, name)
        if name == "p" and isinstance(member, distributions.Categorical):
            weights = value * rng.uniform(0.3, 1, value.shape)
            parameters[name] = weights / weights.sum(axis=-1, keepdims=True)
        elif name == "mean" and not isinstance(member, distributions.Univariate):
            parameters[name] = value + rng.normal(0, 0.3, np.shape(value))
        elif name == "mean" and isinstance(member, distributions.Normal):
            parameters[name] = value + member.sd * rng.normal(0, 0.3, np.shape(value))
        elif name in _SCALED_PARAMETERS or (name == "p" and member.discrete):
            parameters[name] = value * rng.uniform(0.5, 1, np.shape(value) * is_elementwise)
    return replace(member, **parameters)


def _perturb_frozen(frozen: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given_values = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    # An omitted `loc` is zero, which is often a symmetric fixed point of the updates.
    defaults = {"loc": 0.0, "scale": 1.0} if isinstance(frozen.dist, stats.rv_continuous) else {}
    values = defaults | given_values
    for name, value in values.items():
        if name == "loc":
            candidate = value + frozen.std() * rng.normal(0, 0.3, shape)
        else:
            candidate = value * rng.uniform(0.5, 1, shape)
        if np.array_equal(frozen.dist.support(**values | {name: candidate}), frozen.support()):
            values[name] = candidate
    # A user's update may read `args` and `kwds`.
    arguments = [values[name] for name in names[: len(frozen.args)]]
    keywords = {
        name: values[name]
        for name in names[len(arguments) :]
        if name in given_values or (name in defaults and values[name] is not defaults[name])
    }
    return frozen.dist(*arguments, **keywords)
