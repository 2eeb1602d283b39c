"""Detection of jumps and boundaries of a density, at which an identity of its gradient fails."""

import numpy as np

from conjucheck.backends.density import UnconstrainedDensity

_SEGMENT_COUNT, _MAX_EXTREME_COUNT = 1200, 400
_LEVEL_COUNT = 14
_MIN_JUMP, _MIN_SHARP_CHANGE = 3e-3, 0.1
_NEGLIGIBLE_LOG_RATIO = 3.0  # below the lowest density of a draw
_MAX_STEP_RATIO = 6.0
_MAX_NOISE = 1e-8
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])


@np.errstate(all="ignore")
def is_density_smooth(
    density: UnconstrainedDensity,
    vectors: np.ndarray,
    scales: np.ndarray,
    ess: float,
    rng: np.random.Generator,
) -> bool:
    """Bisect random segments from draws, and outward ones from extremes, to their sharpest change.

    The fourth difference of a smooth function then falls quickly, and that of a jump does not.
    """
    is_continuous = ~density.is_discrete
    starts, heads, tails = vectors[rng.integers(len(vectors), size=(3, _SEGMENT_COUNT))]
    columns = rng.permutation(np.flatnonzero(is_continuous))[: _MAX_EXTREME_COUNT // 2]
    extreme_rows = [f(vectors[:, column]) for f in (np.argmin, np.argmax) for column in columns]
    outward_steps = np.zeros((2, len(columns), len(scales)))
    outward_steps[:, np.arange(len(columns)), columns] = np.outer([-0.5, 0.5], scales[columns])
    starts = np.vstack([starts, vectors[extreme_rows]])
    # Along a step from far in a heavy tail, the whole bulk would look like a sharp feature.
    limits = _MAX_STEP_RATIO * np.median(np.abs(heads - tails), axis=0) * is_continuous
    steps = np.vstack([0.7 * np.clip(heads - tails, -limits, limits), *outward_steps]) / 4

    def evaluate_offsets(offsets: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [density.compute_unconstrained_density(starts + k * steps) for k in offsets]
        )

    values = evaluate_offsets(np.arange(5))
    if density.rounding_noise + np.finfo(float).eps * np.median(np.abs(values[:, 0])) > _MAX_NOISE:
        return False
    min_log_density = values[:, 0].min() - _NEGLIGIBLE_LOG_RATIO
    # A feature is too sharp if few draws fall within it.
    sharp_level = np.clip(np.log2(ess / 60), 3, 7)
    for level in range(_LEVEL_COUNT):
        changes = np.abs(values @ _FOURTH_DIFFERENCE)
        changes[values.max(axis=1) < min_log_density] = 0
        if not changes.max() < (np.inf if level < sharp_level else _MIN_SHARP_CHANGE):
            return False
        if not (rows := np.flatnonzero(changes > _MIN_JUMP)).size:
            return True
        starts, steps = starts[rows], steps[rows] / 2
        fine_values = np.empty((len(rows), 9))
        fine_values[:, ::2] = values[rows]
        fine_values[:, 1::2] = evaluate_offsets(np.arange(1, 8, 2))
        windows = np.lib.stride_tricks.sliding_window_view(fine_values, 5, axis=1)
        offsets = np.nan_to_num(np.abs(windows @ _FOURTH_DIFFERENCE), nan=np.inf).argmax(axis=1)
        starts, values = starts + offsets[:, None] * steps, windows[np.arange(len(rows)), offsets]
    return False
