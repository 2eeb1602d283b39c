"""The generalised inverse Gaussian family: log p(x) = (p - 1) log x - (a x + b / x) / 2 + constant.

The inverse Gaussian family has p = -1/2, a = shape / mean^2 and b = shape.
"""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import (
    GeneralisedInverseGaussian,
    InverseGaussian,
)
from conjucheck.validation.corrections.families.parameter_patterns import (
    is_close,
)
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
)


class InverseGaussianFamily(ScalarFamily):
    distribution_type: ClassVar[type] = InverseGaussian
    display_name = "inverse Gaussian"
    statistics = (Statistic.X, Statistic.RECIPROCAL)
    support = Support.POSITIVE
    base_measure: ClassVar = {Statistic.LOG: -1.5}

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"mean": functions.sqrt(eta[1] / eta[0]), "shape": -2 * eta[1]}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        mean, shape = parameters["mean"], parameters["shape"]
        return -shape / (2 * mean**2), -shape / 2

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        mean, shape = parameters["mean"], parameters["shape"]
        return functions.log(2 * functions.pi / shape) / 2 - shape / mean

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        return distribution.mean, 1 / distribution.mean + 1 / distribution.shape

    def match_joint_errors(self, claimed_member: Any, implied_member: Any) -> Iterator[str]:
        mean, shape = implied_member.mean, implied_member.shape
        if is_close(claimed_member.shape, shape) and is_close(claimed_member.mean, mean * shape):
            yield "the mean was passed as the mu of SciPy's invgauss, which is mean / shape"


class GeneralisedInverseGaussianFamily(ScalarFamily):
    distribution_type: ClassVar[type] = GeneralisedInverseGaussian
    display_name = "generalised inverse Gaussian"
    statistics = (Statistic.LOG, Statistic.X, Statistic.RECIPROCAL)
    support = Support.POSITIVE
    additive_parameter_names = ("p", "a", "b")

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"p": eta[0] + 1, "a": -2 * eta[1], "b": -2 * eta[2]}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        p, a, b = parameters["p"], parameters["a"], parameters["b"]
        return p - 1, -a / 2, -b / 2

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        p, a, b = parameters["p"], parameters["a"], parameters["b"]
        bessel = functions.besselk(p, functions.sqrt(a * b))
        return functions.log(2 * bessel) + p * functions.log(b / a) / 2
