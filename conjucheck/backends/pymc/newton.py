"""Damped Newton iteration for many systems of equations at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjucheck.backends.pymc.jacobians import Jacobians

_MAX_STEP_COUNT = 60
_MAX_DAMPING_COUNT = 20
# A system with no root needs increasing damping, so the total number of attempts is limited.
_MAX_TOTAL_DAMPING_COUNT = 40
_MAX_UNIT_STEP = 4.0
_ROUNDING_STEP_THRESHOLD = 1e-3
_MIN_RELATIVE_SLOPE = 1e-12
_STEP_TOLERANCE = 1e-9  # one further step reduces the error to the rounding level

# The arguments are points, as rows, and the index of the system of each point.
type SystemFunction[T] = Callable[[np.ndarray, np.ndarray], T]


@dataclass(frozen=True)
class Solutions:
    """The last iterate of each system, and which of its equations have no root.

    An equation in one unknown has no root if its derivative vanishes before its residual changes
    sign, as for exp(u) = -1. Any other unsolved system has only failed to converge.
    """

    iterates: np.ndarray
    is_solved: np.ndarray
    is_rootless: np.ndarray

    @property
    def roots(self) -> np.ndarray:
        return np.where(self.is_solved[:, None], self.iterates, np.nan)


def solve_systems(
    compute_residuals: SystemFunction[np.ndarray],
    compute_jacobians: SystemFunction[Jacobians],
    starts: np.ndarray,
    has_unit_scale: np.ndarray,
    is_affine: bool,
) -> Solutions:
    """Solve one system of equations for each row of `starts`.

    The tolerance is absolute for an unknown where `has_unit_scale` is true, and otherwise relative.
    """
    points, active_indices = starts.copy(), np.arange(len(starts))
    is_stalled, is_solved = np.zeros(starts.shape, dtype=bool), np.zeros(len(starts), dtype=bool)
    previous_steps, acceleration_factors = np.zeros(starts.shape), np.ones(starts.shape)
    damping_counts = np.zeros(len(starts), dtype=int)
    for _ in range(_MAX_STEP_COUNT):
        if not active_indices.size:
            break
        current_points = points[active_indices]
        jacobians = compute_jacobians(current_points, active_indices)
        compute_norms = jacobians.structure.compute_block_norms
        steps = -jacobians.solve_linear(compute_residuals(current_points, active_indices))
        lengths, scales = compute_norms(steps), has_unit_scale + np.abs(current_points)
        is_stalled[active_indices] |= ~np.isfinite(lengths)
        is_unconverged = (
            compute_norms(np.abs(steps) > _STEP_TOLERANCE * scales) > 0
        ) & ~is_stalled[active_indices]
        steps[is_stalled[active_indices]] = 0
        # In the tail of an exponential, a Newton step is either very large or of constant length. A
        # large step is clipped, and a repeated step is scaled up.
        is_scalar = is_unconverged & (lengths == np.abs(steps))
        is_clipped = is_scalar & has_unit_scale & (lengths > _MAX_UNIT_STEP)
        steps = np.where(is_clipped, np.copysign(_MAX_UNIT_STEP, steps), steps)
        is_repeated = is_scalar & (
            np.abs(steps - previous_steps[active_indices]) < 0.1 * np.abs(steps)
        )
        previous_steps[active_indices], factors = (
            steps,
            np.where(is_repeated, 2 * acceleration_factors[active_indices], 1.0),
        )
        # Damp each block's step until the next step would be shorter. This test is scale-invariant.
        needs_damping = is_unconverged.copy()
        for attempt in range(_MAX_DAMPING_COUNT):
            if not (rows := np.flatnonzero(needs_damping.any(axis=1))).size:
                break
            trial_points = current_points[rows] + factors[rows] * steps[rows]
            next_steps = -jacobians.solve_linear(
                compute_residuals(trial_points, active_indices[rows]), rows
            )
            has_overshot = (factors[rows] > 1) & (next_steps * steps[rows] < 0)
            is_shorter = compute_norms(next_steps) < lengths[rows] * (1 + 1e-9 * is_clipped[rows])
            needs_damping[rows] &= has_overshot | ~is_shorter
            # A short full step is rejected through rounding error, or because it crosses a pole.
            # In both cases the current point is the better one.
            if not attempt:
                is_rounding_limited = needs_damping & (
                    lengths
                    < _ROUNDING_STEP_THRESHOLD * np.minimum(1, compute_norms(scales) + is_affine)
                )
                factors[is_rounding_limited] = 0
                needs_damping, is_unconverged = (
                    needs_damping & ~is_rounding_limited,
                    is_unconverged & ~is_rounding_limited,
                )
            damping_counts[active_indices] += (needs_damping & (factors <= 1)).any(axis=1)
            reduced_factors = np.where(
                factors > 1, np.fmax(1, factors / 4), factors / 2 ** (1 + attempt)
            )
            factors = np.where(needs_damping, reduced_factors, factors)
        is_stalled[active_indices] |= needs_damping
        points[active_indices] = np.where(
            needs_damping, current_points, current_points + factors * steps
        )
        acceleration_factors[active_indices] = np.fmax(factors, 1)
        is_solved[active_indices] = ~(is_unconverged | is_stalled[active_indices]).any(axis=1)
        can_continue = (is_unconverged & ~needs_damping).any(axis=1)
        active_indices = active_indices[
            can_continue & (damping_counts[active_indices] < _MAX_TOTAL_DAMPING_COUNT)
        ]
    failed_indices, is_rootless = np.flatnonzero(~is_solved), np.zeros(starts.shape, dtype=bool)
    if failed_indices.size:
        initial_residuals, final_residuals = (
            compute_residuals(x[failed_indices], failed_indices) for x in (starts, points)
        )
        had_zero_slope, has_zero_slope = (
            compute_jacobians(x[failed_indices], failed_indices).compute_row_norms()
            < _MIN_RELATIVE_SLOPE * np.abs(residuals)
            for x, residuals in ((starts, initial_residuals), (points, final_residuals))
        )
        is_scalar = jacobians.structure.is_scalar_row
        is_rootless[failed_indices] = (
            is_scalar
            & has_zero_slope
            & ~had_zero_slope
            & (final_residuals * initial_residuals > 0)
            & np.isfinite(final_residuals)
        )
    return Solutions(points, is_solved, is_rootless)
