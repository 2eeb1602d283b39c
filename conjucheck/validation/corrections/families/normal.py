"""The normal family with independent entries, and its truncated and logarithmic forms.

log p(x) = -(x - mean)^2 / (2 sd^2) + constant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from conjucheck.analytic.distributions import (
    LogNormal,
    Normal,
    TruncatedNormal,
    Univariate,
)
from conjucheck.validation.corrections.families.parameter_patterns import (
    is_close,
    match_sd_errors,
)
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
    TruncatedFamily,
)


def snap_to_zero(location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return a fitted `location`, with zero where it is within the rounding error of a fit."""
    return np.where(np.abs(location) < 1e-12 * scale, 0.0, location)


def _convert_to_location_and_scale(eta: Sequence[Any], functions: Any) -> tuple[Any, Any]:
    return -eta[0] / (2 * eta[1]), 1 / functions.sqrt(-2 * eta[1])


def _convert_from_location_and_scale(location: Any, scale: Any) -> tuple[Any, Any]:
    return location / scale**2, -1 / (2 * scale**2)


def _compute_log_normaliser(location: Any, scale: Any, functions: Any) -> Any:
    return location**2 / (2 * scale**2) + functions.log(2 * functions.pi * scale**2) / 2


@dataclass(frozen=True, eq=False)
class _CentredFamily(ScalarFamily):
    """A family that is closed under shifts, so its statistics can be taken about `centre`."""

    centre: np.ndarray | float = 0.0

    location_name: ClassVar[str]
    scale_name: ClassVar[str]

    def standardise_statistics(self, x: np.ndarray) -> Self:
        return replace(self, centre=np.median(self._transform_values(x), axis=0))

    def _transform_values(self, x: np.ndarray) -> np.ndarray:
        return x

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        deviations = self._transform_values(x) - self.centre
        return np.hstack([deviations, deviations**2])

    def _compute_named_parameters(self, natural_parameters: np.ndarray) -> dict[str, Any]:
        parameters = super()._compute_named_parameters(natural_parameters)
        location = np.ravel(parameters[self.location_name]) + self.centre
        location = snap_to_zero(location, np.ravel(parameters[self.scale_name]))
        return parameters | {self.location_name: location.reshape(self.variable_shape)}

    def compute_natural_parameters(self, distribution: Univariate) -> np.ndarray:
        location, scale = self._get_centred_parameters(distribution)
        parameters = {self.location_name: location, self.scale_name: scale}
        return self.stack_parameters(*self.convert_to_natural(parameters))

    def _get_centred_parameters(self, distribution: Univariate) -> tuple[np.ndarray, np.ndarray]:
        location = np.ravel(getattr(distribution, self.location_name)) - self.centre
        return location, np.ravel(getattr(distribution, self.scale_name))

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        location, scale = self._get_centred_parameters(distribution)
        return location, location**2 + scale**2

    def get_additive_parameters(self, distribution: Any) -> dict[str, np.ndarray]:
        return {"precision": getattr(distribution, self.scale_name) ** -2.0}


class NormalFamily(_CentredFamily):
    distribution_type: ClassVar[type] = Normal
    display_name = "normal"
    statistics = (Statistic.X, Statistic.SQUARE)
    support = Support.REAL
    error_patterns: ClassVar = {"sd": (match_sd_errors,)}
    location_name, scale_name = "mean", "sd"

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        mean, sd = _convert_to_location_and_scale(eta, functions)
        return {"mean": mean, "sd": sd}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        return _convert_from_location_and_scale(parameters["mean"], parameters["sd"])

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return _compute_log_normaliser(parameters["mean"], parameters["sd"], functions)


class TruncatedNormalFamily(TruncatedFamily, _CentredFamily):
    distribution_type = TruncatedNormal
    display_name = "truncated normal"
    statistics = NormalFamily.statistics
    error_patterns: ClassVar = {"scale": (match_sd_errors,)}
    location_name, scale_name = "loc", "scale"

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        loc, scale = _convert_to_location_and_scale(eta, functions)
        return {"loc": loc, "scale": scale}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        return _convert_from_location_and_scale(parameters["loc"], parameters["scale"])

    def match_joint_errors(self, claimed_member: Any, implied_member: Any) -> Iterator[str]:
        loc, scale = claimed_member.loc, claimed_member.scale
        claimed_bounds = np.array(claimed_member.support())
        implied_bounds = np.array(implied_member.support())
        tolerance = {"rtol": 1e-7, "atol": 1e-7 * np.min(scale)}
        if not np.allclose(claimed_bounds, implied_bounds, **tolerance) and np.allclose(
            claimed_bounds, loc + scale * implied_bounds, **tolerance
        ):
            yield "the bounds were passed to SciPy's truncnorm, which takes (bound - loc) / scale"


class LogNormalFamily(_CentredFamily):
    distribution_type: ClassVar[type] = LogNormal
    display_name = "log-normal"
    statistics = (Statistic.LOG, Statistic.LOG_SQUARE)
    support = Support.POSITIVE
    error_patterns: ClassVar = {"sigma": (match_sd_errors,)}
    location_name, scale_name = "mu", "sigma"

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        mu, sigma = _convert_to_location_and_scale([eta[0] + 1, eta[1]], functions)
        return {"mu": mu, "sigma": sigma}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        eta = _convert_from_location_and_scale(parameters["mu"], parameters["sigma"])
        return eta[0] - 1, eta[1]

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return _compute_log_normaliser(parameters["mu"], parameters["sigma"], functions)

    def _transform_values(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def match_joint_errors(self, claimed_member: Any, implied_member: Any) -> Iterator[str]:
        if is_close(np.exp(claimed_member.mu), implied_member.mu):
            yield "mu was passed as the scale of SciPy's lognorm, which is exp(mu)"
