"""Parsing text as dates and times."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from conjucheck.errors import InputError
from conjucheck.readers.tables.records import ParsedTable

_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAME = rf"^(\d\d?[- ]?{_MONTH}[- ]?|{_MONTH} \d\d?,? )\d{{4}}"
_SHORT_YEAR = rf"^\d\d?(/\d\d?/|-{_MONTH}-)\d\d\b"
DATE_PATTERN = rf"({_YEAR_FIRST}|{_YEAR_LAST}|{_SHORT_YEAR}|{_MONTH_NAME})((T\d| \d\d?:).*)?$"


def parse_dates(cells: pa.ChunkedArray, name: str, table: ParsedTable) -> np.ndarray:
    """Return datetime64 values, converted to UTC where the text has an offset."""
    text = cells.to_pandas()
    # pandas would complete a partial date, such as 2024 or May, with defaults.
    full_dates = text.where(text.str.match(DATE_PATTERN))
    orders = (r"\3-\2-\1", r"\3-\1-\2")[: 1 + full_dates.str.match(_YEAR_LAST).any()]
    candidates = [
        _parse_month_first(full_dates.str.replace(_YEAR_LAST, order, regex=True))
        for order in orders
    ]
    candidates.sort(key=pd.Series.count, reverse=True)
    dates, alternative = candidates[0], candidates[-1]
    if (has_short_year := text.str.match(_SHORT_YEAR, na=False)).any():
        index, reason = has_short_year.argmax(), "has a two-digit year"
    elif (is_invalid := dates.isna() & text.notna()).any():
        index, reason = is_invalid.argmax(), "is not a valid date in the format of the other rows"
    elif alternative.count() == dates.count() and not alternative.equals(dates):
        index = ((alternative != dates) & text.notna()).argmax()
        reason = "could have the day or the month first"
    else:
        return dates.dt.tz_localize(None).to_numpy()
    raise InputError(
        f"The cell in {table.describe_cell(index, name)} contains {text[index]!r:.60}, which "
        f"{reason}. Write dates as YYYY-MM-DD."
    )


def _parse_month_first(text: pd.Series) -> pd.Series:
    text = text.mask(text.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)"))  # pandas would swap this month.
    for time_format in ("%I:%M %p", "%I:%M:%S %p"):  # "mixed" is 30 times slower for these.
        with suppress(ValueError):
            return pd.to_datetime(text, format=f"%Y-%m-%d {time_format}", utc=True)
    return pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
