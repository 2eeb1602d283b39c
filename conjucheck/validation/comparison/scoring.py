"""Normal scores of draws under a claim, with allowances for rounding."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.backends.points import count_points, flatten_points, select_points
from conjucheck.validation.comparison.constraints import (
    find_violations,
    has_constraints,
    restore_constraints,
)
from conjucheck.validation.comparison.draw_table import copy_transposed
from conjucheck.validation.comparison.protocol import ScoredDraws
from conjucheck.validation.comparison.resolution import MIN_RETENTION, measure_retention
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_tests import (
    CLIP_LIMIT,
    MAX_SCORE,
    ScoreSet,
    measure_statistic_bias,
)

if TYPE_CHECKING:
    from conjucheck.validation.comparison.claim_distribution import ClaimDistribution

_MARGINAL_CHUNK_SIZE, _JOINT_CHUNK_SIZE = 2**20, 2**22
# Rounding is ignored where it moves no score by more than this.
_NEGLIGIBLE_SCORE_CHANGE = 1e-3
# Rounding is too coarse if it biases a statistic by more than this multiple of its sd.
MAX_ROUNDING_BIAS = 0.1
_SIMULATION_SIZE, _PILOT_SIZE, _RETENTION_SAMPLE_SIZE = 20_000, 256, 4000
_REDRAW_COUNT, _OUTLIER_COUNT = 16, 32


def score_claim_draws(
    distribution: ClaimDistribution,
    points: Points,
    table: np.ndarray,
    grid: Grid,
    rng: np.random.Generator,
) -> ScoredDraws:
    """Return the marginal and joint scores of `points`, whose draw table is `table`."""
    scorer = _ClaimScorer(distribution, points, table, grid, rng)
    with np.errstate(all="ignore"):
        is_finite = scorer.add_marginal_scores()
        # A user's function is never called with parents that the claim excludes.
        if is_finite and not distribution.claim.is_elementwise and scorer.check_constraints():
            scorer.add_joint_scores()
    return scorer.result


def is_rounding_material(marginal: Univariate, grid: Grid, values: np.ndarray) -> bool:
    """Return whether rounding materially changes a score of `values` (entry, draw)."""
    if not grid.is_rounded.any():
        return False
    if marginal.discrete:
        return True
    sample = values[:, :: max(1, values.shape[1] // 8)].T
    bounds = grid.get_intervals(np.vstack([values.min(axis=1), values.max(axis=1), sample]))
    lower, upper = (marginal.compute_entry_scores(bound, 0) for bound in bounds)
    low, high = marginal.support()
    is_interior = (bounds[0] > low) & (bounds[1] < high)
    return not (is_interior & (np.abs(upper - lower) < _NEGLIGIBLE_SCORE_CHANGE)).all()


def measure_marginal_retention(
    marginal: Univariate, grid: Grid, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the sensitivity that rounding leaves to the tests of `values` (entry, draw)."""
    count = min(_RETENTION_SAMPLE_SIZE, _JOINT_CHUNK_SIZE // len(values))
    lower, upper = grid.get_intervals(values[:, :: -(-values.shape[1] // count)].T)
    first_scores, second_scores = (marginal.score_intervals(lower, upper, rng) for _ in range(2))
    # An interval far narrower than any stated resolution masks no error, regardless of its mass.
    is_narrow = (upper - lower < 0.02 * marginal.estimate_scale()) | (marginal.sd == 0)
    return measure_retention(first_scores, np.where(is_narrow, first_scores, second_scores))


def _iterate_chunks(draw_count: int, entry_count: int, chunk_size: int) -> Iterator[slice]:
    step = max(1, chunk_size // entry_count)
    return (slice(start, start + step) for start in range(0, draw_count, step))


def _replace_non_finite(scores: np.ndarray) -> np.ndarray:
    np.clip(scores, -MAX_SCORE, MAX_SCORE, out=scores)
    return np.nan_to_num(scores, copy=False, nan=MAX_SCORE)


class _ClaimScorer:
    def __init__(
        self,
        distribution: ClaimDistribution,
        points: Points,
        table: np.ndarray,
        grid: Grid,
        rng: np.random.Generator,
    ) -> None:
        self.distribution, self.points, self.grid, self.rng = distribution, points, grid, rng
        self.chain_count, self.draw_count = table.shape[1], count_points(points)
        self.values = table.reshape(len(table), -1)
        self.result = ScoredDraws()
        # The table rows, and distribution, of each marginal that rounding materially affects.
        self.rounded_marginals: list[tuple[np.ndarray, Univariate]] = []

    def _iterate_flat_chunks(self, chunk_size: int) -> Iterator[tuple[slice, Points, np.ndarray]]:
        claim = self.distribution.claim
        for chunk in _iterate_chunks(self.draw_count, claim.size, chunk_size):
            points = select_points(self.points, chunk)
            yield chunk, points, flatten_points(points, claim.shapes)

    def _get_rows(self, rows: np.ndarray) -> np.ndarray:
        is_contiguous = (np.diff(rows) == 1).all()
        return self.values[rows[0] : rows[-1] + 1] if is_contiguous else self.values[rows]

    def _add_rounding_problem(self, row: int, consequence: str) -> None:
        precision = self.grid.describe_entry(row, self.values[row])
        name = self.distribution.row_names[row]
        self.result.rounding_problems.append(f"the draws of {name} are {precision}: {consequence}")

    def add_marginal_scores(self) -> bool:
        """Add the scores of the entries with a known marginal. Return whether all are finite."""
        distribution, result = self.distribution, self.result
        names = [
            distribution.names[entry] for entries, _ in distribution.marginals for entry in entries
        ]
        if not names:
            return True
        grids: list[Grid | None] = []
        allowances, end = np.zeros(len(names)), 0
        for entries, marginal in distribution.marginals:
            rows, end = distribution.table_rows[entries], end + len(entries)
            grid = self.grid.select_entries(rows)
            if not is_rounding_material(marginal, grid, self._get_rows(rows)):
                grids.append(None)
                continue
            grids.append(grid)
            self.rounded_marginals.append((rows, marginal))
            retention = measure_marginal_retention(marginal, grid, self._get_rows(rows), self.rng)
            if not marginal.discrete:
                # The bounds of a rounding interval are floats too, so it must span many of them.
                is_unresolvable = marginal.estimate_scale() < 100 * np.spacing(
                    np.abs(marginal.mean)
                )
                retention[:, is_unresolvable] = MIN_RETENTION / 2
                allowances[end - len(rows) : end][is_unresolvable] = np.inf
            coarse_indices = result.add_retention(
                [distribution.row_names[row] for row in rows], retention
            )
            if coarse_indices.size and not result.rounding_problems:
                self._add_rounding_problem(
                    rows[coarse_indices[0]], "this rounding is too coarse to test"
                )
        scores, is_finite = np.empty((len(names), self.draw_count), np.float32), True
        for chunk, _, flat_values in self._iterate_flat_chunks(_MARGINAL_CHUNK_SIZE):
            row = 0
            for (entries, marginal), marginal_grid in zip(
                distribution.marginals, grids, strict=True
            ):
                x = (
                    flat_values
                    if len(distribution.marginals) == 1 and len(entries) == flat_values.shape[1]
                    else flat_values[:, entries]
                )
                if marginal_grid is None:
                    chunk_scores = marginal.compute_entry_scores(x, self.rng)
                else:
                    chunk_scores = marginal.score_intervals(
                        *marginal_grid.get_intervals(x), self.rng
                    )
                if not np.abs(chunk_scores).max() < MAX_SCORE:
                    is_finite &= bool(np.isfinite(chunk_scores).all())
                    self._record_support_violation(entries, marginal, x, chunk_scores)
                    _replace_non_finite(chunk_scores)
                copy_transposed(chunk_scores, scores[row : row + len(entries), chunk])
                row += len(entries)
        chain_scores = scores.reshape(len(names), self.chain_count, -1)
        result.score_sets.append(
            ScoreSet(names, chain_scores, distribution.claim.is_elementwise, allowances)
        )
        return is_finite

    def _record_support_violation(
        self, entries: np.ndarray, marginal: Univariate, x: np.ndarray, scores: np.ndarray
    ) -> None:
        """Record a draw of zero density. An infinite score alone may be an underflow of the CDF."""
        is_outside = ~np.isfinite(scores) & (marginal.logpdf(x) == -np.inf)
        if self.result.violation is None and is_outside.any():
            draw, column = np.unravel_index(is_outside.argmax(), x.shape)
            name = self.distribution.names[entries[column]]
            self.result.violation = f"a draw of {name} is {x[draw, column]:g}, outside the support"

    def check_constraints(self) -> bool:
        """Return whether every draw satisfies the equality constraints."""
        if not has_constraints(self.distribution):
            return True
        counts: Counter[str] = Counter()
        for _, points, flat_values in self._iterate_flat_chunks(_JOINT_CHUNK_SIZE):
            for description, is_violated in find_violations(
                self.distribution, points, flat_values, self.grid
            ):
                counts[description] += int(is_violated.sum())
        if counts.total():
            ((description, count),) = counts.most_common(1)
            self.result.violation = f"{count:,} of {self.draw_count:,} draws {description}"
        return not counts.total()

    def _score_points(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Return joint scores with axes (draw, coordinate)."""
        parts, is_valid = [], np.ones(count_points(points), bool)
        claim = self.distribution.claim
        for factor, block in zip(claim.factors, claim.blocks, strict=True):
            if factor.unconditional_block or is_valid.all():
                scores = factor.compute_scores(points, rng)
            else:
                scores = np.zeros((len(is_valid), block.distribution.dimension))
                if is_valid.any():
                    scores[is_valid] = factor.compute_scores(select_points(points, is_valid), rng)
            is_valid &= np.isfinite(scores).all(axis=1)
            parts.append(scores)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _dequantize_values(self, values: np.ndarray) -> Points:
        """Draw a point from the rounding interval of each row of `values` (draw, table row)."""
        lower, upper = self.grid.get_intervals(values)
        # Bounds that all draws satisfy may be bounds of a conditional support.
        low = np.where((self.minimum >= 0) & (values >= 0), np.maximum(lower, 0), lower)
        high = np.where((self.maximum == 1) & (values <= 1), np.minimum(upper, 1), upper)
        new_values = low + (high - low) * self.rng.random(values.shape)
        is_discrete = self.distribution.is_discrete
        new_values[:, is_discrete] = values[:, is_discrete]
        for rows, marginal in self.rounded_marginals:
            scores = marginal.score_intervals(lower[:, rows], upper[:, rows], self.rng)
            quantiles = marginal.invert_entry_scores(scores)
            new_values[:, rows] = np.where(
                np.isfinite(scores + quantiles), quantiles, new_values[:, rows]
            )
        restore_constraints(self.distribution, new_values)
        return self.distribution.convert_to_points(new_values)

    def _score_rounded_values(self, values: np.ndarray, seed: int) -> np.ndarray:
        """Return joint scores of dequantized `values`. `seed` randomizes the scores themselves."""
        rng = np.random.default_rng(seed)
        scores = self._score_points(self._dequantize_values(values), rng)
        # An interval can overlap the boundary of the support: reject the points outside it.
        for attempt in range(4 * _REDRAW_COUNT):
            rows = np.flatnonzero(~np.isfinite(scores).all(axis=1))
            if not rows.size or (attempt > 3 and len(rows) > max(100, len(values) / 10)):
                break
            scores[rows] = self._score_points(self._dequantize_values(values[rows]), rng)
        return scores

    def _draw_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def add_joint_scores(self) -> None:
        distribution = self.distribution
        is_rounded = bool(self.grid.is_rounded.any())
        scores = np.empty((distribution.claim.dimension, self.draw_count), np.float32)
        if is_rounded:
            self.minimum, self.maximum = self.values.min(axis=1), self.values.max(axis=1)
        is_material = is_rounded and self._is_jitter_material()
        invalid_count = 0
        for chunk in _iterate_chunks(self.draw_count, distribution.claim.size, _JOINT_CHUNK_SIZE):
            if not is_material:
                chunk_scores = self._score_points(select_points(self.points, chunk), self.rng)
            if is_material or (is_rounded and not np.isfinite(chunk_scores).all()):
                chunk_scores = self._score_rounded_values(
                    self.values[:, chunk].T, self._draw_seed()
                )
            if is_rounded:
                self._shrink_outliers(self.values[:, chunk].T, chunk_scores)
            if not np.abs(chunk_scores).max() < MAX_SCORE:
                invalid_count += int((~np.isfinite(chunk_scores).all(axis=1)).sum())
                _replace_non_finite(chunk_scores)
            copy_transposed(chunk_scores, scores[:, chunk])
        allowances = None
        may_be_numerical = is_rounded or has_constraints(distribution)
        if (invalid_count and may_be_numerical) or is_material:
            allowances = self._simulate_rounding(invalid_count)
        chain_scores = scores.reshape(len(scores), self.chain_count, -1)
        self.result.score_sets.append(
            ScoreSet(distribution.joint_names, chain_scores, True, allowances)
        )

    def _shrink_outliers(self, values: np.ndarray, scores: np.ndarray) -> None:
        """Reduce each score beyond `CLIP_LIMIT` by its range over the draw's rounding interval."""
        magnitudes = np.abs(scores).max(axis=1)
        rows = np.flatnonzero(np.isfinite(magnitudes) & (magnitudes > 5))
        if not rows.size:
            return
        rows = rows[np.argsort(-magnitudes[rows])]
        scores[rows[_OUTLIER_COUNT:]] = np.clip(
            scores[rows[_OUTLIER_COUNT:]], -CLIP_LIMIT, CLIP_LIMIT
        )
        rows = rows[:_OUTLIER_COUNT]
        repeated_values = np.tile(values[rows], (_REDRAW_COUNT, 1))
        redraws = np.abs(self._score_rounded_values(repeated_values, self._draw_seed()))
        redraws = redraws.reshape(_REDRAW_COUNT, len(rows), -1)
        limits = np.fmax(2 * redraws.min(axis=0) - redraws.max(axis=0), CLIP_LIMIT)
        scores[rows] = np.clip(scores[rows], -limits, limits)

    def _is_jitter_material(self) -> bool:
        sample, seed = self.values[:, :: -(-self.draw_count // _PILOT_SIZE)].T, self._draw_seed()
        first_scores, second_scores = (self._score_rounded_values(sample, seed) for _ in range(2))
        mean_square_changes = ((first_scores - second_scores) ** 2).mean(axis=0)
        return not mean_square_changes.max() < _NEGLIGIBLE_SCORE_CHANGE**2

    def _simulate_rounding(self, invalid_count: int) -> np.ndarray:
        """Round exact draws from the claim, and return the bias that each coordinate acquires.

        The bias is inf for a coordinate that cannot be tested at this precision.
        """
        distribution, claim, seed = self.distribution, self.distribution.claim, self._draw_seed()
        count = min(_SIMULATION_SIZE, 2 * _JOINT_CHUNK_SIZE // claim.size)
        count = count if claim.is_factorised else min(count, max(self.draw_count, 2000))
        points = claim.sample(count, self.rng)
        exact_scores = self._score_points(points, np.random.default_rng(seed))
        rounded_scores = exact_scores
        if self.grid.is_rounded.any():
            values = flatten_points(points, claim.shapes)[:, distribution.table_entries]
            rounded_scores = self._score_rounded_values(self.grid.round_values(values), seed)
        # Correct draws can leave the support, as a nearly singular matrix does when it is rounded.
        simulated_count = int((~np.isfinite(rounded_scores).all(axis=1)).sum())
        rate_limit = 3 * (simulated_count + 2) / count
        if simulated_count and 0 < invalid_count <= rate_limit * self.draw_count + 3:
            self.result.rounding_problems.append(
                f"{invalid_count:,} draws are outside the support, which rounding also does to "
                "exact draws from this claim"
            )
            return np.full(claim.dimension, np.inf)
        exact_scores, rounded_scores = (
            _replace_non_finite(exact_scores),
            _replace_non_finite(rounded_scores),
        )
        bias = measure_statistic_bias(exact_scores, rounded_scores)
        retention = measure_retention(exact_scores, rounded_scores)
        rows = np.empty(claim.dimension, int)
        start = 0
        for factor, block in zip(claim.factors, claim.blocks, strict=True):
            coordinates = slice(start, start := start + block.distribution.dimension)
            entries = claim.get_columns(block.shapes)[
                block.get_entry_indices(independent_only=True)
            ]
            rows[coordinates] = distribution.table_rows[entries[: block.distribution.dimension]]
            if factor.unconditional_block and isinstance(block.distribution, Univariate):
                bias[coordinates] = 0.0
                retention[:, coordinates] = 1.0
        is_coarse = bias > MAX_ROUNDING_BIAS
        is_coarse[self.result.add_retention(distribution.joint_names, retention)] = True
        if is_coarse.any() and not self.result.rounding_problems:
            row = rows[is_coarse.argmax()]
            if not self.grid.is_rounded[row]:
                row = self.grid.is_rounded.argmax()
            self._add_rounding_problem(
                row, "this rounding is too coarse to test the joint distribution"
            )
        return np.where(is_coarse, np.inf, bias)
