"""Sufficient statistics with numerically stable addition.

Each class is immutable, its default instance represents no data, and `a + b` is the statistic of
the combined data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from conjucheck.analytic.special import compute_log_gamma_density, compute_log_multinomial_mass
from conjucheck.errors import InputError


@dataclass(frozen=True)
class Sums:
    """The statistics of the likelihood exp(log_base) t^count exp(-total t)."""

    count: float = 0.0
    total: float = 0.0
    log_base: float = 0.0

    def __post_init__(self) -> None:
        if not np.isfinite([self.total, self.log_base]).all():
            raise InputError("a sum over y overflows float64; rescale y")

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.count + other.count, self.total + other.total, self.log_base + other.log_base
        )


@dataclass(frozen=True)
class PoissonStatistics:
    """The statistics of the likelihood exp(log_conditional) Poisson(count | rate exposure).

    `log_conditional` is the log probability of the counts conditional on their total. Unlike a sum
    of log factorials, it remains small for very large counts.
    """

    count: float = 0.0
    exposure: float = 0.0
    log_conditional: float = 0.0

    @staticmethod
    def from_data(
        counts: np.ndarray, exposures: np.ndarray, log_conditional: float = 0.0
    ) -> PoissonStatistics:
        count, exposure = counts.sum(), exposures.sum()
        if count:
            log_conditional += float(compute_log_multinomial_mass(counts, exposures / exposure))
        return PoissonStatistics(count, exposure, log_conditional)

    def __add__(self, other: PoissonStatistics) -> PoissonStatistics:
        counts, exposures = np.array([[self.count, other.count], [self.exposure, other.exposure]])
        return PoissonStatistics.from_data(
            counts, exposures, self.log_conditional + other.log_conditional
        )


@dataclass(frozen=True, eq=False)
class MultinomialStatistics:
    """The statistics of the likelihood exp(log_conditional) Multinomial(counts | p).

    The last axis of `counts` indexes the categories.
    """

    counts: Any = 0.0
    log_conditional: float = 0.0

    @staticmethod
    def from_data(count_matrix: np.ndarray, log_conditional: float = 0.0) -> MultinomialStatistics:
        """Return the statistics of multinomial observations stacked along the first axis."""
        counts = count_matrix.sum(axis=0)
        proportions = _compute_proportions(counts)
        log_mass_by_row = compute_log_multinomial_mass(count_matrix, proportions)
        log_mass_of_totals = compute_log_multinomial_mass(counts, proportions)
        return MultinomialStatistics(
            counts, log_conditional + float(log_mass_by_row.sum() - log_mass_of_totals.sum())
        )

    @staticmethod
    def from_sequence_counts(counts: np.ndarray) -> MultinomialStatistics:
        """Return the statistics of an ordered sequence of outcomes with these category counts."""
        proportions = _compute_proportions(counts)
        log_sequence_mass = special.xlogy(counts, proportions).sum()
        return MultinomialStatistics(
            counts,
            float(log_sequence_mass - compute_log_multinomial_mass(counts, proportions).sum()),
        )

    def __add__(self, other: MultinomialStatistics) -> MultinomialStatistics:
        if not np.ndim(self.counts) or not np.ndim(other.counts):
            return self if np.ndim(self.counts) else other
        return MultinomialStatistics.from_data(
            np.stack([self.counts, other.counts]), self.log_conditional + other.log_conditional
        )

    def compute_log_evidence(self, alpha: np.ndarray) -> float:
        """Return the log evidence under the prior Dirichlet(alpha).

        It is computed as the mass of independent gamma-Poisson counts conditional on their total.
        """
        counts = np.broadcast_to(self.counts, alpha.shape)
        concentration, n = alpha.sum(axis=-1, keepdims=True), counts.sum(axis=-1, keepdims=True)

        def compute_log_mass(shape: np.ndarray, count: np.ndarray) -> np.ndarray:
            mean = (shape + count) / (concentration + n)
            log_prior = compute_log_gamma_density(shape, concentration * mean)
            log_posterior = compute_log_gamma_density(shape + count, shape + count)
            return (
                compute_log_gamma_density(count + 1, n * mean) + log_prior - log_posterior
            ).sum()

        log_mass_given_total = compute_log_mass(alpha, counts) - compute_log_mass(concentration, n)
        log_correction = (alpha.shape[-1] - 1) * np.log1p(n / concentration).sum()
        return self.log_conditional + float(log_mass_given_total - log_correction)


def _compute_proportions(counts: np.ndarray) -> np.ndarray:
    total = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(total > 0, total, 1)


@dataclass(frozen=True, eq=False)
class NormalStatistics:
    """The count, mean and scatter of scalar or vector observations.

    The mean is `origin + offset`. `offset` stores the low-order digits that rounding would discard
    for data such as 1e8 plus small noise; the scatter of a merge depends on them.
    """

    count: Any = 0.0
    origin: Any = 0.0
    offset: Any = 0.0
    scatter: Any = 0.0
    log_base: float = 0.0  # the log Jacobian, if the data were transformed

    @staticmethod
    def from_data(y: np.ndarray) -> NormalStatistics:
        if not len(y):
            return NormalStatistics()
        with np.errstate(over="ignore", invalid="ignore"):
            origin = y.mean(axis=0)
            residuals = y - origin
            offset = residuals.mean(axis=0)
            residuals -= offset
            scatter = residuals.T @ residuals if y.ndim > 1 else np.sum(residuals**2)
        if not np.isfinite(scatter).all():
            raise InputError("the sum of squares of y overflows float64; rescale y")
        return NormalStatistics(float(len(y)), origin, offset, scatter)

    @property
    def mean(self) -> Any:
        return self.origin + self.offset

    def subtract_from_mean(self, point: Any) -> Any:
        """Return mean - point, preserving the low-order digits of the mean."""
        return (self.origin - point) + self.offset

    def compute_scatter_about(self, point: Any) -> Any:
        difference = self.subtract_from_mean(point)
        return self.scatter + self.count * np.multiply.outer(difference, difference)

    def __add__(self, other: NormalStatistics) -> NormalStatistics:
        """Combine the statistics by the pairwise update of Chan, Golub and LeVeque."""
        larger_part, smaller_part = (self, other) if self.count >= other.count else (other, self)
        if not smaller_part.count:
            return larger_part
        if np.shape(larger_part.origin) != np.shape(smaller_part.origin):
            row_lengths = f"{np.size(self.origin)} and {np.size(other.origin)}"
            raise InputError(f"the rows of y must have equal lengths; got {row_lengths}")
        count = larger_part.count + smaller_part.count
        difference = smaller_part.subtract_from_mean(larger_part.origin) - larger_part.offset
        between_scatter = (
            larger_part.count
            * (smaller_part.count / count)
            * np.multiply.outer(difference, difference)
        )
        return NormalStatistics(
            count,
            larger_part.origin,
            larger_part.offset + difference * (smaller_part.count / count),
            larger_part.scatter + smaller_part.scatter + between_scatter,
            larger_part.log_base + smaller_part.log_base,
        )


@dataclass(frozen=True)
class MaximumStatistics:
    """The count and the maximum of non-negative observations."""

    count: float = 0.0
    maximum: float = 0.0

    def __add__(self, other: MaximumStatistics) -> MaximumStatistics:
        return MaximumStatistics(self.count + other.count, max(self.maximum, other.maximum))


@dataclass(frozen=True)
class Resultant:
    """The sum of weighted unit vectors.

    `length_deficit` is the total weight minus `length`. It is stored separately because that
    subtraction cancels catastrophically for concentrated angles.
    """

    count: int = 0
    length: float = 0.0
    direction: float = 0.0
    length_deficit: float = 0.0

    @staticmethod
    def from_data(angles: np.ndarray, weights: np.ndarray) -> Resultant:
        total = np.sum(weights * np.exp(1j * angles))
        direction = float(np.angle(total))
        length_deficit = 2 * np.sum(weights * np.sin((angles - direction) / 2) ** 2)
        return Resultant(len(angles), float(abs(total)), direction, float(length_deficit))

    def __add__(self, other: Resultant) -> Resultant:
        combined_resultant = Resultant.from_data(
            np.array([self.direction, other.direction]), np.array([self.length, other.length])
        )
        length_deficit = (
            self.length_deficit + other.length_deficit + combined_resultant.length_deficit
        )
        return Resultant(
            self.count + other.count,
            combined_resultant.length,
            combined_resultant.direction,
            length_deficit,
        )
