"""The data that the figures of a comparison plot."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.result import (
    Contour,
    Covariances,
    Marginal,
    Matrix,
    PlotData,
    Series,
    Trace,
    convert_to_finite_float,
)
from conjucheck.validation.comparison.evaluation import DrawEvaluation
from conjucheck.validation.comparison.mean_estimation import compute_quantiles
from conjucheck.validation.comparison.protocol import ReferenceDistribution

_MAX_MARGINAL_COUNT, _MAX_CONTOUR_COUNT, _MAX_TRACE_COUNT = 9, 3, 6
_TRACE_LENGTH, _ENERGY_LENGTH = 250, 500
_CONTOUR_MASSES = (0.5, 0.8, 0.95)
_LIMIT_PROBABILITIES = np.array([0.002, 0.25, 0.75, 0.998])


class _PlottedMarginal(NamedTuple):
    distribution: Univariate
    limits: tuple[float, float]


def build_plot_data(
    distribution: ReferenceDistribution,
    detailed_rows: tuple[int, ...],
    evaluation: DrawEvaluation | None,
) -> PlotData:
    """Return the plot data of the table rows `detailed_rows`, with any draws of `evaluation`."""
    table = None if evaluation is None or evaluation.skip_reason else evaluation.table
    marginal_rows = detailed_rows[:_MAX_MARGINAL_COUNT]
    trace_rows = detailed_rows[:_MAX_TRACE_COUNT]
    marginals_by_row = _select_marginals(distribution, marginal_rows)
    marginals = tuple(
        _build_marginal(
            distribution.row_names[row],
            marginals_by_row.get(row),
            None if table is None else table[row],
        )
        for row in marginal_rows
        if row in marginals_by_row or table is not None
    )
    contours: list[Contour] = []
    for pair in combinations([row for row in trace_rows if row in marginals_by_row], 2):
        if len(contours) == _MAX_CONTOUR_COUNT:
            break
        if (contour := _build_contour(distribution, pair, marginals_by_row)) is not None:
            contours.append(contour)
    if evaluation is None or table is None:
        return PlotData(marginals, tuple(contours))
    covariances = None
    if len(detailed_rows) > 1:
        with np.errstate(all="ignore"):
            sample_cov = np.cov(table[list(detailed_rows)].reshape(len(detailed_rows), -1))
        exact_cov = distribution.compute_covariance(np.array(detailed_rows))
        names = tuple(distribution.row_names[row] for row in detailed_rows)
        covariances = Covariances(
            names, _convert_to_matrix(exact_cov), _convert_to_matrix(sample_cov)
        )
    return PlotData(marginals, tuple(contours), covariances, _build_trace(evaluation, trace_rows))


def convert_to_series(values: np.ndarray) -> Series:
    return _convert_rows_to_series(values[None])[0]


def _convert_rows_to_series(rows: np.ndarray) -> tuple[Series, ...]:
    return tuple(map(tuple, np.where(np.isfinite(rows), rows.astype(float), 0.0).tolist()))


def _convert_to_matrix(values: np.ndarray) -> Matrix:
    return tuple(tuple(map(convert_to_finite_float, row)) for row in values.tolist())


def _select_marginals(
    distribution: ReferenceDistribution, rows: tuple[int, ...]
) -> dict[int, _PlottedMarginal]:
    marginals_by_row, selected_entries = {}, distribution.table_entries[list(rows)]
    for entries, marginal in distribution.marginals:
        _, row_indices, columns = np.intersect1d(selected_entries, entries, return_indices=True)
        if not row_indices.size:
            continue
        quantiles = marginal.take(columns).ppf(_LIMIT_PROBABILITIES[:, None]).T
        for index, column, entry_quantiles in zip(row_indices, columns, quantiles, strict=True):
            limits = _compute_limits(*entry_quantiles)
            marginals_by_row[rows[index]] = _PlottedMarginal(marginal.take(column), limits)
    return marginals_by_row


def _compute_limits(low: float, q1: float, q3: float, high: float) -> tuple[float, float]:
    """Enclose nearly all the mass, but at most 4 interquartile ranges beyond each quartile."""
    max_distance = 4 * (q3 - q1) or np.inf
    return float(max(low, q1 - max_distance)), float(min(high, q3 + max_distance))


def compute_density_curve(
    distribution: Univariate, limits: tuple[float, float] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid between `limits`, by default the bulk of a scalar, and the density on it."""
    limits = limits or _compute_limits(*distribution.ppf(_LIMIT_PROBABILITIES))
    if not np.isfinite(limits).all():
        return np.empty(0), np.empty(0)
    grid = np.linspace(*limits, 120)
    if distribution.discrete:
        grid = np.unique(distribution.get_previous_value(np.append(grid, grid[-1] + 0.5)))
        grid = grid[grid >= limits[0]]
    return grid, np.exp(distribution.logpdf(grid))


def _build_marginal(
    name: str, marginal: _PlottedMarginal | None, values: np.ndarray | None
) -> Marginal:
    edges: np.ndarray
    grid = density = edges = heights = np.empty(0)
    if marginal is not None:
        grid, density = compute_density_curve(*marginal)
    if values is not None:
        subsample = values.ravel()[:: max(1, values.size // 4000)]
        sample_limits = compute_quantiles(subsample, np.array([0.01, 0.99]))
        low, high = min([sample_limits[0], *grid[:1]]), max([sample_limits[1], *grid[-1:]])
        edges = np.linspace(low, high, 41)
        if marginal is not None and marginal.distribution.discrete and (np.diff(grid) >= 1).all():
            edges = low + np.unique(np.round(np.linspace(0, high - low + 1, 41))) - 0.5
        if (np.diff(edges) > 0).all():
            heights = np.histogram(values, edges)[0] / values.size / np.diff(edges)
        else:
            edges = np.empty(0)
    return Marginal(name, *map(convert_to_series, (grid, density, edges, heights)))


def _build_contour(
    distribution: ReferenceDistribution,
    pair: tuple[int, int],
    marginals_by_row: dict[int, _PlottedMarginal],
) -> Contour | None:
    if any(marginals_by_row[row].distribution.discrete for row in pair):
        return None
    x, y = (np.linspace(*marginals_by_row[row].limits, 48) for row in pair)
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    with np.errstate(all="ignore"):
        log_density = distribution.compute_pair_log_density(pair, grid)
    if log_density is None:
        return None
    with np.errstate(over="ignore"):
        density = np.nan_to_num(np.exp(log_density), posinf=0.0)
        heights = np.sort(density)[::-1]
        enclosed_mass = np.cumsum(heights) * (x[1] - x[0]) * (y[1] - y[0])
    # The grid cannot resolve a density that is narrower than its cells.
    if not 0.955 < enclosed_mass[-1] < 1.02 or np.searchsorted(enclosed_mass, 0.5) < 40:
        return None
    levels = tuple(
        (mass, float(heights[np.searchsorted(enclosed_mass, mass)])) for mass in _CONTOUR_MASSES
    )
    names = distribution.row_names[pair[0]], distribution.row_names[pair[1]]
    density_rows = _convert_rows_to_series(density.reshape(48, 48))
    return Contour(names, convert_to_series(x), convert_to_series(y), density_rows, levels)


def _build_trace(evaluation: DrawEvaluation, rows: tuple[int, ...]) -> Trace:
    draws, names, chains = evaluation.draws, evaluation.distribution.row_names, slice(8)
    step = max(1, draws.length // _TRACE_LENGTH)
    end = draws.length // step * step
    values = {
        names[row]: _convert_rows_to_series(evaluation.table[row, chains, :end:step])
        for row in rows
    }
    stats = {}
    if "energy" in draws.stats:
        stats["energy"] = _convert_rows_to_series(draws.stats["energy"][chains, -_ENERGY_LENGTH:])
    if "diverging" in draws.stats:
        blocks = draws.stats["diverging"][:, :end].reshape(draws.chains, -1, step)
        stats["diverging"] = _convert_rows_to_series(blocks[chains].max(axis=2))
    return Trace(values, stats, step)
