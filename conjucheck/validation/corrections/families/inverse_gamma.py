"""The inverse gamma family: log p(x) = -(shape + 1) log x - scale / x + constant."""

from typing import ClassVar

import numpy as np

from conjucheck.analytic.distributions import InverseGamma
from conjucheck.validation.corrections.families.parameter_patterns import match_scale_errors
from conjucheck.validation.corrections.families.protocol import TwoStatisticFamily


class InverseGammaFamily(TwoStatisticFamily):
    distribution_type = InverseGamma
    display_name = "inverse gamma"
    additive_parameter_names = ("shape", "scale")
    error_patterns: ClassVar = {"scale": (match_scale_errors,)}

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([np.log(x), 1 / x])

    def create_distribution(self, natural_parameters: np.ndarray) -> InverseGamma:
        eta1, eta2 = self.split_parameters(natural_parameters)
        return InverseGamma(shape=-eta1 - 1, scale=-eta2)

    def compute_natural_parameters(self, distribution: InverseGamma) -> np.ndarray:
        return self.stack_parameters(-distribution.shape - 1, -distribution.scale)
