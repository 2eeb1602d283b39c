"""The families of Gaussian coefficients and their noise covariance or precision matrix."""

from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import (
    Joint,
    MatrixNormalInverseWishart,
    MultivariateNormal,
    NormalInverseWishart,
    NormalWishart,
)
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.validation.corrections.families.compound import CompoundFamily
from conjucheck.validation.corrections.families.inverse_wishart import InverseWishartFamily
from conjucheck.validation.corrections.families.parameter_patterns import (
    match_covariance_errors,
    match_scale_errors,
)
from conjucheck.validation.corrections.families.protocol import Domain, StatisticFamily
from conjucheck.validation.corrections.families.wishart import WishartFamily


class NormalInverseWishartFamily(CompoundFamily):
    distribution_type: ClassVar[type] = NormalInverseWishart
    display_name = "normal-inverse-Wishart"
    domain = Domain.VECTOR_AND_MATRIX
    additive_parameter_names: ClassVar[tuple[str, ...]] = ("kappa", "df", "scale")
    error_patterns: ClassVar = {
        "row_cov": (match_covariance_errors,),
        "scale": (match_scale_errors,),
    }
    noise_family_type: ClassVar[type[StatisticFamily]] = InverseWishartFamily
    variance_exponent = 1

    @property
    def column_count(self) -> int:
        return self.noise_family.variable_shape[0]

    @property
    def is_applicable(self) -> bool:
        return self.coefficient_count == self.column_count

    def combine_conditionals(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray, noise: Any
    ) -> Joint:
        kappa = self._compute_row_precision(coefficients, noise_value).item()
        return self.distribution_type(
            mean=coefficients.mean, kappa=kappa, df=noise.df - 1, scale=noise.scale
        )

    def _compute_row_precision(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray
    ) -> np.ndarray:
        """Return P, where the coefficients' precision is kron(P, noise precision)."""
        factor = np.linalg.matrix_power(np.linalg.cholesky(noise_value), self.variance_exponent)
        factor = factor if self.variance_exponent > 0 else factor.T
        rows = coefficients.factor.precision_rows
        rows = rows.reshape(len(rows), -1, self.column_count) @ factor
        return np.tensordot(rows, rows, ([0, 2], [0, 2])) / self.column_count

    def get_additive_parameters(self, distribution: Any) -> dict[str, np.ndarray]:
        return {"kappa": distribution.kappa, "df": distribution.df}


class NormalWishartFamily(NormalInverseWishartFamily):
    distribution_type = NormalWishart
    display_name = "normal-Wishart"
    noise_family_type = WishartFamily
    variance_exponent = -1


class MatrixNormalInverseWishartFamily(NormalInverseWishartFamily):
    distribution_type = MatrixNormalInverseWishart
    display_name = "matrix-normal-inverse-Wishart"
    additive_parameter_names = ("df", "scale")

    @property
    def is_applicable(self) -> bool:
        shapes = self.coefficient_shapes.values()
        return all(shape[-1:] == (self.column_count,) for shape in shapes) and (
            len(shapes) > 1 or len(self.variable_shape) == 2
        )

    def combine_conditionals(
        self, coefficients: MultivariateNormal, noise_value: np.ndarray, noise: Any
    ) -> Joint:
        row_precision = self._compute_row_precision(coefficients, noise_value)
        return MatrixNormalInverseWishart(
            loc=coefficients.mean.reshape(-1, self.column_count),
            row_cov=CovarianceFactor.from_precision("row_cov", row_precision),
            df=noise.df - len(row_precision),
            scale=noise.scale,
        )

    def get_additive_parameters(self, distribution: Any) -> dict[str, np.ndarray]:
        return {"precision": distribution.factor.precision, "df": distribution.df}
