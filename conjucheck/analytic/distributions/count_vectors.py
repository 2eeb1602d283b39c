"""Distributions of count vectors whose entries depend on a common latent parameter."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Distribution, Marginals, Seed, Univariate
from conjucheck.analytic.distributions.counts import BetaBinomial, NegativeBinomial
from conjucheck.analytic.distributions.parametric import (
    Count,
    Positive,
    cache_moment,
    set_frozen_attributes,
    validate_fields,
)
from conjucheck.analytic.distributions.simplex import Dirichlet, compute_suffix_sums


class _CountVector(Distribution):
    """A vector of counts in which each entry depends on the preceding entries through their sum."""

    discrete = True

    @abstractmethod
    def _build_conditional(self, entry: int | slice, prefix_sum: np.ndarray) -> Univariate:
        """Return the distribution of `entry`, conditional on the sum of the preceding entries."""

    def _complete_counts(self, free_counts: np.ndarray) -> np.ndarray:
        """Append the entries that `free_counts` determine."""
        return free_counts

    def _has_valid_total(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(
            ~(np.abs(self._complete_counts(x[..., : self.dimension]) - x) > 0).any(axis=-1)
        )

    @cache_moment
    def var(self) -> np.ndarray:
        return self.marginals()[0][1].var

    def _build_conditionals(self, x: np.ndarray) -> tuple[Univariate, np.ndarray]:
        free_counts = x[..., : self.dimension]
        # An invalid entry has zero mass under its conditional. Clipping keeps the parameters of
        # the subsequent conditionals valid.
        clipped_counts = np.clip(np.floor(np.nan_to_num(free_counts)), 0, inputs.MAX_COUNT)
        return self._build_conditional(
            slice(self.dimension), np.cumsum(clipped_counts, axis=-1) - clipped_counts
        ), free_counts

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        conditionals, free_counts = self._build_conditionals(x)
        return np.where(
            self._has_valid_total(x), conditionals.logpdf(free_counts).sum(axis=-1), -np.inf
        )

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        conditionals, free_counts = self._build_conditionals(x)
        return np.where(
            self._has_valid_total(x)[..., None],
            conditionals.compute_entry_scores(free_counts, seed),
            np.inf,
        )

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        z = np.asarray(z, dtype=float)
        free_counts, prefix_sum = np.empty(z.shape), np.zeros(z.shape[:-1])
        for entry in range(self.dimension):
            free_counts[..., entry] = self._build_conditional(
                entry, prefix_sum
            ).invert_entry_scores(z[..., entry])
            prefix_sum = prefix_sum + free_counts[..., entry]
        return self._complete_counts(free_counts)


@dataclass(frozen=True, eq=False, kw_only=True)
class DirichletMultinomial(_CountVector):
    """Dirichlet-multinomial distribution: X ~ Multinomial(trials, p), p ~ Dirichlet(alpha).

    Parameters
    ----------
    trials : int
        Number of trials, >= 0.
    alpha : array_like of shape (K,)
        Concentration of each of the K >= 2 categories, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.DirichletMultinomial(trials=8, alpha=[1, 3]).mean)
    [2. 6.]
    """

    trials: Count
    alpha: Positive

    def __post_init__(self) -> None:
        set_frozen_attributes(self, **validate_fields(self))
        inputs.validate_real("DirichletMultinomial's trials", self.trials, 0)
        Dirichlet(alpha=inputs.validate_real("DirichletMultinomial's alpha", self.alpha, 1))

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.alpha.shape

    @property
    def dimension(self) -> int:
        return len(self.alpha) - 1

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.trials * Dirichlet(alpha=self.alpha).mean

    @cache_moment
    def cov(self) -> np.ndarray:
        return self.trials * (self.trials + self.alpha.sum()) * Dirichlet(alpha=self.alpha).cov

    def marginals(self) -> Marginals:
        complement_alpha = Dirichlet(alpha=self.alpha).complement_alpha
        marginal = BetaBinomial(trials=self.trials, alpha=self.alpha, beta=complement_alpha)
        return marginal.marginals()

    def _build_conditional(self, entry: int | slice, prefix_sum: np.ndarray) -> Univariate:
        remaining_trials = np.maximum(self.trials - prefix_sum, 0)
        return BetaBinomial(
            trials=remaining_trials,
            alpha=self.alpha[entry],
            beta=compute_suffix_sums(self.alpha)[entry],
        )

    def _complete_counts(self, free_counts: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [free_counts, self.trials - free_counts.sum(axis=-1, keepdims=True)], axis=-1
        )

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return rng.multinomial(int(self.trials), rng.dirichlet(self.alpha, size)).astype(float)


@dataclass(frozen=True, eq=False, kw_only=True)
class NegativeMultinomial(_CountVector):
    """Negative multinomial distribution: X_k ~ Poisson(mean_k g), with a common factor g.

    The counts are independent conditional on g ~ Gamma(shape, rate=shape).

    Parameters
    ----------
    mean : array_like of shape (K,)
        Mean of each count, > 0.
    shape : float
        Shape of the gamma factor, > 0. The counts become independent as it increases.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.NegativeMultinomial(mean=[2, 4], shape=4).cov)
    [[3. 2.]
     [2. 8.]]
    """

    mean: Positive
    shape: Positive

    def __post_init__(self) -> None:
        set_frozen_attributes(self, **validate_fields(self))
        inputs.validate_real("NegativeMultinomial's mean", self.mean, 1)
        inputs.validate_real("NegativeMultinomial's shape", self.shape, 0)

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def dimension(self) -> int:
        return len(self.mean)

    @cache_moment
    def cov(self) -> np.ndarray:
        return np.diag(self.mean) + np.outer(self.mean, self.mean) / self.shape

    def marginals(self) -> Marginals:
        return NegativeBinomial(mean=self.mean, shape=self.shape).marginals()

    def _build_conditional(self, entry: int | slice, prefix_sum: np.ndarray) -> Univariate:
        expected_prefix_sum = np.concatenate([[0.0], np.cumsum(self.mean)[:-1]])[entry]
        shape = self.shape + prefix_sum
        return NegativeBinomial(
            mean=self.mean[entry] * shape / (self.shape + expected_prefix_sum), shape=shape
        )

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return rng.poisson(self.mean * rng.gamma(self.shape, 1 / self.shape, (size, 1))).astype(
            float
        )
