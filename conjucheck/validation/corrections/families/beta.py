"""The beta family: log p(x) = (alpha - 1) log x + (beta - 1) log(1 - x) + constant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Beta, TruncatedBeta
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
    TruncatedFamily,
)


class BetaFamily(ScalarFamily):
    distribution_type: ClassVar[type] = Beta
    display_name = "beta"
    statistics = (Statistic.LOG, Statistic.LOG_COMPLEMENT)
    support = Support.UNIT_INTERVAL
    additive_parameter_names = ("alpha", "beta")

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"alpha": eta[0] + 1, "beta": eta[1] + 1}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        alpha, beta = parameters["alpha"], parameters["beta"]
        return alpha - 1, beta - 1

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        alpha, beta = parameters["alpha"], parameters["beta"]
        return (
            functions.loggamma(alpha) + functions.loggamma(beta) - functions.loggamma(alpha + beta)
        )

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([np.log(x), np.log1p(-x)])  # 1 - x would round away a small x

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        total = special.digamma(distribution.alpha + distribution.beta)
        return special.digamma(distribution.alpha) - total, special.digamma(
            distribution.beta
        ) - total


class TruncatedBetaFamily(TruncatedFamily, BetaFamily):
    distribution_type = TruncatedBeta
    display_name = "truncated beta"
