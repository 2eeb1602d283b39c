"""The families of Gaussian coefficients and their noise variance, precision or sd.

variance ~ InverseGamma(shape, scale), and coefficients | variance ~ N(mean, variance * cov).
"""

from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import (
    Gamma,
    Joint,
    MultivariateNormal,
    NormalGamma,
    NormalInverseGamma,
    NormalRootInverseGamma,
    Univariate,
)
from conjucheck.analytic.distributions.gaussian import NormalGivenNoise
from conjucheck.validation.corrections.families.compound import CompoundFamily
from conjucheck.validation.corrections.families.gamma import GammaFamily
from conjucheck.validation.corrections.families.inverse_gamma import InverseGammaFamily
from conjucheck.validation.corrections.families.parameter_patterns import (
    match_covariance_errors,
    match_rate_errors,
    match_scale_errors,
)
from conjucheck.validation.corrections.families.protocol import Domain
from conjucheck.validation.corrections.families.root_inverse_gamma import RootInverseGammaFamily


class MultivariateNormalGamma(NormalGivenNoise):
    """precision ~ Gamma(shape, rate), and coefficients | precision ~ N(mean, cov / precision)."""

    display_names: ClassVar[dict[str, str]] = {"scale": "rate"}
    display_suffixes: ClassVar = {"cov": " / precision"}

    def _build_noise_distribution(self, shape: np.ndarray, scale: np.ndarray) -> Univariate:
        return Gamma(shape=shape, rate=scale)

    def _convert_noise_to_sd(self, noise: np.ndarray) -> np.ndarray:
        return noise**-0.5


class _ScaledNormalFamily(CompoundFamily):
    domain = Domain.VECTOR_AND_SCALE
    additive_parameter_names: ClassVar[tuple[str, ...]] = ("shape", "scale")
    error_patterns: ClassVar = {
        "cov": (match_covariance_errors,),
        "rate": (match_rate_errors,),
        "scale": (match_scale_errors,),
    }

    def combine_conditionals(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray, noise: Any
    ) -> Joint:
        is_scalar = len(self.shapes) == 2 and not self.variable_shape
        return self.distribution_type(
            mean=coefficients.mean[0] if is_scalar else coefficients.mean,
            cov=coefficients.factor.scale_sd(noise_value.item() ** (-self.variance_exponent / 2)),
            shape=noise.shape.item() - self.coefficient_count / 2,
            scale=(noise.rate if isinstance(noise, Gamma) else noise.scale).item(),
        )

    def get_additive_parameters(self, distribution: NormalGivenNoise) -> dict[str, np.ndarray]:
        return {"precision": distribution.factor.precision}


class NormalInverseGammaFamily(_ScaledNormalFamily):
    distribution_type = NormalInverseGamma
    display_name = "normal-inverse-gamma"
    noise_family_type = InverseGammaFamily
    variance_exponent = 1


class NormalRootInverseGammaFamily(_ScaledNormalFamily):
    distribution_type = NormalRootInverseGamma
    display_name = "normal-root-inverse-gamma"
    noise_family_type = RootInverseGammaFamily
    variance_exponent = 2


class MultivariateNormalGammaFamily(_ScaledNormalFamily):
    distribution_type: ClassVar[type] = MultivariateNormalGamma
    display_name = "multivariate normal-gamma"
    additive_parameter_names = ("shape", "rate")
    noise_family_type = GammaFamily
    variance_exponent = -1

    @property
    def is_applicable(self) -> bool:
        return self.coefficient_count > 1


class NormalGammaFamily(MultivariateNormalGammaFamily):
    distribution_type = NormalGamma
    display_name = "normal-gamma"

    @property
    def is_applicable(self) -> bool:
        return self.coefficient_count == 1

    def combine_conditionals(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray, noise: Any
    ) -> Joint:
        return NormalGamma(
            mean=coefficients.mean.item(),
            kappa=coefficients.precision.item() / noise_value.item(),
            shape=noise.shape.item() - 1 / 2,
            rate=noise.rate.item(),
        )

    def get_additive_parameters(self, distribution: Any) -> dict[str, np.ndarray]:
        return {"precision": distribution.kappa}
