"""Detecting a row that summarises the other rows of a table."""

import re

import numpy as np
import pandas as pd

from conjucheck.errors import InputError
from conjucheck.readers.tables import ParsedTable

# A spreadsheet sums the unrounded values, and then rounds every cell for display.
_RELATIVE_TOLERANCE = 0.005
# The length of a final block such as Total, Mean, SD, Min, Median, Max and N.
_MAX_SUMMARY_ROWS = 10
_TOTAL_LABEL = re.compile(r"(?i)(\S+ )?(sub-?)?totals?( \S+)?:?")
_SUMMARY_LABEL = re.compile(r"(?i)(sum|mean|average|avg|median|all|overall):?")


def check_no_totals_row(table: ParsedTable, is_complete: np.ndarray) -> None:
    """Raise an InputError if the first row or one of the last rows summarises the others."""
    complete_indices = np.flatnonzero(is_complete)
    labelled_indices = _find_labelled_rows(
        table, np.append(complete_indices[0], complete_indices[-_MAX_SUMMARY_ROWS:])
    )
    for index in sorted({complete_indices[0], *complete_indices[-3:], *labelled_indices}):
        is_outermost = index in (complete_indices[0], complete_indices[-1])
        if name := _find_summarised_column(table, index, is_outermost, index in labelled_indices):
            raise InputError(
                f"Column {name!r} indicates that row {table.row_numbers[index]} of {table.origin} "
                "is a total or an average of the other rows. Remove the row or, if it is an "
                "observation, move it to the middle of the table."
            )


def _find_labelled_rows(table: ParsedTable, indices: np.ndarray) -> set[int]:
    """Return the `indices` with a cell such as "Total". A frequent label is a category."""
    labelled_indices = set()
    for column in table.label_columns:
        for index, cell in zip(indices, map(str, column.take(indices)), strict=True):
            is_total = _TOTAL_LABEL.fullmatch(cell.strip())
            if is_total or _SUMMARY_LABEL.fullmatch(cell.strip()):
                count = (pd.Series(np.asarray(column)) == cell).sum()
                if count == 1 or (is_total and count <= len(column) / 3):
                    labelled_indices.add(index)
    return labelled_indices


def _find_summarised_column(
    table: ParsedTable, index: int, is_outermost: bool, is_labelled: bool
) -> str | None:
    numeric_columns = {
        name: values for name, values in table.columns.items() if values.dtype == float
    }
    exact_names = []
    for name, values in numeric_columns.items():
        # Ordered by distance from the candidate, because a subtotal sums the nearest rows.
        value, other_values = values[index], values[index - 1 :: -1] if index else values[1:]
        if is_labelled and _is_summary_statistic(value, other_values[~np.isnan(other_values)]):
            return name
        error = abs(np.nansum(other_values) - value)
        if error > _RELATIVE_TOLERANCE * abs(value) or np.count_nonzero(abs(other_values) > 0) < 3:
            continue
        max_magnitude = np.nanmax(abs(other_values))
        is_dominant = abs(value) > 2 * max_magnitude
        is_exact = is_outermost and error <= 1e-9 * abs(value) and value not in other_values
        exact_names += [name] * bool(is_exact)
        # Small counts and signed two-digit values equal a sum by coincidence, and each term
        # of 1, 2, 4, 8, ... nearly does.
        is_small_count = value % 1 == 0 and abs(value) < (5 if index and is_dominant else 10)
        rounded_values = other_values.round(1 - int(np.floor(np.log10(max_magnitude))))
        is_coarse = np.array_equal(other_values, rounded_values, equal_nan=True)
        # A sum similar in size to its terms must have many digits, or match in every column.
        if abs(value) > max_magnitude:
            is_sufficient = not is_coarse or all(
                _is_sum_or_mean(column, index) for column in numeric_columns.values()
            )
        else:
            is_sufficient = len(numeric_columns) == 1 and index > 0 and not is_coarse
        if not is_small_count and (is_dominant or (is_exact and is_sufficient)):
            return name
    if len(exact_names) == len(numeric_columns) > 1:
        return exact_names[0]
    if is_labelled and not numeric_columns:
        is_unique = {
            name: (values == values[index]).sum() == 1 for name, values in table.columns.items()
        }
        return next(filter(is_unique.get, is_unique), None)
    return None


def _is_sum_or_mean(values: np.ndarray, index: int) -> bool:
    other_values = np.delete(values, index)
    return bool(
        np.isclose(
            [np.nansum(other_values), np.nanmean(other_values)], values[index], rtol=0.05
        ).any()
    )


def _is_summary_statistic(value: float, other_values: np.ndarray) -> bool:
    """`other_values` are ordered by distance from the row, so any other summary rows come first."""
    if len(other_values) < 2 or value == 0:
        return False
    sums = np.cumsum(other_values)[1:]
    # Below subtotals, a grand total is half of the sum.
    if np.isclose(np.append(sums, sums[-1] / 2), value, rtol=_RELATIVE_TOLERANCE, atol=0).any():
        return True
    for start in range(min(_MAX_SUMMARY_ROWS, len(other_values) - 1)):
        rows = other_values[start:]
        statistics = [rows.sum(), rows.mean(), np.median(rows)]
        if np.isclose(statistics, value, rtol=_RELATIVE_TOLERANCE, atol=0.05 * rows.std()).any():
            return True
    return False
