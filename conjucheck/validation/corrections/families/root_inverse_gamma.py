"""The root inverse gamma family: log p(x) = -(2 shape + 1) log x - scale / x^2 + constant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import RootInverseGamma, TruncatedRootInverseGamma
from conjucheck.validation.corrections.families.parameter_patterns import match_scale_errors
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
    TruncatedFamily,
)


class RootInverseGammaFamily(ScalarFamily):
    distribution_type: ClassVar[type] = RootInverseGamma
    display_name = "root inverse gamma"
    statistics = (Statistic.LOG, Statistic.INVERSE_SQUARE)
    support = Support.POSITIVE
    additive_parameter_names = ("shape", "scale")
    error_patterns: ClassVar = {"scale": (match_scale_errors,)}

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"shape": -(eta[0] + 1) / 2, "scale": -eta[1]}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        shape, scale = parameters["shape"], parameters["scale"]
        return -2 * shape - 1, -scale

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        shape, scale = parameters["shape"], parameters["scale"]
        return functions.loggamma(shape) - shape * functions.log(scale) - functions.log(2)

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        shape, scale = distribution.shape, distribution.scale
        return (np.log(scale) - special.digamma(shape)) / 2, shape / scale


class TruncatedRootInverseGammaFamily(TruncatedFamily, RootInverseGammaFamily):
    distribution_type = TruncatedRootInverseGamma
    display_name = "truncated root inverse gamma"
