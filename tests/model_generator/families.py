"""Two-parameter scalar families, in the parameterisations of SciPy, PyMC and conjucheck."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from model_generator.oracle import CIRCULAR, LOG, LOGIT, REAL, Coordinate
from model_generator.random_values import draw_location, draw_log_uniform, draw_positive


@dataclass(frozen=True, repr=False)
class Family:
    """`parameters` is always a pair of arrays, in the order of `parameter_names`."""

    name: str  # of the class in PyMC, and in conjucheck if `has_conjucheck_class`
    parameter_names: tuple[str, str]  # conjucheck's keywords; PyMC takes them in this order
    distribution: stats.rv_continuous
    get_scipy_arguments: Callable
    coordinate: Coordinate
    get_interior_point: Callable | None = None
    draw_parameters: Callable | None = None
    convert_center_and_width: Callable | None = None  # both measured in `coordinate`
    convert_mean_and_variance: Callable | None = None
    get_location_unit: Callable | None = None  # set if the first parameter is a location
    has_conjucheck_class: bool = True

    def __repr__(self):
        return self.name

    def call_method(self, method, values, parameters):
        return getattr(self.distribution, method)(values, **self.get_scipy_arguments(*parameters))


def _draw_positive_pair(rng, is_extreme, shape):
    return draw_positive(rng, is_extreme, shape), draw_positive(rng, is_extreme, shape)


GAMMA = Family(
    "Gamma",
    ("shape", "rate"),
    stats.gamma,
    lambda shape, rate: dict(a=shape, scale=1 / rate),
    LOG,
    get_interior_point=lambda shape, rate: shape / rate,
    draw_parameters=_draw_positive_pair,
    convert_center_and_width=lambda center, width: (width**-2, width**-2 / np.exp(center)),
    convert_mean_and_variance=lambda mean, variance: (mean**2 / variance, mean / variance),
)
INVERSE_GAMMA = Family(
    "InverseGamma",
    ("shape", "scale"),
    stats.invgamma,
    lambda shape, scale: dict(a=shape, scale=scale),
    LOG,
    get_interior_point=lambda shape, scale: scale / shape,
    draw_parameters=_draw_positive_pair,
    convert_center_and_width=lambda center, width: (width**-2, width**-2 * np.exp(center)),
    convert_mean_and_variance=lambda mean, variance: (
        mean**2 / variance + 2,
        mean * (mean**2 / variance + 1),
    ),
)
BETA = Family(
    "Beta",
    ("alpha", "beta"),
    stats.beta,
    lambda alpha, beta: dict(a=alpha, b=beta),
    LOGIT,
    get_interior_point=lambda alpha, beta: alpha / (alpha + beta),
    draw_parameters=_draw_positive_pair,
    convert_center_and_width=lambda center, width: (
        special.expit(center) / width**2,
        special.expit(-center) / width**2,
    ),
)
NORMAL = Family(
    "Normal",
    ("mean", "sd"),
    stats.norm,
    lambda mean, sd: dict(loc=mean, scale=sd),
    REAL,
    get_interior_point=lambda mean, sd: mean,
    draw_parameters=lambda *arguments: (draw_location(*arguments), draw_positive(*arguments)),
    convert_center_and_width=lambda center, width: (center, width),
    convert_mean_and_variance=lambda mean, variance: (mean, np.sqrt(variance)),
    get_location_unit=lambda mean, sd: sd,
)
LOG_NORMAL = Family(
    "LogNormal",
    ("mu", "sigma"),
    stats.lognorm,
    lambda mu, sigma: dict(s=sigma, scale=np.exp(mu)),
    LOG,
    get_interior_point=lambda mu, sigma: np.exp(mu),
    draw_parameters=lambda rng, is_extreme, shape: (
        np.log(draw_positive(rng, is_extreme, shape)),
        draw_log_uniform(rng, *((1e-3, 10) if is_extreme else (0.2, 2)), shape),
    ),
    convert_center_and_width=lambda center, width: (center, width),
    convert_mean_and_variance=lambda mean, variance: (
        np.log(mean) - np.log1p(variance / mean**2) / 2,
        np.sqrt(np.log1p(variance / mean**2)),
    ),
    get_location_unit=lambda mu, sigma: sigma,
    has_conjucheck_class=False,
)
PARETO = Family(
    "Pareto",
    ("shape", "scale"),
    stats.pareto,
    lambda shape, scale: dict(b=shape, scale=scale),
    LOG,
    get_interior_point=lambda shape, scale: scale * (1 + 1 / shape),
    draw_parameters=_draw_positive_pair,
    convert_center_and_width=lambda center, width: (1 / width, np.exp(center)),
)
VON_MISES = Family(
    "VonMises",
    ("direction", "concentration"),
    stats.vonmises,
    lambda direction, concentration: dict(kappa=concentration, loc=direction),
    CIRCULAR,
    get_interior_point=lambda direction, concentration: direction,
    draw_parameters=lambda rng, is_extreme, shape: (
        rng.uniform(-np.pi, np.pi, shape),
        draw_positive(rng, is_extreme, shape),
    ),
    get_location_unit=lambda direction, concentration: np.minimum(concentration**-0.5, 1),
)
# Never a prior: only a wrong family for a normal posterior.
STUDENT_T = Family(
    "StudentT",
    ("loc", "scale"),
    stats.t,
    lambda loc, scale: dict(df=100.0, loc=loc, scale=scale),
    REAL,
    convert_mean_and_variance=lambda mean, variance: (mean, np.sqrt(variance * 98 / 100)),
    has_conjucheck_class=False,
)
