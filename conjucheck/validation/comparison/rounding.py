"""The grid that draws were rounded to, inferred from their values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjucheck.parallel import map_chunks

_SAMPLE_SIZE = 32
_MAX_DIGITS, _MAX_DECIMALS = 12, 15
_FLOAT64_BITS, _FLOAT32_BITS, _FLOAT16_BITS = 53, 24, 11
# A constant such as 1000 would otherwise count as rounded to one significant digit.
_MIN_CONSTANT_DIGITS = 3
# Discrete draws that match their support only under coarser rounding than this are invalid.
_MIN_DISCRETE_DIGITS, _MIN_DISCRETE_DECIMALS = 6, 3


@dataclass(frozen=True)
class Grid:
    """For each entry: decimal places and significant digits (inf if unlimited), and mantissa bits.

    At each value the coarsest of the three applies. Values have entries on their last axis.
    """

    decimals: np.ndarray
    digits: np.ndarray
    bits: np.ndarray
    is_rounded: np.ndarray

    @classmethod
    def create_unrounded(cls, entry_count: int) -> Grid:
        no_limit = np.full(entry_count, np.inf)
        bits = np.full(entry_count, _FLOAT64_BITS)
        return cls(no_limit, no_limit.copy(), bits, np.zeros(entry_count, bool))

    def select_entries(self, indices: np.ndarray | int) -> Grid:
        return Grid(*(field[indices] for field in vars(self).values()))

    @property
    def is_single_precision(self) -> np.ndarray:
        return self.bits < _FLOAT64_BITS

    def get_steps(self, values: np.ndarray, *, towards_zero: bool = False) -> np.ndarray:
        """Return the distance to the next grid point, which changes at a power of 10 or of 2."""
        magnitude = np.abs(values)
        mantissa, exponent = np.frexp(magnitude)
        steps = np.ldexp(1.0, exponent - self.bits - (towards_zero & (mantissa == 0.5)))
        steps = np.where(self.bits == _FLOAT16_BITS, np.maximum(steps, 2.0**-24), steps)
        steps = np.where(magnitude > 0, steps, 2.0**-24 * (self.bits == _FLOAT16_BITS))
        if np.isfinite(self.digits).any():
            error = np.where(self.is_single_precision, 1.2e-7, 3e-13)
            decade = _get_decade(magnitude * (1 - error if towards_zero else 1 + error))
            steps = np.maximum(steps, 10.0 ** (decade - self.digits))
        return np.where(self.is_rounded, np.maximum(steps, 10.0**-self.decimals), 0.0)

    def get_intervals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the interval that rounds to each value."""
        outer_half_step = self.get_steps(values) / 2
        inner_half_step = self.get_steps(values, towards_zero=True) / 2
        is_negative = values < 0
        return (
            values - np.where(is_negative, outer_half_step, inner_half_step),
            values + np.where(is_negative, inner_half_step, outer_half_step),
        )

    def round_values(self, values: np.ndarray) -> np.ndarray:
        steps = self.get_steps(values)
        with np.errstate(all="ignore"):
            # Division by a power of ten gives the float that a parser would.
            inverse = np.rint(1 / steps)
            rounded_values = np.where(
                steps < 1, np.rint(values * inverse) / inverse, np.rint(values / steps) * steps
            )
            rounded_values = np.where(np.isfinite(rounded_values), rounded_values, values)
            return np.where(
                self.is_single_precision, rounded_values.astype(np.float32), rounded_values
            )

    def describe_entry(self, index: int, values: np.ndarray) -> str:
        """Return the rounding of entry `index` at the typical magnitude of its `values`."""
        step = self.select_entries(index).get_steps(np.median(np.abs(values)))
        return f"rounded to a precision of {float(step):.2g}"


def detect_grid(values: np.ndarray, is_discrete: np.ndarray) -> Grid:
    """Return the coarsest grid that contains each row of the finite `values` (entry, draw)."""
    grid = Grid.create_unrounded(len(values))
    sample = values[:, :: max(1, values.shape[1] // _SAMPLE_SIZE)]
    low, high = values.min(axis=1), values.max(axis=1)
    magnitude = np.maximum(-low, high)
    with np.errstate(all="ignore"):
        # Integers that no output format abbreviates are exact.
        is_count = is_discrete & (magnitude < 1e6) & (sample == np.rint(sample)).all(axis=1)
        rows = np.flatnonzero(~is_count)
        for bits, dtype in ((_FLOAT32_BITS, np.float32), (_FLOAT16_BITS, np.float16)):
            for part in (sample, values):
                rows = rows[_test_rows(part, rows, lambda x, _, t=dtype: x.astype(t) == x)]  # type: ignore[misc]
            grid.bits[rows] = bits
        is_single_precision = grid.is_single_precision
        has_few_digits = _is_multiple(sample, _MAX_DIGITS - _get_decade(np.abs(sample)), False)
        rows = np.flatnonzero(
            ~is_count & (is_single_precision | (has_few_digits.mean(axis=1) > 0.5))
        )
        # Within a few float64 steps of each other, all values would match any decimal grid.
        rows = rows[(low == high)[rows] | (high - low > 1e-13 * magnitude)[rows]]
        if rows.size:
            _count_digits(
                grid.decimals, rows, sample, values, is_single_precision, is_relative=False
            )
            _count_digits(grid.digits, rows, sample, values, is_single_precision, is_relative=True)
    # float64 itself is a grid for draws that span few of its steps.
    is_narrow = high - low < 1e4 * np.spacing(magnitude)
    grid.is_rounded[:] = (
        is_single_precision | np.isfinite(np.minimum(grid.decimals, grid.digits)) | is_narrow
    )
    grid.is_rounded[is_count] = False
    # A constant does not show its precision, so it gets the finest among the varying entries.
    grid.digits[low == high] = np.maximum(grid.digits[low == high], _MIN_CONSTANT_DIGITS)
    grid.decimals[low == high] = np.maximum(grid.decimals[low == high], 0)
    if (is_varying := (low < high) & ~is_discrete).any():
        for field in (grid.decimals, grid.digits, grid.bits):
            field[low == high] = np.maximum(field[low == high], field[is_varying].max())
    for field, minimum in (
        (grid.decimals, _MIN_DISCRETE_DECIMALS),
        (grid.digits, _MIN_DISCRETE_DIGITS),
        (grid.bits, _FLOAT32_BITS),
    ):
        field[is_discrete] = np.maximum(field[is_discrete], minimum)
    return grid


def _count_digits(
    counts: np.ndarray,
    rows: np.ndarray,
    sample: np.ndarray,
    values: np.ndarray,
    is_single_precision: np.ndarray,
    *,
    is_relative: bool,
) -> None:
    """Set `counts[rows]` to the fewest significant digits, or decimals, that represent each row."""
    # Beyond this many significant digits, every binary float matches.
    limits = np.where(is_single_precision, 6.0, _MAX_DIGITS)
    minimum = np.ones(len(counts))
    if not is_relative:
        min_magnitude = np.abs(sample).min(axis=1, where=sample != 0, initial=np.inf)
        decade = np.where(np.isfinite(min_magnitude), _get_decade(min_magnitude), 0)
        limits = np.minimum(limits - decade, _MAX_DECIMALS)
        minimum = np.clip(1 - decade, -_MAX_DIGITS, 0)  # negative for multiples of ten

    def is_on_grid(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        decimals = counts[indices, None] - (_get_decade(np.abs(x)) if is_relative else 0)
        return _is_multiple(x, decimals, is_single_precision[indices, None])

    counts[rows] = minimum[rows]
    for part in (sample, values):
        pending_rows = rows[np.isfinite(counts[rows])]
        while pending_rows.size:
            is_exhausted = counts[pending_rows] > limits[pending_rows]
            counts[pending_rows[is_exhausted]] = np.inf
            pending_rows = pending_rows[~is_exhausted]
            pending_rows = pending_rows[~_test_rows(part, pending_rows, is_on_grid)]
            counts[pending_rows] += 1


def _test_rows(
    values: np.ndarray, rows: np.ndarray, predicate: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return whether `predicate(values, row indices)` holds throughout each of `rows`."""
    if not rows.size:
        return np.zeros(0, bool)
    chunk_template = np.broadcast_to(0.0, (len(rows), values.shape[1]))
    return np.concatenate(
        map_chunks(
            lambda chunk: predicate(values[rows[chunk]], rows[chunk]).all(axis=1), chunk_template
        )
    )


def _is_multiple(
    x: np.ndarray, decimals: np.ndarray, is_single_precision: np.ndarray | bool
) -> np.ndarray:
    scale = 10.0**decimals
    error = np.abs(np.rint(x * scale) / scale - x)
    # The comparison is false for NaN: zero, or a scale that overflowed.
    return ~(error > np.where(is_single_precision, 6e-8, 2e-15) * np.abs(x))


def _get_decade(magnitude: np.ndarray) -> np.ndarray:
    """Return the number of digits before the decimal point; -inf for zero."""
    with np.errstate(divide="ignore"):
        return np.floor(np.log10(magnitude)) + 1
