"""The base classes of linear models: input validation, accumulation of statistics and merging."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Univariate
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.regression.bases import convert_to_points
from conjucheck.analytic.regression.cross_products import CrossProducts, LeastSquares
from conjucheck.errors import InputError

# Each limit bounds the size of a square matrix that must be factorised.
MAX_COLUMNS = 5_000
MAX_JOINT_POINTS = 10_000
_MAX_MAGNITUDE = 1e140  # the sum of squares over all rows must not overflow


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(ABC):
    """The model t = basis(x) w + noise. Without a basis, x is the design matrix.

    `names` labels the design columns in error messages.
    """

    basis: Callable[[np.ndarray], ArrayLike] | None = None
    names: Sequence[str] | None = None
    statistics: CrossProducts | None = field(default=None, repr=False)

    @property
    def observation_count(self) -> int:
        """The number of observations included."""
        return self.statistics.observation_count if self.statistics else 0

    def design(self, x: ArrayLike) -> np.ndarray:
        """Return the design matrix of the inputs `x`.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.

        Returns
        -------
        ndarray of shape (N, M)
            One row per input and one column per coefficient.
        """
        return inputs.finite("the design", self._build_design(inputs.finite("x", x)))

    def update(
        self,
        x: ArrayLike,
        t: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        noise_cov: ArrayLike | None = None,
    ) -> Self:
        """Return a copy that includes further observations.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.
        t : array_like
            The targets, one row per input.
        weights : array_like, optional
            Positive weights. The noise variance of each observation is divided by its weight.
        noise_cov : array_like of shape (N, N), optional
            The covariance of these observations, relative to the noise variance. It cannot be
            combined with `weights`.

        Returns
        -------
        LinearModel
            The updated model. Observations of different calls are independent.
        """
        x, t = _convert_to_array("x", x), _convert_to_array("t", t)
        if len(x) != len(t):
            raise InputError(f"x has {len(x)} rows, but t has {len(t)}")
        inputs.validate_shape("t", t, (len(t), *self._target_shape))
        noise = parse_relative_noise(len(t), weights, noise_cov)

        def read_rows(block: slice) -> tuple[np.ndarray, np.ndarray]:
            design, targets = self._build_design(x[block]), convert_to_points("t", t[block])
            if isinstance(noise, np.ndarray):
                return design / noise[block, None], targets / noise[block, None]
            return design, targets

        if isinstance(noise, CovarianceFactor):
            design, targets = (
                noise.whiten_vectors(matrix.T).T for matrix in read_rows(slice(None))
            )
            new_statistics = CrossProducts.from_rows(
                lambda block: (design[block], targets[block]), len(t)
            )
            new_statistics = replace(new_statistics, noise_log_precision=-noise.log_det)
        else:
            new_statistics = CrossProducts.from_rows(read_rows, len(t))
            if noise is not None:
                new_statistics = replace(
                    new_statistics, noise_log_precision=float(-2 * np.log(noise).sum())
                )
        if not np.isfinite(new_statistics.gram.high).all():
            self._raise_overflow_error(x, t)
        return self._add_statistics(new_statistics)

    def merge(self, other: Self) -> Self:
        """Return a model with the prior of `self` and the observations of both models.

        Parameters
        ----------
        other : LinearModel
            A model of the same class, with the same basis.

        Returns
        -------
        LinearModel
            The model of the combined data.
        """
        if type(other) is not type(self) or other.basis != self.basis:
            raise InputError(
                f"merge requires the same class and the same basis; got {type(self).__name__} "
                f"with basis={self.basis!r} and {type(other).__name__} "
                f"with basis={getattr(other, 'basis', None)!r}"
            )
        return self._add_statistics(other.statistics) if other.statistics else self

    @property
    @abstractmethod
    def _column_count(self) -> int | None:
        """The number of coefficients, or None if the prior does not determine it."""

    @property
    def _target_shape(self) -> tuple[int, ...]:
        return ()

    def _add_statistics(self, new_statistics: CrossProducts) -> Self:
        self._check_column_count(new_statistics.column_count)
        if new_statistics.output_count != np.prod(self._target_shape):
            raise InputError(
                f"merge requires equal output counts; got {math.prod(self._target_shape)} "
                f"and {new_statistics.output_count}"
            )
        return replace(
            self, statistics=self.statistics + new_statistics if self.statistics else new_statistics
        )

    def _build_design(self, x: np.ndarray) -> np.ndarray:
        if self.basis is None:
            design = convert_to_points("x", x)
        else:
            x = np.atleast_1d(inputs.validate_real("x", x))
            design = convert_to_points("the result of basis", self.basis(x))
            if len(design) != len(x):
                raise InputError(f"basis returned {len(design)} rows for {len(x)} inputs")
        self._check_column_count(design.shape[1])
        return design

    def _check_column_count(self, column_count: int) -> None:
        expected_count = self.statistics.column_count if self.statistics else self._column_count
        if expected_count not in (None, column_count):
            raise InputError(
                f"the design has {column_count} columns, but the model has "
                f"{expected_count} coefficients"
            )
        if not 1 <= column_count <= MAX_COLUMNS:
            raise InputError(
                f"the design must have 1 to {MAX_COLUMNS:,} columns; got {column_count:,}"
            )

    def _raise_overflow_error(self, x: np.ndarray, t: np.ndarray) -> None:
        for name, values in (("t", t), ("x", x), ("the design", self._build_design(x))):
            values = inputs.finite(name, values)
            inputs.require_valid_entries(
                name, values, np.abs(values) < _MAX_MAGNITUDE, "be below 1e140 in magnitude"
            )
        raise InputError("the weighted data overflow float64: rescale x, t or weights")

    def _solve_least_squares(self, prior: CrossProducts | None) -> LeastSquares:
        """Solve least squares for the data and the pseudo-observations `prior`, if any."""
        cross_products = (
            self.statistics + prior if self.statistics and prior else self.statistics or prior
        )
        if cross_products is None or (
            prior is None and cross_products.observation_count < cross_products.column_count
        ):
            raise InputError(
                "this prior requires at least as many observations as coefficients, but there are "
                f"{self.observation_count}"
                f"{f' for {cross_products.column_count}' if cross_products else ''}: "
                "use a proper prior"
            )
        if dependent_indices := cross_products.dependent_columns:
            *other_labels, last_label = (
                repr(self.names[j]) if self.names else f"{j}" for j in dependent_indices
            )
            cause = (
                f"is collinear with {', '.join(other_labels)}" if other_labels else "is all zeros"
            )
            suggested_prior = (
                "a prior with a smaller variance" if prior else "a proper prior on the coefficients"
            )
            raise InputError(
                f"column {last_label} {cause}, so the data cannot determine its coefficient: "
                f"remove it, or use {suggested_prior}"
            )
        return cross_products.solve_least_squares()


class SingleOutputModel(LinearModel):
    """A linear model with a scalar target."""

    @abstractmethod
    def _predict_location_and_scale(
        self, design: np.ndarray, noise_sd: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictive location and scale for each row of `design`."""

    @abstractmethod
    def _build_predictive(self, location: ArrayLike, scale: ArrayLike) -> Univariate:
        """Return the predictive distribution with this `location` and `scale`."""

    @abstractmethod
    def _sample_parameters(
        self, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` posterior draws of the coefficients and of the noise sd."""

    def limits(self, x: ArrayLike, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the central predictive interval of a new observation at each input.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.
        level : float, default 0.95
            The probability of the interval, strictly between 0 and 1.

        Returns
        -------
        lower, upper : ndarray of shape (N,)
            The interval bounds.
        """
        probability = inputs.finite("level", level, 0)
        inputs.require_valid_entries(
            "level", probability, 0 < probability < 1, "lie between 0 and 1"
        )
        location, scale = self._predict_location_and_scale(self.design(x), 1.0)
        half_width = scale * self._build_predictive(0.0, 1.0).isf((1 - probability) / 2)
        return location - half_width, location + half_width

    def generate(
        self, x: ArrayLike, size: int = 1, seed: int | np.random.Generator | None = None
    ) -> np.ndarray:
        """Draw data sets from the joint posterior predictive distribution.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.
        size : int, default 1
            The number of data sets.
        seed : int or numpy.random.Generator, optional
            The random seed or generator.

        Returns
        -------
        ndarray of shape (size, N)
            One data set per row.
        """
        rng, design = np.random.default_rng(seed), self.design(x)
        coefficients, sd = self._sample_parameters(size, rng)
        noise = rng.standard_normal((size, len(design)))
        return coefficients @ design.T + sd[:, None] * noise


def parse_relative_noise(
    row_count: int, weights: ArrayLike | None, noise_cov: ArrayLike | None
) -> np.ndarray | CovarianceFactor | None:
    """Return the relative noise: an sd per row, a covariance factor, or None for the identity."""
    if weights is not None and noise_cov is not None:
        raise InputError("weights and noise_cov are mutually exclusive; pass only one")
    if noise_cov is not None:
        return CovarianceFactor.from_covariance("noise_cov", noise_cov, row_count)
    if weights is not None:
        return (
            inputs.broadcast_to_observations(
                "weights", inputs.validate_positive("weights", weights), row_count
            )
            ** -0.5
        )
    return None


def compute_joint_factor(
    loadings: np.ndarray, noise: np.ndarray | CovarianceFactor | None, sd: float
) -> CovarianceFactor:
    """Return the factor of the predictive covariance, loadings loadings' + sd^2 noise."""
    point_count = len(loadings)
    if not 1 <= point_count <= MAX_JOINT_POINTS:
        raise InputError(
            f"a joint predictive requires 1 to {MAX_JOINT_POINTS:,} inputs; "
            f"got {point_count:,}. Use joint=False or generate()"
        )
    if not isinstance(noise, CovarianceFactor):
        noise = CovarianceFactor(np.diag(np.ones(point_count) if noise is None else noise))
    return CovarianceFactor.from_gram_root(np.vstack([loadings.T, sd * noise.upper_triangle]))


def compute_pointwise_sd(noise: np.ndarray | CovarianceFactor | None) -> np.ndarray | float:
    if isinstance(noise, CovarianceFactor):
        return np.sqrt(np.diag(noise.cov))
    return 1.0 if noise is None else noise


def _convert_to_array(name: str, values: ArrayLike) -> np.ndarray:
    """Return `values` as an array. Numeric arrays are not copied: blocks are converted on read."""
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries: remove those rows")
    return np.atleast_1d(np.asarray(values) if is_numeric else inputs.validate_real(name, values))
