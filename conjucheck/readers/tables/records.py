"""The record types and the error type of the table readers."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conjucheck.errors import InputError

type ColumnValues = np.ndarray | pd.Categorical

# NUL, soft hyphen, zero-width space, direction marks, word joiner and byte-order mark.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


class ColumnType(Enum):
    """How the cells of a column are converted."""

    INFERRED = auto()  # Text is parsed as numbers, Booleans or dates if it has that form.
    STORED = auto()  # As INFERRED, but a string column of a frame or Parquet file stays text.
    CATEGORY = auto()  # Each distinct text or value is a level.


class TableError(InputError):
    """An invalid table. `args` are the cause, without a final period, and advice for `fit`."""

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return ". ".join(self.args)


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """The selected columns of a table. Every column has one entry for each of `row_numbers`."""

    origin: str  # the path or "the data frame", for messages
    names: tuple[str, ...]  # of all columns, selected or not
    row_numbers: pd.Index  # as a spreadsheet numbers the rows; for a pandas frame, its index
    # Float64 (NaN is missing), datetime64 or timedelta64 (NaT is missing), or a Categorical.
    columns: dict[str, ColumnValues] = field(default_factory=dict)
    # The unparsed cells of each selected column that the source stores as text.
    text: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    skipped_row_count: int = 0  # blank rows, repeated headers and footer lines below the header
    # The Arrow or pandas arrays, selected or not, in which a row may be labelled "Total".
    label_columns: Sequence[Any] = ()
    separator: str | None = None  # None unless the source is delimited text
    has_final_newline: bool = True  # False suggests that the last cell may be truncated
    has_decimal_comma: bool = False  # whether the dialect or any column suggests one

    def describe_cell(self, index: int, name: str) -> str:
        return f"row {self.row_numbers[index]}, column {name!r} of {self.origin}"


def normalize_text(value: object) -> str:
    """Return a name or label in NFC, without invisible characters or surrounding whitespace."""
    return unicodedata.normalize("NFC", str(value).translate(_INVISIBLE_CHARACTERS)).strip()
