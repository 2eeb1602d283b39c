"""The interface of a family of Gaussian coefficients and the noise parameter that scales them."""

from abc import abstractmethod
from math import prod
from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import Joint, MultivariateNormal
from conjucheck.backends.points import Shapes
from conjucheck.validation.corrections.families.protocol import ExponentialFamily, StatisticFamily


class CompoundFamily(ExponentialFamily):
    """The last variable is the noise parameter, and the others are the coefficients.

    Two conditional distributions determine a member: that of the coefficients at any value of the
    noise parameter, and that of the noise parameter at the coefficients' mean.
    """

    noise_family_type: ClassVar[type[StatisticFamily]]
    # The coefficients' covariance is proportional to this power of the noise parameter.
    variance_exponent: ClassVar[int]

    @property
    def coefficient_shapes(self) -> Shapes:
        return dict(list(self.shapes.items())[:-1])

    @property
    def coefficient_count(self) -> int:
        return sum(map(prod, self.coefficient_shapes.values()))

    @property
    def noise_family(self) -> StatisticFamily:
        return self.noise_family_type(dict(list(self.shapes.items())[-1:]))

    @property
    def required_point_count(self) -> int:
        return self.noise_family.required_point_count

    @abstractmethod
    def combine_conditionals(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray, noise: Any
    ) -> Joint:
        """Return the member with the conditionals `coefficients`, at `noise_value`, and `noise`."""
