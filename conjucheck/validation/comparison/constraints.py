"""Equality constraints on a draw: symmetry, unit sum, and the subspace of a singular normal.

Scores depend only on the free coordinates, so the constraints are tested separately, up to the
rounding of the draws.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from conjucheck.analytic.distributions.simplex import SUM_TOLERANCE
from conjucheck.analytic.distributions.singular_normal import SingularNormal
from conjucheck.backends.density import Points
from conjucheck.backends.points import select_points
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.comparison.rounding import Grid

if TYPE_CHECKING:
    from conjucheck.validation.comparison.claim_distribution import ClaimDistribution

# Relative to the diagonal. An inverse is symmetric only to its condition number times epsilon.
_FLOAT64_ASYMMETRY, _FLOAT32_ASYMMETRY = 1e-6, 1e-3
# float32 arithmetic accumulates more error than the last rounding.
_FLOAT32_RELATIVE_ERROR = 1e-5


def has_constraints(distribution: ClaimDistribution) -> bool:
    return any(
        space != "free" or block.is_singular for block, space, _ in distribution.iterate_parts()
    )


def find_violations(
    distribution: ClaimDistribution, points: Points, flat_values: np.ndarray, grid: Grid
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each constraint's description, and a mask of the draws that violate it.

    `flat_values` is `points` as one array, with axes (draw, entry).
    """
    for block, space, indices in distribution.iterate_parts():
        if space == "free" and not block.is_singular:
            continue
        values = flat_values[:, indices]
        part_grid = grid.select_entries(distribution.table_rows[indices])
        steps = (
            part_grid.get_steps(values) if part_grid.is_rounded.any() else np.zeros(values.shape)
        )
        is_single_precision = part_grid.is_single_precision.all()
        name = distribution.names[indices.flat[0]].partition("[")[0]
        if space == "symmetric":
            sd = np.sqrt(np.abs(np.diagonal(values, axis1=-2, axis2=-1)))
            tolerance = _FLOAT32_ASYMMETRY if is_single_precision else _FLOAT64_ASYMMETRY
            limit = tolerance * sd[..., None] * sd[..., None, :] + 1.01 * np.maximum(
                steps, steps.mT
            )
            description, is_valid = "are not symmetric", np.abs(values - values.mT) <= limit
        elif space == "simplex":
            limit = SUM_TOLERANCE + steps.sum(axis=-1) / 2
            description, is_valid = "do not sum to 1", np.abs(values.sum(axis=-1) - 1) <= limit
        else:
            errors = (
                steps / 2 + is_single_precision * _FLOAT32_RELATIVE_ERROR * np.abs(values).max()
            )
            description = "lie outside the subspace of the singular covariance"
            is_valid = np.concatenate(
                [
                    normal.is_in_support(values[rows], errors[rows])
                    for normal, rows in _iterate_singular_normals(distribution, block, points)
                ]
            )
        yield f"of {name} {description}", ~is_valid.reshape(len(flat_values), -1).all(axis=1)


def restore_constraints(distribution: ClaimDistribution, values: np.ndarray) -> None:
    """Project `values` (draw, table row) onto the constraints, in place."""
    for block, space, indices in distribution.iterate_parts():
        columns = distribution.table_rows[indices]
        if space == "simplex":
            values[:, columns] /= values[:, columns].sum(axis=-1, keepdims=True)
        elif block.is_singular:
            points = distribution.convert_to_points(values)
            for normal, rows in _iterate_singular_normals(distribution, block, points):
                values[rows, columns] = normal.project_values(values[rows, columns])


def _iterate_singular_normals(
    distribution: ClaimDistribution, block: BoundDistribution, points: Points
) -> Iterator[tuple[SingularNormal, slice]]:
    """Yield each normal with its draws: a conditional subspace depends on a draw's parents."""
    factor = distribution.claim.factors[distribution.claim.blocks.index(block)]
    draw_count = len(next(iter(points.values())))
    for rows in (
        [slice(draw_count)]
        if factor.unconditional_block
        else (slice(i, i + 1) for i in range(draw_count))
    ):
        normal = factor.condition_on_point(select_points(points, rows)).distribution
        assert isinstance(normal, SingularNormal)
        yield normal, rows
