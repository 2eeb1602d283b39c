"""The inverse Gaussian and generalised inverse Gaussian distributions.

The Bessel function in the normaliser overflows for the large orders that posteriors have, so the
normaliser and the tails are integrals over v = log(x / mode), in which the density is log-concave.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.analytic.distributions.base import Seed
from conjucheck.analytic.distributions.parametric import Parametric, Positive, Real, cache_moment

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
_NODE_GROUPS = np.split(np.arange(len(_NODES)), 6)  # bounds the size of temporary arrays
_MAX_LOG_DENSITY_DECREASE = 42.0  # at which a tail integral is truncated
_UNDERFLOW_DECREASE = 760.0


# The density of v is proportional to exp(-right h(v) - left h(-v)), where h(v) = e^v - 1 - v.
def _compute_log_kernel(v: np.ndarray, right: np.ndarray, left: np.ndarray) -> np.ndarray:
    return np.nan_to_num(-right * (np.expm1(v) - v) - left * (np.expm1(-v) + v), nan=-np.inf)


def _bound_tail_width(
    start: np.ndarray, right: np.ndarray, left: np.ndarray, decrease: float
) -> np.ndarray:
    """Return a distance from `start` >= 0 over which the log kernel falls by `decrease` or more."""
    slope = right * np.expm1(start) - left * np.expm1(-start)
    right_ratio, left_ratio = decrease / (right * np.exp(start)), decrease / (left * np.exp(-start))
    right_width = np.fmin(np.sqrt(2 * right_ratio), np.log(2 + 2 * right_ratio))
    left_width = left_ratio + np.sqrt(2 * left_ratio)
    return np.fmin(decrease / np.abs(slope), np.fmin(right_width, left_width))


def _integrate_tail(start: np.ndarray, right: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Return the integral of the kernel from `start` >= 0 to infinity."""
    half_width = _bound_tail_width(start, right, left, _MAX_LOG_DENSITY_DECREASE) / 2
    total = np.zeros(half_width.shape)
    for group in _NODE_GROUPS:
        v = start + np.multiply.outer(1 + _NODES[group], half_width)
        total += np.tensordot(_WEIGHTS[group], np.exp(_compute_log_kernel(v, right, left)), 1)
    return total * half_width


def _integrate_kernel(right: np.ndarray, left: np.ndarray) -> np.ndarray:
    zero = np.zeros(())
    return _integrate_tail(zero, right, left) + _integrate_tail(zero, left, right)


def _compute_upper_tail(
    v: np.ndarray, right: np.ndarray, left: np.ndarray, normaliser: np.ndarray
) -> np.ndarray:
    sides = np.where(v >= 0, right, left), np.where(v >= 0, left, right)
    tail = _integrate_tail(np.abs(v), *sides) / normaliser
    return np.where(v >= 0, tail, 1 - tail)


def _invert_upper_tail(
    p: np.ndarray, right: np.ndarray, left: np.ndarray, normaliser: np.ndarray
) -> np.ndarray:
    from scipy.optimize.elementwise import find_root

    def compute_residual(v: np.ndarray, score: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        return np.clip(special.ndtri(_compute_upper_tail(v, *parameters)), -40, 40) - score

    lower = -_bound_tail_width(np.zeros(()), left, right, _MAX_LOG_DENSITY_DECREASE)
    upper = _bound_tail_width(np.zeros(()), right, left, _UNDERFLOW_DECREASE)
    arguments = special.ndtri(p), right, left, normaliser
    tolerances = {"xatol": 1e-16, "fatol": 1e-13}
    return find_root(compute_residual, (lower, upper), args=arguments, tolerances=tolerances).x


def _compute_kernel_parameters(
    p: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return exp(mode of log x), and the kernel's `right` and `left`, whose difference is `p`."""
    larger = (np.abs(p) + np.hypot(p, np.sqrt(a) * np.sqrt(b))) / 2
    smaller = a * b / (4 * larger)
    right, left = np.where(p >= 0, larger, smaller), np.where(p >= 0, smaller, larger)
    return 2 * right / a, right, left


class _InverseGaussianForm(Parametric):
    """p(x) is proportional to x^(p - 1) exp(-(a x + b / x) / 2)."""

    @abstractmethod
    def _get_coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return p, a and b."""

    @cache_moment
    def _kernel(self) -> tuple[np.ndarray, ...]:
        mode, right, left = _compute_kernel_parameters(*self._get_coefficients())
        return mode, right, left, _integrate_kernel(right, left)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        mode, right, left, normaliser = self._kernel
        log_kernel = _compute_log_kernel(np.log(x / mode), right, left)
        return np.where(x == 0, -np.inf, log_kernel - np.log(normaliser) - np.log(x))

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        mode, right, left, normaliser = self._kernel
        return _compute_upper_tail(np.log(mode / x), left, right, normaliser)

    def _sf(self, x: np.ndarray) -> np.ndarray:
        mode, right, left, normaliser = self._kernel
        return _compute_upper_tail(np.log(x / mode), right, left, normaliser)

    def _ppf(self, p: np.ndarray) -> np.ndarray:
        mode, right, left, normaliser = self._kernel
        return mode * np.exp(-_invert_upper_tail(p, left, right, normaliser))

    def _isf(self, p: np.ndarray) -> np.ndarray:
        mode, right, left, normaliser = self._kernel
        return mode * np.exp(_invert_upper_tail(p, right, left, normaliser))


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseGaussian(_InverseGaussianForm):
    """Inverse Gaussian (Wald) distribution, for x > 0.

    p(x) is proportional to x^(-3/2) exp(-shape (x - mean)^2 / (2 mean^2 x)). It equals
    `scipy.stats.invgauss(mean / shape, scale=shape)`. Array parameters broadcast, and the entries
    are independent.

    Parameters
    ----------
    mean : array_like
        Mean, > 0.
    shape : array_like
        Shape, > 0. The variance is mean^3 / shape.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.InverseGaussian(mean=2, shape=4).var)
    2.0
    """

    mean: Positive
    shape: Positive

    @cache_moment
    def var(self) -> np.ndarray:
        return self.mean**3 / self.shape

    def _get_coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(-0.5), self.shape / self.mean**2, self.shape

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        return np.random.default_rng(seed).wald(self.mean, self.shape, (size, *self.value_shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedInverseGaussian(_InverseGaussianForm):
    """Generalised inverse Gaussian distribution, for x > 0.

    p(x) is proportional to x^(p - 1) exp(-(a x + b / x) / 2). It equals
    `scipy.stats.geninvgauss(p, sqrt(a b), scale=sqrt(b / a))`. Array parameters broadcast, and the
    entries are independent.

    Parameters
    ----------
    p : array_like
        Order.
    a : array_like
        Coefficient of x, > 0.
    b : array_like
        Coefficient of 1 / x, > 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.GeneralisedInverseGaussian(p=-0.5, a=1, b=4).mean.round(9))
    2.0
    """

    p: Real
    a: Positive
    b: Positive

    def _get_coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.p, self.a, self.b

    def _compute_log_moment(self, order: int) -> np.ndarray:
        """Return log E[e^(order v)], from the normaliser of the distribution with p + `order`."""
        mode, right, left, normaliser = self._kernel
        shifted_mode, *sides = _compute_kernel_parameters(self.p + order, self.a, self.b)
        v = np.log(shifted_mode / mode)
        log_ratio = np.log(_integrate_kernel(*sides) / normaliser)
        return order * v + _compute_log_kernel(v, right, left) + log_ratio

    @cache_moment
    def mean(self) -> np.ndarray:
        return self._kernel[0] * np.exp(self._compute_log_moment(1))

    @cache_moment
    def var(self) -> np.ndarray:
        log_ratio = self._compute_log_moment(2) - 2 * self._compute_log_moment(1)
        return self.mean**2 * np.expm1(log_ratio)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        from scipy import stats

        return np.sqrt(self.b / self.a) * stats.geninvgauss.rvs(
            self.p,
            np.sqrt(self.a * self.b),
            size=(size, *self.value_shape),
            random_state=np.random.default_rng(seed),
        )
