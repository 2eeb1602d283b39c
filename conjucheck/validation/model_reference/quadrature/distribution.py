"""The `ReferenceDistribution` of a posterior that was integrated numerically."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.validation.comparison.protocol import ReferenceMoments, ScoredDraws
from conjucheck.validation.comparison.resolution import Sensitivities, compute_sensitivities
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    ALL_PARAMETERS,
    ErrorModel,
    NullMoments,
    ScoreSet,
    ScoreTestResults,
    run_mean_test,
    run_score_tests,
)
from conjucheck.validation.model_reference.model_draws import (
    ModelDraws,
    ModelEntries,
    convert_draws,
)
from conjucheck.validation.model_reference.quadrature.integration import Quadrature
from conjucheck.validation.model_reference.quadrature.marginals import OUTER_SCORE, build_marginals

# An error in a CDF, which is largest near the median, as a multiple of the sd of a tested event.
_CDF_ERROR_FACTOR = 3.0
_MIN_FEATURE_VARIANCE = 1e-10
_MAX_TRIPLE_ENTRY_COUNT = 6
_MAX_SATURATED_FRACTION = 0.05

type _Feature = tuple[ScoreStatistic, str, np.ndarray]


@dataclass(frozen=True, eq=False)
class QuadratureDistribution(ModelEntries):
    """Marginals give normal scores. Bounded functions of several entries test the dependence."""

    quadrature: Quadrature

    @cached_property
    def _marginals_and_error(self) -> tuple[list[Univariate], float]:
        return build_marginals(self.quadrature)

    @property
    def cdf_error(self) -> float:
        return self._marginals_and_error[1]

    @cached_property
    def marginals(self) -> list[tuple[np.ndarray, Univariate]]:
        return list(zip(self.table_entries[:, None], self._marginals_and_error[0], strict=True))

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return compute_sensitivities(self.names, self.marginals)

    def score_draws(
        self, points: Points, table: np.ndarray, grid: Grid, rng: np.random.Generator
    ) -> ScoredDraws:
        result = ScoredDraws()
        limit = _MAX_SATURATED_FRACTION * self.quadrature.has_saturated_mass
        if (draws := convert_draws(self, points, grid, table.shape[1], result, rng, limit)) is None:
            return result
        values = self.compute_table_values(draws.vectors)
        scores = np.empty((len(table), len(values)), np.float32)
        for row, (_, marginal) in enumerate(self.marginals):
            scores[row] = marginal.compute_entry_scores(values[:, [row]], rng)[:, 0]
        np.clip(scores, -OUTER_SCORE, OUTER_SCORE, out=scores)
        allowances = np.full(len(table), draws.rounding_bias + _CDF_ERROR_FACTOR * self.cdf_error)
        result.score_sets.append(
            ScoreSet(self.row_names, draws.split_chains(scores), False, allowances)
        )
        result.run_joint_tests = partial(self._run_joint_tests, draws, values)
        return result

    def run_tests(self, scored_draws: ScoredDraws, errors: ErrorModel) -> ScoreTestResults:
        results = run_score_tests(scored_draws.score_sets, errors)
        if scored_draws.run_joint_tests is None:
            return results
        joint_results = scored_draws.run_joint_tests(errors)
        return ScoreTestResults(
            results.groups + joint_results.groups, results.test_count + joint_results.test_count
        )

    def _iterate_features(
        self, vectors: np.ndarray, values: np.ndarray, log_densities: np.ndarray
    ) -> Iterator[_Feature]:
        """Yield smooth and bounded functions of the points, which quadrature integrates well."""
        quadrature, names, moments = self.quadrature, self.row_names, self.quadrature.moments
        if len(names) == 1:
            return
        level = quadrature.weights @ quadrature.log_densities
        yield ScoreStatistic.OVERALL_SPREAD, ALL_PARAMETERS, np.tanh((level - log_densities) / 4)
        if quadrature.grids:
            frame = quadrature.grids[0].frame
            whitened = frame.whiten_vectors(quadrature.density.convert_from_base(vectors))
            continuous_names = np.array(names)[~self.is_discrete][1:]
            for name, column in zip(continuous_names, np.tanh(whitened[:, 1:].T / 2), strict=False):
                yield ScoreStatistic.CONDITIONAL_LOCATION, str(name), np.nan_to_num(column)
                yield ScoreStatistic.CONDITIONAL_SPREAD, str(name), np.nan_to_num(column) ** 2
        scores = [
            (values[:, row] - moments.mean[row]) / max(np.sqrt(moments.var[row]), 0.5)
            if self.is_discrete[row]
            else marginal.compute_entry_scores(values[:, [row]])[:, 0]
            for row, (_, marginal) in enumerate(self.marginals)
        ]
        locations = np.tanh(np.nan_to_num(scores) / 3)
        spreads = locations**2 - 0.1
        for i, j in combinations(range(len(names)), 2):
            pair = f"{names[i]}, {names[j]}"
            yield ScoreStatistic.DEPENDENCE, pair, locations[i] * locations[j]
            if not (self.is_discrete[i] and self.is_discrete[j]):
                yield ScoreStatistic.SPREAD_DEPENDENCE, pair, spreads[i] * spreads[j]
                yield ScoreStatistic.LOCATION_SPREAD_DEPENDENCE, pair, locations[i] * spreads[j]
                yield ScoreStatistic.SPREAD_LOCATION_DEPENDENCE, pair, spreads[i] * locations[j]
        for triple in combinations(range(min(len(names), _MAX_TRIPLE_ENTRY_COUNT)), 3):
            triple_name = ", ".join(names[row] for row in triple)
            yield ScoreStatistic.DEPENDENCE, triple_name, locations[[*triple]].prod(axis=0)

    @cached_property
    def _null_moments(self) -> list[tuple[NullMoments, float]]:
        """The moments of each feature, and the error of its mean."""
        quadrature, moments = self.quadrature, []
        features = self._iterate_features(
            quadrature.vectors, quadrature.values, quadrature.log_densities
        )
        for *_, values in features:
            (mean,), (error,) = quadrature.integrate_values(values[:, None])
            deviations = values - mean
            var = max(quadrature.weights @ deviations**2, _MIN_FEATURE_VARIANCE)
            skew = quadrature.weights @ (deviations * deviations * deviations) / var**1.5
            moments.append((NullMoments(mean, var, skew), error))
        return moments

    def _run_joint_tests(
        self, draws: ModelDraws, values: np.ndarray, errors: ErrorModel
    ) -> ScoreTestResults:
        features = self._iterate_features(draws.vectors, values, draws.log_densities)
        groups = [
            run_mean_test(
                statistic,
                [name],
                draws.split_chains(series[None] - null.mean),
                NullMoments(0.0, null.var, null.skew),
                errors,
                bias=draws.rounding_bias + error / np.sqrt(null.var),
            )
            for (statistic, name, series), (null, error) in zip(
                features, self._null_moments, strict=True
            )
        ]
        return ScoreTestResults(groups, len(groups))

    def shrink_scores(self, scores: np.ndarray, chain_count: int) -> np.ndarray:
        return scores

    def compute_moments(self) -> ReferenceMoments:
        return self.quadrature.moments

    def compute_covariance(self, rows: np.ndarray) -> np.ndarray:
        quadrature, moments = self.quadrature, self.quadrature.moments
        deviations = np.where(np.isfinite(moments.var), quadrature.values - moments.mean, np.nan)[
            :, rows
        ]
        return deviations.T @ (quadrature.weights[:, None] * deviations)

    def compute_pair_log_density(
        self, rows: tuple[int, int], values: np.ndarray
    ) -> np.ndarray | None:
        if len(self.names) != 2 or self.density.origin.size != 2:
            return None
        names, ordered_values = list(self.shapes), values if rows[0] == 0 else values[:, ::-1]
        parts = np.split(ordered_values, len(names), axis=1)
        points = {n: x.reshape(len(x), *self.shapes[n]) for n, x in zip(names, parts, strict=True)}
        return self.density.compute_log_density(points)[0] - self.quadrature.log_evidence

    def describe_factors(self) -> tuple[str, ...]:
        return ()
