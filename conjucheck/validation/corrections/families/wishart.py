"""The Wishart family.

log p(X) = ((df - size - 1) log det X - trace(scale^-1 X)) / 2 + constant.
"""

from typing import ClassVar

import numpy as np

from conjucheck.analytic.distributions import Wishart
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.validation.corrections.families.parameter_patterns import match_scale_errors
from conjucheck.validation.corrections.families.protocol import Domain, StatisticFamily
from conjucheck.validation.corrections.families.quadratic_form import (
    pack_quadratic_form,
    unpack_quadratic_form,
)


class WishartFamily(StatisticFamily):
    distribution_type = Wishart
    display_name = "Wishart"
    domain = Domain.SYMMETRIC_MATRIX
    additive_parameter_names = ("df", "scale")
    error_patterns: ClassVar = {"scale": (match_scale_errors,)}

    @property
    def statistic_count(self) -> int:
        size = self.variable_shape[0]
        return size * (size + 1) // 2 + 1

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        size = self.variable_shape[0]
        matrices = x.reshape(-1, size, size)
        triangles = matrices[:, *np.tril_indices(size)]
        return np.column_stack([np.linalg.slogdet(matrices)[1], triangles])

    def create_distribution(self, natural_parameters: np.ndarray) -> Wishart:
        size = self.variable_shape[0]
        inverse_scale = unpack_quadratic_form(natural_parameters[1:], size)
        scale = CovarianceFactor.from_precision("scale", inverse_scale).cov
        return Wishart(df=2 * natural_parameters[0] + size + 1, scale=scale)

    def compute_natural_parameters(self, distribution: Wishart) -> np.ndarray:
        eta1 = (distribution.df - self.variable_shape[0] - 1) / 2
        return np.hstack([eta1, pack_quadratic_form(np.linalg.inv(distribution.scale))])
