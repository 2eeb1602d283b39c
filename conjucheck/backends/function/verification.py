"""Measurements of an opaque log density: its rounding noise, and the accuracy of its gradient."""

from dataclasses import dataclass
from math import comb

import numpy as np

from conjucheck.backends.density import UnconstrainedDensity

_DIFFERENCE_ORDER, _LINE_LENGTH = 6, 14
_LINE_STEP = 2e-3  # in units of the posterior's scale
_GRADIENT_STEPS = np.array([1e-2, 1e-3])
_MIN_GRADIENT_TOLERANCE = 1e-6


def measure_noise(
    density: UnconstrainedDensity, vectors: np.ndarray, directions: np.ndarray
) -> float:
    """Return the typical rounding error, from high-order differences along short lines.

    The differences cancel a smooth trend (More and Wild 2011, "Estimating computational noise").
    """
    offsets = _LINE_STEP * np.arange(_LINE_LENGTH)[:, None, None] * directions
    values = density.compute_unconstrained_density(
        (vectors + offsets).reshape(-1, vectors.shape[1])
    )
    differences = np.diff(values.reshape(_LINE_LENGTH, -1), _DIFFERENCE_ORDER, axis=0)
    variances = np.mean(differences**2, axis=0) / comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER)
    # The median ignores the few lines that cross a kink or a boundary.
    variances = variances[np.isfinite(variances)]
    return float(np.sqrt(np.median(variances))) if variances.size else 0.0


@dataclass(frozen=True)
class GradientError:
    """A derivative that differs from finite differences, on the unconstrained scale."""

    row: int
    column: int
    actual: float
    expected: float


def find_gradient_error(
    density: UnconstrainedDensity, vectors: np.ndarray, gradients: np.ndarray, scales: np.ndarray
) -> GradientError | None:
    """Return the largest error of `gradients` that rounding and truncation do not explain."""
    rows, columns = np.nonzero(np.broadcast_to(scales > 0, vectors.shape))
    values, units = density.compute_unconstrained_density(vectors)[rows], scales[columns]
    slopes, curvatures = [], []
    for step in _GRADIENT_STEPS:
        forward, backward = (
            density.compute_shifted_density(vectors, rows, columns, sign * step * units)
            for sign in (1, -1)
        )
        slopes.append((forward - backward) / (2 * step))
        curvatures.append((forward + backward - 2 * values) / step**2)
    expected = slopes[1] + (slopes[1] - slopes[0]) / 99
    actual = gradients[rows, columns] * units
    noise = density.rounding_noise + np.finfo(float).eps * np.abs(values)
    tolerance = _MIN_GRADIENT_TOLERANCE * (1 + np.abs(expected)) + np.abs(slopes[1] - slopes[0])
    # A change of curvature with the step indicates a kink, where the slopes are unreliable.
    tolerance += _GRADIENT_STEPS[1] * np.abs(curvatures[1] - curvatures[0])
    tolerance += 30 * noise / _GRADIENT_STEPS[1]
    ratios = np.where(np.isfinite(actual), np.abs(actual - expected) / tolerance, np.inf)
    ratios[~np.isfinite(tolerance)] = 0
    if not ratios.size or ratios[index := int(ratios.argmax())] <= 1:
        return None
    unit = units[index]
    return GradientError(rows[index], columns[index], actual[index] / unit, expected[index] / unit)
