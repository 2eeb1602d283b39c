"""The `ReferenceDistribution` of a posterior that is known only by its unnormalised density."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.validation.comparison.mean_estimation import estimate_means
from conjucheck.validation.comparison.protocol import ReferenceMoments, ScoredDraws
from conjucheck.validation.comparison.quantile_marginals import QuantileMarginals, compute_knots
from conjucheck.validation.comparison.resolution import Sensitivities, compute_sensitivities
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    CLIP_LIMIT,
    ErrorModel,
    ScoreSet,
    ScoreTestGroup,
    ScoreTestResults,
)
from conjucheck.validation.model_reference.model_draws import (
    ModelDraws,
    ModelEntries,
    convert_draws,
)
from conjucheck.validation.model_reference.score_identities.confirmation import ConfirmedTester
from conjucheck.validation.model_reference.score_identities.density_ratio import (
    run_density_ratio_test,
)
from conjucheck.validation.model_reference.score_identities.dilations import (
    find_dilations,
    run_dilation_test,
)
from conjucheck.validation.model_reference.score_identities.directions import (
    Directions,
    estimate_directions,
)
from conjucheck.validation.model_reference.score_identities.fluxes import FluxCalculator
from conjucheck.validation.model_reference.score_identities.separated_modes import (
    ModeCache,
    describe_separated_modes,
)
from conjucheck.validation.model_reference.score_identities.smoothness import is_density_smooth

# Longer runs are thinned towards this count, as far as their autocorrelation makes that free.
_MAX_UNTHINNED_COUNT = 20_000
_KNOT_SAMPLE_LENGTH = 20_000
_MAX_DISCRETE_STEP = 1e6


@dataclass(frozen=True, eq=False)
class ScoreIdentityDistribution(ModelEntries):
    """It has no marginals or moments. The scores are empirical, and serve only to measure power."""

    mode_cache: ModeCache = field(default_factory=ModeCache)

    @property
    def marginals(self) -> list[tuple[np.ndarray, Univariate]]:
        return []

    @property
    def sensitivities(self) -> Sensitivities:
        """They depend on the draws, so they are in `ScoredDraws.retention`."""
        return {}

    def score_draws(
        self, points: Points, table: np.ndarray, grid: Grid, rng: np.random.Generator
    ) -> ScoredDraws:
        result = ScoredDraws()
        if (draws := convert_draws(self, points, grid, table.shape[1], result, rng)) is None:
            return result
        scores, scale_sensitivities = self._compute_empirical_scores(table)
        result.score_sets.append(ScoreSet(self.row_names, scores))
        times = estimate_means(scores).variance * scores[0].size
        times = np.maximum(times[times > 0] if times.any() else 1.0, 1.0)
        chains = draws.vectors.reshape(*table.shape[1:], -1)
        directions = estimate_directions(self, chains, float(np.median(times)))
        result.limitation = describe_separated_modes(self, draws, directions, self.mode_cache, rng)
        step = max(1, min(int(times.min() / 3), scores[0].size // _MAX_UNTHINNED_COUNT))
        result.run_joint_tests = partial(
            self._run_identity_tests, result, draws, directions, step, scale_sensitivities, rng
        )
        return result

    def _compute_empirical_scores(self, table: np.ndarray) -> tuple[np.ndarray, Sensitivities]:
        """Return normal scores, or standardised values if discrete, and their response to scale."""
        scores = np.empty(table.shape, np.float32)
        sensitivities: Sensitivities = {}
        for row, chains in enumerate(table):
            if self.is_discrete[row] or chains.min() == chains.max():
                scores[row] = (chains - chains.mean()) / max(chains.std(), 0.5)
                continue
            sample = chains.ravel()[None, :: 1 + chains.size // _KNOT_SAMPLE_LENGTH]
            knots = compute_knots(sample)
            marginal = QuantileMarginals(knots, np.median(knots, axis=1), np.ones(1))
            scores[row] = np.clip(
                marginal.compute_entry_scores(chains[..., None], 0)[..., 0], -CLIP_LIMIT, CLIP_LIMIT
            )
            sensitivities |= compute_sensitivities(
                [self.row_names[row]], [(np.zeros(1, int), marginal)]
            )
        return scores, sensitivities

    @np.errstate(all="ignore")
    def _run_identity_tests(
        self,
        result: ScoredDraws,
        draws: ModelDraws,
        directions: Directions,
        step: int,
        scale_sensitivities: Sensitivities,
        rng: np.random.Generator,
        errors: ErrorModel,
    ) -> ScoreTestResults:
        """Run the tests on every `step`-th draw, and record their sensitivities in `result`."""
        density, scores = self.density, result.score_sets[0].values
        ratio_test = run_density_ratio_test(
            density,
            draws,
            directions.scales,
            directions.coordinate_names,
            not errors.is_pooled and errors.multiplicity < 1.02,
        )
        if draws.rounding_bias == np.inf:
            return ScoreTestResults([ratio_test], 1)
        groups = [ratio_test, *self._run_dilation_tests(result, draws, directions, errors)]
        ess = len(draws.vectors) / errors.max_autocorrelation_time
        is_smooth = not density.is_discrete.all() and is_density_smooth(
            density, draws.vectors, directions.conditional_scales, ess, rng
        )
        shape = scores.shape[1:]
        chains = draws.vectors.reshape(*shape, -1)[:, ::step]
        log_densities = draws.log_densities.reshape(shape)[:, ::step]
        calculator = FluxCalculator(density, directions, chains, log_densities)
        calculator = calculator.add_axis_directions(len(scores))
        ranges = np.zeros(len(calculator.directions.names))
        ranges[: len(scores)] = self._measure_discrete_ranges(rng)
        thinned_time = max(errors.max_autocorrelation_time / step, 1)
        errors = replace(errors, max_autocorrelation_time=thinned_time)
        tester = ConfirmedTester(
            calculator, scores[..., ::step], ranges, errors, draws.rounding_bias
        )
        test_results, sensitivities = tester.run_tests(is_smooth, rng)
        for name, (location, spread) in sensitivities.items():
            result.retention[name] = location, spread * scale_sensitivities.get(name, (1, 1))[1]
        location_tests = test_results.find_tests(ScoreStatistic.LOCATION)
        for name, (location, _) in sensitivities.items():
            group, index = location_tests[name]
            if (
                result.limitation is None
                and location < 0.01
                and group.standard_error[index] > location
            ):
                result.limitation = (
                    f"the model rejects nearly every change of {name} alone, so no test is "
                    "sensitive to it"
                )
        return ScoreTestResults(
            [*test_results.groups, *groups], test_results.test_count + len(groups)
        )

    def _run_dilation_tests(
        self, result: ScoredDraws, draws: ModelDraws, directions: Directions, errors: ErrorModel
    ) -> list[ScoreTestGroup]:
        cache = self.mode_cache
        if cache.dilations is None:
            centre = directions.centre if cache.maximum is None else cache.maximum
            cache.dilations = find_dilations(
                self.density, draws, centre, directions.coordinate_names
            )
        dilations, is_improper = cache.dilations
        if is_improper:
            result.limitation = "the density does not decay far from them, so it may be improper"
        return [run_dilation_test(self.density, draws, dilation, errors) for dilation in dilations]

    def _measure_discrete_ranges(self, rng: np.random.Generator) -> np.ndarray:
        """Return the range of each discrete table row under the prior, and 0 for the others."""
        variables = self.entry_variables[self.table_entries]
        ranges = np.zeros(len(variables))
        for name in self.density.discrete_names:
            values = np.nan_to_num(self.density.generate_probes(rng).points[name])
            ranges[variables == name] = np.clip(np.ptp(values), 1, _MAX_DISCRETE_STEP)
        return ranges

    def run_tests(self, scored_draws: ScoredDraws, errors: ErrorModel) -> ScoreTestResults:
        run_joint_tests, scored_draws.run_joint_tests = scored_draws.run_joint_tests, None
        return ScoreTestResults([], 0) if run_joint_tests is None else run_joint_tests(errors)

    def shrink_scores(self, scores: np.ndarray, chain_count: int) -> np.ndarray:
        """Return zeros: empirical scores are no evidence against the model."""
        return np.zeros_like(scores)

    def compute_moments(self) -> ReferenceMoments:
        return ReferenceMoments(*np.full((4, len(self.row_names)), np.nan))

    def compute_covariance(self, rows: np.ndarray) -> np.ndarray:
        return np.full((len(rows), len(rows)), np.nan)

    def compute_pair_log_density(self, rows: tuple[int, int], values: np.ndarray) -> None:
        """Return None: the marginal density of a pair is unknown."""

    def describe_factors(self) -> tuple[str, ...]:
        return ()
