"""Tables of exact values and their estimates, in the variables' units.

The score tests decide the verdict; these rows only report it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import hypot

import numpy as np

from conjucheck.parallel import map_chunks
from conjucheck.result import (
    ComparisonRow,
    Interval,
    IntervalKind,
    Parameter,
    RowKind,
    RowStatus,
    convert_to_finite_float,
)
from conjucheck.validation.comparison.evaluation import DrawEvaluation
from conjucheck.validation.comparison.mean_estimation import (
    compute_quantiles,
    estimate_means,
    estimate_moments,
)
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.comparison.score_statistics import CDF_STATISTICS, COVERAGE_STATISTICS
from conjucheck.validation.comparison.score_tests import ScoreTestResults

# Quantiles, intervals and covariances are listed for this many parameters, by largest |z|.
_MAX_DETAILED_COUNT = 30
_MAX_TEST_ROW_COUNT = 60
_INTERVAL_LEVELS = (0.5, 0.8, 0.95)
# Above these, the standard error of a sample moment is unreliable.
_MAX_KURTOSIS_FOR_MEAN, _MAX_KURTOSIS_FOR_SD = 100.0, 6.0


@dataclass(frozen=True)
class ComparisonTables:
    parameters: tuple[Parameter, ...]
    rows: tuple[ComparisonRow, ...] = ()
    intervals: tuple[Interval, ...] = ()
    detailed_rows: tuple[int, ...] = ()  # indices of the parameters that are listed in full


def build_exact_tables(
    distribution: ReferenceDistribution, predictives: tuple[ReferenceDistribution, ...] = ()
) -> ComparisonTables:
    """Return the tables of `distribution` and `predictives`, with no draws."""
    moments = distribution.compute_moments()
    parameters = tuple(
        Parameter(name, convert_to_finite_float(mean), convert_to_finite_float(np.sqrt(var)))
        for name, mean, var in zip(distribution.row_names, moments.mean, moments.var, strict=True)
    )
    intervals = [*_iterate_exact_intervals(distribution, "posterior")]
    for predictive in predictives:
        intervals += _iterate_exact_intervals(predictive, "predictive")
    detailed_rows = tuple(range(len(parameters)))[:_MAX_DETAILED_COUNT]
    return ComparisonTables(parameters, (), tuple(intervals), detailed_rows)


def _iterate_exact_intervals(
    distribution: ReferenceDistribution, kind: IntervalKind, selected_names: set[str] | None = None
) -> Iterator[Interval]:
    names, tail_probabilities = distribution.names, (1 - np.array(_INTERVAL_LEVELS))[:, None] / 2
    for entries, marginal in distribution.marginals:
        indices = [
            index
            for index, entry in enumerate(entries)
            if selected_names is None or names[entry] in selected_names
        ]
        if not indices:
            continue
        if len(indices) < len(entries):
            marginal = marginal.take(indices)
        low, high = marginal.ppf(tail_probabilities), marginal.isf(tail_probabilities)
        mass = np.ones_like(low) - 2 * tail_probabilities
        if marginal.discrete:
            mass = marginal.cdf(high) - marginal.cdf(marginal.get_previous_value(low))
        for column, entry in enumerate(entries[indices]):
            for row, level in enumerate(_INTERVAL_LEVELS):
                limits = (float(low[row, column]), float(high[row, column]))
                if np.isfinite(limits).all():
                    yield Interval(kind, names[entry], level, limits, float(mass[row, column]))


@dataclass(frozen=True)
class _RowBuilder:
    test_results: ScoreTestResults
    threshold: float
    has_failed: bool

    def get_status(self, z: float) -> RowStatus:
        if abs(z) <= self.threshold:
            return "agrees"
        return "differs" if self.has_failed else "shown"

    def build_moment_row(
        self,
        kind: RowKind,
        name: str,
        expected: float,
        estimate: float,
        error: float,
        is_reliable: bool,
    ) -> ComparisonRow:
        z = (estimate - expected) / error if is_reliable and error > 0 else np.nan
        status = self.get_status(z) if np.isfinite(z) else "shown"
        return ComparisonRow(
            kind,
            name,
            convert_to_finite_float(expected),
            convert_to_finite_float(estimate),
            convert_to_finite_float(error),
            convert_to_finite_float(z),
            status,
        )


def build_comparison_tables(
    evaluation: DrawEvaluation, threshold: float, has_failed: bool
) -> ComparisonTables:
    """Return the tables of tested draws. A row can have the status "differs" if `has_failed`."""
    distribution, table = evaluation.distribution, evaluation.table
    test_results, diagnostics = evaluation.test_results, evaluation.diagnostics
    assert test_results is not None
    assert diagnostics is not None
    builder, names = _RowBuilder(test_results, threshold, has_failed), distribution.row_names
    exact_moments = distribution.compute_moments()
    with np.errstate(all="ignore"):
        chunks = map_chunks(lambda rows: estimate_moments(table[rows]), table)
        mean, sd, sd_error, kurtosis = np.hstack(chunks)
        kurtosis[~np.isfinite(exact_moments.var)] = np.inf
        exact_sd = np.sqrt(exact_moments.var)
    has_light_tails = kurtosis < _MAX_KURTOSIS_FOR_SD
    columns = [exact_moments.mean, exact_sd, mean, sd, diagnostics.mcse_mean]
    columns += [diagnostics.rhat, diagnostics.ess_bulk, diagnostics.ess_tail]
    records = list(zip(names, np.transpose(columns).tolist(), strict=True))
    parameters = tuple(
        Parameter(name, *map(convert_to_finite_float, record)) for name, record in records
    )
    rows = [
        builder.build_moment_row(
            "mean", name, record[0], record[2], record[4], kurtosis[k] < _MAX_KURTOSIS_FOR_MEAN
        )
        for k, (name, record) in enumerate(records)
    ]
    rows += [
        builder.build_moment_row("sd", name, record[1], record[3], sd_error[k], has_light_tails[k])
        for k, (name, record) in enumerate(records)
    ]
    detailed_rows = _select_detailed_rows(names, test_results)
    cov = distribution.compute_covariance(detailed_rows)
    deviations = table[detailed_rows] - mean[detailed_rows, None, None]
    for i, first in enumerate(detailed_rows[:-1]):
        products = estimate_means(deviations[i] * deviations[i + 1 :])
        for j, second in enumerate(detailed_rows[i + 1 :]):
            pair_name = f"{names[first]}, {names[second]}"
            values = (cov[i, i + 1 + j], products.mean[j], products.standard_error[j])
            is_reliable = has_light_tails[first] and has_light_tails[second]
            rows.append(builder.build_moment_row("covariance", pair_name, *values, is_reliable))
    series = {names[row]: table[row] for row in detailed_rows}
    rows += _iterate_quantile_rows(distribution, series, builder)
    rows += _build_test_rows(builder)
    intervals = [*_iterate_sampled_intervals(distribution, "posterior", series, builder)]
    for predictive, predictive_table in evaluation.predictive_tables:
        series = dict(zip(predictive.names, predictive_table, strict=True))
        intervals += _iterate_sampled_intervals(predictive, "predictive", series, builder)
    return ComparisonTables(
        parameters, tuple(rows), tuple(intervals), tuple(map(int, detailed_rows))
    )


def add_reference_errors(
    rows: Iterable[ComparisonRow], distribution: ReferenceDistribution, threshold: float
) -> Iterator[ComparisonRow]:
    """Add the error of `distribution`'s moments to `rows`, and omit moments of unknown error."""
    moments = distribution.compute_moments()
    indices = {name: index for index, name in enumerate(distribution.row_names)}
    for row in rows:
        if row.kind in ("quantile", "test"):
            yield row
        elif row.kind != "covariance" and row.mcse is not None:
            reference_errors = moments.mean_error if row.kind == "mean" else moments.sd_error
            error = hypot(row.mcse, reference_errors[indices[row.name]])
            z = None if row.z is None else row.z * row.mcse / error
            is_within_threshold = z is not None and abs(z) <= threshold
            status = "agrees" if is_within_threshold else row.status
            yield replace(row, mcse=error, z=z, status=status)


def _select_detailed_rows(names: list[str], test_results: ScoreTestResults) -> np.ndarray:
    if len(names) <= _MAX_DETAILED_COUNT:
        return np.arange(len(names))
    max_z = dict.fromkeys(names, 0.0)
    for group in test_results.groups:
        for name, z in zip(group.names, np.abs(group.z).tolist(), strict=True):
            if z > max_z.get(name, np.inf):
                max_z[name] = z
    return np.sort(np.argsort(list(max_z.values()))[-_MAX_DETAILED_COUNT:])


def _iterate_quantile_rows(
    distribution: ReferenceDistribution, series: dict[str, np.ndarray], builder: _RowBuilder
) -> Iterator[ComparisonRow]:
    cdf_tests = [builder.test_results.find_tests(key) for key in CDF_STATISTICS.values()]
    p = np.array(list(CDF_STATISTICS))
    for entries, marginal in distribution.marginals:
        exact_quantiles = marginal.ppf(p[:, None])
        for column, name in enumerate(distribution.names[entry] for entry in entries):
            if name not in series:
                continue
            entry_tests = [tests_by_name[name] for tests_by_name in cdf_tests]
            errors = np.array([group.standard_error[index] for group, index in entry_tests])
            probabilities = np.clip([p, p - errors, p + errors], 0, 1)
            estimates, low, high = compute_quantiles(series[name], probabilities)
            for row, (group, index) in enumerate(entry_tests):
                values = exact_quantiles[row, column], estimates[row], (high[row] - low[row]) / 2
                z = -float(group.z[index])  # a high empirical CDF means a low sample quantile
                level, status = f"{100 * p[row]:g}%", builder.get_status(z)
                exact, estimate, error = map(convert_to_finite_float, values)
                yield ComparisonRow("quantile", name, exact, estimate, error, z, status, level)


def _iterate_sampled_intervals(
    distribution: ReferenceDistribution,
    kind: IntervalKind,
    series: dict[str, np.ndarray],
    builder: _RowBuilder,
) -> Iterator[Interval]:
    coverage_tests = {
        level: builder.test_results.find_tests(COVERAGE_STATISTICS[level])
        for level in _INTERVAL_LEVELS
    }
    probabilities = 0.5 + np.outer(_INTERVAL_LEVELS, [-0.5, 0.5])
    limits_by_name = {
        name: dict(zip(_INTERVAL_LEVELS, compute_quantiles(values, probabilities), strict=True))
        for name, values in series.items()
    }
    for interval in _iterate_exact_intervals(distribution, kind, set(series)):
        values, (low, high) = series[interval.name], interval.exact
        group, index = coverage_tests[interval.level][interval.name]
        limits = limits_by_name[interval.name][interval.level]
        yield replace(
            interval,
            sampled=(float(limits[0]), float(limits[1])) if np.isfinite(limits).all() else None,
            coverage=int(np.count_nonzero((values >= low) & (values <= high))) / values.size,
            mcse=float(group.standard_error[index]),
            status=builder.get_status(group.z[index]),
        )


def _build_test_rows(builder: _RowBuilder) -> list[ComparisonRow]:
    """Return the score tests, in descending order of |z|."""
    groups = builder.test_results.groups
    absolute_z = np.concatenate([np.abs(group.z) for group in groups])
    group_ends = np.cumsum([len(group.z) for group in groups])
    rows = []
    for flat_index in np.argsort(-absolute_z)[:_MAX_TEST_ROW_COUNT]:
        group_index = int(np.searchsorted(group_ends, flat_index, side="right"))
        group, index = groups[group_index], flat_index - group_ends[group_index]
        z = float(group.z[index])
        expected = np.broadcast_to(group.expected, group.z.shape)[index]
        values = (
            convert_to_finite_float(expected),
            convert_to_finite_float(group.estimate[index]),
            convert_to_finite_float(group.standard_error[index]),
        )
        status = builder.get_status(z)
        rows.append(
            ComparisonRow("test", group.names[index], *values, z, status, group.statistic.value)
        )
    return rows
