"""The statistical test of a step whose draws cannot be replayed.

With exact posterior draws, many short chains start from them, and must keep their distribution.
Otherwise a few long chains are tested against the model's density.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Protocol

import numpy as np
from scipy import special, stats

from conjucheck.result import Check, Resolution, Verdict
from conjucheck.validation.comparison.mean_estimation import estimate_means
from conjucheck.validation.kernels.flux_statistics import Chart, FluxStatistics
from conjucheck.validation.kernels.layout import Target
from conjucheck.validation.kernels.pilot import InvalidStep, run_chain
from conjucheck.validation.kernels.transition import Extras, Transition

_DEFAULT_STEP_COUNT, _MAX_DEFAULT_STEP_COUNT, _MAX_STEP_COUNT = 10_000, 160_000, 5_000_000
# Without `detect`, the run grows until it reaches the first, and the second is needed to pass.
_DEFAULT_RESOLUTION, _COARSEST_RESOLUTION = Resolution(0.15, 15.0), Resolution(1.0, 100.0)
_CHAIN_COUNT, _SHORT_CHAIN_LENGTH = 4, 8
_SCREENING_LEVEL, _CONFIRMATION_FACTOR, _MAX_ATTEMPT_COUNT = 0.01, 4, 4
_POWER_SCORE = 2.58  # each of the two stages misses an error at the resolution once in 200 runs
_EVALUATIONS_PER_STEP, _MIN_TESTED_COUNT, _MAX_VALUE_COUNT = 16, 1200, 20_000_000
_MIN_ESS, _MIN_CHANGE_COUNT, _MAX_PAIR_COUNT = 150, 40, 200


class ExactSampler(Protocol):
    def sample_states(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def revise_posterior(self, states: np.ndarray, rng: np.random.Generator) -> bool:
        """Add any mode that `states` reveal, and return whether exact draws are still possible."""


@dataclass(frozen=True)
class StatisticalOutcome:
    """`reason` is a clause. `wrong_names` are the variables whose updates explain a failure."""

    verdict: Verdict
    reason: str
    step_count: int
    has_exact_starts: bool
    resolution: Resolution | None = None
    max_z: float | None = None
    threshold: float | None = None
    wrong_names: tuple[str, ...] = ()
    invalid_step: InvalidStep | None = None

    def to_check(self, name: str) -> Check:
        starts = "from exact posterior draws" if self.has_exact_starts else "against the model"
        findings = {
            "pass": "the states follow the posterior",
            "fail": f"{self.reason}, which a second run confirmed",
            "inconclusive": f"the test cannot decide, because {self.reason}",
        }
        detail = f"In {self.step_count:,} steps {starts}, {findings[self.verdict]}."
        return Check(name, self.verdict, detail, self.max_z, self.threshold)


@dataclass(frozen=True)
class _Attempt:
    """The tests of one run. `transitions` has axes (old or new, chain, step, coordinate)."""

    z: np.ndarray
    labels: list[str]
    unit_resolution: Resolution | None  # the errors that shift some z by 1
    problem: str  # why the Monte Carlo errors are unreliable
    transitions: np.ndarray
    step_count: int


class _InvalidStateError(Exception):
    def __init__(self, step: InvalidStep) -> None:
        self.step = step


class StatisticalCheck:
    """Tests the entries in `is_tested`. Other entries are either verified or held fixed."""

    def __init__(
        self,
        transition: Transition,
        target: Target,
        chart: Chart,
        starts: np.ndarray,
        is_tested: np.ndarray,
        exact_sampler: ExactSampler | None,
        rng: np.random.Generator,
    ) -> None:
        self._transition, self._target, self._chart, self._rng = transition, target, chart, rng
        self._exact_sampler, self._columns = exact_sampler, chart.select_columns(is_tested)
        self._final_states = starts
        self._chains: list[tuple[np.ndarray, Extras | None]] = [
            (start, None) for start in np.resize(starts, (_CHAIN_COUNT, starts.shape[1]))
        ]

    def run_test(
        self, false_alarm: float, detect: Resolution | None, suspect_names: Sequence[str]
    ) -> StatisticalOutcome:
        """Screen at the 1% level, and fail only if a longer run confirms the disagreement."""
        try:
            return self._run_attempts(false_alarm, detect, suspect_names)
        except _InvalidStateError as error:
            reason = "it left the support of the model"
            return StatisticalOutcome("inconclusive", reason, 0, False, invalid_step=error.step)

    def _run_attempts(
        self, false_alarm: float, detect: Resolution | None, suspect_names: Sequence[str]
    ) -> StatisticalOutcome:
        step_count, total_count = _DEFAULT_STEP_COUNT, 0
        max_step_count = _MAX_DEFAULT_STEP_COUNT if detect is None else _MAX_STEP_COUNT
        for _ in range(_MAX_ATTEMPT_COUNT):
            attempt = self._run_attempt(step_count)
            total_count += attempt.step_count
            screening_threshold, strict_threshold = -special.ndtri(
                np.array([max(_SCREENING_LEVEL, false_alarm), false_alarm / _MAX_ATTEMPT_COUNT])
                / (2 * len(attempt.z))
            )
            threshold = screening_threshold
            scale = max(threshold + _POWER_SCORE, (strict_threshold + _POWER_SCORE) / 2)
            if not attempt.problem and np.abs(attempt.z).max() > threshold:
                self._revise_exact_sampler()
                is_gross = np.abs(attempt.z).max() > strict_threshold + 2 * _POWER_SCORE
                attempt = self._run_attempt(step_count * (1 if is_gross else _CONFIRMATION_FACTOR))
                total_count += attempt.step_count
                threshold, scale = strict_threshold, strict_threshold + _POWER_SCORE
            index, unit = np.abs(attempt.z).argmax(), attempt.unit_resolution
            outcome = StatisticalOutcome(
                "pass",
                "",
                total_count,
                self._exact_sampler is not None,
                unit and Resolution(float(scale * unit.mean_sd), float(scale * unit.sd_percent)),
                float(abs(attempt.z[index])),
                float(threshold),
            )
            if not attempt.problem and abs(attempt.z[index]) > threshold:
                reason = f"the {attempt.labels[index]} is wrong (z = {attempt.z[index]:.1f})"
                wrong_names = self._locate_errors(attempt.transitions, suspect_names)
                return replace(
                    outcome, verdict="fail", reason=reason, resolution=None, wrong_names=wrong_names
                )
            shortfall = _compute_shortfall(outcome.resolution, detect or _DEFAULT_RESOLUTION)
            if (shortfall <= 1 and not attempt.problem) or step_count >= max_step_count:
                break
            growth_factor = np.clip(1.3 * shortfall, 4 if attempt.problem else 2, 64)
            step_count = min(int(growth_factor * step_count), max_step_count)
        if attempt.problem:
            return replace(outcome, verdict="inconclusive", reason=attempt.problem, resolution=None)
        if _compute_shortfall(outcome.resolution, detect or _COARSEST_RESOLUTION) > 1:
            reason = "it moves too slowly to reach the required resolution"
            return replace(outcome, verdict="inconclusive", reason=reason)
        return outcome

    def _revise_exact_sampler(self) -> None:
        """A correct step disagrees with exact draws that lack a mode which it can reach."""
        sampler = self._exact_sampler
        if sampler is not None and not sampler.revise_posterior(self._final_states, self._rng):
            self._exact_sampler = None

    def _run_attempt(self, step_count: int) -> _Attempt:
        if self._exact_sampler is None:
            return self._test_long_chains(step_count)
        return self._test_short_chains(step_count, self._exact_sampler)

    def _run_chain(
        self, start: np.ndarray, length: int, extras: Extras | None = None
    ) -> tuple[np.ndarray, Extras | None]:
        run = run_chain(self._transition, start, length, self._rng, extras)
        if run.error is not None or not np.isfinite(run.states).all():
            if invalid_step := run.find_invalid_step(self._target):
                raise _InvalidStateError(invalid_step)
            raise run.error or AssertionError("A state that is not finite is invalid.")
        return run.states, run.extras

    def _convert_transitions(self, transitions: np.ndarray) -> np.ndarray:
        """Return the coordinates of states with axes (old or new, chain, step, entry)."""
        old_states, new_states = transitions.reshape(2, -1, transitions.shape[-1])
        if (is_invalid := ~np.isfinite(self._target(new_states)[0])).any():
            index = is_invalid.argmax()
            raise _InvalidStateError(InvalidStep(old_states[index], new_states[index], None))
        coordinates = [self._chart.convert_states(states) for states in (old_states, new_states)]
        return np.reshape(coordinates, (*transitions.shape[:-1], -1))

    def _test_long_chains(self, step_count: int) -> _Attempt:
        length = step_count // _CHAIN_COUNT
        size = self._transition.layout.size
        thinning = 1 + step_count * size // _MAX_VALUE_COUNT
        warm_up_states, transitions = [], []
        for index, (start, extras) in enumerate(self._chains):
            states, extras = self._run_chain(
                start, min(length // 5, _MAX_VALUE_COUNT // size), extras
            )
            warm_up_states.append(states[len(states) // 2 :][:: 1 + len(states) // 2000])
            parts = []
            for _ in range(thinning):  # in parts, to bound the memory
                states, extras = self._run_chain(states[-1], length // thinning, extras)
                parts.append(np.array([states[:-1:thinning], states[1::thinning]]))
            transitions.append(np.concatenate(parts, axis=1))
            self._chains[index] = states[-1].copy(), extras
        coordinates = self._convert_transitions(np.stack(transitions, axis=1))
        sample = self._chart.convert_states(np.concatenate(warm_up_states))
        flux = FluxStatistics(self._chart, sample, self._columns)
        problem, columns = self._diagnose_mixing(flux, coordinates)
        tested_count = max(
            _EVALUATIONS_PER_STEP * step_count // flux.evaluation_count, _MIN_TESTED_COUNT
        )
        coordinates = coordinates[:, :, :: max(1, coordinates[0, ..., 0].size // tested_count)]
        new_coordinates = coordinates[1].reshape(-1, self._chart.size)
        statistics = flux.compute_statistics(new_coordinates)
        z, errors = _test_series(statistics.values, statistics.null_variances, _CHAIN_COUNT)
        is_reliable = np.isin(statistics.columns, columns)
        if not problem and (np.abs(z[~is_reliable]) > 8).any():
            column = statistics.columns[np.argmax(np.abs(z) * ~is_reliable)]
            problem = f"{self._chart.labels[column]} changes too rarely"
        resolution = self._estimate_resolution(
            statistics.values[is_reliable], errors[is_reliable], new_coordinates, columns
        )
        return _Attempt(
            z * is_reliable, statistics.labels, resolution, problem, coordinates, step_count
        )

    def _diagnose_mixing(
        self, flux: FluxStatistics, coordinates: np.ndarray
    ) -> tuple[str, np.ndarray]:
        """Return any problem with the mixing, and the columns that change often enough to test."""
        change_counts = (coordinates[0] != coordinates[1]).sum(axis=(0, 1))[self._columns]
        is_rare = self._chart.is_discrete[self._columns] & (change_counts < _MIN_CHANGE_COUNT)
        columns = self._columns[~is_rare]
        if not columns.size:
            return "its discrete entries change too rarely", columns
        series = np.moveaxis(flux.standardise(coordinates[1])[..., columns], -1, 0).copy()
        ess = np.nan_to_num(series.var(axis=(1, 2)) / estimate_means(series).variance)
        ess[self._chart.is_discrete[columns]] *= _MIN_ESS / _MIN_CHANGE_COUNT * 2
        if ess.min() >= _MIN_ESS:
            return "", columns
        label = self._chart.labels[columns[ess.argmin()]]
        return (
            f"its chains mix poorly: the effective sample size of {label} is {ess.min():.0f}",
            columns,
        )

    def _test_short_chains(self, step_count: int, exact_sampler: ExactSampler) -> _Attempt:
        size = self._transition.layout.size
        length = _SHORT_CHAIN_LENGTH * (1 + step_count * size // _MAX_VALUE_COUNT)
        stride, starts = (
            length // _SHORT_CHAIN_LENGTH,
            exact_sampler.sample_states(step_count // length, self._rng),
        )
        runs = (self._run_chain(start, length)[0] for start in starts)
        transitions = np.stack([[states[:-1:stride], states[1::stride]] for states in runs], axis=1)
        coordinates, self._final_states = (
            self._convert_transitions(transitions),
            transitions[1, :, -1],
        )
        reference_count = min(step_count, _MAX_VALUE_COUNT // size)
        reference = self._chart.convert_states(
            exact_sampler.sample_states(reference_count, self._rng)
        )
        features = _Features(self._chart, reference, self._columns, self._rng)
        start_values = features.compute_values(coordinates[0, :, 0])
        chain_means = sum(
            features.compute_values(states) for states in coordinates[1].swapaxes(0, 1)
        )
        chain_means = np.asarray(chain_means) / coordinates.shape[2]
        # Subtracting the part that the start predicts leaves the change, whose mean must be zero.
        centred_values = start_values - start_values.mean(axis=1, keepdims=True)
        persistence = np.nan_to_num((centred_values * chain_means).mean(1) / centred_values.var(1))
        changes = chain_means - persistence[:, None] * start_values
        variances = (
            changes.var(axis=1) / len(starts) + (1 - persistence) ** 2 * features.mean_variances
        )
        is_reliable = (np.abs(chain_means - start_values) > 1e-9).sum(axis=1) >= _MIN_CHANGE_COUNT
        z = np.nan_to_num(changes.mean(axis=1) / np.sqrt(variances)) * is_reliable
        errors = np.where(is_reliable, np.sqrt(variances) / np.abs(1 - persistence), np.inf)
        is_smooth = ~self._chart.is_discrete[self._columns]
        columns = self._columns[is_smooth | is_reliable[: len(is_smooth)]]
        resolution = self._estimate_resolution(start_values, errors, coordinates[0, :, 0], columns)
        problem = "" if is_reliable.any() else "it moves too rarely"
        return _Attempt(z, features.labels, resolution, problem, coordinates, step_count)

    def _estimate_resolution(
        self, values: np.ndarray, errors: np.ndarray, coordinates: np.ndarray, columns: np.ndarray
    ) -> Resolution | None:
        """Return the worst coordinate's errors that shift the best statistic by its standard error.

        Tilting the density by exp(e t(x)) changes each mean by e times its covariance with t.
        """
        if not columns.size:
            return None
        selection = coordinates[:, columns]
        scores = ((selection - selection.mean(axis=0)) / selection.std(axis=0)).clip(-5, 5)
        is_smooth = ~self._chart.is_discrete[columns]
        centred_values = values - values.mean(axis=1, keepdims=True)

        def find_smallest_tilts(tilts: np.ndarray) -> np.ndarray:
            covariances = np.abs(centred_values @ tilts) / len(tilts)
            noise = np.outer(centred_values.std(axis=1), tilts.std(axis=0)) / np.sqrt(len(tilts))
            sizes = errors[:, None] / np.maximum(covariances - 3 * noise, 0)
            return np.nanmin(sizes, axis=0, initial=np.inf) * tilts.var(axis=0)

        mean_sd = find_smallest_tilts(scores).max()
        sd_fraction = find_smallest_tilts(scores[:, is_smooth] ** 2).max(initial=mean_sd) / 2
        is_finite = np.isfinite([mean_sd, sd_fraction]).all()
        return Resolution(float(mean_sd), float(100 * sd_fraction)) if is_finite else None

    def _locate_errors(self, transitions: np.ndarray, names: Sequence[str]) -> tuple[str, ...]:
        """Return the variables whose new values follow their conditional in no order of updates."""
        if len(names) < 2:
            return tuple(names)
        chart, chain_count = self._chart, min(transitions.shape[1], _CHAIN_COUNT)
        old, new = transitions.reshape(2, -1, chart.size)
        count = (
            min(len(old), max(_MIN_TESTED_COUNT, 60_000 // chart.size)) // chain_count * chain_count
        )
        old, new = (rows[np.linspace(0, len(rows) - 1, count).astype(int)] for rows in (old, new))
        max_z = {}
        for name in names:
            flux = FluxStatistics(chart, new, chart.columns[name], is_whitened=False)
            others = [other for other in self._transition.update_order if other != name]
            subsets = [
                *(others[:stop] for stop in range(len(others) + 1)),
                *(
                    chain.from_iterable(combinations(others, n) for n in (1, 2))
                    if len(others) < 4
                    else ()
                ),
            ]
            max_z[name] = np.inf
            for subset in {frozenset(subset) for subset in subsets}:
                columns = np.concatenate([chart.columns[other] for other in (name, *subset)])
                mixed_states = old.copy()
                mixed_states[:, columns] = new[:, columns]
                statistics = flux.compute_statistics(mixed_states)
                z = _test_series(statistics.values, statistics.null_variances, chain_count)[0]
                max_z[name] = min(max_z[name], np.abs(z).max())
        largest_z = max(max_z.values())
        threshold = max(5.0, largest_z / 2) if largest_z > 5 else max(largest_z, 3.5)
        return tuple(name for name in names if max_z[name] >= threshold)


class _Features:
    """Functions of the coordinates' normal scores, centred on the exact draws `reference`."""

    def __init__(
        self, chart: Chart, reference: np.ndarray, columns: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._columns, self._scores = columns, np.linspace(-3.3, 3.3, 67)
        sample = reference[:20_000, columns]
        self._quantiles = np.quantile(sample, special.ndtr(self._scores), axis=0).T
        scores = self._compute_scores(reference[:20_000])
        self._whitening = np.linalg.inv(
            np.linalg.cholesky(np.atleast_2d(np.cov(scores)) + 1e-9 * np.eye(len(columns)))
        )
        pairs = np.transpose(np.triu_indices(len(columns), 1))
        distances = pairs[:, 1] - pairs[:, 0] + rng.random(len(pairs))
        self._pairs = pairs[np.argsort(distances)[:_MAX_PAIR_COUNT]].T
        names = [chart.labels[column] for column in columns]
        self.labels = [
            *(f"{word} of {name}" for word in ("location", "spread") for name in names),
            *(f"conditional spread of {name}" for name in names[1:]),
            *(f"dependence between {names[i]} and {names[j]}" for i, j in self._pairs.T),
        ]
        self._means = np.zeros((len(self.labels), 1))
        batches = np.array_split(reference, 1 + len(reference) // 10_000)
        sums = sum(
            np.array([(values := self.compute_values(b)).sum(1), (values**2).sum(1)])
            for b in batches
        )
        means, squares = np.asarray(sums) / len(reference)
        self._means, self.mean_variances = means[:, None], (squares - means**2) / len(reference)

    def _compute_scores(self, coordinates: np.ndarray) -> np.ndarray:
        rows = zip(coordinates[:, self._columns].T, self._quantiles, strict=True)
        return np.array([np.interp(values, quantiles, self._scores) for values, quantiles in rows])

    def compute_values(self, coordinates: np.ndarray) -> np.ndarray:
        scores = self._compute_scores(coordinates)
        residuals = (self._whitening @ scores).clip(-3.5, 3.5)
        products = residuals[self._pairs[0]] * residuals[self._pairs[1]]
        return np.vstack([scores, scores**2, residuals[1:] ** 2, products]) - self._means


def _test_series(
    values: np.ndarray, null_variances: np.ndarray, chain_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the z score and the standard error of the mean of each row of `values`."""
    estimates = estimate_means(values.reshape(len(values), chain_count, -1))
    inflation = np.nan_to_num(estimates.variance / values.var(axis=1), nan=1.0, posinf=1.0)
    floor = null_variances * np.maximum(inflation, 1 / values.shape[1])
    errors = np.sqrt(np.maximum(estimates.variance, floor)) + 1e-12
    tails = stats.t.sf(np.abs(estimates.mean) / errors, estimates.degrees_of_freedom)
    return np.copysign(special.ndtri(np.maximum(tails, 1e-300)), estimates.mean), errors


def _compute_shortfall(resolution: Resolution | None, target: Resolution) -> float:
    """Return the factor by which the number of steps must grow to reach `target`."""
    if resolution is None:
        return np.inf
    return max(resolution.mean_sd / target.mean_sd, resolution.sd_percent / target.sd_percent) ** 2
