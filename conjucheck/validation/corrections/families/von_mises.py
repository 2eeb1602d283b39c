"""The von Mises family: log p(x) = concentration cos(x - direction) + constant."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import VonMises
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
)


class VonMisesFamily(ScalarFamily):
    distribution_type: ClassVar[type] = VonMises
    display_name = "von Mises"
    statistics = (Statistic.COS, Statistic.SIN)
    support = Support.CIRCLE

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        concentration = functions.sqrt(eta[0] ** 2 + eta[1] ** 2)
        return {"direction": functions.atan2(eta[1], eta[0]), "concentration": concentration}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        direction, concentration = parameters["direction"], parameters["concentration"]
        return concentration * functions.cos(direction), concentration * functions.sin(direction)

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return functions.log(2 * functions.pi * functions.besseli(0, parameters["concentration"]))

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        length = special.i1e(distribution.concentration) / special.i0e(distribution.concentration)
        return length * np.cos(distribution.direction), length * np.sin(distribution.direction)
