"""The gamma family: log p(x) = (shape - 1) log x - rate x + constant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Gamma, TruncatedGamma
from conjucheck.validation.corrections.families.parameter_patterns import match_rate_errors
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
    TruncatedFamily,
)


class GammaFamily(ScalarFamily):
    distribution_type: ClassVar[type] = Gamma
    display_name = "gamma"
    statistics = (Statistic.LOG, Statistic.X)
    support = Support.POSITIVE
    additive_parameter_names = ("shape", "rate")
    error_patterns: ClassVar = {"rate": (match_rate_errors,)}

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"shape": eta[0] + 1, "rate": -eta[1]}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        shape, rate = parameters["shape"], parameters["rate"]
        return shape - 1, -rate

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        shape, rate = parameters["shape"], parameters["rate"]
        return functions.loggamma(shape) - shape * functions.log(rate)

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        return special.digamma(distribution.shape) - np.log(distribution.rate), distribution.mean


class TruncatedGammaFamily(TruncatedFamily, GammaFamily):
    distribution_type = TruncatedGamma
    display_name = "truncated gamma"
