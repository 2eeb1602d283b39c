"""The Pareto family: log p(x) = -(shape + 1) log x + constant, for x >= scale."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import Pareto
from conjucheck.validation.corrections.families.parameter_patterns import match_scale_errors
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
)


class ParetoFamily(ScalarFamily):
    distribution_type: ClassVar[type] = Pareto
    display_name = "Pareto"
    statistics = (Statistic.LOG,)
    support = Support.TRUNCATED
    additive_parameter_names = ("shape", "scale")
    error_patterns: ClassVar = {"scale": (match_scale_errors,)}
    bound_names = ("scale", None)

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"shape": -eta[0] - 1}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        return (-parameters["shape"] - 1,)

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        shape, scale = parameters["shape"], parameters["scale"]
        return -functions.log(shape) - shape * functions.log(scale)

    def compute_expected_statistics(self, distribution: Pareto) -> np.ndarray:
        return self.stack_parameters(np.log(distribution.scale) + 1 / distribution.shape)
