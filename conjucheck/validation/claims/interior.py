"""Replacement of draws that are equal in float64 to a boundary of their support.

Half of the draws of Gamma(0.001, 1) underflow to zero, and most of Beta(10, 0.01) round to one.
No density can be evaluated there, so each is replaced by a nearby value that also has mass.
"""

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.validation.claims.bound_distribution import BoundDistribution

# Outside this range of magnitudes, the model's arithmetic overflows.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-100, 1e100
_UNDERFLOW_MAGNITUDE = 1e-300
_MIN_RELATIVE_DISTANCE = 1e-6


def move_to_interior(points: Points, block: BoundDistribution, rng: np.random.Generator) -> Points:
    """Return `points`, which are draws of `block`, with every value strictly inside the support."""
    if block.is_discrete:
        return points
    interior_points = {}
    spaces = block.spaces if len(block.spaces) == len(block.shapes) else ["free"] * len(points)
    for name, space in zip(block.shapes, spaces, strict=True):
        values = points[name]
        if isinstance(block.distribution, Univariate) and len(block.shapes) == 1:
            for bound, sign in zip(block.distribution.support(), (1, -1), strict=True):
                bound = np.broadcast_to(bound, block.part_shapes[0]).reshape(block.shapes[name])
                values = np.where((values == 0) & (bound == 0), sign * _UNDERFLOW_MAGNITUDE, values)
                values = _move_from_bound(values, bound, sign, block, rng)
        elif space == "simplex":
            values = np.maximum(values, _UNDERFLOW_MAGNITUDE)
        interior_points[name] = _limit_magnitudes(values, rng)
    return interior_points


def _limit_magnitudes(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    is_large = np.abs(values) > MAX_MAGNITUDE
    is_small = (np.abs(values) < MIN_MAGNITUDE) & (values != 0)
    if not (is_large | is_small).any():
        return values
    exponents = rng.uniform(30, 90, values.shape) * np.where(is_large, 1, -1)
    return np.where(is_large | is_small, np.copysign(10.0**exponents, values), values)


def _move_from_bound(
    values: np.ndarray,
    bound: np.ndarray,
    sign: int,
    block: BoundDistribution,
    rng: np.random.Generator,
) -> np.ndarray:
    """Move values away from a nonzero `bound`, near which distances have few significant digits."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(values - bound)
        is_close = np.isfinite(bound) & (distance < _MIN_RELATIVE_DISTANCE * np.abs(bound))
    if not is_close.any():
        return values
    assert isinstance(block.distribution, Univariate)
    width = np.broadcast_to(
        np.subtract(*block.distribution.support()[::-1]), block.part_shapes[0]
    ).reshape(bound.shape)
    sd = np.fmin(np.sqrt(block.var).reshape(bound.shape), np.fmin(np.abs(bound), width / 2))
    must_move = (is_close & (distance < 1e-4 * sd)).any(axis=0) & (distance < 1e-2 * sd)
    return np.where(must_move, bound + sign * sd * 10.0 ** rng.uniform(-2, 0, values.shape), values)
