"""A discrete distribution on arbitrary real values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic.distributions.base import Univariate
from conjucheck.analytic.distributions.counts import Categorical
from conjucheck.analytic.distributions.parametric import cache_moment

# Values that differ by rounding error, such as 0.1 + 0.2 and 0.3, are the same support point.
_RELATIVE_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteDiscrete(Univariate):
    """P(X = loc + values[k]) = p[k], for increasing `values`. `loc` may be an array."""

    values: np.ndarray
    p: np.ndarray
    loc: np.ndarray

    discrete = True

    @cache_moment
    def _index_distribution(self) -> Categorical:
        return Categorical(p=self.p)

    @cache_moment
    def _tolerance(self) -> np.ndarray:
        magnitude = np.abs(self.values).max() + np.abs(self.loc)
        return np.minimum(_RELATIVE_TOLERANCE * magnitude, np.diff(self.values).min(initial=1) / 8)

    @cache_moment
    def mean(self) -> np.ndarray:
        return self.loc + self.p @ self.values

    @cache_moment
    def var(self) -> np.ndarray:
        return np.full(self.loc.shape, self.p @ (self.values - self.p @ self.values) ** 2)

    def _find_index(self, x: ArrayLike) -> np.ndarray:
        """Return the index of the largest support point <= x, or -1."""
        offset = x - self.loc + self._tolerance
        return np.where(np.isnan(offset), np.nan, np.searchsorted(self.values, offset, "right") - 1)

    def _get_value(self, index: np.ndarray) -> np.ndarray:
        values = self.loc + self.values[np.nan_to_num(index).astype(int)]
        return np.where(np.isnan(index), np.nan, values)

    def get_previous_value(self, x: ArrayLike) -> np.ndarray:
        index = self._find_index(np.nextafter(x - 2 * self._tolerance, -np.inf))
        return np.where(index < 0, -np.inf, self._get_value(index))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.loc + self.values[0], self.loc + self.values[-1]

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        index = self._find_index(x)
        is_outside = np.abs(self._get_value(index) - x) > self._tolerance
        return np.where(is_outside, -np.inf, self._index_distribution.logpdf(index))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._index_distribution.cdf(self._find_index(x))

    def sf(self, x: ArrayLike) -> np.ndarray:
        return self._index_distribution.sf(self._find_index(x))

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self._get_value(self._index_distribution.ppf(p))

    def isf(self, p: ArrayLike) -> np.ndarray:
        return self._get_value(self._index_distribution.isf(p))
