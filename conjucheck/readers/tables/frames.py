"""Reading sources whose columns have dtypes: data frames and Parquet files."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conjucheck.errors import InputError, get_first_line
from conjucheck.readers.tables.header import ColumnSelection
from conjucheck.readers.tables.numbers import format_cell
from conjucheck.readers.tables.records import ColumnValues, ParsedTable

type TypedColumns = tuple[ParsedTable, dict[str, pd.Series]]

_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def read_frame(
    frame: Any, selection: ColumnSelection, origin: str = "the data frame"
) -> TypedColumns:
    """Read a pandas frame, or any frame with the Arrow stream interface, such as polars'."""
    if not isinstance(frame, pd.DataFrame):
        try:
            table = pa.table(frame)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"Arrow cannot read {origin}: {get_first_line(error)}") from error
        return _read_arrow(table.schema, table.select, selection, origin)
    for level in {*selection.required} & {*frame.index.names} - {*frame.columns}:
        frame = frame.assign(**{level: frame.index.get_level_values(level)})
    names = selection.match_names(frame.columns)
    indices = selection.get_indices(names, origin)
    labels = [series.array for _, series in frame.items() if series.dtype.kind in "OU"]
    # A header among the rows has already turned every column into strings, so it is an error.
    if len(labels) == len(names) > 1:
        for row in frame.index[frame.astype("str").eq(list(frame.columns)).all(axis=1)]:
            raise InputError(f"Remove row {row} of {origin}, which repeats the header.")
    columns = {name: frame.iloc[:, index] for name, index in indices.items()}
    return ParsedTable(
        origin, tuple(names), frame.index, label_columns=[frame.index, *labels]
    ), columns


def read_parquet(path: Path, selection: ColumnSelection) -> TypedColumns:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            return _read_arrow(file.schema_arrow, file.read, selection, str(path))
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"The file {path} cannot be read as Parquet: {get_first_line(error)}"
        ) from error


def _read_arrow(
    schema: pa.Schema,
    read_columns: Callable[[list[str]], pa.Table],
    selection: ColumnSelection,
    origin: str,
) -> TypedColumns:
    """Convert the selected and the string columns to pandas. `read_columns` takes names."""
    names = selection.match_names(schema.names)
    selected_indices = selection.get_indices(names, origin).values()
    keys = [
        field.name
        for index, field in enumerate(schema)
        if (
            index in selected_indices
            or field.type in _STRING_TYPES
            or pa.types.is_dictionary(field.type)
        )
        and schema.get_field_index(field.name) >= 0  # -1 for a repeated name
    ]
    # A nullable dtype keeps 64-bit identifiers exact in a column with missing values.
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    columns = {}
    for key, column in zip(keys, read_columns(keys).columns, strict=True):
        if is_dictionary := pa.types.is_dictionary(dtype := column.type):
            # pandas cannot convert polars' unsigned indices.
            column = column.cast(pa.dictionary(pa.int32(), dtype.value_type, dtype.ordered))
        series = column.to_pandas(types_mapper=nullable_dtypes.get, date_as_object=False)
        if is_dictionary and not (dtype.ordered or schema.pandas_metadata):
            # The order of such a dictionary is that of first appearance.
            series = series.cat.reorder_categories(series.cat.categories.sort_values())
        columns[key] = series
    table, typed_columns = read_frame(pd.DataFrame(columns, copy=False), selection, origin)
    return replace(table, names=tuple(names)), typed_columns


def convert_series(series: pd.Series, is_category: bool) -> ColumnValues | None:
    """Return the values of a series, or None if its cells must be parsed as text."""
    if series.dtype == object:
        series = series.infer_objects()
    kind = series.dtype.kind
    if isinstance(series.dtype, pd.CategoricalDtype) or (is_category and kind in "biufmM"):
        return pd.Categorical(series)
    if kind in "biuf":
        return series.to_numpy(dtype=float, na_value=np.nan)
    if kind == "M":
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
    return pd.to_timedelta(series).to_numpy() if kind == "m" else None


def format_series(series: pd.Series, decimal: str | None) -> pa.ChunkedArray:
    if not has_only_strings(series):
        series = series.astype(object).map(
            partial(format_cell, decimal=decimal), na_action="ignore"
        )
    return pa.table({"cells": series.astype("string").fillna("")})["cells"].cast(pa.string())


def has_only_strings(series: pd.Series) -> bool:
    return pd.api.types.infer_dtype(series) == "string"
