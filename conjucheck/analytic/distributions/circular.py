"""Circular distributions.

Angles lie in [-pi, pi], as in PyMC, and the CDF starts at -pi. `mean` and `var` are linear
moments on that interval, not circular moments, so they are comparable with sample moments.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions.base import Seed
from conjucheck.analytic.distributions.parametric import (
    NonNegative,
    Parametric,
    Positive,
    Real,
    cache_moment,
)
from conjucheck.analytic.special import LOG_2PI

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
# A tail integral is truncated where the log density has decreased by this amount.
_MAX_LOG_DENSITY_DECREASE = 42.0


def wrap_angle(angle: ArrayLike) -> np.ndarray:
    """Reduce `angle` modulo 2 pi to [-pi, pi]. An angle in that interval is returned exactly."""
    return np.subtract(angle, 2 * np.pi * np.round(np.divide(angle, 2 * np.pi)))


class Circular(Parametric):
    """A distribution of angles that is symmetric about `direction`.

    The density decays at least as fast as a von Mises density of concentration
    `_min_concentration`.
    """

    direction: np.ndarray

    @property
    @abstractmethod
    def _min_concentration(self) -> np.ndarray: ...

    @abstractmethod
    def _compute_log_density(self, haversine: np.ndarray) -> np.ndarray:
        """Return the log density at x, where `haversine` is sin^2((x - direction) / 2).

        The haversine retains the precision at small angles that a cosine would lose.
        """

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.pi, np.pi

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._compute_log_density(np.sin((x - self.direction) / 2) ** 2)

    def compute_entry_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Return the normal scores of the angles `x` modulo 2 pi."""
        return super().compute_entry_scores(wrap_angle(x), seed)

    def score_intervals(self, lower: ArrayLike, upper: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Score arcs from `lower` to `upper`, which may contain the branch point at pi."""
        lower, upper = self._broadcast_values(lower), self._broadcast_values(upper)
        rng = np.random.default_rng(seed)
        start, end = wrap_angle(lower), wrap_angle(upper)
        mass_before_branch, mass_after_branch = self.sf(start), self.cdf(end)
        is_split = start > end
        is_before = (
            rng.random(start.shape) * (mass_before_branch + mass_after_branch) < mass_before_branch
        )
        end = np.where(is_split & is_before, np.pi, end)
        return super().score_intervals(np.where(is_split & ~is_before, -np.pi, start), end, rng)

    def _integrate_tail(self, distance: ArrayLike, order: int = 0) -> np.ndarray:
        """Return the integral of u^order p(direction + u) from u = `distance` to pi."""
        max_haversine = np.sin(np.divide(distance, 2)) ** 2 + _MAX_LOG_DENSITY_DECREASE / (
            2 * self._min_concentration
        )
        half_width = np.arcsin(np.sqrt(np.minimum(max_haversine, 1))) - np.divide(distance, 2)
        # Inverting sin^2 is ill-conditioned near pi, which can give an empty range a width < 0.
        half_width = np.maximum(half_width, 0)
        total = np.zeros(half_width.shape)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            u = distance + half_width * (1 + node)
            total += weight * u**order * np.exp(self._compute_log_density(np.sin(u / 2) ** 2))
        return total * half_width

    def _compute_arc_mass(self, start: ArrayLike, end: ArrayLike) -> np.ndarray:
        """Return the mass from `start` to `end`: the number of modes between, plus tail terms."""
        mode_counts, tail_masses = [], []
        for angle in (start - self.direction, end - self.direction):
            offset = wrap_angle(angle)
            mode_counts.append(np.round((angle - offset) / (2 * np.pi)) + (offset >= 0))
            tail_masses.append(np.where(offset >= 0, -1, 1) * self._integrate_tail(np.abs(offset)))
        return (mode_counts[1] - mode_counts[0]) + (tail_masses[1] - tail_masses[0])

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return self._compute_arc_mass(-np.pi, x)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        return self._compute_arc_mass(x, np.pi)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        return self._solve_quantile("cdf", p)

    def _isf(self, p: np.ndarray) -> np.ndarray:
        return self._solve_quantile("sf", p)

    def _solve_quantile(self, method_name: str, p: np.ndarray) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        def compute_residual(x: np.ndarray, target: np.ndarray, entry: np.ndarray) -> np.ndarray:
            distribution = self.take(entry.astype(int)) if self.value_shape else self
            return np.clip(special.ndtri(getattr(distribution, method_name)(x)), -40, 40) - target

        entries = np.arange(self.dimension, dtype=float).reshape(self.value_shape)
        tolerances = {"xatol": 1e-18, "fatol": 1e-14}
        return find_root(
            compute_residual,
            (-np.pi, np.pi),
            args=(special.ndtri(p), entries),
            tolerances=tolerances,
        ).x

    @property
    def _branch_point_distance(self) -> np.ndarray:
        """The distance from `direction` to the nearer of -pi and pi, where the density wraps."""
        return np.pi - np.abs(wrap_angle(self.direction))

    @cache_moment
    def mean(self) -> np.ndarray:
        centre = wrap_angle(self.direction)
        return centre - 2 * np.pi * np.sign(centre) * self._integrate_tail(
            self._branch_point_distance
        )

    @cache_moment
    def var(self) -> np.ndarray:
        wrapped_mass = self._integrate_tail(self._branch_point_distance)
        unwrapped_variance = 2 * self._integrate_tail(0.0, order=2)
        correction = np.pi * wrapped_mass * (1 - wrapped_mass) - self._integrate_tail(
            self._branch_point_distance, order=1
        )
        return unwrapped_variance + 4 * np.pi * correction


@dataclass(frozen=True, eq=False, kw_only=True)
class VonMises(Circular):
    """Von Mises distribution: p(x) is proportional to exp(concentration cos(x - direction)).

    The support is [-pi, pi]. `mean` and `var` are linear moments on that interval, not circular
    moments. Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    direction : array_like
        Mean direction, in radians.
    concentration : array_like
        Concentration, >= 0. Concentration 0 gives the uniform distribution.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.VonMises(direction=0, concentration=4)
    >>> print(distribution.cdf(0.0).round(6))
    0.5
    """

    direction: Real
    concentration: NonNegative

    @property
    def _min_concentration(self) -> np.ndarray:
        return self.concentration

    def _compute_log_density(self, haversine: np.ndarray) -> np.ndarray:
        log_mode_density = -LOG_2PI - np.log(special.i0e(self.concentration))
        return log_mode_density - 2 * self.concentration * haversine

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return wrap_angle(
            rng.vonmises(self.direction, self.concentration, (size, *self.value_shape))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class VonMisesSum(Circular):
    """Distribution of X + E modulo 2 pi, for independent von Mises angles X and E.

    X ~ VonMises(direction, concentration) and E ~ VonMises(0, noise_concentration). The support
    is [-pi, pi]. `mean` and `var` are linear moments on that interval, not circular moments.
    Array parameters broadcast, and the entries are independent.

    Parameters
    ----------
    direction : array_like
        Mean direction of X, in radians.
    concentration : array_like
        Concentration of X, >= 0.
    noise_concentration : array_like
        Concentration of E, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> distribution = cc.VonMisesSum(direction=0, concentration=19, noise_concentration=3.5)
    >>> print(distribution.cdf(0.0).round(6))
    0.5
    """

    direction: Real
    concentration: NonNegative
    noise_concentration: Positive

    @property
    def _min_concentration(self) -> np.ndarray:
        a, b = self.concentration, self.noise_concentration
        return a * b / (a + b)

    def _compute_log_density(self, haversine: np.ndarray) -> np.ndarray:
        # The density is I0(resultant_length) / (2 pi I0(a) I0(b)).
        a, b = self.concentration, self.noise_concentration
        resultant_length = np.sqrt((a - b) ** 2 + 4 * a * b * (1 - haversine))
        bessel_ratio = special.i0e(resultant_length) / (special.i0e(a) * special.i0e(b))
        return np.log(bessel_ratio) - 4 * a * b * haversine / (a + b + resultant_length) - LOG_2PI

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        centre = rng.vonmises(self.direction, self.concentration, (size, *self.value_shape))
        return wrap_angle(rng.vonmises(centre, self.noise_concentration))
