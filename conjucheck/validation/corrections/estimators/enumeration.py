"""The masses of independent discrete entries, by enumeration of their values."""

import numpy as np
from scipy import special

from conjucheck.validation.corrections.estimators.target import FitLimitError, RowDensity
from conjucheck.validation.corrections.families.finite import MassTable

MAX_VALUE_COUNT = 2**20
# A support ends after this many impossible values, divided among the entries.
_GAP_LENGTH = 32


def tabulate_masses(density: RowDensity, x: np.ndarray) -> MassTable | None:
    """Return the masses of each entry, with the others fixed at one of the rows `x`, or None."""
    if not len(x := density.select_finite_rows(x)):
        return None
    origin, entries = x[0], np.arange(x.shape[1])
    max_count = min(MAX_VALUE_COUNT, density.target.max_point_count // len(entries))
    limit_error = FitLimitError(
        f"its support has more than {max_count:,} values, which is the limit for this model"
    )

    def evaluate_range(start: int, stop: int) -> np.ndarray:
        values = np.outer(np.arange(start, stop), np.ones(len(entries)))
        return np.nan_to_num(
            density.evaluate_slices(origin, entries, values), nan=-np.inf, neginf=-np.inf
        )

    gap = max(1, _GAP_LENGTH // len(entries))
    start, stop = int(x.min()) - gap, int(x.max()) + gap + 1
    distant_values = origin[0] + np.array([[-max_count], [max_count]])
    is_unbounded = np.isfinite(density.evaluate_slices(origin, entries[:1], distant_values)).any()
    if is_unbounded or stop - start > max_count:
        raise limit_error
    table = evaluate_range(start, stop)
    while True:
        is_possible = np.isfinite(table).any(axis=1)
        lower_count, upper_count = (
            len(table) // 2 * bool(edge.any()) for edge in (is_possible[:gap], is_possible[-gap:])
        )
        if not (lower_count or upper_count):
            break
        if len(table) > max_count:
            raise limit_error
        lower_rows = [evaluate_range(start - lower_count, start)] if lower_count else []
        upper_rows = [evaluate_range(stop, stop + upper_count)] if upper_count else []
        table = np.vstack([*lower_rows, table, *upper_rows])
        start, stop = start - lower_count, stop + upper_count
    first, last = np.flatnonzero(is_possible)[[0, -1]]
    return MassTable(special.log_softmax(table[first : last + 1].T, axis=1), int(start + first))
