"""The multivariate normal family: log p(x) = -(x - mean)' cov^-1 (x - mean) / 2 + constant.

Its natural parameters are the gradient at zero and the Hessian of the log density.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.validation.corrections.families.parameter_patterns import match_covariance_errors
from conjucheck.validation.corrections.families.protocol import Domain, ExponentialFamily


class MultivariateNormalFamily(ExponentialFamily):
    distribution_type = MultivariateNormal
    display_name = "multivariate normal"
    domain = Domain.VECTOR
    error_patterns: ClassVar = {"cov": (match_covariance_errors,)}

    def get_additive_parameters(self, distribution: MultivariateNormal) -> dict[str, np.ndarray]:
        return {"precision": distribution.precision}

    def match_family_errors(self, claimed_member: Any) -> Iterator[str]:
        if isinstance(claimed_member, Normal):
            yield "the entries are correlated, and the claim treats them as independent"
