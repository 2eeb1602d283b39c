"""The diagnostics and score tests of one set of draws against a `ReferenceDistribution`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Protocol

import numpy as np

from conjucheck.analytic.distributions.circular import wrap_angle
from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes
from conjucheck.draws import Draws
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.limits import MIN_CHAIN_LENGTH, MIN_DRAW_COUNT
from conjucheck.result import Resolution
from conjucheck.validation.claims.claim import EntryLabels, parse_claim
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.dependence import has_correlated_chains, has_shared_start
from conjucheck.validation.comparison.diagnostics import Diagnostics, compute_diagnostics
from conjucheck.validation.comparison.draw_table import copy_transposed, create_table
from conjucheck.validation.comparison.protocol import ReferenceDistribution, ScoredDraws
from conjucheck.validation.comparison.resolution import (
    Sensitivities,
    compute_resolution,
    measure_discrete_sensitivity,
)
from conjucheck.validation.comparison.rounding import Grid, detect_grid
from conjucheck.validation.comparison.score_tests import ErrorModel, ScoreTestResults
from conjucheck.validation.comparison.stationary_bound import (
    StationaryBound,
    compute_stationary_bound,
)


def create_claim_distribution(
    posterior: Mapping[Any, Any], labels: EntryLabels | None
) -> ClaimDistribution:
    """Return the `ClaimDistribution` of `posterior`, when no model gives the variables' shapes."""
    claim = parse_claim(posterior)
    return ClaimDistribution(claim, claim.get_entry_names(labels))


class PredictiveSimulator(Protocol):
    """A claimed predictive distribution, and the model's simulation of the same observations."""

    @property
    def reference(self) -> ReferenceDistribution: ...

    @property
    def is_pointwise(self) -> bool: ...

    def simulate_observations(self, points: Points, rng: np.random.Generator) -> Points: ...


@dataclass(frozen=True, eq=False)
class DrawEvaluation:
    """If `skip_reason` is set, the draws could not be tested and the later fields are empty."""

    distribution: ReferenceDistribution
    draws: Draws
    skip_reason: str | None = None
    table: np.ndarray = field(default_factory=lambda: np.empty(0))
    diagnostics: Diagnostics | None = None
    test_results: ScoreTestResults | None = None
    predictive_tables: tuple[tuple[ReferenceDistribution, np.ndarray], ...] = ()
    violation: str | None = None  # of the support
    rounding_problems: Sequence[str] = ()
    stationary_bound: StationaryBound | None = None  # only for chains that mix poorly
    retention: Sensitivities = field(default_factory=dict)
    discrete_sensitivities: Sensitivities = field(default_factory=dict)
    outlier: str | None = None  # a draw far outside the range of a stored run
    limitation: str | None = None
    unclaimed_variables: Sequence[str] = ()

    @property
    def has_too_few_draws(self) -> bool:
        return _has_too_few_draws(self.draws)

    @property
    def nearly_constant_names(self) -> list[str]:
        sensitivities = self.discrete_sensitivities
        return [name for name, (location, _) in sensitivities.items() if location == np.inf]

    def compute_resolution(self, threshold: float, *, in_scores: bool = False) -> Resolution | None:
        """With `in_scores`, an error in a discrete entry is measured in its normal scores."""
        assert self.test_results is not None
        names = [*self.distribution.names, *self.distribution.joint_names]
        factors = [self.distribution.sensitivities, self.retention]
        in_scores = in_scores or len(self.nearly_constant_names) == len(self.table)
        discrete_sensitivities = {} if in_scores else self.discrete_sensitivities
        return compute_resolution(
            self.test_results, threshold, names, factors, discrete_sensitivities
        )


DrawEvaluator = Callable[[Draws, np.random.Generator], DrawEvaluation]


def transpose_to_table(flat_values: np.ndarray, chain_count: int) -> np.ndarray:
    """Return a copy of `flat_values` (draw, entry), with axes (entry, chain, draw)."""
    table = np.empty(flat_values.shape[::-1], flat_values.dtype)
    copy_transposed(flat_values, table)
    return table.reshape(len(table), chain_count, -1)


def get_points(draws: Draws, shapes: Shapes) -> Points:
    points = {}
    for name, shape in shapes.items():
        if name not in draws.values:
            raise InputError(
                f"The draws must contain {name!r}, {format_unknown_variable(name, draws.values)}"
            )
        values = np.asarray(draws.values[name], dtype=float)
        if values.size != draws.chains * draws.length * prod(shape):
            raise InputError(
                f"Each draw of {name!r} must have shape {shape}; got {values.shape[2:]}."
            )
        points[name] = values.reshape(draws.chains * draws.length, *shape)
    return points


def _has_too_few_draws(draws: Draws) -> bool:
    return draws.chains * draws.length < MIN_DRAW_COUNT or draws.length < MIN_CHAIN_LENGTH


def evaluate_draws(
    distribution: ReferenceDistribution,
    draws: Draws,
    rng: np.random.Generator,
    predictives: Sequence[PredictiveSimulator] = (),
) -> DrawEvaluation:
    """Diagnose `draws`, and test them and their simulated predictives against `distribution`."""
    points, chain_count = get_points(draws, distribution.shapes), draws.chains
    if _has_too_few_draws(draws):
        return DrawEvaluation(
            distribution, draws, f"{chain_count} x {draws.length} draws are too few to test"
        )
    if (skip_reason := _describe_non_finite_draws(distribution, points)) is not None:
        return DrawEvaluation(distribution, draws, skip_reason)
    table, is_discrete = create_table(distribution, points, chain_count), distribution.is_discrete
    grid = detect_grid(table.reshape(len(table), -1), is_discrete)
    scored_draws = distribution.score_draws(points, table, grid, rng)
    for row in np.flatnonzero(distribution.is_circular):
        table[row] = wrap_angle(table[row])
    diagnostics = compute_diagnostics(
        distribution.row_names,
        table,
        draws.stats,
        may_be_constant=distribution.may_be_constant,
        is_rounded=grid.is_rounded | is_discrete,
    )
    score_sets = scored_draws.score_sets
    has_copies = diagnostics.duplication.description is not None
    # Copied chains are correlated too, but their multiplicity already allows for that.
    is_pooled = (
        not has_copies
        and bool(score_sets)
        and (draws.is_ensemble or has_correlated_chains(score_sets[0].values))
    )
    stationary_bound = None
    if score_sets and diagnostics.describe_mixing_problems():
        stationary_bound = compute_stationary_bound(
            score_sets,
            are_chains_independent=not (is_pooled or has_copies),
            has_shared_start=has_shared_start(table),
            shrink_scores=distribution.shrink_scores,
        )
    predictive_tables = []
    has_non_finite_scores = predictives and any(
        scores.has_non_finite_scores for scores in score_sets
    )
    if scored_draws.violation is None and not has_non_finite_scores:
        for predictive in predictives:
            values = _add_predictive_scores(scored_draws, predictive, points, chain_count, rng)
            predictive_tables.append((predictive.reference, values))
    max_time = float(max(diagnostics.draw_count / np.nanmin(diagnostics.ess), 1.0))
    errors = ErrorModel(max_time, diagnostics.duplication.multiplicity, is_pooled, len(table))
    test_results = distribution.run_tests(scored_draws, errors)
    if scored_draws.violation is not None:
        test_results = test_results.add_support_violation()
    discrete_sensitivities = {
        distribution.row_names[row]: measure_discrete_sensitivity(table[row])
        for row in np.flatnonzero(is_discrete)
    }
    return DrawEvaluation(
        distribution,
        draws,
        table=table,
        diagnostics=diagnostics,
        test_results=test_results,
        predictive_tables=tuple(predictive_tables),
        violation=scored_draws.violation,
        rounding_problems=scored_draws.rounding_problems,
        stationary_bound=stationary_bound,
        retention=scored_draws.retention,
        discrete_sensitivities=discrete_sensitivities,
        outlier=scored_draws.outlier,
        limitation=scored_draws.limitation,
        unclaimed_variables=draws.untested_variables,
    )


def _add_predictive_scores(
    scored_draws: ScoredDraws,
    predictive: PredictiveSimulator,
    points: Points,
    chain_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate observations at `points`, add their scores, and return their draw table."""
    observations = predictive.simulate_observations(points, rng)
    table = create_table(predictive.reference, observations, chain_count)
    grid = Grid.create_unrounded(len(table))
    scored_observations = predictive.reference.score_draws(observations, table, grid, rng)
    scored_draws.violation = scored_draws.violation or scored_observations.violation
    for scores in scored_observations.score_sets:
        are_independent = scores.are_independent and not predictive.is_pointwise
        scored_draws.score_sets.append(replace(scores, are_independent=are_independent))
    return table


def _describe_non_finite_draws(distribution: ReferenceDistribution, points: Points) -> str | None:
    offset = 0
    for name, shape in distribution.shapes.items():
        values = points[name]
        if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
            counts = (~np.isfinite(values)).reshape(len(values), -1).sum(axis=0)
            column = int(np.flatnonzero(counts)[0])
            entry_name = distribution.names[offset + column]
            return f"{counts[column]:,} of the draws of {entry_name} are NaN or infinite"
        offset += prod(shape)
    return None
