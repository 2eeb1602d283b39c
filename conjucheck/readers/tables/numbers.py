"""Parsing text as numbers, with a decimal point or a decimal comma."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjucheck.readers.tables.records import ParsedTable, TableError

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SPACES = "[ '\u00a0\u202f\u2019]"
NUMBER_PATTERNS = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}(([{other_mark}]|{_GROUP_SPACES})\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, other_mark in _OTHER_MARK.items()
}
# 1,234 and 1.234 are numbers under both conventions.
_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[%s]\d{3}$"


def format_cell(value: object, decimal: str | None) -> str:
    """Return the text that parses back to `value`."""
    if isinstance(value, float | np.floating | Decimal):
        return str(value).replace(".", decimal or ".")
    return "" if value is None else str(value)


def cast_plain_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Return the values if every cell is a number in the syntax of C."""
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:100], pa.float64())  # A failed cast is slow, so a prefix is tried first.
        return pc.cast(cells, pa.float64()).to_numpy()
    return None


def parse_numbers(
    columns: Mapping[str, pa.ChunkedArray],
    plain_values: Mapping[str, np.ndarray],
    decimal: str | None,
    table: ParsedTable,
) -> dict[str, np.ndarray]:
    """Parse `columns` with one decimal mark. `plain_values` come from `cast_plain_numbers`."""
    if plain_values.keys() == columns.keys() and decimal != ",":
        is_mark_known = decimal or table.separator is None
        if is_mark_known or any(
            _count_unambiguous_cells(cells[:100], ".") for cells in columns.values()
        ):
            return dict(plain_values)
    cell_counts = {
        mark: sum(_count_unambiguous_cells(cells, mark) for cells in columns.values())
        for mark in ".,"
    }
    mark = decimal or max(cell_counts, key=cell_counts.__getitem__)
    values = {}
    for name, cells in columns.items():
        is_plain = mark == "." and name in plain_values
        index = -1 if is_plain else _find_match(cells, NUMBER_PATTERNS[mark], expected=False)
        if index >= 0:
            raise TableError(
                f"The cell in {table.describe_cell(index, name)} contains "
                f"{cells[index].as_py()!r:.60}, which is not a number"
                f"{' with a decimal comma' * (mark == ',')}",
                "Correct the cell, or list it in --missing. If the column contains categories, "
                "wrap its name in C() in the formula.",
            )
        if not decimal:
            _check_decimal_mark(cells, name, mark, bool(cell_counts[mark]), table)
        if is_plain:
            values[name] = plain_values[name]
        else:
            digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}]|{_GROUP_SPACES}", "")
            values[name] = pc.cast(pc.replace_substring(digits, mark, "."), pa.float64()).to_numpy()
    return values


def _find_match(cells: pa.ChunkedArray, pattern: str, expected: bool = True) -> int:
    """Return the index of the first cell whose match with `pattern` is `expected`, or -1."""
    return pc.index(pc.match_substring_regex(cells, pattern), expected).as_py()


def _count_unambiguous_cells(cells: pa.ChunkedArray, mark: str) -> int:
    """Count the cells that are numbers only if `mark` is the decimal mark."""
    cells = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
    is_valid = pc.match_substring_regex(cells, NUMBER_PATTERNS[mark])
    is_valid_otherwise = pc.match_substring_regex(cells, NUMBER_PATTERNS[_OTHER_MARK[mark]])
    return pc.sum(pc.and_not(is_valid, is_valid_otherwise)).as_py() or 0


def _check_decimal_mark(
    cells: pa.ChunkedArray, name: str, mark: str, has_unambiguous_cells: bool, table: ParsedTable
) -> None:
    other_mark = _OTHER_MARK[mark]
    index = _find_match(cells, _AMBIGUOUS_PATTERN % other_mark)
    if index >= 0 and has_unambiguous_cells:
        # The grouping is unambiguous given 1,234.5, or in the integers of a comma-separated file.
        is_grouped = _find_match(cells, rf"[{other_mark}]\d{{3}}[.,]") >= 0
        if is_grouped or (table.separator == other_mark and _find_match(cells, f"[{mark}]") < 0):
            return
    # A point is ambiguous if the file has decimal commas, or if a column has 1.068 and 987.
    if index < 0 and not has_unambiguous_cells and table.separator:
        if not table.has_decimal_comma and _find_match(cells, r"^[-+]?\d{3}$") < 0:
            return
        index = _find_match(cells, _AMBIGUOUS_PATTERN % mark)
    if index >= 0:
        raise TableError(
            f"The cell in {table.describe_cell(index, name)} contains {cells[index].as_py()!r}, "
            "which could have a decimal mark or a thousands separator",
            "Specify the decimal mark of the file with --decimal ',' or --decimal '.'.",
        )
