"""Marginal distributions that are known only by a table of quantiles."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions import Univariate
from conjucheck.analytic.distributions.base import Seed

# The normal scores of the tabulated quantiles. The outer two are extrapolated.
KNOT_SCORES = np.array([-8.0, *np.linspace(-3, 3, 25), 8.0])


def compute_knots(table: np.ndarray) -> np.ndarray:
    """Return each row's quantiles. The inner ones are actual draws, so counts remain integers."""
    flat_values = table.reshape(len(table), -1)
    inner_knots = np.quantile(
        flat_values, special.ndtr(KNOT_SCORES[1:-1]), axis=1, method="inverted_cdf"
    ).T
    extrapolation_factor = (KNOT_SCORES[-1] - KNOT_SCORES[-2]) / (KNOT_SCORES[-2] - KNOT_SCORES[-4])
    low = np.minimum(
        inner_knots[:, 0] + extrapolation_factor * (inner_knots[:, 0] - inner_knots[:, 2]),
        flat_values.min(axis=1),
    )
    high = np.maximum(
        inner_knots[:, -1] + extrapolation_factor * (inner_knots[:, -1] - inner_knots[:, -3]),
        flat_values.max(axis=1),
    )
    return np.column_stack([low, inner_knots, high])


@dataclass(frozen=True, eq=False)
class QuantileMarginals(Univariate):
    """The normal score is linear in the value between `knots`, which run along the last axis."""

    knots: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    scores: np.ndarray = field(default_factory=KNOT_SCORES.copy)  # of the knots of every entry

    def _map_entries(
        self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: ArrayLike
    ) -> np.ndarray:
        x = self._broadcast_values(x)
        result = np.empty(x.shape)
        for index in np.ndindex(self.value_shape):
            result[..., *index] = function(x[..., *index], self.knots[index])
        return result

    def take(self, indices: ArrayLike) -> QuantileMarginals:
        rows = np.asarray(indices)
        return QuantileMarginals(self.knots[rows], self.mean[rows], self.var[rows], self.scores)

    def compute_entry_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Return scores, randomized over the mass of tied knots for a value such as a count."""
        rng = np.random.default_rng(seed)

        def compute_scores(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
            result = np.array(np.interp(values, knots, self.scores))
            for tied_value in np.unique(knots[1:][np.diff(knots) == 0]):
                low, high = special.ndtr(self.scores[knots == tied_value][[0, -1]])
                is_tied = values == tied_value
                result[is_tied] = special.ndtri(rng.uniform(low, high, is_tied.sum()))
            return result

        return self._map_entries(compute_scores, x)

    def invert_entry_scores(self, z: ArrayLike) -> np.ndarray:
        return self._map_entries(lambda values, knots: np.interp(values, self.scores, knots), z)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return special.ndtr(
            self._map_entries(lambda values, knots: np.interp(values, knots, self.scores), x)
        )

    def sf(self, x: ArrayLike) -> np.ndarray:
        return 1 - self.cdf(x)

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self.invert_entry_scores(special.ndtri(p))

    def isf(self, p: ArrayLike) -> np.ndarray:
        return self.invert_entry_scores(-special.ndtri(p))

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return a smoothed log density for figures: the CDF's slope jumps at every knot."""
        step = (self.ppf(0.75) - self.ppf(0.25)) / 8
        with np.errstate(all="ignore"):
            return np.log((self.cdf(x + step) - self.cdf(x - step)) / (2 * step))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.knots[..., 0], self.knots[..., -1]
