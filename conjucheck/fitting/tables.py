"""The complete rows of the columns that a formula uses, from a file or a data frame."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from conjucheck.errors import InputError
from conjucheck.fitting import levels
from conjucheck.fitting.column_usage import ColumnUsage
from conjucheck.fitting.dates import parse_compact_dates
from conjucheck.fitting.totals import check_no_totals_row
from conjucheck.readers.tables import ColumnType, ColumnValues, ParsedTable, read_table

type TableSource = Any  # a pandas or polars DataFrame, or a path

_DTYPE_NAMES = {"f": "numbers", "M": "dates", "m": "durations"}


@dataclass(frozen=True)
class ReadOptions:
    decimal: str | None = None
    encoding: str | None = None
    missing: Collection[str] | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """`frame` has float, datetime, timedelta and categorical columns, and no missing value."""

    frame: pd.DataFrame
    origin: str
    row_numbers: pd.Index  # the user's number or label for each row of `frame`
    first_gap: Hashable | None  # the first incomplete row between the rows of `frame`
    notes: tuple[str, ...]
    text_names: Collection[str]  # the columns that the source stores as text

    def describe_row(self, index: int) -> str:
        return f"row {self.row_numbers[index]} of {self.origin}"

    def check_no_gaps(self, consumer: str) -> None:
        if self.first_gap is not None:
            raise InputError(
                f"{consumer} reads the rows as a sequence, but it has gaps: row {self.first_gap} "
                f"of {self.origin} has a missing value. Supply the value, or delete the row."
            )


def load_dataset(
    source: TableSource,
    usages: Mapping[str, ColumnUsage],
    options: ReadOptions,
    *,
    select_all: bool,
    exact_level_names: Collection[str],
) -> Dataset:
    """Read the rows to fit. Columns in `exact_level_names` may have nearly identical levels."""
    table = read_table(
        source,
        lambda name: select_all or name in usages,
        required=[name for name, usage in usages.items() if ColumnUsage.OPTIONAL not in usage],
        get_type=lambda name: _get_column_type(usages.get(name, ColumnUsage.TERM)),
        **vars(options),
    )
    columns = {
        name: _convert_column(table, name, usages.get(name, ColumnUsage.TERM))
        for name in table.columns
    }
    table = replace(table, columns=columns)
    is_complete = _find_complete_rows(table)
    check_no_totals_row(table, is_complete)
    dataset = _build_dataset(table, is_complete)
    for name, values in dataset.frame.items():
        if values.dtype == "category" and name not in exact_level_names:
            _check_distinct_levels(dataset, name)
    return dataset


def load_prediction_rows(
    source: TableSource, names: list[str], training_data: Dataset, options: ReadOptions
) -> Dataset:
    """Read the rows to predict, with the dtypes and levels of the columns of `training_data`."""
    categorical_names = {name for name in names if training_data.frame[name].dtype == "category"}
    table = read_table(
        source,
        names.__contains__,
        required=names,
        get_type=lambda name: (
            ColumnType.CATEGORY if name in categorical_names else ColumnType.INFERRED
        ),
        **vars(options),
    )
    columns = dict(table.columns)
    for name in names:
        if training_data.frame[name].dtype.kind == "M" and columns[name].dtype == float:
            dates = parse_compact_dates(table, name, allow_times=True)
            columns[name] = columns[name] if dates is None else dates
    table = replace(table, columns=columns)
    dataset = _build_dataset(table, _find_complete_rows(table))
    for name in names:
        expected, actual = training_data.frame[name].dtype, dataset.frame[name]
        if name in categorical_names:
            by_value = not (name in training_data.text_names and name in table.text)
            codes = levels.match_levels(expected.categories, actual.array, by_value=by_value)
            if (codes < 0).any():
                index = int(np.argmax(codes < 0))
                raise InputError(
                    f"In {dataset.describe_row(index)}, {name} = {actual.iloc[index]}, "
                    "a category that does not occur in the fitted data."
                )
            dataset.frame[name] = pd.Categorical.from_codes(codes, dtype=expected)
        elif actual.dtype.kind != expected.kind:
            raise InputError(
                f"Column {name!r} of {table.origin} must contain {_DTYPE_NAMES[expected.kind]}, as "
                f"in the fitted data; got {actual.iloc[0]} in row {dataset.row_numbers[0]}."
            )
    return dataset


def _get_column_type(usage: ColumnUsage) -> ColumnType:
    usage &= ~ColumnUsage.OPTIONAL
    if usage in ColumnUsage.LEVELS | ColumnUsage.STRING:
        return ColumnType.CATEGORY
    is_label = usage in ColumnUsage.TERM | ColumnUsage.LEVELS | ColumnUsage.STRING
    return ColumnType.STORED if is_label else ColumnType.INFERRED


def _convert_column(table: ParsedTable, name: str, usage: ColumnUsage) -> ColumnValues:
    values = table.columns[name]
    if isinstance(values, pd.Categorical):
        if name not in table.text:
            return levels.convert_integral_levels(values)
        return values if ColumnUsage.STRING in usage else levels.convert_numeric_levels(values)
    if values.dtype != float:
        return values
    if (
        dates := parse_compact_dates(table, name, allow_times=ColumnUsage.DIGITS not in usage)
    ) is not None:
        return dates
    if ColumnUsage.STRING in usage:
        raise InputError(f"The formula uses column {name!r} both as numbers and as text.")
    if ColumnUsage.LEVELS in usage and name in table.text:
        labels = pc.unique(pc.utf8_trim_whitespace(table.text[name].filter(~np.isnan(values))))
        if len({*map(levels.format_level, labels.to_pylist())}) > pd.Series(values).nunique():
            raise InputError(
                f"The formula uses column {name!r} both as numbers and as categories, but some of "
                "its labels differ as text and are equal as numbers. Copy it to a second column."
            )
    return values


def _find_complete_rows(table: ParsedTable) -> np.ndarray:
    is_complete = np.ones(len(table.row_numbers), bool)
    for name, values in table.columns.items():
        if values.dtype == float and (is_infinite := np.isinf(values)).any():
            cell = table.describe_cell(int(is_infinite.argmax()), name)
            raise InputError(f"The value in {cell} is infinite.")
        is_complete &= pd.notna(values)
    if not is_complete.any():
        empty_names = [name for name, values in table.columns.items() if pd.isna(values).all()]
        cause = f" Column {empty_names[0]!r} is empty." if empty_names and is_complete.size else ""
        raise InputError(
            f"There is no row in {table.origin} with a value in every required column.{cause}"
        )
    return is_complete


def _build_dataset(table: ParsedTable, is_complete: np.ndarray) -> Dataset:
    complete_indices = np.flatnonzero(is_complete)
    notes = [f"The fit read {_format_row_count(complete_indices.size)} from {table.origin}."]
    columns, row_numbers = dict(table.columns), table.row_numbers
    if dropped_count := is_complete.size - complete_indices.size + table.skipped_row_count:
        notes.append(_describe_dropped_rows(table, dropped_count))
        columns = {name: values[complete_indices] for name, values in columns.items()}
        row_numbers = row_numbers[complete_indices]
    for name, values in columns.items():
        if isinstance(values, pd.Categorical):
            if not np.bincount(values.codes, minlength=len(values.categories)).all():
                columns[name] = values.remove_unused_categories()
        elif values.dtype.kind in "mM":
            unit = "days since 1970-01-01" if values.dtype.kind == "M" else "days"
            notes.append(f"Column {name} contains {_DTYPE_NAMES[values.dtype.kind]}, in {unit}.")
    start, stop = complete_indices[0], complete_indices[-1]
    gap_indices = np.flatnonzero(~is_complete[start:stop]) + start
    first_gap = table.row_numbers[gap_indices[0]] if gap_indices.size else None
    frame = pd.DataFrame(columns, copy=False)
    return Dataset(frame, table.origin, row_numbers, first_gap, tuple(notes), {*table.text})


def _describe_dropped_rows(table: ParsedTable, dropped_count: int) -> str:
    counts = {name: pd.isna(values).sum() for name, values in table.columns.items()}
    note = f"The fit dropped {_format_row_count(dropped_count)} as empty or incomplete."
    if causes := ", ".join(f"{count:,} in {name}" for name, count in counts.items() if count):
        note += f" The number of missing values is {causes}."
    if table.skipped_row_count:
        note += (
            " The number of blank rows, repeated headers and footer lines is "
            f"{table.skipped_row_count:,}."
        )
    return note


def _format_row_count(count: int) -> str:
    return f"{count:,} row{'s' * (count > 1)}"


def _check_distinct_levels(dataset: Dataset, name: str) -> None:
    values = dataset.frame[name]
    if pair := levels.find_near_duplicates(values.cat.categories):
        rarer_level = min(pair, key=lambda level: (values == level).sum())
        raise InputError(
            f"Column {name!r} has both {pair[0]!r} and {pair[1]!r}, with {rarer_level!r} in "
            f"{dataset.describe_row(int((values == rarer_level).argmax()))}. Use one spelling or, "
            f"if they are distinct categories, list every level in C({name}, levels=[...])."
        )
