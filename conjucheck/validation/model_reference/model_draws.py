"""Draws on a model's unconstrained scale, after undoing their rounding and testing the support."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from conjucheck.analytic.distributions.circular import wrap_angle
from conjucheck.backends.density import JointDensity, Points
from conjucheck.backends.points import flatten_points, format_point, split_columns
from conjucheck.validation.claims.claim import Claim, EntryLabels
from conjucheck.validation.comparison.protocol import ScoredDraws
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.model_reference.mode_search import convert_to_vectors

_CHUNK_SIZE = 2**20
_REDRAW_COUNT = 24
_CONSTRAINT_TOLERANCE, _FLOAT32_CONSTRAINT_TOLERANCE = 1e-6, 1e-3
_ROUNDING_SAMPLE_SIZE = 4000
_MAX_ROUNDING_VARIANCE = 0.02


@dataclass(frozen=True, eq=False)
class ModelEntries:
    """The members of `ReferenceDistribution` that depend only on the model's variables."""

    density: JointDensity
    labels: EntryLabels | None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(self.density.shapes)

    @cached_property
    def names(self) -> list[str]:
        return Claim(self.shapes, ()).get_entry_names(self.labels)

    @cached_property
    def entry_variables(self) -> np.ndarray:
        """The name of the variable of each flat entry."""
        return np.repeat(list(self.shapes), [prod(shape) for shape in self.shapes.values()])

    @cached_property
    def table_entries(self) -> np.ndarray:
        """All entries but the constants, such as the zeros of a Cholesky factor."""
        values = flatten_points(self.density.generate_probe_points(4, 0), self.shapes)
        is_constant = np.ptp(values, axis=0) <= 1e-13 * np.abs(values).max(axis=0)
        is_discrete = np.isin(self.entry_variables, list(self.density.discrete_names))
        return np.flatnonzero(is_discrete | ~is_constant)

    @cached_property
    def row_names(self) -> list[str]:
        return [self.names[entry] for entry in self.table_entries]

    @cached_property
    def is_discrete(self) -> np.ndarray:
        return np.isin(self.entry_variables[self.table_entries], list(self.density.discrete_names))

    @cached_property
    def is_circular(self) -> np.ndarray:
        return np.isin(self.entry_variables[self.table_entries], list(self.density.circular_names))

    @property
    def may_be_constant(self) -> np.ndarray:
        return self.is_discrete

    @property
    def joint_names(self) -> list[str]:
        return []

    def compute_table_values(self, vectors: np.ndarray) -> np.ndarray:
        """Return the constrained values at `vectors`, with axes (point, table row)."""
        values = flatten_points(self.density.constrain_vectors(vectors), self.shapes)
        return (
            values if len(self.table_entries) == len(self.names) else values[:, self.table_entries]
        )

    def format_vector(self, vector: np.ndarray) -> str:
        return format_point(self.density.constrain_vectors(vector[None]))


@dataclass(frozen=True)
class ModelDraws:
    """`vectors` has a row for each draw, in chain-major order, and a finite log density.

    `rounding_bias` bounds the bias of a statistic, in units of its sd. It is inf if rounding
    prevents any test but those of the support and of extreme draws.
    """

    vectors: np.ndarray
    log_densities: np.ndarray
    chain_count: int
    rounding_bias: float

    def split_chains(self, series: np.ndarray) -> np.ndarray:
        """Return `series` (row, draw) with axes (row, chain, draw)."""
        return series.reshape(len(series), self.chain_count, -1)


def convert_draws(
    entries: ModelEntries,
    points: Points,
    grid: Grid,
    chain_count: int,
    result: ScoredDraws,
    rng: np.random.Generator,
    max_saturated_fraction: float = 1.0,
) -> ModelDraws | None:
    """Return None if a draw is outside the support. Any problem is recorded in `result`.

    Up to `max_saturated_fraction` of correct draws may be rounded to a bound by float64.
    """
    converter, draw_count = _DrawConverter(entries, grid, rng), len(next(iter(points.values())))
    vectors = np.empty((draw_count, entries.density.origin.size))
    log_densities = np.empty(draw_count)
    chunk_length, saturated_count = max(1, _CHUNK_SIZE // len(entries.names)), 0
    for start in range(0, draw_count, chunk_length):
        chunk = slice(start, start + chunk_length)
        values = flatten_points({name: x[chunk] for name, x in points.items()}, entries.shapes)
        vectors[chunk], log_densities[chunk], redrawn_count = converter.convert_values(values)
        saturated_count += redrawn_count * (not grid.is_rounded.any())
        if (is_outside := ~np.isfinite(log_densities[chunk])).any():
            location = format_point(points, start + int(is_outside.argmax()))
            result.violation = f"a draw is outside the support of the model, at {location}"
            return None
    variance = 0.0
    if grid.is_rounded.any():
        step = -(-draw_count // min(_ROUNDING_SAMPLE_SIZE, chunk_length))
        values = flatten_points({name: x[::step] for name, x in points.items()}, entries.shapes)
        first, second = (
            entries.density.compute_log_density(entries.density.constrain_vectors(x))[0]
            for x in (vectors[::step], converter.convert_values(values)[0])
        )
        changes = np.nan_to_num(second - first, neginf=0)
        # For a Gaussian, this bounds the relative variance that rounding adds in any direction.
        variance = float(np.mean(np.minimum(changes**2, 10.0)) / 2)
    if 0 < saturated_count <= max_saturated_fraction * draw_count:
        variance = np.inf
        result.rounding_problems.append(
            f"{saturated_count:,} draws lie exactly on a bound of the support, to float64 precision"
        )
    elif variance > _MAX_ROUNDING_VARIANCE:
        variance, row = np.inf, int(grid.is_rounded.argmax())
        precision = grid.describe_entry(row, values[:, entries.table_entries[row]])
        result.rounding_problems.append(
            f"the draws of {entries.row_names[row]} are {precision}: "
            "this rounding is too coarse to test"
        )
    return ModelDraws(vectors, log_densities, chain_count, 2 * variance)


@dataclass(frozen=True)
class _DrawConverter:
    entries: ModelEntries
    grid: Grid
    rng: np.random.Generator

    @np.errstate(all="ignore")
    def convert_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Return vectors and log densities for `values` (draw, entry), and the number redrawn.

        A rounded value is replaced by a random point of its interval that lies in the support.
        """
        columns = self.entries.table_entries[~self.entries.is_discrete]
        grid, lower, upper = self.grid.select_entries(~self.entries.is_discrete), values, values
        if grid.is_rounded.any():
            lower, upper = values.copy(), values.copy()
            lower[:, columns], upper[:, columns] = grid.get_intervals(values[:, columns])
        vectors, log_densities = self._evaluate_intervals(lower, upper)
        rows = np.flatnonzero(~np.isfinite(log_densities))
        redrawn_count = len(rows)
        for attempt in range(_REDRAW_COUNT * len(columns[:4])):
            if not rows.size or (attempt == 8 and len(rows) == redrawn_count):
                break
            # A value that underflowed or saturated at a bound stands for the interval next to it.
            margins = np.zeros((len(rows), values.shape[1]))
            margins[:, columns] = 4 * np.abs(np.spacing(values[rows][:, columns])) + 1e-300
            # Intervals at 0 and at 1 are tried on the side of the usual supports first.
            low = np.where((values[rows] == 0) & (attempt % 2 == 0), 0, lower[rows] - margins)
            high = np.where((values[rows] == 1) & (attempt % 2 == 0), 1, upper[rows] + margins)
            vectors[rows], log_densities[rows] = self._evaluate_intervals(low, high)
            rows = rows[~np.isfinite(log_densities[rows])]
        return vectors, log_densities, redrawn_count

    def _evaluate_intervals(
        self, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a vector in each interval; its log density is -inf if it breaks a constraint."""
        entries, density = self.entries, self.entries.density
        values = lower if lower is upper else lower + (upper - lower) * self.rng.random(lower.shape)
        points = dict(
            zip(entries.shapes, split_columns(values, [*entries.shapes.values()]), strict=True)
        )
        vectors = convert_to_vectors(
            density, points | {name: wrap_angle(points[name]) for name in density.circular_names}
        )
        is_valid = np.isfinite(vectors).all(axis=1)
        vectors[~is_valid] = density.origin
        is_valid &= (vectors[:, density.is_discrete] % 1 == 0).all(axis=1)
        is_valid &= self._test_dependent_entries(points, vectors, upper - lower)
        log_densities = np.full(len(vectors), -np.inf)
        log_densities[is_valid] = density.compute_unconstrained_density(vectors[is_valid])
        return vectors, log_densities

    def _test_dependent_entries(
        self, points: Points, vectors: np.ndarray, widths: np.ndarray
    ) -> np.ndarray:
        """Test sums and symmetry by a round trip, since a transform drops the dependent entries."""
        entries, is_valid = self.entries, np.ones(len(vectors), dtype=bool)
        is_single_precision = self.grid.is_single_precision.any()
        tolerance = _FLOAT32_CONSTRAINT_TOLERANCE if is_single_precision else _CONSTRAINT_TOLERANCE
        for name, shape in entries.shapes.items():
            if vectors[:, entries.density.get_columns(name)].shape[1] == prod(shape):
                continue
            actual = flatten_points(points, [name])
            expected = flatten_points(entries.density.constrain_vectors(vectors, [name]), [name])
            limits = tolerance * np.abs(actual).max(axis=1)
            limits += 4 * widths[:, entries.entry_variables == name].sum(axis=1)
            is_valid &= np.abs(expected - actual).max(axis=1) <= limits
        return is_valid
