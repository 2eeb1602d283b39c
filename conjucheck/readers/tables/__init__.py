"""Tables from delimited text, workbooks, Parquet files and data frames."""

from conjucheck.readers.tables.reading import read_table
from conjucheck.readers.tables.records import (
    ColumnType,
    ColumnValues,
    ParsedTable,
    TableError,
    normalize_text,
)

__all__ = [
    "ColumnType",
    "ColumnValues",
    "ParsedTable",
    "TableError",
    "normalize_text",
    "read_table",
]
