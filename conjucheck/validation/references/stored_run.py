"""The `ReferenceDistribution` of a stored run."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points
from conjucheck.draws import format_entry_names
from conjucheck.validation.comparison.protocol import ReferenceMoments, ScoredDraws
from conjucheck.validation.comparison.quantile_marginals import KNOT_SCORES, QuantileMarginals
from conjucheck.validation.comparison.resolution import Sensitivities, compute_sensitivities
from conjucheck.validation.comparison.rounding import Grid, detect_grid
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    MAX_SCORE,
    ErrorModel,
    ScoreTestGroup,
    ScoreTestResults,
    create_exact_tests,
)
from conjucheck.validation.references.scoring import score_stored_run_draws
from conjucheck.validation.references.statistics import (
    compare_unlinked_pairs,
    count_unlinked_pairs,
    run_two_sample_tests,
)

if TYPE_CHECKING:
    from conjucheck.validation.references.record import Reference

# Integers of at least this magnitude may be continuous values printed with six digits.
_MAX_COUNT = 1e5


class StoredRunDistribution:
    """Tabulated marginals and statistics, whose numerical error is the run's Monte Carlo error.

    A draw table has a row for each entry that varies in the run. Constants are tested directly.
    """

    def __init__(self, reference: Reference) -> None:
        self.reference, self.shapes = reference, reference.shapes
        # The file names entries by index; a result names them by the recorded coords.
        self.names = [
            entry
            for name, shape in self.shapes.items()
            for entry in format_entry_names(name, shape, reference.axes.get(name, ()))
        ]
        self._is_constant = np.array([name in reference.constants for name in reference.names])
        self.table_entries = np.flatnonzero(~self._is_constant)
        self.row_names = [self.names[entry] for entry in self.table_entries]
        self.joint_names: list[str] = []
        knots, mean, sd = zip(*((e.knots, e.mean, e.sd) for e in reference.entries), strict=True)
        self.quantile_marginals = QuantileMarginals(np.array(knots), np.array(mean), np.square(sd))
        self.marginals: list[tuple[np.ndarray, Univariate]] = [
            (self.table_entries, self.quantile_marginals)
        ]
        # The inner knots are actual draws, so they have the rounding grid of the recorded run.
        inner_knots = self.quantile_marginals.knots[:, 1:-1]
        is_count = (inner_knots == np.rint(inner_knots)) & (np.abs(inner_knots) < _MAX_COUNT)
        self.is_discrete = self.may_be_constant = is_count.all(axis=1)
        self.is_circular = np.zeros(len(self.row_names), bool)
        self.stored_grid = detect_grid(inner_knots, self.is_discrete)

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return compute_sensitivities(self.names, self.marginals)

    def score_draws(
        self, points: Points, table: np.ndarray, grid: Grid, rng: np.random.Generator
    ) -> ScoredDraws:
        scored_draws = score_stored_run_draws(self, table, grid, rng)
        if self._is_constant.any():
            values = flatten_points(points, self.shapes)[:, self._is_constant]
            scored_draws.constant_tests = self._test_constants(values, grid)
        return scored_draws

    def _test_constants(self, values: np.ndarray, grid: Grid) -> ScoreTestGroup:
        """Test `values` (draw, constant) at the precision of `grid`, that of the varying entries.

        The precision of a constant cannot be inferred from its value.
        """
        constants = self.reference.constants
        names = [self.names[entry] for entry in np.flatnonzero(self._is_constant)]
        expected = np.array([constants[name] for name in self.reference.names if name in constants])
        # Either run may have been printed, at CmdStan's default of 6 digits or at `grid`.
        tolerance = 1e-12 + 5e-6 * np.abs(expected)
        if (is_decimal := np.isfinite(np.minimum(grid.decimals, grid.digits))).all():
            steps = grid.select_entries(is_decimal).get_steps(expected[:, None]).min(axis=1)
            max_tolerance = 0.005 * np.maximum(abs(expected), 1)
            tolerance = np.maximum(tolerance, np.minimum(steps / 2, max_tolerance))
        z = np.where((np.abs(values - expected) <= tolerance).all(axis=0), 0.0, MAX_SCORE)
        estimate = values.mean(axis=0)
        return create_exact_tests(ScoreStatistic.CONSTANT_VALUE, names, expected, estimate, z)

    def run_tests(self, scored_draws: ScoredDraws, errors: ErrorModel) -> ScoreTestResults:
        (scores,), added_variances = scored_draws.score_sets, scored_draws.added_variances
        assert added_variances is not None
        links, statistics = self.reference.links, self.reference.statistics
        groups = list(run_two_sample_tests(scores, links, statistics, errors, added_variances))
        if scored_draws.constant_tests is not None:
            groups.append(scored_draws.constant_tests)
        test_count = sum(len(group.names) for group in groups)
        if bounds := self.reference.unlinked_bounds:
            ess = min(statistics[ScoreStatistic.DEPENDENCE].ess)
            groups.append(
                compare_unlinked_pairs(scores, links, bounds, ess, errors, added_variances)
            )
            test_count += count_unlinked_pairs(links)
        return ScoreTestResults(groups, test_count)

    def shrink_scores(self, scores: np.ndarray, chain_count: int) -> np.ndarray:
        """Allow for the error of the run's tail probabilities, for the stationary bound.

        If the run has an ESS of m, the probability that `chain_count` new draws all lie beyond
        its p-quantile is at most (p + (chain_count + 1) / 2m) ** chain_count.
        """
        keys = (ScoreStatistic.LOCATION, ScoreStatistic.CDF_025, ScoreStatistic.CDF_975)
        ess = np.min([self.reference.statistics[key].ess for key in keys], axis=0)[:, None, None]
        magnitudes, (inner_score, outer_score) = np.abs(scores), KNOT_SCORES[-2:]
        # The outer knots are extrapolated, but lie beyond every recorded draw.
        tail = np.where(
            magnitudes < outer_score, special.ndtr(-np.minimum(magnitudes, inner_score)), 0
        )
        tail = np.minimum(tail + (chain_count + 1) / (2 * ess), 0.5)
        tail = np.minimum(tail, special.ndtr(np.minimum(outer_score - magnitudes, 0)))
        return -np.sign(scores) * special.ndtri(tail)

    def compute_moments(self) -> ReferenceMoments:
        marginals, entries = self.quantile_marginals, self.reference.entries
        mean_error, sd_error = np.transpose([(e.mean_error, e.sd_error) for e in entries])
        return ReferenceMoments(marginals.mean, marginals.var, mean_error, sd_error)

    def compute_covariance(self, rows: np.ndarray) -> np.ndarray:
        """Return the variances, with NaN elsewhere: a reference stores no covariances."""
        return np.where(np.eye(len(rows)) > 0, self.quantile_marginals.var[rows], np.nan)

    def compute_pair_log_density(self, rows: tuple[int, int], values: np.ndarray) -> None:
        """Return None: a reference stores no joint density."""

    def describe_factors(self) -> tuple[str, ...]:
        return ()
