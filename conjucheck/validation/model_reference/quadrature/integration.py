"""A posterior as weighted nodes, with its evidence and moments and their error bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from conjucheck.backends.optimisation import LaplaceApproximation
from conjucheck.validation.comparison.protocol import ReferenceMoments
from conjucheck.validation.model_reference.mode_search import generate_model_starts
from conjucheck.validation.model_reference.model_draws import ModelEntries
from conjucheck.validation.model_reference.quadrature import components
from conjucheck.validation.model_reference.quadrature.boundaries import (
    BoundedDensity,
    find_boundaries,
)
from conjucheck.validation.model_reference.quadrature.frame import Frame
from conjucheck.validation.model_reference.quadrature.sparse_grid import BudgetError, SparseGrid

MAX_DIMENSION = 3
# The difference from the subgrids at which refinement stops. The actual error is near its square.
_TARGET_ERROR = 2e-5
_MAX_ERROR = 1e-3
_MAX_NODE_COUNTS = {1: 40_000, 2: 200_000, 3: 600_000}
_MIN_NODE_BUDGET, _COST_BUDGET = 60_000, 4e9
_MAX_REFINEMENT_COUNT = 12
_RAISED_THRESHOLDS = (-24.0, -21.0, -18.0, -16.0)
_MAX_DISCRETE_COUNT = 18
# The tail beyond a truncated node is at most this multiple of the node's unit volume.
_TAIL_LENGTH = 20.0


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Nodes on the model's unconstrained scale. The `weights` sum to 1.

    `parities` (set of axes, node) and `tail_weights` give the error of an integral. An enumeration
    has no `grids`.
    """

    entries: ModelEntries
    density: BoundedDensity
    vectors: np.ndarray
    log_densities: np.ndarray
    weights: np.ndarray
    log_evidence: float
    parities: np.ndarray
    tail_weights: np.ndarray
    grids: Sequence[SparseGrid] = ()
    modes: Sequence[LaplaceApproximation] = field(default=(), repr=False)
    base_error: float = 0.0  # from rounding and saturation
    has_saturated_mass: bool = False

    def integrate_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean of each column of `values` (node, column), and its error."""
        means = self.weights @ values
        deviations = values - means
        errors = np.abs((self.parities * self.weights) @ deviations).max(axis=0, initial=0)
        errors += (self.tail_weights + self.base_error * self.weights) @ np.abs(deviations)
        return means, errors

    @cached_property
    def log_evidence_error(self) -> float:
        error = np.abs(self.parities @ self.weights).max(initial=0) + self.tail_weights.sum()
        return float(error + self.base_error)

    @cached_property
    def values(self) -> np.ndarray:
        """The constrained values, with axes (node, table row)."""
        return np.clip(
            np.nan_to_num(self.entries.compute_table_values(self.vectors)), -1e150, 1e150
        )

    @cached_property
    def moments(self) -> ReferenceMoments:
        """A moment whose integral does not converge is NaN for a mean, and inf for a variance."""
        mean, mean_error = self.integrate_values(self.values)
        var, var_error = self.integrate_values((self.values - mean) ** 2)
        sd_error = np.divide(var_error, 2 * np.sqrt(var), out=0 * var, where=var > 0)
        has_mean = mean_error <= 0.01 * (self.weights @ np.abs(self.values - mean))
        has_var = has_mean & (var_error <= 0.01 * var)
        return ReferenceMoments(
            np.where(has_mean, mean, np.nan), np.where(has_var, var, np.inf), mean_error, sd_error
        )

    def sample_vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not self.grids:
            return rng.choice(self.vectors, count, p=self.weights)
        masses = np.array([grid.weights.sum() for grid in self.grids])
        counts = rng.multinomial(count, masses / masses.sum())
        parts = [
            grid.sample_vectors(n, rng) for grid, n in zip(self.grids, counts, strict=True) if n
        ]
        return self.density.convert_to_base(rng.permutation(np.vstack(parts)))[0]


@np.errstate(all="ignore")
def integrate_posterior(
    entries: ModelEntries, rng: np.random.Generator, starts: np.ndarray | None = None
) -> Quadrature | None:
    """Return None if the model is too large or too irregular. `starts` may lie in other modes."""
    base = entries.density
    dimension = int((~base.is_discrete).sum())
    if dimension > MAX_DIMENSION or base.is_discrete.sum() > _MAX_DISCRETE_COUNT:
        return None
    starts = np.empty((0, base.origin.size)) if starts is None else starts
    candidates = generate_model_starts(base, rng)
    try:
        if not dimension:
            return _enumerate_posterior(entries, np.vstack([candidates, starts]))
        density = BoundedDensity(base, {})
        modes = components.find_modes(density, candidates, starts, rng)
        boundaries = find_boundaries(base, modes, np.vstack([candidates, starts]), rng)
        if boundaries.supports:
            density = BoundedDensity(base, boundaries.supports)
            nearby = modes[0].transform_scores(rng.normal(size=(32, base.origin.size)))
            candidates, starts = (
                vectors[np.isfinite(vectors).all(axis=1)]
                for vectors in map(
                    density.convert_from_base, (np.vstack([nearby, candidates]), starts)
                )
            )
            modes = components.find_modes(density, candidates, starts, rng)
        quadrature = _integrate_components(entries, density, modes)
    except BudgetError:
        return None
    quadrature = replace(
        quadrature,
        base_error=quadrature.base_error + boundaries.saturated_mass,
        has_saturated_mass=boundaries.saturated_mass > 0,
    )
    return quadrature if quadrature.log_evidence_error <= _MAX_ERROR else None


def _estimate_rounding_error(entries: ModelEntries, vector: np.ndarray) -> float:
    magnitude = entries.density.compute_log_density(
        entries.density.constrain_vectors(vector[None])
    )[1]
    return float(1e-11 + 16 * np.finfo(float).eps * magnitude[0])


def _enumerate_posterior(entries: ModelEntries, candidates: np.ndarray) -> Quadrature:
    density = BoundedDensity(entries.density, {})
    vectors = components.enumerate_support(density, candidates)
    values = density.compute_unconstrained_density(vectors)
    return Quadrature(
        entries,
        density,
        vectors,
        values,
        special.softmax(values),
        float(special.logsumexp(values)),
        np.empty((0, len(values)), np.int8),
        np.zeros(len(values)),
        base_error=_estimate_rounding_error(entries, vectors[values.argmax()]),
    )


def _build_standardiser(
    entries: ModelEntries, density: BoundedDensity, mode: LaplaceApproximation
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives the continuous entries, in units of their sd near `mode`."""

    def compute_values(vectors: np.ndarray) -> np.ndarray:
        return entries.compute_table_values(density.convert_to_base(vectors)[0])[
            :, ~entries.is_discrete
        ]

    steps = np.eye(len(mode.mode))
    values = compute_values(mode.transform_scores(np.vstack([0 * steps[:1], steps, -steps])))
    scales = np.sqrt(((values - values[0]) ** 2).sum(axis=0) / 2)
    return lambda vectors: (compute_values(vectors) - values[0]) / scales


def _integrate_components(
    entries: ModelEntries, density: BoundedDensity, modes: list[LaplaceApproximation]
) -> Quadrature:
    columns, log_scale = np.flatnonzero(~density.is_discrete), modes[0].log_mass
    groups = components.group_modes(modes, density.is_discrete)
    standardise = _build_standardiser(entries, density, modes[0])
    grids = [
        SparseGrid(
            density,
            Frame.from_modes(group, columns),
            np.array([mode.mode for mode in group]),
            standardise,
            log_scale,
        )
        for group in groups
    ]
    budget = _MAX_NODE_COUNTS[len(columns) if len(grids) == 1 else MAX_DIMENSION]
    budget = min(budget, max(_MIN_NODE_BUDGET, int(_COST_BUDGET / entries.density.point_cost)))
    grids = _refine_grids(grids, budget)

    weights = np.concatenate([grid.weights for grid in grids])
    if not 0 < (total := weights.sum()) < np.inf:
        raise BudgetError
    tail_weights = np.concatenate(
        [_TAIL_LENGTH * grid.is_truncated * grid.weights / grid.steps.min() for grid in grids]
    )
    vectors, log_determinants = density.convert_to_base(np.vstack([grid.vectors for grid in grids]))
    log_densities = np.concatenate(
        [
            grid.log_densities - grid.frame.compute_vectors(grid.indices * grid.steps)[1]
            for grid in grids
        ]
    )
    # Beyond the threshold, the integrand decays within about one unit of the grid's surface.
    volume = sum(len(grid.indices) * grid.steps.prod() for grid in grids)
    omitted_mass = volume * np.exp(grids[0].min_log_contribution) / total
    rows = weights > 0
    return Quadrature(
        entries,
        density,
        vectors[rows],
        (log_densities + log_scale - log_determinants)[rows],
        weights[rows] / total,
        float(log_scale + np.log(total)),
        np.hstack([grid.compute_parities()[1] for grid in grids])[:, rows],
        tail_weights[rows] / total,
        grids,
        modes,
        _estimate_rounding_error(entries, vectors[weights.argmax()]) + omitted_mass,
    )


def _refine_grids(grids: list[SparseGrid], budget: int) -> list[SparseGrid]:
    """Halve the steps that limit the accuracy, until it suffices or `budget` nodes are used."""

    def count_nodes() -> int:
        return sum(len(grid.indices) for grid in grids)

    for grid in grids:
        grid.extend_nodes(budget - count_nodes() + len(grid.indices))
    # Heavy tails would use the nodes that two refinements need, so their accuracy is reduced.
    for threshold in _RAISED_THRESHOLDS:
        if count_nodes() * 4 ** len(grids[0].steps) < budget:
            break
        for grid in grids:
            grid.prune_tails(threshold)
    if not (grids := [grid for grid in grids if len(grid.indices)]):
        raise BudgetError
    for _ in range(_MAX_REFINEMENT_COUNT):
        integrands = [
            np.column_stack([grid.weights, grid.weights[:, None] * grid.features**2])
            for grid in grids
        ]
        totals = np.sum([integrand.sum(axis=0) for integrand in integrands], axis=0)
        tails = sum(
            x[grid.is_truncated].sum(axis=0) for grid, x in zip(grids, integrands, strict=True)
        )
        # A moment that does not exist cannot converge.
        converges = (tails < 1e-4 * totals) | (np.arange(len(totals)) == 0)
        refinements = []
        for grid, integrand in zip(grids, integrands, strict=True):
            axis_sets, parities = grid.compute_parities()
            # First moments detect an error that cancels in the even integrands.
            odd_sums = parities @ (grid.weights[:, None] * grid.features)
            errors = np.hstack(
                [
                    (np.abs(parities @ integrand) / totals)[:, converges],
                    (np.abs(odd_sums) / np.sqrt(totals[0] * totals[1:]))[:, converges[1:]],
                ]
            ).max(axis=1)
            is_too_large = errors > _TARGET_ERROR / np.sqrt(len(grids))
            # A set of several axes counts only if none of its axes is refined in any case.
            axes = axis_sets[is_too_large & (axis_sets.sum(axis=1) == 1)].any(axis=0)
            axes |= axis_sets[is_too_large & ~(axis_sets & axes).any(axis=1)].any(axis=0)
            refinements += [(grid, axes)] if axes.any() else []
        growth = sum(len(grid.indices) * (2 ** int(axes.sum()) - 1) for grid, axes in refinements)
        if not refinements or count_nodes() + 0.8 * growth > budget:
            break
        for grid, axes in refinements:
            grid.halve_steps(axes)
            grid.extend_nodes(2 * budget)
    return grids
