"""The Dirichlet distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from conjucheck.analytic.distributions.base import (
    BOUNDARY_RESOLUTION,
    Distribution,
    Marginals,
    Seed,
)
from conjucheck.analytic.distributions.continuous import Beta
from conjucheck.analytic.distributions.parametric import (
    Positive,
    cache_moment,
    set_frozen_attributes,
    validate_fields,
)
from conjucheck.analytic.special import compute_log_dirichlet_density
from conjucheck.errors import InputError

# Draws that were stored as float32 or as text do not sum to exactly 1.
SUM_TOLERANCE = 1e-5


def compute_suffix_sums(x: np.ndarray) -> np.ndarray:
    """Return sum(x[..., k + 1:]) for each index k of the last axis except the final one."""
    return np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]


def _is_outside_simplex(x: np.ndarray) -> np.ndarray:
    return (x < 0).any(axis=-1) | (np.abs(x.sum(axis=-1) - 1) > SUM_TOLERANCE)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dirichlet(Distribution):
    """Dirichlet distribution: p(x) is proportional to prod_k x_k^(alpha_k - 1) on the simplex.

    Parameters
    ----------
    alpha : array_like of shape (..., K)
        Concentration of each of the K >= 2 categories, > 0. Leading axes index independent
        simplexes.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.Dirichlet(alpha=[1, 1, 2]).mean)
    [0.25 0.25 0.5 ]
    """

    space = "simplex"

    alpha: Positive

    def __post_init__(self) -> None:
        set_frozen_attributes(self, **validate_fields(self))
        if self.alpha.ndim == 0 or self.alpha.shape[-1] < 2:
            raise InputError(
                "Dirichlet's alpha must have at least 2 entries on its last axis, "
                f"but its shape is {self.alpha.shape}."
            )

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.alpha.shape

    @property
    def dimension(self) -> int:
        return self.alpha[..., 1:].size

    @cached_property
    def complement_alpha(self) -> np.ndarray:
        """For each category, the sum of `alpha` over all other categories.

        Subtracting from the total would lose a small sum to cancellation.
        """
        sums = np.zeros(self.alpha.shape)
        sums[..., :-1] += compute_suffix_sums(self.alpha)
        sums[..., 1:] += np.cumsum(self.alpha[..., :-1], axis=-1)
        return sums

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.alpha / self.alpha.sum(axis=-1, keepdims=True)

    @cache_moment
    def var(self) -> np.ndarray:
        return Beta(alpha=self.alpha, beta=self.complement_alpha).var

    @cache_moment
    def cov(self) -> np.ndarray:
        rows = self.mean.reshape(-1, self.alpha.shape[-1])
        totals = self.alpha.sum(axis=-1).ravel()
        blocks = (
            -np.outer(row, row) / (total + 1) for row, total in zip(rows, totals, strict=True)
        )
        cov = linalg.block_diag(*blocks)
        np.fill_diagonal(cov, self.var.ravel())
        return cov

    def marginals(self) -> Marginals:
        return Beta(alpha=self.alpha, beta=self.complement_alpha).marginals()

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        row_log_densities = np.where(
            _is_outside_simplex(x), -np.inf, compute_log_dirichlet_density(self.alpha, x)
        )
        return row_log_densities.sum(axis=tuple(range(1 - self.alpha.ndim, 0)))

    # In the stick-breaking representation, the fractions x[k] / sum(x[k:]) are independent betas.
    # Both score transforms use the smaller of a fraction and its complement, which preserves the
    # relative precision of entries as small as 1e-30.
    def _build_fraction_distribution(self, is_complement: np.ndarray) -> Beta:
        entry_alpha, suffix_alpha = self.alpha[..., :-1], compute_suffix_sums(self.alpha)
        return Beta(
            alpha=np.where(is_complement, suffix_alpha, entry_alpha),
            beta=np.where(is_complement, entry_alpha, suffix_alpha),
        )

    def _impute_censored_entries(
        self, x: np.ndarray, threshold: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each fraction and its complement, after resampling the entries below `threshold`.

        Conditional on the other entries, each has a density proportional to x^(alpha - 1). The
        computation is on the log scale so that the imputed values do not underflow.
        """
        imputed_log_x = np.log(threshold) - rng.standard_exponential(x.shape) / self.alpha
        log_x = np.where(x < threshold, imputed_log_x, np.log(np.maximum(x, threshold)))
        log_odds = log_x[..., :-1] - np.logaddexp.accumulate(log_x[..., :0:-1], axis=-1)[..., ::-1]
        return special.expit(log_odds), special.expit(-log_odds)

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        entries, suffix_sums = x[..., :-1], compute_suffix_sums(x)
        threshold = np.minimum(BOUNDARY_RESOLUTION, 1e-4 / self.alpha.sum(axis=-1, keepdims=True))
        if (x <= (0.0 if seed is None else threshold)).any():
            seed = np.random.default_rng(seed)
            entries, suffix_sums = self._impute_censored_entries(x, threshold, seed)
        is_complement = suffix_sums < entries
        smaller_fraction = np.minimum(entries, suffix_sums) / (entries + suffix_sums)
        scores = self._build_fraction_distribution(is_complement).compute_entry_scores(
            smaller_fraction, seed
        )
        scores = np.where(
            _is_outside_simplex(x)[..., None], np.inf, np.where(is_complement, -scores, scores)
        )
        return scores.reshape(*x.shape[: x.ndim - self.alpha.ndim], self.dimension)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        z = np.reshape(z, np.shape(z)[:-1] + self.alpha[..., 1:].shape)
        is_complement = z > self._build_fraction_distribution(np.array(False)).compute_entry_scores(
            0.5
        )
        smaller_fraction = self._build_fraction_distribution(is_complement).invert_entry_scores(
            np.where(is_complement, -z, z)
        )
        x = np.ones((*z.shape[:-1], z.shape[-1] + 1))
        x[..., 1:] = np.cumprod(
            np.where(is_complement, smaller_fraction, 1 - smaller_fraction), axis=-1
        )
        x[..., :-1] *= np.where(is_complement, 1 - smaller_fraction, smaller_fraction)
        return x
