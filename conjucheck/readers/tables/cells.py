"""Converting columns of text to numbers, dates or categories."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjucheck.readers.tables.dates import DATE_PATTERN, parse_dates
from conjucheck.readers.tables.numbers import NUMBER_PATTERNS, cast_plain_numbers, parse_numbers
from conjucheck.readers.tables.records import (
    ColumnType,
    ColumnValues,
    ParsedTable,
    TableError,
    normalize_text,
)

DEFAULT_MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# Labels that some authors use for a missing value and others for a level.
_AMBIGUOUS_MARKER_PATTERN = re.compile(
    r"[-\u2013\u2014?.]+|None|NONE|NaT|\\N|#[A-Z/0]+[!?]|(?i:<?n[./]?a\.?>?|nan|\(?null\)?)"
)


def convert_text(
    table: ParsedTable,
    types: Mapping[str, ColumnType],
    decimal: str | None,
    missing: Collection[str] | None,
) -> dict[str, ColumnValues]:
    """Convert `table.text`. Here STORED means that the source stores the column as strings."""
    columns: dict[str, ColumnValues] = {}
    numeric_cells, plain_values = {}, {}
    markers = pa.array(["", *(DEFAULT_MISSING_MARKERS if missing is None else missing)])
    for name, text in table.text.items():
        if types[name] is ColumnType.CATEGORY:
            columns[name] = _build_categories(name, table, missing)
            continue
        is_inferred, cells = types[name] is ColumnType.INFERRED, text
        if missing or not is_inferred or (values := cast_plain_numbers(cells)) is None:
            cells = pc.utf8_trim_whitespace(pc.replace_substring(text, "\u2212", "-"))
            cells = pc.if_else(pc.is_in(cells, markers), None, cells)
            values = cast_plain_numbers(cells)
        if is_inferred and values is not None:
            numeric_cells[name], plain_values[name] = cells, values
            continue
        unique_cells = pc.unique(cells).drop_null()
        number_fraction = _compute_match_fraction(unique_cells, "|".join(NUMBER_PATTERNS.values()))
        if is_inferred and _compute_match_fraction(unique_cells, "(?i)^(true|false)$") == 1:
            columns[name] = pc.cast(pc.equal(pc.utf8_lower(cells), "true"), "float64").to_numpy()
        elif is_inferred and _compute_match_fraction(unique_cells, DATE_PATTERN) >= 0.5:
            columns[name] = parse_dates(cells, name, table)
        elif 0 < number_fraction < 1 or (is_inferred and _has_amounts(unique_cells)):
            numeric_cells[name] = cells
        else:
            columns[name] = _build_categories(name, table, missing)
    return columns | parse_numbers(numeric_cells, plain_values, decimal, table)


def _compute_match_fraction(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0


def _has_amounts(cells: pa.Array) -> bool:
    """Return whether most cells are numbers with a currency or a unit, not ranges or quarters."""
    has_interval = (
        _compute_match_fraction(cells, r"^(\d{1,3} ?(\p{Pd}|to) ?\d{1,3}\D*|\d{4}[- ]?Q[1-4])$")
        > 0.3
    )
    return not has_interval and _compute_match_fraction(cells, r"^[^\pL\pN]*\pN") > 0.5


def _build_categories(
    name: str, table: ParsedTable, missing: Collection[str] | None
) -> pd.Categorical:
    dictionary_array = table.text[name].dictionary_encode().combine_chunks()
    labels = [normalize_text(label) for label in dictionary_array.dictionary.to_pylist()]
    indices = dictionary_array.indices.to_numpy()
    levels = {*labels} - {"", *(DEFAULT_MISSING_MARKERS if missing is None else missing)}
    if {level.lower() for level in levels} <= {"true", "false"}:
        labels = [label.title() if label in levels else label for label in labels]
        levels = {level.title() for level in levels}
    if missing is None:
        check_missing_markers(labels, indices, name, table)
    categories = pd.Index(sorted(levels), dtype="str")
    return pd.Categorical.from_codes(categories.get_indexer(labels)[indices], categories)


def check_missing_markers(
    labels: list[str], indices: np.ndarray, name: str, table: ParsedTable
) -> None:
    """Raise a TableError if a label could be either a level or a marker of a missing value."""
    levels = {*labels} - {"", *DEFAULT_MISSING_MARKERS}
    ambiguous_labels = {level for level in levels if _AMBIGUOUS_MARKER_PATTERN.fullmatch(level)}
    if "+" in levels:
        ambiguous_labels.discard("-")
    if "NA" in labels and _is_na_plausible_level(labels, indices, levels):
        ambiguous_labels.add("NA")
    for code, label in enumerate(labels):
        if label in ambiguous_labels and (is_label := indices == code).any():
            markers = ",".join(sorted({*labels} & {*ambiguous_labels, *DEFAULT_MISSING_MARKERS}))
            raise TableError(
                f"The cell in {table.describe_cell(int(is_label.argmax()), name)} contains "
                f"{label!r}, which could be a category or a missing value",
                f"List every marker of a missing value, as in --missing={markers!r}, or set "
                "--missing='' if only empty cells are missing.",
            )


def _is_na_plausible_level(labels: list[str], indices: np.ndarray, levels: set[str]) -> bool:
    """Return whether NA could be a level, such as North America or Namibia.

    That is the case if the other levels are codes, or are capitalised and similarly frequent.
    """
    levels = {
        level for level in levels if not re.fullmatch("(?i).|yes|no|(fe)?male|true|false", level)
    }
    codes = [level for level in levels if re.fullmatch("[A-Z]{2,5}", level)]
    if 2 * len(codes) > len(levels) or any(len(code) == 2 for code in codes):
        return True
    if len(levels) < 2 or not all(level[0].isupper() for level in levels):
        return False
    counts = pd.Series(np.bincount(indices, minlength=len(labels))).groupby(np.array(labels)).sum()
    return bool(counts["NA"] >= max(2, counts[list(levels)].median() / 2))


def mask_markers(values: ColumnValues, missing: Collection[str]) -> ColumnValues:
    """Apply `missing` to values that were not compared as text, such as -999 in a float column."""
    if isinstance(values, pd.Categorical):
        return values.remove_categories(
            [level for level in values.categories if str(level) in missing]
        )
    numbers = pd.to_numeric(list(missing), errors="coerce")
    return np.where(np.isin(values, numbers), np.nan, values) if values.dtype == float else values
