"""Marginal CDFs from a quadrature rule.

A sum over nodes has steps. So the density is interpolated along the grid lines on which an entry
varies most, and integrated exactly up to each knot; the sum over lines is then smooth.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from conjucheck.analytic.distributions import Univariate
from conjucheck.validation.claims.scipy_adapter import convert_distribution
from conjucheck.validation.comparison.quantile_marginals import QuantileMarginals
from conjucheck.validation.model_reference.quadrature.integration import Quadrature
from conjucheck.validation.model_reference.quadrature.sparse_grid import SparseGrid, encode_indices

_SEGMENT_BUDGET = 50_000
_MAX_SEGMENT_LENGTH = 0.05  # in the frame's positions
_KNOT_COUNT = 600
_MAX_KNOT_SCORE = 7.0
# The score of the outermost node. The mass beyond it is below 1e-12.
OUTER_SCORE = 8.5
_MIN_LOG_DENSITY = -36.0


@dataclass(frozen=True)
class _Segments:
    """Short intervals of one entry, on each of which the mass is taken as uniform."""

    lower: np.ndarray
    upper: np.ndarray
    masses: np.ndarray

    def compute_tails(self, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalised masses below and above each of `knots`."""
        first, last = (
            np.searchsorted(knots, self.lower, "right"),
            np.searchsorted(knots, self.upper),
        )
        counts, size = np.maximum(last - first, 0), len(knots)
        rows = np.repeat(np.arange(len(counts)), counts)
        columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        fractions = (knots[columns] - self.lower[rows]) / (self.upper - self.lower)[rows]
        below = np.cumsum(np.bincount(np.maximum(last, first), self.masses, size + 1))[:-1]
        above = np.cumsum(np.bincount(first, self.masses, size + 1)[::-1])[::-1][1:]
        below += np.bincount(columns, self.masses[rows] * fractions, size)
        above += np.bincount(columns, self.masses[rows] * (1 - fractions), size)
        return below / self.masses.sum(), above / self.masses.sum()


@np.errstate(all="ignore")
def build_marginals(quadrature: Quadrature) -> tuple[list[Univariate], float]:
    """Return the marginal of each table row, and a bound on the error of their CDFs."""
    entries, moments = quadrature.entries, quadrature.moments
    marginals, max_error = [], quadrature.log_evidence_error
    for row, is_discrete in enumerate(entries.is_discrete):
        if is_discrete:
            values, indices = np.unique(quadrature.values[:, row], return_inverse=True)
            distribution = stats.rv_discrete(
                values=(values, np.bincount(indices, quadrature.weights))
            )
            marginal = convert_distribution(distribution.freeze())
            assert isinstance(marginal, Univariate)
            marginals.append(marginal.take([0]))
            continue
        *segment_parts, interpolation_errors = zip(*_iterate_segments(quadrature, row), strict=True)
        fine, coarse = (
            _Segments(*map(np.concatenate, zip(*parts, strict=True))) for parts in segment_parts
        )
        knots = _select_knots(fine)
        knots, scores = _compute_scores(fine, knots)
        # The error is estimated with half of the lines, of the segments and of the knots.
        coarse_scores = np.interp(knots, *_compute_scores(coarse, knots[::2]))
        error = np.abs(special.ndtr(scores) - special.ndtr(coarse_scores)).max()
        max_error = max(max_error, error + sum(interpolation_errors) / fine.masses.sum())
        marginals.append(
            QuantileMarginals(knots[None], moments.mean[[row]], moments.var[[row]], scores)
        )
    return marginals, float(max_error)


def _select_knots(segments: _Segments) -> np.ndarray:
    """Space the knots evenly in the normal scores and among the nodes, which also cover gaps."""
    step = 1 + len(segments.masses) // (4 * _SEGMENT_BUDGET)
    order = np.argsort(segments.lower[::step])
    values, masses = segments.lower[::step][order], segments.masses[::step][order]
    probabilities = special.ndtr(np.linspace(-_MAX_KNOT_SCORE, _MAX_KNOT_SCORE, _KNOT_COUNT))
    quantiles = np.interp(probabilities, np.cumsum(masses) / masses.sum(), values)
    return np.union1d(quantiles, values[:: 1 + len(values) // _KNOT_COUNT])


def _compute_scores(segments: _Segments, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    below, above = segments.compute_tails(knots)
    scores = np.maximum.accumulate(
        np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))
    )
    lowest, highest = segments.lower.min(), segments.upper.max()
    is_inner = (np.abs(scores) <= _MAX_KNOT_SCORE) & (knots > lowest) & (knots < highest)
    return (
        np.concatenate([[lowest], knots[is_inner], [highest]]),
        np.concatenate([[-OUTER_SCORE], scores[is_inner], [OUTER_SCORE]]),
    )


def _iterate_segments(quadrature: Quadrature, row: int) -> Iterator[tuple[tuple, tuple, float]]:
    """Yield the fields of fine and of coarse `_Segments` for each grid, and a misplaced mass."""
    node_count = len(quadrature.weights)
    feature = int((~quadrature.entries.is_discrete[:row]).sum())
    for grid in quadrature.grids:
        axis, starts, stencils = max(
            (_find_line_intervals(grid, axis) for axis in range(len(grid.steps))),
            key=lambda lines: _measure_variation(grid, lines[2], feature),
        )
        if not starts.size:
            continue
        count = 2 * int(
            max(_SEGMENT_BUDGET / node_count, np.ceil(grid.steps[axis] / _MAX_SEGMENT_LENGTH / 2))
        )
        edges = np.linspace(0, 1, count + 1)
        positions = np.repeat(grid.indices[starts, None] * grid.steps, count + 1, axis=1)
        positions[..., axis] += edges * grid.steps[axis]
        vectors = grid.frame.compute_vectors(positions.reshape(-1, len(grid.steps)))[0]
        values = quadrature.entries.compute_table_values(
            quadrature.density.convert_to_base(vectors)[0]
        )
        values = np.clip(np.nan_to_num(values[:, row]), -1e150, 1e150).reshape(len(starts), -1)
        densities = _interpolate_densities(
            grid.log_densities[stencils], (edges[1:] + edges[:-1]) / 2
        )
        masses = densities * grid.steps.prod() / count
        is_even = np.delete(grid.indices[starts], axis, axis=1).sum(axis=1) % 2 == 0
        factor = 2 if len(grid.steps) > 1 else 1
        coarse_masses = factor * (masses[is_even, ::2] + masses[is_even, 1::2])
        # The mean error of cubic interpolation is 11 / 720 of the fourth difference.
        differences = np.diff(np.diff(grid.log_densities[stencils], 3)[:, 0], append=0)
        yield (
            _flatten_segments(values, masses),
            _flatten_segments(values[is_even, ::2], coarse_masses),
            masses.sum(axis=1) @ np.fmin(11 / 720 * np.abs(differences), 1),
        )


def _flatten_segments(edges: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, ...]:
    left, right = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    return np.minimum(left, right), np.maximum(left, right), masses.ravel()


def _find_line_intervals(grid: SparseGrid, axis: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return `axis`, the first node of each interval along it, and the four nodes around each.

    An outer node that is missing is replaced by its inner neighbour.
    """
    keys = encode_indices(np.roll(grid.indices, -1 - axis, axis=1))
    order = np.argsort(keys)
    is_linked = np.diff(keys[order]) == 1
    densities = grid.log_densities[order]
    left = np.flatnonzero(
        is_linked & (np.maximum(densities[:-1], densities[1:]) > _MIN_LOG_DENSITY)
    )
    padded_links = np.concatenate([[False], is_linked, [False]])
    stencils = np.column_stack(
        [left - padded_links[left], left, left + 1, left + 1 + padded_links[left + 2]]
    )
    return axis, order[left], order[stencils]


def _measure_variation(grid: SparseGrid, stencils: np.ndarray, feature: int) -> float:
    left, right = np.arcsinh(grid.features[stencils[:, 1:3], feature]).T
    return float(grid.weights[stencils[:, 1]] @ np.abs(right - left))


def _interpolate_densities(log_densities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Interpolate each row of four log densities between the middle two, at `offsets` in (0, 1)."""
    basis = np.vander(offsets, 4) @ np.linalg.inv(np.vander([-1.0, 0, 1, 2]))
    left, right = log_densities[:, 1:2], log_densities[:, 2:3]
    # Where the density ends or falls steeply, a cubic would overshoot.
    is_smooth = np.abs(np.diff(log_densities, 3)) < 3
    linear = np.where(
        np.isfinite(left + right),
        left + (right - left) * offsets,
        np.where(offsets < 0.5, left, right),
    )
    return np.exp(np.where(is_smooth, np.nan_to_num(log_densities) @ basis.T, linear))
