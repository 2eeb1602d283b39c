"""Build the distribution that a user would write for a mixture of truncated scalar components."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import numpy as np
from scipy import stats

import conjucheck as cc
from model_generator import families

_make_distribution = cache(stats.make_distribution)


class ClaimStyle(StrEnum):
    FROZEN = "frozen SciPy claim"
    RANDOM_VARIABLE = "SciPy random variable claim"
    CONJUCHECK = "conjucheck claim"


@dataclass(frozen=True)
class Component:
    """`weight` is unnormalised. A bound is infinite where the component is not truncated."""

    family: families.Family
    parameters: tuple[np.ndarray, np.ndarray]
    weight: float = 1.0
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf

    @property
    def is_truncated(self):
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def compute_untruncated_log_density(self, values):
        if self.family is families.PARETO:
            # `stats.pareto.logpdf` is the log of a density that underflows at large shapes.
            shape, scale = self.parameters
            return stats.expon.logpdf(np.log(values / scale), scale=1 / shape) - np.log(values)
        return self.family.call_method("logpdf", values, self.parameters)

    def compute_retained_mass(self):
        """Return the mass between the bounds, from the tail that does not cancel."""
        if not self.is_truncated:
            return 1.0
        bounds = np.stack(np.broadcast_arrays(self.lower, self.upper))
        cdf, sf = (self.family.call_method(name, bounds, self.parameters) for name in ("cdf", "sf"))
        return np.where(cdf[0] < 0.5, cdf[1] - cdf[0], sf[0] - sf[1])


@dataclass(frozen=True)
class Bijection:
    """The function of a Deterministic. `apply(x, module)` takes NumPy, `pm.math` or `stats`."""

    name: str
    apply: Callable
    compute_log_derivative: Callable
    is_affine: bool = False


RECIPROCAL = Bijection("reciprocal", lambda x, module: 1 / x, lambda x: -2 * np.log(x))
SQUARE_ROOT = Bijection("square root", lambda x, module: x**0.5, lambda x: -np.log(4 * x) / 2)
LOGARITHM = Bijection("log", lambda x, module: module.log(x), lambda x: -np.log(x))


def make_affine_bijection(slope, intercept):
    return Bijection(
        "affine",
        lambda x, module: x * slope + intercept,
        lambda x: np.log(abs(slope)),
        is_affine=True,
    )


_FROZEN_IMAGES = {
    (families.GAMMA, RECIPROCAL): lambda a, b: stats.invgamma(a, scale=b),
    (families.GAMMA, SQUARE_ROOT): lambda a, b: stats.nakagami(a, scale=np.sqrt(a / b)),
    (families.GAMMA, LOGARITHM): lambda a, b: stats.loggamma(a, loc=-np.log(b)),
    (families.INVERSE_GAMMA, RECIPROCAL): lambda a, b: stats.gamma(a, scale=1 / b),
    (families.INVERSE_GAMMA, SQUARE_ROOT): lambda a, b: stats.gengamma(a, -2, scale=np.sqrt(b)),
    (families.LOG_NORMAL, LOGARITHM): stats.norm,
    (families.LOG_NORMAL, RECIPROCAL): lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(-mu)),
    (families.PARETO, LOGARITHM): lambda a, b: stats.expon(np.log(b), 1 / a),
}


def build_distribution(components, bijection, style):
    """Use `style` if it can express the claim, and otherwise the next more general style."""
    first, *other_components = components
    if style is ClaimStyle.CONJUCHECK and not other_components and not first.is_truncated:
        keywords = dict(zip(first.family.parameter_names, first.parameters, strict=True))
        if bijection is None and first.family.has_conjucheck_class:
            return getattr(cc, first.family.name)(**keywords)
        if (first.family, bijection) == (families.INVERSE_GAMMA, SQUARE_ROOT):
            return cc.RootInverseGamma(**keywords)
    return build_scipy_distribution(components, bijection, style)


def build_scipy_distribution(components, bijection, style):
    if len(components) > 1:
        weights = np.array([component.weight for component in components])
        variables = [_build_random_variable(component, bijection) for component in components]
        return stats.Mixture(variables, weights=weights / weights.sum())
    (component,) = components
    if style is not ClaimStyle.RANDOM_VARIABLE:
        frozen = _build_frozen_distribution(component, bijection)
        if frozen is not None:
            return frozen
    return _build_random_variable(component, bijection)


def _build_frozen_distribution(component, bijection):
    family, parameters = component.family, component.parameters
    if not component.is_truncated:
        if bijection is None:
            return family.distribution(**family.get_scipy_arguments(*parameters))
        if (family, bijection) in _FROZEN_IMAGES:
            return _FROZEN_IMAGES[family, bijection](*parameters)
    elif family is families.NORMAL and bijection is None:
        mean, sd = parameters
        lower, upper = (component.lower - mean) / sd, (component.upper - mean) / sd
        return stats.truncnorm(lower, upper, mean, sd)
    return None


def _build_random_variable(component, bijection):
    arguments = component.family.get_scipy_arguments(*component.parameters)
    location, scale = arguments.pop("loc", None), arguments.pop("scale", None)
    if component.family is families.NORMAL:
        variable = stats.Normal(mu=location, sigma=scale)
    else:
        variable = _make_distribution(component.family.distribution)(**arguments)
        variable = variable if scale is None else variable * scale
        variable = variable if location is None else variable + location
    if component.is_truncated and bijection is not None and bijection.is_affine:
        # SciPy cannot scale a truncation of a variable that is already scaled.
        bounds = [bijection.apply(bound, np) for bound in (component.lower, component.upper)]
        image = bijection.apply(variable, stats)
        return stats.truncate(image, np.minimum(*bounds), np.maximum(*bounds))
    if component.is_truncated:
        variable = stats.truncate(variable, component.lower, component.upper)
    return variable if bijection is None else bijection.apply(variable, stats)
