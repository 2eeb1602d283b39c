"""The Dirichlet family: log p(x) = sum((alpha - 1) log x) + constant."""

import numpy as np

from conjucheck.analytic.distributions import Dirichlet
from conjucheck.validation.corrections.families.protocol import Domain, StatisticFamily


class DirichletFamily(StatisticFamily):
    distribution_type = Dirichlet
    display_name = "Dirichlet"
    domain = Domain.SIMPLEX
    additive_parameter_names = ("alpha",)

    @property
    def statistic_count(self) -> int:
        return self.entry_count

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def create_distribution(self, natural_parameters: np.ndarray) -> Dirichlet:
        return Dirichlet(alpha=natural_parameters.reshape(self.variable_shape) + 1)

    def compute_natural_parameters(self, distribution: Dirichlet) -> np.ndarray:
        return distribution.alpha.ravel() - 1
