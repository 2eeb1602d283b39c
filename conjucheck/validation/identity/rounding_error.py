"""Estimates of the rounding error in the log density ratio of a correct claim."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Joint
from conjucheck.backends.density import Points
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.identity.coordinates import Coordinates

EPS = float(np.finfo(float).eps)
ULPS = 16
_LINE_STEPS = (7e-4, 2e-6)
_LogDensity = Callable[[Points], np.ndarray]


def measure_noise(
    log_ratio: _LogDensity, start: Points, end_point: Points, coordinates: Coordinates
) -> float:
    """Return the rounding noise of a function, from fourth differences along a short line.

    They cancel a smooth trend, and so any error in a formula (More and Wild 2011, "Estimating
    computational noise"). The line runs from `start` to `end_point`, which are single points.
    """
    line = {}
    for name, (values,) in start.items():
        step = end_point[name][0] - values
        if name in coordinates.discrete_names:
            step = np.zeros_like(step)
        elif name not in coordinates.subspaces:
            # A term such as log(x) is smooth only over distances that are small relative to x.
            limit = np.where(values == 0, np.inf, np.abs(values))
            step = np.clip(step, -limit, limit)
        line[name] = values + np.multiply.outer(np.outer(_LINE_STEPS, range(8)).ravel(), step)
        if coordinates.spaces.get(name) == "simplex":
            line[name] /= line[name].sum(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.diff(log_ratio(line).reshape(len(_LINE_STEPS), -1), 4))
    coarse_noise, fine_noise = np.nan_to_num(differences, posinf=0).max(axis=1) / np.sqrt(70)
    # Noise does not shrink with the step. A sharp feature, such as an edge, does.
    return float(min(coarse_noise, 30 * fine_noise) if fine_noise else coarse_noise)


def measure_sensitivity(
    logpdf: _LogDensity, points: Points, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the change in `logpdf` when each value changes by `ULPS` units in the last place.

    No formula computes a mean more precisely than that, which matters for data far from zero.
    """
    perturbed_points = {}
    for name, array in points.items():
        signs = rng.choice([-1.0, 1.0], array.shape)
        if array.ndim == 3 and np.array_equal(array, array.swapaxes(1, 2)):
            signs = np.tril(signs) + np.tril(signs, -1).swapaxes(1, 2)
        perturbed_points[name] = np.where(
            array == np.round(array), array, array * (1 + ULPS * EPS * signs)
        )
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(logpdf(perturbed_points) - values), nan=0.0, posinf=0.0)


def estimate_unstable_loss(claim: Claim, rng: np.random.Generator) -> float:
    """Return the log density error that common unstable formulas for `claim` would have.

    For a Gaussian the formula is inv(precision) @ b, which is evaluated on perturbed copies. With
    an unknown variance, there is also a sum of squares minus a squared mean.
    """
    loss = 0.0
    for claimed_factor, block in zip(claim.factors, claim.blocks, strict=True):
        distribution = block.distribution
        factor = getattr(distribution, "factor", None)
        mean = np.ravel(np.nan if factor is None else getattr(distribution, "mean", np.nan))
        if factor is not None and len(factor) == mean.size and np.isfinite(mean).all():
            parameters: Any = distribution
            has_noise = hasattr(parameters, "shape")
            noise_sd = np.sqrt(parameters.scale / parameters.shape) if has_noise else 1.0
            loss += _estimate_inversion_loss(factor.precision_rows, mean / noise_sd, rng)
        if claimed_factor.parents or isinstance(distribution, Joint):
            with np.errstate(all="ignore"):
                loss += EPS * float(np.nansum(block.mean**2 / block.var))
    return loss


def _estimate_inversion_loss(rows: np.ndarray, mean: np.ndarray, rng: np.random.Generator) -> float:
    precision, losses, is_large = rows.T @ rows, [], len(mean) >= 300
    # A few random columns estimate the Frobenius norm of a large matrix.
    probes = rng.normal(0, 0.25, (len(mean), 16)) if is_large else np.eye(len(mean))
    for _ in range(1 if is_large else 6):
        noise = rng.uniform(-EPS, EPS, precision.shape)
        try:
            cov = np.linalg.inv(precision * (1 + noise + noise.T))
        except np.linalg.LinAlgError:
            return np.inf
        lower = np.tril(cov) + np.tril(cov, -1).T
        shift = np.linalg.norm(rows @ (cov @ (precision @ mean) - mean))
        losses.append(shift + np.linalg.norm(rows @ (lower @ (rows.T @ probes)) - probes))
    return float(max(losses))
