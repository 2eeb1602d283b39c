"""Reading the first worksheet of an .xlsx workbook that has the required columns."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa

from conjucheck.errors import InputError, get_first_line
from conjucheck.readers.tables.header import MAX_HEADER_ROWS, ColumnSelection, build_text_table
from conjucheck.readers.tables.numbers import format_cell
from conjucheck.readers.tables.records import ParsedTable


def read_workbook(path: Path, selection: ColumnSelection, decimal: str | None) -> ParsedTable:
    errors = []
    for origin, rows in _iterate_sheets(path, decimal):
        try:
            offset, names = selection.find_header(enumerate(rows[:MAX_HEADER_ROWS]), origin)
        except InputError as error:
            errors.append(error)
            continue
        columns = zip_longest(*rows[offset:], fillvalue="")
        cells = [pa.chunked_array([column], pa.string()) for column in columns]
        names += [""] * (len(cells) - len(names))
        return build_text_table(cells, names, offset, selection, origin)
    raise errors[0] if errors else InputError(f"The workbook {path} has no worksheet.")


def _iterate_sheets(path: Path, decimal: str | None) -> Iterator[tuple[str, list[list[str]]]]:
    import openpyxl

    try:
        # openpyxl's streaming mode is faster, but it does not report merged cells.
        with ZipFile(path) as archive:
            is_streamed = not any(
                b"mergeCell " in archive.read(member) for member in archive.namelist()
            )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # unsupported styles
            workbook = openpyxl.load_workbook(path, read_only=is_streamed, data_only=True)
        with closing(workbook):
            for sheet in workbook.worksheets:
                if is_streamed:
                    sheet.reset_dimensions()  # Some writers store dimensions that omit rows.
                rows = [[format_cell(value, decimal) for value in row] for row in sheet.values]
                for cell_range in () if is_streamed else sheet.merged_cells.ranges:
                    first_row, *other_rows = rows[cell_range.min_row - 1 : cell_range.max_row]
                    for row in other_rows:
                        row[cell_range.min_col - 1] = first_row[cell_range.min_col - 1]
                suffix = f", sheet {sheet.title!r}" * (len(workbook.worksheets) > 1)
                yield f"{path}{suffix}", rows
    except Exception as error:  # openpyxl propagates the errors of zipfile and its XML parser.
        raise InputError(
            f"The file {path} cannot be read as a workbook: {get_first_line(error)}"
        ) from error
