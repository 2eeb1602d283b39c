"""Draws with one row each: data frames and table files, with optional chain and draw columns."""

import csv
import io
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjucheck.errors import InputError
from conjucheck.limits import MAX_VALUE_COUNT
from conjucheck.readers.draws.layouts import Layout, RawDraws, VariableSelection, check_size_limits
from conjucheck.readers.draws.sampler_statistics import check_not_diagnostic_file, is_statistic_name
from conjucheck.readers.tables import ParsedTable, TableError, normalize_text, read_table
from conjucheck.readers.tables.header import MAX_HEADER_ROWS

_CHAIN_NAMES = (".chain", "chain__", "chain", "walker")
# R's posterior package counts .iteration within a chain, and .draw across all of them.
_DRAW_NAMES = (".iteration", "iteration", "iter__", "iter", "draw", ".draw", "draw__")
_BLOCK_BYTES = 2**24
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_frame(frame: Any, selection: VariableSelection) -> RawDraws:
    """Read a pandas or polars frame, or an Arrow table."""
    origin = "the data frame"
    if isinstance(frame, pd.DataFrame):
        frame = _move_index_to_columns(frame)
        keys = list(frame.columns)
    else:
        frame = frame.collect() if hasattr(frame, "collect") else frame
        keys = list(frame.column_names if isinstance(frame, pa.Table) else frame.columns)
    names = [_format_column_name(key) for key in keys]
    _check_table_size(names, len(frame), selection)
    columns = {}
    for index, name in enumerate(names):
        if name in columns:
            raise InputError(f"The data frame has two columns named {name!r}.")
        if _is_required_column(name, selection):
            column = frame.iloc[:, index] if isinstance(frame, pd.DataFrame) else frame[keys[index]]
            columns[name] = _convert_column(column)
    return _arrange_rows(columns, names, selection, origin)


def read_table_file(path: Path, selection: VariableSelection) -> RawDraws:
    """Read delimited text, which may be compressed, a workbook or a Parquet file."""
    with suppress(pa.ArrowException, OSError, csv.Error):  # read_table reports a damaged file
        _check_file_size(path, selection)

    def is_expected(name: str) -> bool:
        return _is_index_name(name) or bool(selection.shapes and selection.is_selected(name))

    try:
        table = read_table(
            path, lambda name: _is_required_column(name, selection), is_expected=is_expected
        )
    except TableError as error:
        raise InputError(f"{error.cause}: save draws as plain numbers, in UTF-8.") from None
    names = [name for name in table.names if name]
    _check_table_size(names, len(table.row_numbers), selection)
    _check_not_truncated(table)
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        _check_single_sheet(path, names)
    columns = {name: np.asarray(values) for name, values in table.columns.items()}
    return _arrange_rows(columns, names, selection, str(path))


def _check_file_size(path: Path, selection: VariableSelection) -> None:
    """Apply the size limits before parsing, to the extent that the first line allows."""
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        metadata = pyarrow.parquet.read_metadata(path)
        _check_table_size(metadata.schema.names, metadata.num_rows, selection)
    elif path.suffix.lower() not in _WORKBOOK_SUFFIXES:
        with io.BufferedReader(pa.input_stream(path)) as file:
            line = file.readline(_BLOCK_BYTES).decode(errors="replace")
            separator = max("\t;|", key=line.count)
            cells = next(csv.reader([line], delimiter=separator if separator in line else ","), [])
            names, row_count = [normalize_text(cell) for cell in cells], 0
            column_count = _check_table_size(names, row_count, selection)
            # Each value takes at least two bytes.
            while path.stat().st_size > 2 * MAX_VALUE_COUNT and (block := file.read(_BLOCK_BYTES)):
                row_count += block.count(b"\n")
                check_size_limits(value_count=column_count * row_count)


def _check_table_size(names: Sequence[str], row_count: int, selection: VariableSelection) -> int:
    """Apply the size limits, and return the number of selected columns."""
    column_count = sum(
        selection.is_selected(name) and not _is_index_name(name) and not is_statistic_name(name)
        for name in names
    )
    check_size_limits(column_count, column_count * row_count)
    return column_count


def _check_single_sheet(path: Path, names: Sequence[str]) -> None:
    """Reject a workbook with the same header in several sheets, since `read_table` reads one."""
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # unsupported styles
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
    ):
        titles = [
            sheet.title
            for sheet in workbook.worksheets
            if any(
                {normalize_text(cell) for cell in row if cell is not None} == {*names}
                for row in sheet.iter_rows(max_row=MAX_HEADER_ROWS, values_only=True)
            )
        ]
    if len(titles) > 1:
        raise InputError(
            f"{path} has draws in the sheets {titles}. Put them in one sheet with a chain column, "
            "or pass a file for each chain."
        )


def _check_not_truncated(table: ParsedTable) -> None:
    """Reject a final number that is short for its column and has no newline: it is truncated."""
    cells = table.text.get(table.names[-1])
    if table.has_final_newline or cells is None or len(cells) < 2:
        return
    lengths = pc.binary_length(pc.utf8_ltrim(cells, "-")).to_numpy()
    if np.mean(lengths[:-1] <= lengths[-1]) < 0.001 and np.median(lengths):
        raise InputError(
            f"{table.origin} seems to be truncated: it ends in {cells[-1].as_py()!r}, with no "
            "newline. If that number is complete, add the newline."
        )


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy chain and draw index levels to columns, renaming any that has a column's name."""
    for level, name in enumerate(map(str, frame.index.names)):
        if name in frame.columns and _is_index_name(name):
            name = _CHAIN_NAMES[0] if name.lower() in _CHAIN_NAMES else _DRAW_NAMES[0]
        if name not in frame.columns and _is_index_name(name):
            frame = frame.assign(**{name: frame.index.get_level_values(level)})
    return frame


def _convert_column(column: Any) -> np.ndarray:
    if isinstance(column, pd.Series) and column.dtype.kind in "biuf" and column.hasnans:
        return column.to_numpy(float, na_value=np.nan)
    values = column.to_numpy()
    if values.dtype == object and len(values) and isinstance(values[0], np.ndarray | list):
        with suppress(ValueError):  # the conversion reports cells of different shapes
            return np.stack(values)
    return values


def _format_column_name(key: object) -> str:
    """Return the name of a column, whose ArviZ key is ("posterior", "w[0]", 0) or ("w[0]", 0)."""
    if isinstance(key, tuple):
        key = key[1] if key[0] in ("posterior", "sample_stats") else key[0]
    return normalize_text(key)


def _is_index_name(name: str) -> bool:
    return name.lower() in _CHAIN_NAMES or name.lower() in _DRAW_NAMES


def _is_required_column(name: str, selection: VariableSelection) -> bool:
    return selection.is_selected(name) or _is_index_name(name) or is_statistic_name(name)


def _arrange_rows(
    columns: Mapping[str, np.ndarray],
    names: Sequence[str],
    selection: VariableSelection,
    origin: str,
) -> RawDraws:
    """Return `columns` with axes (chain, draw). `names` are those of all columns of the table."""
    check_not_diagnostic_file([name for name in names if not _is_index_name(name)], origin)
    skipped_names = [name for name in names if name not in columns]
    if not columns:
        return RawDraws({}, skipped_names=skipped_names)
    row_count = len(next(iter(columns.values())))
    chain_names = _find_index_columns(columns, _CHAIN_NAMES, selection)
    draw_names = _find_index_columns(columns, _DRAW_NAMES, selection)

    def encode_index(name: str) -> np.ndarray:
        codes = _rank_labels(columns[name])
        if (codes < 0).any():
            raise InputError(f"{(codes < 0).sum():,} rows of {origin} have no {name!r}.")
        return codes

    chains = encode_index(chain_names[0]) if chain_names else np.zeros(row_count, int)
    draws = encode_index(draw_names[0]) if draw_names else np.arange(row_count)
    order, lengths = np.lexsort((draws, chains)), np.bincount(chains, minlength=1)
    is_same_chain = np.diff(chains[order]) == 0
    if (is_same_chain & (np.diff(draws[order]) == 0)).any():
        raise InputError(
            f"In {origin}, a value of {draw_names[0]!r} is repeated within a chain. Expected one "
            "row for each draw, and a column named chain."
        )
    if np.ptp(lengths):
        raise InputError(
            f"The chains in {origin} have from {lengths.min():,} to {lengths.max():,} draws. "
            "They must be equally long; the table may be truncated."
        )
    # A further column is an index only if it agrees with the first; otherwise it is a variable.
    index_names = {*chain_names[:1], *draw_names[:1]}
    for name in (*chain_names[1:], *draw_names[1:]):
        steps = np.diff(_rank_labels(columns[name])[order])[is_same_chain]
        if (steps == 0).all() if name in chain_names else (steps > 0).all():
            index_names.add(name)
    rows = order if (np.diff(order) < 0).any() else slice(None)
    values = {
        name: column[rows].reshape(len(lengths), lengths[0], *column.shape[1:])
        for name, column in columns.items()
        if name not in index_names
    }
    return RawDraws(
        values,
        layout=Layout.BY_CHAIN if chain_names else Layout.ROWS,
        skipped_names=skipped_names,
        is_ensemble=any(name.lower() == "walker" for name in index_names),
    )


def _rank_labels(labels: np.ndarray) -> np.ndarray:
    """Return codes in numeric order, or for text in order of appearance. Missing labels get -1."""
    with suppress(TypeError, ValueError):
        labels = pd.to_numeric(labels)
    return pd.factorize(labels, sort=labels.dtype.kind in "biuf")[0]


def _find_index_columns(
    columns: Mapping[str, np.ndarray], index_names: Collection[str], selection: VariableSelection
) -> list[str]:
    """Return the columns that have the name and the type of an index, in order of precedence."""

    def has_index_type(values: np.ndarray) -> bool:
        if values.dtype.kind != "f":
            return values.ndim == 1
        return values.ndim == 1 and bool(((values == values.round()) | np.isnan(values)).all())

    names = [name for name in columns if _is_index_name(name)]
    return [
        name
        for index_name in index_names
        for name in names
        if name.lower() == index_name
        and not selection.is_known_variable(name)
        and has_index_type(columns[name])
    ]
