"""The moments of dependent factors, by quadrature over the normal scores of their parents."""

from collections.abc import Sequence
from math import prod

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes, get_flat_indices
from conjucheck.validation.claims.bound_distribution import BoundDistribution

# The trapezoidal rule converges geometrically in normal scores, so coarse steps suffice.
_STEP_BY_DIMENSION = {1: 0.25, 2: 0.8}


def create_score_grid(dimension: int) -> np.ndarray | None:
    """Return quadrature nodes in [-8, 8], one in each row, or None unless `dimension` is 1 or 2."""
    if dimension not in _STEP_BY_DIMENSION:
        return None
    axis = np.arange(-8, 8.01, _STEP_BY_DIMENSION[dimension])
    return np.stack(np.meshgrid(*[axis] * dimension), -1).reshape(-1, dimension)


def integrate_moments(
    shapes: Shapes,
    scores: np.ndarray,
    parents: Points,
    conditionals: Sequence[Sequence[BoundDistribution]],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of the variables in `shapes`, with NaN where they diverge.

    `parents` has the parent variables at each node of `scores`. `conditionals` has, for every
    other factor, its distribution at each node.
    """
    size = sum(map(prod, shapes.values()))
    weights = np.exp(-(scores**2).sum(axis=1) / 2)
    weights /= weights.sum()
    means, variances = np.zeros((2, len(scores), size))
    conditional_cov = np.zeros((size, size))
    for name, values in parents.items():
        means[:, get_flat_indices(shapes, [name])] = values.reshape(len(scores), -1)
    for blocks in conditionals:
        columns = get_flat_indices(shapes, blocks[0].shapes)
        means[:, columns] = [block.mean for block in blocks]
        variances[:, columns] = [block.var for block in blocks]
        covs = (weight * block.cov for weight, block in zip(weights, blocks, strict=True))
        conditional_cov[np.ix_(columns, columns)] = sum(covs)
    mean = weights @ means
    cov = conditional_cov + (weights[:, None] * (means - mean)).T @ (means - mean)
    # An integral with a substantial contribution from the boundary of the grid is divergent.
    boundary_weights = weights * (np.abs(scores).max(axis=1) > 7.9)
    squares = variances + (means - means[len(scores) // 2]) ** 2
    mean[boundary_weights @ np.sqrt(squares) > 1e-4 * (weights @ np.sqrt(squares))] = np.nan
    is_divergent = boundary_weights @ squares > 1e-4 * (weights @ squares)
    cov[is_divergent, :] = cov[:, is_divergent] = np.nan
    return mean, cov
