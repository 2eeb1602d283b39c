"""Log densities and distribution functions that are accurate for very large shapes and counts.

At a count of 1e9, the direct formulas subtract terms near 2e10 to obtain a result near 10. These
functions use the saddle-point form instead (Loader 2000, "Fast and accurate computation of
binomial probabilities"), which has no large intermediate terms.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

LOG_2PI = float(np.log(2 * np.pi))
# For arguments of at least this value, five terms of Stirling's series give float64 precision.
_STIRLING_THRESHOLD = 15.0


def _compute_stirling_error(n: np.ndarray) -> np.ndarray:
    """Return log n! - (n log n - n + log(2 pi n) / 2), for n >= _STIRLING_THRESHOLD."""
    r = (1 / n) ** 2
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / n


def compute_log_gamma_ratio(a: ArrayLike, step: ArrayLike) -> np.ndarray:
    """Return log(Gamma(a + step) / (Gamma(a) a^step)), which tends to zero as `a` increases."""
    a, step = np.asarray(a, dtype=float), np.asarray(step, dtype=float)
    with np.errstate(all="ignore"):
        direct_value = special.gammaln(a + step) - special.gammaln(a) - step * np.log(a)
        series_value = (a + step - 0.5) * np.log1p(step / a) - step
        series_value = series_value + (
            _compute_stirling_error(a + step) - _compute_stirling_error(a)
        )
    return np.where(np.minimum(a, a + step) >= _STIRLING_THRESHOLD, series_value, direct_value)


def _compute_deviance(count: ArrayLike, expected: ArrayLike) -> np.ndarray:
    """Return count log(count / expected) + expected - count, which is half the Poisson deviance."""
    count, expected = np.asarray(count, dtype=float), np.asarray(expected, dtype=float)
    with np.errstate(all="ignore"):
        relative_difference = (expected - count) / count
        log_ratio = np.where(
            np.abs(relative_difference) < 0.5,
            np.log1p(relative_difference),
            np.log(expected / count),
        )
        return np.where(count == 0, expected, count * (relative_difference - log_ratio))


def compute_log_gamma_density(shape: ArrayLike, x: ArrayLike) -> np.ndarray:
    """Return the log density of Gamma(shape, rate=1) at `x`.

    For shape = k + 1, this is the log mass of Poisson(x) at k.
    """
    shape, x = np.asarray(shape, dtype=float), np.asarray(x, dtype=float)
    is_large = shape > _STIRLING_THRESHOLD + 1
    if is_large.any() and not is_large.all():
        shape, x, is_large = np.broadcast_arrays(shape, x, is_large)
        log_density = np.empty(x.shape)
        for mask in (is_large, ~is_large):
            log_density[mask] = compute_log_gamma_density(shape[mask], x[mask])
        return log_density
    k = shape - 1
    with np.errstate(all="ignore"):
        if is_large.all():
            return -_compute_deviance(k, x) - (
                _compute_stirling_error(k) + (LOG_2PI + np.log(k)) / 2
            )
        return special.xlogy(k, x) - x - special.gammaln(shape)


def _is_in_extreme_lower_tail(shape: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return where SciPy's `gammainc` truncates its series before convergence.

    At shape 1e9, its result can be 75% too low.
    """
    return (shape > 1e5) & (x < shape - 4 * np.sqrt(shape)) & (x > shape / 2)


def compute_gamma_cdf(shape: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the CDF of Gamma(shape, rate=1), by Temme's expansion (DLMF 8.12) at large shapes."""
    cdf, is_extreme = special.gammainc(shape, x), _is_in_extreme_lower_tail(shape, x)
    if not is_extreme.any():
        return cdf
    with np.errstate(all="ignore"):
        relative_difference = (x - shape) / shape
        eta = -np.sqrt(2 * (relative_difference - np.log1p(relative_difference)))
        series = 1 / relative_difference - 1 / eta - (1 / 540 + eta / 288) / shape
        correction = np.exp(-(shape * eta**2 + LOG_2PI) / 2) / np.sqrt(shape) * series
        return np.where(is_extreme, special.ndtr(eta * np.sqrt(shape)) - correction, cdf)


def compute_gamma_ppf(shape: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return the quantile of Gamma(shape, rate=1) at probability `p`."""
    x = special.gammaincinv(shape, p)
    is_extreme = _is_in_extreme_lower_tail(shape, x)
    for _ in range(4 if is_extreme.any() else 0):  # Newton iterations on the log CDF
        cdf = compute_gamma_cdf(shape, x)
        x = np.where(
            is_extreme, x - np.log(cdf / p) * cdf / np.exp(compute_log_gamma_density(shape, x)), x
        )
    return x


def compute_log_beta_density(
    alpha: ArrayLike, beta: ArrayLike, p: ArrayLike, q: ArrayLike
) -> np.ndarray:
    """Return the log density of Beta(alpha, beta) at `p`.

    `q` is 1 - p, which the caller may be able to compute without cancellation.
    """
    n = np.add(alpha, beta)
    terms = compute_log_gamma_density(alpha, n * p) + compute_log_gamma_density(beta, n * q)
    return terms - compute_log_gamma_density(n, n) + np.log(n)


def compute_log_dirichlet_density(alpha: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the log density of Dirichlet(alpha) at `x`, with categories on the last axis."""
    n = alpha.sum(axis=-1)
    terms = compute_log_gamma_density(alpha, n[..., None] * x).sum(axis=-1)
    return terms - compute_log_gamma_density(n, n) + (alpha.shape[-1] - 1) * np.log(n)


def compute_log_multinomial_mass(counts: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return the multinomial log mass of `counts`, with categories on the last axis.

    It is computed as the mass of independent Poisson counts, conditional on their total.
    """
    n = counts.sum(axis=-1)
    terms = compute_log_gamma_density(counts + 1, n[..., None] * p).sum(axis=-1)
    return terms - compute_log_gamma_density(n + 1, n)


def compute_beta_cdf(alpha: ArrayLike, beta: ArrayLike, p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Return P(Beta(alpha, beta) <= p), using `q` = 1 - p where `p` is close to 1."""
    alpha, beta, p, q = np.broadcast_arrays(alpha, beta, p, q)
    cdf = np.empty(p.shape)
    is_near_one = q < 1e-2
    cdf[~is_near_one] = special.betainc(alpha[~is_near_one], beta[~is_near_one], p[~is_near_one])
    cdf[is_near_one] = special.betaincc(beta[is_near_one], alpha[is_near_one], q[is_near_one])
    return cdf


def compute_log_ratio(x: np.ndarray, base: ArrayLike) -> np.ndarray:
    """Return log(x / base), with full relative precision when `x` is close to `base`."""
    with np.errstate(all="ignore"):
        relative_difference = np.subtract(x, base) / base
        return np.where(
            np.abs(relative_difference) < 0.5,
            np.log1p(relative_difference),
            np.log(x) - np.log(base),
        )


def compute_log_gamma_integral(shape: float, rate: float, count: float, total: float) -> float:
    """Return log E[t^count exp(-total t)], for t ~ Gamma(shape, rate)."""
    log_power_terms = count * np.log(shape / (rate + total)) - shape * np.log1p(total / rate)
    return float(compute_log_gamma_ratio(shape, count) + log_power_terms)
