"""Distributions that are evaluated by PyMC, PreliZ or NumPyro."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import special

from conjucheck.analytic.distributions.base import Seed
from conjucheck.backends.library_distribution import LibraryDistribution
from conjucheck.validation.claims.scipy_univariate import SciPyUnivariate

_MAX_CONTINUOUS_VALUE, _MAX_COUNT = 1e100, 2.0**52
_MOMENT_SCORES = np.linspace(-7.5, 7.5, 101)
_MAX_ENUMERATED_COUNT = 100_000


class LibraryUnivariate(SciPyUnivariate):
    """Independent scalars with a log density and a CDF. The other methods are derived from them."""

    def __init__(self, source: LibraryDistribution) -> None:
        self._source, self.discrete = source, source.is_discrete
        super().__init__(source.shape, 0.0, may_have_gaps=False)

    def __str__(self) -> str:
        return self._source.family

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        draws = self._source.sample(size, np.random.default_rng(seed))
        return np.asarray(draws, dtype=float).reshape(size, *self._shape)

    def _call_method(self, method: str, *arguments: np.ndarray) -> Any:
        if method == "support":
            return self._bounds
        if method in ("mean", "var"):
            return self._moments[method == "var"]
        x = self._broadcast_values(*arguments)
        if method in ("ppf", "isf"):
            return self._compute_quantiles(method, x)
        lower, upper = self._bounds
        if method == "logpdf":
            is_outside = (x < lower) | (x > upper) | (self.discrete & (x % 1 != 0))
            return np.where(is_outside, -np.inf, self._call_function(method, x))
        if method in self._source.functions:
            values = self._call_function(method, np.clip(x, lower, upper))
        else:
            values = 1 - self._call_function("cdf", np.clip(x, lower, upper))
        is_below = x < lower if self.discrete else x <= lower
        return np.select([is_below, x >= upper], [method == "sf", method == "cdf"], values)

    def _call_function(self, name: str, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self._source.functions[name](x.reshape(-1, *self._shape))
        return np.asarray(values, dtype=float).reshape(x.shape)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the interval around a draw on which the log density is finite."""
        draw = self.sample(1, 0)[0]
        limit = _MAX_COUNT if self.discrete else _MAX_CONTINUOUS_VALUE
        limits = np.multiply.outer([-limit, limit], np.ones(self._shape))

        def is_in_support(x: np.ndarray) -> np.ndarray:
            return self._call_function("logpdf", x) > -np.inf

        inside, outside = self._bisect_values(is_in_support, draw + 0 * limits, limits)
        # An open bound is the first value outside, and is recognised by having fewer digits.
        is_open = (np.frexp(outside)[0] * 2**24 % 1 == 0) & (not self.discrete)
        bounds = np.where(np.abs(inside) < 1e-150, 0.0, np.where(is_open, outside, inside))
        # A log density can also become infinite by overflow, far beyond all of the mass.
        has_overflowed = np.abs(inside - draw) > 1e15 * (1 + np.abs(draw))
        lower, upper = np.where(is_in_support(limits) | has_overflowed, limits * np.inf, bounds)
        return lower, upper

    def _bisect_values(
        self, is_inside: Callable[[np.ndarray], np.ndarray], inside: np.ndarray, outside: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return adjacent integers or floats, of which `is_inside` holds for the first only."""
        if self.discrete:
            first, second = inside.astype(np.int64), outside.astype(np.int64)
        else:  # the bit pattern of a non-negative float increases with its value
            first, second = (
                np.abs(x).view(np.int64) * np.sign(x).astype(np.int64) for x in (inside, outside)
            )

        def convert_to_values(ranks: np.ndarray) -> np.ndarray:
            if self.discrete:
                return ranks.astype(float)
            return np.abs(ranks).view(np.float64) * np.sign(ranks)

        for _ in range(64):
            midpoint = (first >> 1) + (second >> 1) + (first & second & 1)
            is_true = is_inside(convert_to_values(midpoint))
            first, second = np.where(is_true, midpoint, first), np.where(is_true, second, midpoint)
        return convert_to_values(first), convert_to_values(second)

    def _compute_quantiles(self, method: str, probabilities: np.ndarray) -> np.ndarray:
        if method == "ppf" and method in self._source.functions:
            return self._call_function(method, probabilities)
        limit = _MAX_COUNT if self.discrete else _MAX_CONTINUOUS_VALUE
        batch = probabilities.reshape(-1, *self._shape)
        lower, upper = (np.clip(bound, -limit, limit) + 0 * batch for bound in self._bounds)

        def is_above_quantile(x: np.ndarray) -> np.ndarray:
            return self.cdf(x) >= batch if method == "ppf" else self.sf(x) <= batch

        quantiles, _ = self._bisect_values(is_above_quantile, upper, lower - self.discrete)
        return quantiles.reshape(probabilities.shape)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance by summation or quadrature, or NaN if they do not converge."""
        column_shape = (-1, *[1] * len(self._shape))
        if self.discrete:
            first, last = self.ppf(1e-15), self.isf(1e-15)
            if not (count := np.max(last - first) + 1) * prod(self._shape) < _MAX_ENUMERATED_COUNT:
                return np.full(self._shape, np.nan), np.full(self._shape, np.nan)
            values = first + np.arange(count).reshape(column_shape)
            weights = np.exp(self.logpdf(values))
        else:
            values = self.invert_entry_scores(_MOMENT_SCORES.reshape(column_shape))
            weights = special.softmax(-(_MOMENT_SCORES**2) / 2).reshape(column_shape)
        mean = (weights * values).sum(axis=0)
        terms = weights * (values - mean) ** 2
        is_divergent = (terms[0] + terms[-1] > 1e-6 * terms.sum(axis=0)) & (not self.discrete)
        return np.where(is_divergent, np.nan, mean), np.where(is_divergent, np.nan, terms.sum(0))


class OpaqueDistribution:
    """A distribution without a CDF, with the methods that SciPy's multivariate ones have."""

    def __init__(self, source: LibraryDistribution) -> None:
        self._source = source
        setattr(self, "logpmf" if source.is_discrete else "logpdf", self._compute_log_density)

    def __str__(self) -> str:
        return self._source.family

    def _compute_log_density(self, value: np.ndarray) -> np.ndarray:
        return self._source.functions["logpdf"](np.asarray(value, dtype=float)[None])

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return self._source.sample(size, random_state)
