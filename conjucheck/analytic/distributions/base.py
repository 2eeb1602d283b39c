"""Abstract base classes of the exact distributions.

A distribution is an immutable dataclass of named parameters. Methods that take values accept any
number of leading axes. An undefined moment is inf or NaN. Outside the support, `logpdf` is -inf.

`to_scores` maps values to *normal scores*: coordinates that are independent standard normals if
and only if the values follow the distribution. One test of draws therefore covers every family.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from math import prod
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions.formatting import FormattingMixin

Seed = int | np.random.Generator | None
# A simplex occupies the last axis of a value, and a symmetric matrix the last two axes.
Space = Literal["free", "simplex", "symmetric"]
# Pairs of indices into the flattened value and the vector of their marginal distributions.
Marginals = list[tuple[np.ndarray, "Univariate"]]

# Within this distance of 1, cancellation in 1 - cdf loses three digits, so `sf` is used.
_UPPER_TAIL_THRESHOLD = 1e-3
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
# A value in [0, 1] that was computed as 1 - q has few significant digits below this threshold.
BOUNDARY_RESOLUTION = 1e-12
_QUADRATURE_SCORES = np.linspace(-14, 14, 113)


class Distribution(FormattingMixin, ABC):
    """A distribution of one array of shape `value_shape`."""

    discrete: bool = False
    space: ClassVar[Space] = "free"

    # Moments are attributes because a parameter can be a moment, as in `Normal(mean=0, sd=2).sd`.
    mean: np.ndarray
    var: np.ndarray  # elementwise variance
    cov: np.ndarray  # covariance matrix of the flattened value

    @property
    @abstractmethod
    def value_shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dimension(self) -> int:
        """The number of free coordinates, which equals the number of normal scores."""

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the log density, or the log mass of a discrete distribution.

        As in SciPy and PyMC, the density is with respect to the free coordinates.

        Parameters
        ----------
        x : array_like
            Values of shape (..., *value_shape).

        Returns
        -------
        numpy.ndarray
            The log density of each value, which is -inf outside the support. A scalar distribution
            with array parameters returns one log density for each entry.

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Gamma(shape=1, rate=1).logpdf([2.0, -1.0]))
        [ -2. -inf]
        """

    @abstractmethod
    def marginals(self) -> Marginals:
        """Return the marginal distributions of the entries that have one in closed form.

        Returns
        -------
        list of (numpy.ndarray, Univariate)
            Pairs of indices into the flattened value and the distribution of those entries.

        Examples
        --------
        >>> import conjucheck as cc
        >>> [(indices, marginal)] = cc.Dirichlet(alpha=[1, 3]).marginals()
        >>> print(indices, marginal)
        [0 1] Beta(alpha [1, 3], beta [3, 1])
        """

    @abstractmethod
    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Convert values to normal scores.

        The scores are independent standard normals if and only if the values follow the
        distribution.

        Parameters
        ----------
        x : array_like
            Values of shape (..., *value_shape).
        seed : int or numpy.random.Generator, optional
            Seed of the randomized probability integral transform, which applies to discrete values
            and to values within rounding error of a bound of the support.

        Returns
        -------
        numpy.ndarray
            Scores of shape (..., dimension).

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Normal(mean=[1, 2], sd=2).to_scores([3, 2]))
        [1. 0.]
        """

    @abstractmethod
    def from_scores(self, z: ArrayLike) -> np.ndarray:
        """Convert normal scores to values. This is the inverse of `to_scores`.

        Parameters
        ----------
        z : array_like
            Scores of shape (..., dimension).

        Returns
        -------
        numpy.ndarray
            Values of shape (..., *value_shape).

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Normal(mean=[1, 2], sd=2).from_scores([1, 0]))
        [3. 2.]
        """

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.var)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        """Generate independent draws.

        Parameters
        ----------
        size : int
            Number of draws.
        seed : int or numpy.random.Generator, optional
            Seed of the random number generator.

        Returns
        -------
        numpy.ndarray
            Draws of shape (size, *value_shape).

        Examples
        --------
        >>> import conjucheck as cc
        >>> cc.Dirichlet(alpha=[1, 2, 3]).sample(100, seed=1).shape
        (100, 3)
        """
        scores = np.random.default_rng(seed).standard_normal((size, self.dimension))
        return self.from_scores(scores)


class Univariate(Distribution):
    """Independent scalar variables, one for each entry of the broadcast parameters.

    As in SciPy, `logpdf`, `cdf`, `sf`, `ppf` and `isf` are elementwise and broadcast.
    """

    may_have_gaps: bool = False  # whether a continuous support can be disconnected

    @abstractmethod
    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the support.

        Returns
        -------
        lower, upper : numpy.ndarray
            The infimum and supremum of the support of each entry.

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(*cc.Pareto(shape=3, scale=2).support())
        2.0 inf
        """

    @abstractmethod
    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the cumulative distribution function.

        Parameters
        ----------
        x : array_like
            Values, which broadcast against the parameters.

        Returns
        -------
        numpy.ndarray
            P(X <= x).

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Beta(alpha=2, beta=1).cdf(0.5).round(6))
        0.25
        """

    @abstractmethod
    def sf(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the survival function, without the cancellation error of 1 - cdf(x).

        Parameters
        ----------
        x : array_like
            Values, which broadcast against the parameters.

        Returns
        -------
        numpy.ndarray
            P(X > x).

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Beta(alpha=2, beta=1).sf(0.5).round(6))
        0.75
        """

    @abstractmethod
    def ppf(self, p: ArrayLike) -> np.ndarray:
        """Evaluate the quantile function, which is the inverse of `cdf`.

        Parameters
        ----------
        p : array_like
            Probabilities in [0, 1], which broadcast against the parameters.

        Returns
        -------
        numpy.ndarray
            The smallest x in the support with cdf(x) >= p.

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Normal(mean=0, sd=1).ppf(0.975).round(2))
        1.96
        """

    @abstractmethod
    def isf(self, p: ArrayLike) -> np.ndarray:
        """Evaluate the inverse survival function.

        Parameters
        ----------
        p : array_like
            Probabilities in [0, 1], which broadcast against the parameters.

        Returns
        -------
        numpy.ndarray
            The smallest x in the support with sf(x) <= p.

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Normal(mean=0, sd=1).isf(0.025).round(2))
        1.96
        """

    @property
    def value_shape(self) -> tuple[int, ...]:
        return np.shape(self.mean)

    @property
    def dimension(self) -> int:
        return prod(self.value_shape)

    @cached_property
    def cov(self) -> np.ndarray:  # type: ignore[override]
        return np.diag(np.broadcast_to(self.var, self.value_shape).ravel())

    def take(self, indices: ArrayLike) -> Univariate:
        """Return the distribution of the selected entries.

        Parameters
        ----------
        indices : array_like of int
            Indices into the flattened value.

        Returns
        -------
        Univariate
            A distribution whose `value_shape` is the shape of `indices`.

        Examples
        --------
        >>> import conjucheck as cc
        >>> print(cc.Gamma(shape=[2, 5, 9], rate=1).take([2, 0]))
        Gamma(shape [9, 2], rate [1, 1])
        """
        return _SelectedEntries(self, np.asarray(indices))

    def marginals(self) -> Marginals:
        entries = np.arange(self.dimension)
        return [(entries, self if len(self.value_shape) == 1 else self.take(entries))]

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        scores = self.compute_entry_scores(x, seed)
        return scores.reshape(*scores.shape[: scores.ndim - len(self.value_shape)], self.dimension)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        return self.invert_entry_scores(np.reshape(z, np.shape(z)[:-1] + self.value_shape))

    def get_previous_value(self, x: ArrayLike) -> np.ndarray:
        """Return a value v with cdf(v) = P(X < x)."""
        return np.ceil(x) - 1 if self.discrete else np.asarray(x)

    def compute_entry_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Return elementwise normal scores, unflattened. Values outside the support get +-inf."""
        x = self._broadcast_values(x)
        if self.discrete:
            return self.score_intervals(x, x, seed)
        tail = np.array(self.cdf(x), dtype=float)
        is_upper = tail > 1 - _UPPER_TAIL_THRESHOLD
        tail[is_upper] = self._evaluate_where("sf", x, is_upper)
        scores = _convert_tail_to_scores(tail, is_upper)
        if self.may_have_gaps:
            # The CDF is constant, and not 0 or 1, between the components of the support.
            scores[np.isfinite(scores) & (self.logpdf(x) == -np.inf)] = np.inf
        return self._randomize_boundary_scores(x, x, scores, seed)

    def score_intervals(self, lower: ArrayLike, upper: ArrayLike, seed: Seed = None) -> np.ndarray:
        """Return the score of a draw from the distribution conditioned on lower <= X <= upper.

        This randomized probability integral transform is exact for counts and for rounded draws.
        An interval outside the support scores +-inf.
        """
        rng = np.random.default_rng(seed)
        lower, upper = self._broadcast_values(lower), self._broadcast_values(upper)
        previous_value = self._broadcast_values(self.get_previous_value(lower))
        start, end = (np.array(self.cdf(bound), dtype=float) for bound in (previous_value, upper))
        is_upper = (end > 1 - _UPPER_TAIL_THRESHOLD) & (start > 0.5)
        start[is_upper] = self._evaluate_where("sf", previous_value, is_upper)
        end[is_upper] = self._evaluate_where("sf", upper, is_upper)
        tail = np.array(start + (end - start) * rng.random(start.shape))
        # A difference of CDFs is also zero where the mass is below their rounding error.
        is_empty = start == end
        log_density = self._evaluate_where("logpdf", lower / 2 + upper / 2, is_empty)
        tail[is_empty] = np.where(log_density > -np.inf, tail[is_empty], 0.0)
        scores = _convert_tail_to_scores(tail, is_upper)
        if self.discrete:
            return scores
        return self._randomize_boundary_scores(lower, upper, scores, rng)

    def invert_entry_scores(self, z: ArrayLike) -> np.ndarray:
        """Return the values that have the elementwise normal scores `z`."""
        z = self._broadcast_values(z)
        tail, is_upper = special.ndtr(-np.abs(z)), z > 0
        x = np.empty(z.shape)
        x[is_upper] = self._evaluate_where("isf", tail, is_upper)
        x[~is_upper] = self._evaluate_where("ppf", tail, ~is_upper)
        return x

    def _broadcast_values(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, self.value_shape))

    def _evaluate_where(self, method_name: str, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the method's values where `mask` is true, skipping rows that are all false."""
        row_mask = mask.any(axis=tuple(range(-len(self.value_shape), 0)))
        if not row_mask.any():
            return np.empty(0)
        return np.asarray(getattr(self, method_name)(x[row_mask]))[mask[row_mask]]

    def _randomize_boundary_scores(
        self, lower: np.ndarray, upper: np.ndarray, scores: np.ndarray, seed: Seed
    ) -> np.ndarray:
        """Treat values within floating-point error of a finite bound as interval-censored.

        Draws underflow or saturate there, so their order carries no information. The interval
        covers float32 error, but at most 0.001 sd. With no seed, only entries that have a value
        on the bound are censored, so that `from_scores` is inverted exactly elsewhere.
        """
        rng, (low, high) = None, self.support()
        leading_axes = tuple(range(scores.ndim - len(self.value_shape)))
        support_width = np.where(np.isfinite(high - low), high - low, 0.0)
        for bound, sign, x, tail_function in (
            (low, 1, lower, self.cdf),
            (high, -1, upper, self.sf),
        ):
            if not np.any(is_finite := np.isfinite(bound)):
                continue
            bound = np.where(is_finite, bound, 0.0)
            width = 1e-6 * np.abs(bound) + BOUNDARY_RESOLUTION * support_width + _FLOAT32_TINY
            distance = sign * (x - bound)
            is_censored = is_finite & (distance <= (0.0 if seed is None else width)).any(
                axis=leading_axes
            )
            if not is_censored.any():
                continue
            rounding_error = 4 * np.spacing(np.maximum(np.abs(bound), support_width)) * (bound != 0)
            width = np.maximum(
                np.fmin(width, 1e-3 * self.estimate_scale()), rounding_error + 1e-300
            )
            mass = tail_function(bound + sign * width)
            overlaps_support = sign * ((upper if sign > 0 else lower) - bound) >= -rounding_error
            is_inside = is_censored & overlaps_support & (distance <= width)
            is_inside &= sign * scores <= special.ndtri(mass)
            rng = rng or np.random.default_rng(seed)
            randomized_scores = sign * special.ndtri(mass * rng.random(scores.shape))
            scores = np.where(is_inside, randomized_scores, scores)
        return scores

    def build_quadrature_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Return nodes, with a leading axis, and weights for expectations of a continuous entry.

        It is the trapezoidal rule in the normal score, whose error decays exponentially.
        """
        scores = np.multiply.outer(_QUADRATURE_SCORES, np.ones(self.value_shape))
        weights = np.exp(-(_QUADRATURE_SCORES**2) / 2)
        return self.invert_entry_scores(scores), weights / weights.sum()

    def estimate_scale(self) -> np.ndarray:
        """Return the sd or, where that does not exist, the interquartile range."""
        if np.isfinite(self.sd).all():
            return self.sd
        return np.where(np.isfinite(self.sd), self.sd, self.isf(0.25) - self.ppf(0.25))


def _convert_tail_to_scores(tail: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
    """Overwrite tail probabilities with their normal scores."""
    # A numerically integrated CDF can lie outside [0, 1].
    scores = special.ndtri(np.clip(tail, 0, 1, out=tail), out=tail)
    return np.negative(scores, out=scores, where=is_upper)


class _SelectedEntries(Univariate):
    """Selected entries of a distribution whose parameters cannot be indexed."""

    def __init__(self, source: Univariate, indices: np.ndarray) -> None:
        self._source, self._indices = source, indices
        self.discrete, self.may_have_gaps = source.discrete, source.may_have_gaps
        self.mean, self.var = self._select_entries(source.mean), self._select_entries(source.var)
        # Each repetition of an index is evaluated in a separate copy of the source value.
        flat_indices = indices.ravel()
        order = np.argsort(flat_indices, kind="stable")
        copy_indices = np.empty(flat_indices.size, dtype=int)
        copy_indices[order] = np.arange(flat_indices.size) - np.searchsorted(
            flat_indices[order], flat_indices[order]
        )
        self._copy_indices = copy_indices.reshape(indices.shape)

    def __str__(self) -> str:
        return f"entries {self._indices.tolist()} of {self._source}"

    def _select_entries(self, values: ArrayLike) -> np.ndarray:
        return np.asarray(np.broadcast_to(values, self._source.value_shape).ravel()[self._indices])

    def _delegate_method(self, method_name: str, x: ArrayLike) -> np.ndarray:
        x = self._broadcast_values(x)
        leading_shape = (
            *x.shape[: x.ndim - self._indices.ndim],
            self._copy_indices.max(initial=0) + 1,
        )
        source_values = np.full((*leading_shape, self._source.dimension), 0.5)
        source_values[..., self._copy_indices, self._indices] = x
        result = getattr(self._source, method_name)(
            source_values.reshape(leading_shape + self._source.value_shape)
        )
        return np.reshape(result, source_values.shape)[..., self._copy_indices, self._indices]

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._source.support()
        return self._select_entries(low), self._select_entries(high)

    def get_previous_value(self, x: ArrayLike) -> np.ndarray:
        return self._delegate_method("get_previous_value", x)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        return self._delegate_method("logpdf", x)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._delegate_method("cdf", x)

    def sf(self, x: ArrayLike) -> np.ndarray:
        return self._delegate_method("sf", x)

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self._delegate_method("ppf", p)

    def isf(self, p: ArrayLike) -> np.ndarray:
        return self._delegate_method("isf", p)


class Joint(FormattingMixin, ABC):
    """A joint distribution of several arrays, such as a mean and a covariance.

    The interface is that of `Distribution`, except that a value is a tuple of arrays. `marginals`
    and the moments index the concatenation of the flattened arrays.
    """

    flat_mean: np.ndarray
    flat_cov: np.ndarray

    @property
    def flat_var(self) -> np.ndarray:
        return np.diag(self.flat_cov)

    @property
    @abstractmethod
    def value_shapes(self) -> tuple[tuple[int, ...], ...]: ...

    @property
    @abstractmethod
    def spaces(self) -> tuple[Space, ...]: ...

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        """Return the joint log density.

        Parameters
        ----------
        *parts : array_like
            One array for each component, of shape (..., *component_shape).

        Returns
        -------
        numpy.ndarray
            The log density of each value, which is -inf outside the support.

        Examples
        --------
        >>> import conjucheck as cc
        >>> joint = cc.NormalGamma(mean=0, kappa=1, shape=1, rate=1)
        >>> print(joint.logpdf(0.0, 1.0).round(3))
        -1.919
        """

    @abstractmethod
    def marginals(self) -> Marginals:
        """Return the marginal distributions of the entries that have one in closed form.

        Returns
        -------
        list of (numpy.ndarray, Univariate)
            Pairs of indices into the flattened value and the distribution of those entries.

        Examples
        --------
        >>> import conjucheck as cc
        >>> joint = cc.NormalGamma(mean=0, kappa=1, shape=1, rate=1)
        >>> print(*joint.marginals()[1])
        [1] Gamma(shape [1], rate [1])
        """

    @abstractmethod
    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        """Convert values to normal scores.

        The scores are independent standard normals if and only if the values follow the
        distribution.

        Parameters
        ----------
        *parts : array_like
            One array for each component, of shape (..., *component_shape).

        Returns
        -------
        numpy.ndarray
            Scores of shape (..., dimension).

        Examples
        --------
        >>> import conjucheck as cc
        >>> joint = cc.NormalGamma(mean=0, kappa=1, shape=1, rate=1)
        >>> joint.to_scores(*joint.sample(100, seed=1)).shape
        (100, 2)
        """

    @abstractmethod
    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        """Convert normal scores to values. This is the inverse of `to_scores`.

        Parameters
        ----------
        z : array_like
            Scores of shape (..., dimension).

        Returns
        -------
        tuple of numpy.ndarray
            One array for each component, of shape (..., *component_shape).

        Examples
        --------
        >>> import conjucheck as cc
        >>> joint = cc.NormalGamma(mean=0, kappa=1, shape=1, rate=1)
        >>> mu, tau = joint.from_scores([0, 0])
        >>> print(mu, tau.round(3))
        0.0 0.693
        """

    def sample(self, size: int, seed: Seed = None) -> tuple[np.ndarray, ...]:
        """Generate independent draws.

        Parameters
        ----------
        size : int
            Number of draws.
        seed : int or numpy.random.Generator, optional
            Seed of the random number generator.

        Returns
        -------
        tuple of numpy.ndarray
            One array for each component, of shape (size, *component_shape).

        Examples
        --------
        >>> import conjucheck as cc
        >>> joint = cc.NormalGamma(mean=0, kappa=1, shape=1, rate=1)
        >>> mu, tau = joint.sample(100, seed=1)
        >>> mu.shape, tau.shape
        ((100,), (100,))
        """
        scores = np.random.default_rng(seed).standard_normal((size, self.dimension))
        return self.from_scores(scores)
