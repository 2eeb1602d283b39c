"""Models with no closed form, and exact samplers for those whose NUTS runs are slow or biased."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pymc as pm
from scipy import special

type Values = dict[str, np.ndarray]

# Rubin (1981), "Estimation in parallel randomized experiments".
_SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
_SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def inject_error(draws: Mapping[str, np.ndarray], name: str, shift: float, factor: float) -> Values:
    """Shift the first entry of `name` by `shift` sds, and multiply its sd by `factor`."""
    values = np.array(draws[name], order="C")
    entry = values.reshape(*values.shape[:2], -1)[..., 0]
    entry[...] = entry.mean() + shift * entry.std() + factor * (entry - entry.mean())
    return {**draws, name: values}


def build_schools_model(is_centred: bool) -> pm.Model:
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if is_centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = mu + tau * pm.Normal("offset", shape=8)
        pm.Normal("y", theta, _SCHOOL_ERRORS, observed=_SCHOOL_EFFECTS)
    return model


def _condition_on_scale(tau: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the precision and the mean of mu given each `tau`, and log p(y | tau)."""
    weights = 1 / (_SCHOOL_ERRORS**2 + tau[:, None] ** 2)
    precision = weights.sum(axis=1) + 1 / 25
    mean = weights @ _SCHOOL_EFFECTS / precision
    squares = weights @ _SCHOOL_EFFECTS**2 - precision * mean**2
    return precision, mean, (np.log(weights).sum(axis=1) - np.log(precision) - squares) / 2


@cache
def _tabulate_scale() -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior CDF of tau at prior quantiles."""
    edges = 5 * np.tan(np.linspace(0, np.pi / 2 - 1e-4, 200_001))
    masses = special.softmax(_condition_on_scale((edges[1:] + edges[:-1]) / 2)[2])
    return np.append(0, np.cumsum(masses)), edges


def sample_centred_schools(count: int, rng: np.random.Generator) -> Values:
    """Draw tau from its marginal posterior, and the other variables from their conditionals."""
    tau = np.interp(rng.random(count), *_tabulate_scale())
    precision, mean, _ = _condition_on_scale(tau)
    mu = rng.normal(mean, precision**-0.5)
    variances = 1 / (_SCHOOL_ERRORS**-2 + tau[:, None] ** -2)
    means = variances * (_SCHOOL_EFFECTS / _SCHOOL_ERRORS**2 + (mu / tau**2)[:, None])
    return {"mu": mu, "tau": tau, "theta": rng.normal(means, np.sqrt(variances))}


def build_logistic_model(size: int, row_count: int) -> pm.Model:
    rng = np.random.default_rng(size)
    x = rng.normal(size=(row_count, size)) + 0.5 * rng.normal(size=(row_count, 1))
    y = rng.random(row_count) < special.expit(x @ rng.normal(0, size**-0.5, size))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("w", 0, 2, shape=size), observed=y)
    return model


def build_student_model(size: int) -> pm.Model:
    with pm.Model() as model:
        pm.StudentT("x", nu=3, shape=size)
    return model


def build_bounded_model() -> pm.Model:
    """Return a model with an interval, a half-line, a simplex and a bound that is a variable."""
    with pm.Model() as model:
        level, scale = pm.Uniform("level", -1, 2), pm.HalfNormal("scale", 1)
        weights, lower = pm.Dirichlet("weights", [1.0, 2, 3]), pm.Uniform("lower", -2, level)
        mean = level * weights[0] + lower * weights[1]
        pm.Logistic("y", mean, scale, observed=[0.3, -0.8, 1.1, 0.2, 0.9, -0.1])
    return model


def build_robust_means_model(size: int) -> pm.Model:
    y = np.random.default_rng(size).normal(size=size)
    with pm.Model() as model:
        centre = pm.Normal("centre", 0, 1)
        pm.Logistic("y", pm.Normal("x", centre, 1, shape=size - 1), 0.5, observed=y[1:])
    return model


@dataclass(frozen=True)
class Target:
    """`variable` receives the injected errors. `scale` has a Jacobian that can be omitted."""

    build_model: Callable[[], pm.Model]
    variable: str
    scale: str | None = None
    sample_exactly: Callable[[int, np.random.Generator], Values] | None = None
    run_count: int = 300


TARGETS = {
    "logistic regression, 2": Target(lambda: build_logistic_model(2, 20), "w"),
    "logistic regression, 6": Target(lambda: build_logistic_model(6, 40), "w"),
    "eight schools, non-centred": Target(lambda: build_schools_model(False), "mu", "tau"),
    "eight schools, centred": Target(
        lambda: build_schools_model(True),
        "mu",
        sample_exactly=sample_centred_schools,
        run_count=100,
    ),
    "Student t(3), 1": Target(lambda: build_student_model(1), "x"),
    "Student t(3), 5": Target(lambda: build_student_model(5), "x"),
    "bounded supports, 5": Target(build_bounded_model, "level", "scale"),
    "hierarchical, 100": Target(lambda: build_robust_means_model(100), "x", run_count=100),
}
