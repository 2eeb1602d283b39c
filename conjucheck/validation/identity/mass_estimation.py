"""Derivative-free maximisation of a log density, and the mass around the maximum.

The density may be zero outside a region, so its maximum often lies on a boundary, and its scale
is unknown. Hence each sweep scans every coordinate on a geometric grid.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MIN_SWEEP_COUNT, _MAX_SWEEP_COUNT = 6, 24
_FINAL_GAIN, _ACCEPTABLE_GAIN = 0.02, 1.0  # of a sweep, in log density
_GROUP_COUNT = 12
_MAX_RESET_ROUNDS = 12
_MIN_GRID_SIZE, _MAX_GRID_SIZE = 32, 200  # on each side
_STEP_FRACTIONS = 2.0 ** np.concatenate([np.arange(4, 0, -0.25), np.arange(0, -8, -1)])

type RowFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Mode:
    """`log_mass` integrates over `columns` only. If not `is_converged`, it is unreliable."""

    row: np.ndarray
    log_mass: float
    columns: np.ndarray
    is_converged: bool


@dataclass(frozen=True)
class ModeFinder:
    """`scales` are typical distances for each coordinate. A sweep has about `sweep_size` points."""

    scales: np.ndarray
    is_discrete: np.ndarray
    sweep_size: int

    def reset_coordinates(
        self, log_density: RowFunction, row: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        """Return `row` with coordinates moved to `centre` wherever that raises the density."""
        value = log_density(row[None])[0]
        for _ in range(_MAX_RESET_ROUNDS if row.size > 1 else 0):
            displaced_columns = np.flatnonzero(row != centre)
            if displaced_columns.size < 2:
                break
            groups = np.array_split(displaced_columns, min(_GROUP_COUNT, displaced_columns.size))
            masks = np.array([np.isin(np.arange(row.size), group) for group in groups])
            values = log_density(np.where(masks, centre, row))
            improving_mask = masks[values > value].any(axis=0)
            trials = np.where(
                np.vstack([~masks, improving_mask, masks[values.argmax()]]), centre, row
            )
            values = log_density(trials)
            if not values.max() > value:
                break
            row, value = trials[values.argmax()], values.max()
        return row

    def find_mode(
        self,
        log_density: RowFunction,
        row: np.ndarray,
        columns: np.ndarray,
        has_budget: Callable[[], bool] = lambda: True,
    ) -> Mode:
        """Maximise from `row`. The mass is exact for a Gaussian, or for independent coordinates."""
        value = log_density(row[None])[0]
        for sweep in range(1, _MAX_SWEEP_COUNT + 1):
            best_row, log_widths = self._scan_coordinates(log_density, row, columns)
            log_widths -= value
            newton_step, log_correction = self._take_newton_step(
                log_density, row, columns, np.exp(log_widths)
            )
            single_steps = np.where(columns[:, None] == np.arange(row.size), best_row - row, 0)
            trials = row + np.vstack(
                [
                    np.outer(_STEP_FRACTIONS, best_row - row),
                    np.outer(_STEP_FRACTIONS, newton_step),
                    single_steps,
                ]
            )
            trials = np.where(self.is_discrete, np.round(trials), trials)
            values = log_density(trials)
            gain, log_mass = values.max() - value, value + log_widths.sum() + log_correction
            mode = Mode(row, log_mass, columns, is_converged=bool(gain < _ACCEPTABLE_GAIN))
            if not gain > _FINAL_GAIN or (sweep >= _MIN_SWEEP_COUNT and not has_budget()):
                break
            row, value = trials[values.argmax()], values.max()
        return mode

    def _scan_coordinates(
        self, log_density: RowFunction, row: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the maximiser of each coordinate separately, and the log integral along each."""
        best_row, log_integrals = row.copy(), np.empty(len(columns))
        size = int(np.clip(self.sweep_size / (2 * len(columns)), _MIN_GRID_SIZE, _MAX_GRID_SIZE))
        grids = [self._build_grid(row[column], column, size) for column in columns]

        def evaluate_grids(grids: list[np.ndarray]) -> list[np.ndarray]:
            counts = [len(grid) for grid in grids]
            rows = np.tile(row, (sum(counts), 1))
            rows[np.arange(len(rows)), np.repeat(columns, counts)] = np.concatenate(grids)
            return np.split(log_density(rows), np.cumsum(counts)[:-1])

        parts = evaluate_grids(grids)
        refined_grids = [
            *map(_subdivide_intervals, grids, parts, self.is_discrete[columns], strict=True)
        ]
        for index, (refined_grid, values) in enumerate(
            zip(refined_grids, evaluate_grids(refined_grids), strict=True)
        ):
            grids[index], order = np.unique(
                np.append(grids[index], refined_grid), return_index=True
            )
            parts[index] = np.append(parts[index], values)[order]
        for index, (column, grid, values) in enumerate(zip(columns, grids, parts, strict=True)):
            best_row[column] = grid[values.argmax()]
            log_integrals[index] = _integrate_grid(grid, values, self.is_discrete[column])
        return best_row, log_integrals

    def _build_grid(self, origin: float, column: int, size: int) -> np.ndarray:
        max_offset = 1e6 * max(abs(origin), self.scales[column])
        min_offset = 1e-15 * (abs(origin) or self.scales[column])
        min_offset = 1.0 if self.is_discrete[column] else min_offset
        typical_offset = max(self.scales[column], 2 * min_offset)
        # Half of the points cover the scales at which the claim's own density varies.
        ranges = [
            (min_offset, max(max_offset, 8 * min_offset)),
            (max(typical_offset / 50, min_offset), typical_offset * 50),
        ]
        offsets = np.concatenate([np.geomspace(*bounds, size // 2) for bounds in ranges])
        # Near zero, a diffuse density has its mass on a logarithmic scale.
        multiples = origin * np.geomspace(1e-40, 1e40, size)
        multiples = multiples[np.abs(multiples) < max_offset]
        grid = np.concatenate([origin - offsets, [origin], origin + offsets, multiples])
        return np.unique(np.round(grid) if self.is_discrete[column] else grid)

    def _take_newton_step(
        self, log_density: RowFunction, row: np.ndarray, columns: np.ndarray, widths: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the step, and the log factor by which correlations enlarge the mass."""
        step = np.zeros(row.size)
        steps = np.zeros((len(columns), row.size))
        # Away from the mode, a scan's integral is far larger than the local scale.
        sizes = 0.02 * np.minimum(widths, self.scales[columns])
        steps[np.arange(len(columns)), columns] = sizes
        steps = steps[~self.is_discrete[columns]]
        if len(steps) < 2:
            return step, 0.0
        values = log_density(np.vstack([row, row + steps, row - steps]))
        centre, (forward_values, backward_values) = values[0], np.split(values[1:], 2)
        is_smooth = np.isfinite(forward_values + backward_values)
        steps, forward_values, backward_values = (
            steps[is_smooth],
            forward_values[is_smooth],
            backward_values[is_smooth],
        )
        first, second = np.tril_indices(len(steps), -1)
        if not first.size:
            return step, 0.0
        pairs = log_density(row + steps[first] + steps[second])
        curvature = np.diag(2 * centre - forward_values - backward_values)
        curvature[first, second] = forward_values[first] + forward_values[second] - pairs - centre
        try:
            factor = np.linalg.cholesky(np.nan_to_num(curvature, posinf=0, neginf=0))
        except np.linalg.LinAlgError:
            return step, 0.0
        step = np.linalg.solve(factor @ factor.T, (forward_values - backward_values) / 2) @ steps
        return step, float(np.log(np.sqrt(np.diag(curvature)) / np.diag(factor)).sum())


def _integrate_grid(grid: np.ndarray, log_values: np.ndarray, is_discrete: bool) -> float:
    """Return the log of a sum or of a trapezoidal integral, which a pole cannot inflate."""
    if is_discrete:
        return float(np.logaddexp.reduce(log_values + np.log(np.gradient(grid))))
    left, right = log_values[:-1], log_values[1:]
    heights = np.minimum(np.logaddexp(left, right) - np.log(2), np.minimum(left, right) + 1)
    return float(np.logaddexp.reduce(heights + np.log(np.diff(grid))))


def _subdivide_intervals(grid: np.ndarray, log_values: np.ndarray, is_discrete: bool) -> np.ndarray:
    """Return points inside the intervals that may hold most mass, and those beside the maximum."""
    bounds = np.maximum(log_values[:-1], log_values[1:]) + np.log(np.diff(grid))
    peak = np.clip(log_values.argmax() - np.arange(2), 0, len(bounds) - 1)
    selected_intervals = np.union1d(np.argsort(bounds)[-4:], peak)
    points = np.linspace(grid[selected_intervals], grid[selected_intervals + 1], 8)[1:-1].ravel()
    return np.round(points) if is_discrete else points
