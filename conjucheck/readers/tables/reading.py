"""The entry point that dispatches on the type or the extension of a source."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from conjucheck.errors import InputError
from conjucheck.readers.tables import frames
from conjucheck.readers.tables.cells import check_missing_markers, convert_text, mask_markers
from conjucheck.readers.tables.delimited import check_file_size, read_delimited
from conjucheck.readers.tables.header import ColumnSelection
from conjucheck.readers.tables.records import ColumnType, ParsedTable
from conjucheck.readers.tables.workbook import read_workbook


def read_table(
    source: Any,
    is_selected: Callable[[str], bool] = lambda name: True,
    *,
    required: Collection[str] = (),
    is_expected: Callable[[str], bool] | None = None,
    get_type: Callable[[str], ColumnType] = lambda name: ColumnType.INFERRED,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Collection[str] | None = None,
) -> ParsedTable:
    """Read the selected columns of a table.

    Parameters
    ----------
    source : DataFrame or path
        The extensions `.xlsx`, `.parquet` and `.gz` select a format. Any other file is text that
        is separated by commas, semicolons, tabs or vertical bars.
    is_selected : callable
        Whether to convert the column with a given name. Other columns are not validated.
    required : collection of str
        The names that must be present. They are always selected.
    is_expected : callable, optional
        Whether a name indicates the header. The header is the first of the first 100 rows that
        has every required name and the most expected names.
    get_type : callable
        The `ColumnType` of the column with a given name.
    decimal : {".", ","}, optional
        The decimal mark. By default, the numbers must determine it.
    encoding : str, optional
        The encoding of text without a byte-order mark. The default is UTF-8.
    missing : collection of str, optional
        The markers of a missing value, besides an empty cell. The default is `NA` and its common
        equivalents.

    Returns
    -------
    ParsedTable
        Every row below the header, including rows with missing values. Only blank rows, repeated
        headers and a footer are omitted, and `skipped_row_count` counts them.

    Raises
    ------
    InputError
        If the input is invalid or ambiguous. If the advice names an option of `fit`, the error is
        a `TableError`, whose `cause` is the message without that advice.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ','; got {decimal!r}.")
    selection = ColumnSelection(is_selected, required, is_expected)
    table, typed_columns = _read_source(source, selection, decimal, encoding)
    types = {name: get_type(name) for name in (*table.text, *typed_columns)}
    columns, text = {}, dict(table.text)
    for name, series in typed_columns.items():
        values = frames.convert_series(series, types[name] is ColumnType.CATEGORY)
        if values is None:
            text[name] = frames.format_series(series, decimal)
            continue
        if isinstance(values, pd.Categorical) and missing is None:
            # In a categorical dtype, NA is a level that the user declared.
            labels = ["" if level == "NA" else str(level) for level in values.categories]
            check_missing_markers(labels, values.codes, name, table)
        columns[name] = values
    for name in text:
        has_string_dtype = name in typed_columns and frames.has_only_strings(typed_columns[name])
        if types[name] is ColumnType.STORED and not has_string_dtype:
            types[name] = ColumnType.INFERRED
    table = replace(table, text=text)
    columns |= convert_text(table, types, decimal, missing)
    if missing:
        columns = {name: mask_markers(values, missing) for name, values in columns.items()}
    return replace(table, columns={name: columns[name] for name in types})


def _read_source(
    source: Any, selection: ColumnSelection, decimal: str | None, encoding: str | None
) -> frames.TypedColumns:
    source = source.collect() if hasattr(type(source), "collect") else source  # a LazyFrame
    if isinstance(source, pd.DataFrame) or hasattr(source, "__arrow_c_stream__"):
        return frames.read_frame(source, selection)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A table must be a pandas or polars DataFrame or a path; got {type(source).__name__}."
        )
    path = Path(source)
    if not path.is_file():
        raise InputError(f"The path {path} is not a file.")
    check_file_size(path, path.stat().st_size)
    match path.suffix.lower():
        case ".parquet":
            return frames.read_parquet(path, selection)
        case ".xlsx" | ".xlsm":
            return read_workbook(path, selection, decimal), {}
        case ".xls" | ".ods" | ".numbers" | ".zip":
            raise InputError(
                f"The file {path} has an unsupported format. Save it as .xlsx or .csv."
            )
        case _:
            return read_delimited(path, selection, encoding), {}
