"""Converting dates and durations to numeric operands of a formula."""

import numpy as np
import pandas as pd

from conjucheck.errors import InputError
from conjucheck.readers.tables import ParsedTable

_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def parse_compact_dates(table: ParsedTable, name: str, *, allow_times: bool) -> np.ndarray | None:
    """Return datetime64 values if the column contains numbers such as 20240131, or else None.

    Under 4% of eight-digit numbers with a plausible year are dates, so false positives are rare.
    """
    values = np.asarray(table.columns[name])
    is_present = ~np.isnan(values)
    if not is_present.any():
        return None
    digit_count = len(f"{values[is_present.argmax()]:.0f}")
    if digit_count not in (_COMPACT_FORMATS if allow_times else [8]) or (values % 1 > 0).any():
        return None
    codes, unique_values = pd.factorize(values)
    text = pd.Index([f"{value:.0f}" for value in unique_values])
    text = text.where(text.str.fullmatch(rf"(18|19|20|21)\d{{{digit_count - 2}}}"))
    dates = pd.to_datetime(text, format=_COMPACT_FORMATS[digit_count], errors="coerce")
    if dates.notna().mean() < 0.75:
        return None
    if dates.hasnans:
        index = int(np.argmax(codes == dates.isna().argmax()))
        raise InputError(
            f"The cell in {table.describe_cell(index, name)} contains {values[index]:.0f}, which "
            "is not a valid date, although the other cells have the format YYYYMMDD."
        )
    return np.where(is_present, dates.to_numpy()[codes], np.datetime64("NaT", "s"))


def convert_to_days(values: pd.Series) -> pd.Series:
    """Return durations in days, and dates in days since 1970-01-01."""
    durations = values - pd.Timestamp(0).as_unit("s") if values.dtype.kind == "M" else values
    return durations / pd.Timedelta(days=1).as_unit("s")


def convert_to_digits(dates: pd.Series) -> pd.Series:
    """Return dates as numbers of the form YYYYMMDD."""
    return (dates.dt.year * 10_000 + dates.dt.month * 100 + dates.dt.day).astype(float)
