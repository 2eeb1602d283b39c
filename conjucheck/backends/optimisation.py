"""Local maxima and curvature of a log density, for many starting points at once.

SciPy's optimisers take one start, but a graph evaluates a hundred points as fast as one.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from conjucheck.backends.density import UnconstrainedDensity

_HISTORY_LENGTH = 10
_MAX_STEP_COUNT, _MAX_BACKTRACK_COUNT, _MAX_SCALING_COUNT = 150, 8, 20
_MIN_PREDICTED_GAIN = 1e-6
_HESSIAN_STEP = 0.05
# A larger Hessian is approximated by its diagonal.
_MAX_HESSIAN_SIZE = 300
# Estimating scales takes quadratic time, so a larger problem keeps its initial ones.
_MAX_RESCALED_SIZE = 1000


@dataclass(frozen=True)
class LaplaceApproximation:
    """A Gaussian at a maximum. `root` is a lower-triangular square root of its covariance.

    If `is_regular` is false, the Hessian is not negative definite or was not computed, and `root`
    is a vector of the scales along the axes.
    """

    mode: np.ndarray
    log_density: float
    root: np.ndarray
    axis_scales: np.ndarray  # the sd of each coordinate, given all the others

    @property
    def is_regular(self) -> bool:
        return self.root.ndim == 2

    @property
    def log_mass(self) -> float:
        diagonal = np.diag(self.root) if self.is_regular else self.root
        return self.log_density + float(np.log(np.sqrt(2 * np.pi) * diagonal[diagonal > 0]).sum())

    def transform_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the vectors that have the standard normal `scores`, which are rows."""
        return self.mode + (scores @ self.root.T if self.is_regular else scores * self.root)


@np.errstate(all="ignore")
def estimate_axis_scales(
    density: UnconstrainedDensity, vectors: np.ndarray, initial_scales: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return, for each row and continuous coordinate, a step whose second difference is about 1."""
    scales = np.broadcast_to(initial_scales, vectors.shape) * ~density.is_discrete
    values = density.compute_unconstrained_density(vectors)
    rows, columns = np.nonzero(np.isfinite(values)[:, None] & (scales > 0))
    # The scale lies between these bounds, which prevent oscillation at a kink or a boundary.
    lower, upper = np.zeros(len(rows)), np.full(len(rows), np.inf)
    for _ in range(_MAX_SCALING_COUNT):
        if not rows.size:
            break
        steps = scales[rows, columns]
        forward, backward = (
            density.compute_shifted_density(vectors, rows, columns, sign * steps) - values[rows]
            for sign in (1, -1)
        )
        # Next to a boundary or in a linear tail, the slope limits the scale instead.
        changes = np.where(
            np.isfinite(forward + backward),
            np.fmax(np.abs(forward + backward), np.abs(forward - backward) / 200),
            np.nan_to_num(np.abs(np.fmax(forward, backward)), nan=np.inf, posinf=np.inf),
        )
        # Far from a mode, a change of 1 is lost in the rounding error.
        changes /= np.fmax(1, 1e-9 * np.abs(values[rows]))
        lower, upper = np.where(changes < 1, steps, lower), np.where(changes < 1, upper, steps)
        is_pending = ((changes < 0.5) | (changes > 2)) & (upper > 1.5 * lower)
        proposals = steps * np.clip(changes**-0.5, 1 / 30, 30)
        is_bracketed = (proposals > 1.2 * lower) & (proposals < upper / 1.2)
        proposals = np.where(is_bracketed, proposals, np.sqrt(lower * upper))
        rows, columns, lower, upper = (a[is_pending] for a in (rows, columns, lower, upper))
        scales[rows, columns] = np.clip(proposals[is_pending], 1e-100, 1e100)
    return scales


@np.errstate(all="ignore")
def find_maxima(
    density: UnconstrainedDensity, starts: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run L-BFGS from each row of `starts`, and return the final rows and their log densities.

    `scales` are the units of the coordinates. A coordinate whose scale is 0 is held fixed.
    """

    def compute_slopes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = density.compute_unconstrained_gradient(vectors[rows], scales[rows])
        return values, np.nan_to_num(gradients * scales[rows], posinf=0, neginf=0)

    vectors, scales = starts.copy(), np.broadcast_to(scales, starts.shape)
    values, slopes = compute_slopes(np.arange(len(starts)))
    step_sizes = 1 / np.fmax(np.abs(slopes).max(axis=1), 1)
    rows = np.flatnonzero(np.isfinite(values))
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=_HISTORY_LENGTH)
    for _ in range(min(_MAX_STEP_COUNT, 30 + 2 * starts.shape[1])):
        steps = _apply_inverse_hessian(slopes, history, step_sizes)
        gains = (steps * slopes).sum(axis=1)
        rows = pending_rows = rows[gains[rows] > _MIN_PREDICTED_GAIN]
        for attempt in range(_MAX_BACKTRACK_COUNT):
            if not pending_rows.size:
                break
            trials = vectors[pending_rows] + steps[pending_rows] * scales[pending_rows]
            trial_values = density.compute_unconstrained_density(trials)
            is_accepted = trial_values > values[pending_rows] + 1e-4 * gains[pending_rows]
            is_accepted &= trial_values < np.inf
            vectors[pending_rows[is_accepted]] = trials[is_accepted]
            pending_rows = pending_rows[~is_accepted]
            steps[pending_rows] /= 3 * 2**attempt
            gains[pending_rows] /= 3 * 2**attempt
        if not (rows := np.setdiff1d(rows, pending_rows)).size:
            break
        changes = slopes.copy()
        values[rows], slopes[rows] = compute_slopes(rows)
        changes -= slopes
        curvatures = (steps * changes).sum(axis=1)
        # Where the density is not concave, the pair is ignored and the next step is longer.
        is_concave = curvatures > 1e-4 * gains
        history.append((steps, changes, np.where(is_concave, 1 / curvatures, 0.0)))
        step_sizes = np.where(is_concave, curvatures / (changes**2).sum(axis=1), 4 * step_sizes)
    return vectors, np.nan_to_num(values, nan=-np.inf, neginf=-np.inf)


def _apply_inverse_hessian(
    slopes: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray]],
    step_sizes: np.ndarray,
) -> np.ndarray:
    """Apply the two-loop recursion of L-BFGS to each row."""
    result, coefficients = slopes.copy(), []
    for steps, changes, weights in reversed(history):
        coefficients.append(weights * (steps * result).sum(axis=1))
        result -= coefficients[-1][:, None] * changes
    result *= step_sizes[:, None]
    for (steps, changes, weights), coefficient in zip(history, coefficients[::-1], strict=True):
        result += (coefficient - weights * (changes * result).sum(axis=1))[:, None] * steps
    return result


@np.errstate(all="ignore")
def approximate_maxima(
    density: UnconstrainedDensity, vectors: np.ndarray, scales: np.ndarray
) -> list[LaplaceApproximation]:
    """Refine approximate maxima in their own units, and return the approximation at each."""

    def rescale_axes(vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
        is_affordable = vectors.shape[1] <= _MAX_RESCALED_SIZE
        return estimate_axis_scales(density, vectors, scales) if is_affordable else scales

    scales = rescale_axes(vectors, scales)
    vectors, values = find_maxima(density, vectors, scales)
    scales = rescale_axes(vectors, scales)
    columns = np.flatnonzero(~density.is_discrete)
    roots = list(scales)
    if 0 < len(columns) <= _MAX_HESSIAN_SIZE:
        offsets = _HESSIAN_STEP * np.eye(vectors.shape[1])[columns] * scales[:, None]
        units = np.repeat(scales, len(columns), axis=0)
        forward, backward = (
            density.compute_unconstrained_gradient(
                (vectors[:, None] + sign * offsets).reshape(units.shape), units
            )[1]
            for sign in (1, -1)
        )
        precisions = ((backward - forward) * units).reshape(offsets.shape)[..., columns]
        roots = [
            _factor_covariance(precision / (2 * _HESSIAN_STEP), row_scales, columns)
            for precision, row_scales in zip(precisions, scales, strict=True)
        ]
    return [LaplaceApproximation(*row) for row in zip(vectors, values, roots, scales, strict=True)]


def _factor_covariance(
    precision: np.ndarray, scales: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return `root` of a `LaplaceApproximation`. `precision` is in units of `scales`."""
    precision = (precision + precision.T) / 2
    # A diagonal far from 1 indicates a kink or a flat top, where the Hessian gives no scale.
    if not (np.isfinite(precision).all() and (np.abs(np.log(np.diag(precision))) < 2).all()):
        return scales
    try:
        factor = np.linalg.inv(np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1]).T
    except np.linalg.LinAlgError:
        return scales
    root = np.zeros((len(scales), len(scales)))
    root[np.ix_(columns, columns)] = scales[columns, None] * np.tril(factor)
    return root
