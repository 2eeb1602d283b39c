"""Converting, ordering and matching the levels of a categorical column."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from conjucheck.readers.tables import normalize_text

_DECIMAL = re.compile(r"[-+]?\d+([.,]\d+)?")
# In AA, Aa and aa, letter case distinguishes the alleles.
_GENOTYPE = re.compile(r"(?i)(([a-z])\2)+")


def convert_numeric_levels(values: pd.Categorical) -> pd.Categorical:
    """Sort numeric labels by value, and convert them to numbers if the conversion is lossless."""
    labels = list(values.categories)
    if set(labels) <= {"False", "True"}:
        return values.rename_categories([int(label == "True") for label in labels])
    if not all(map(_DECIMAL.fullmatch, labels)):
        return values
    labels.sort(key=lambda label: float(label.replace(",", ".")))
    values = values.reorder_categories(labels)
    for number_type in (int, float):
        try:
            numbers = [number_type(_strip_zero_fraction(label)) for label in labels]
        except ValueError:
            continue
        if [format_level(number) for number in numbers] == list(map(format_level, labels)):
            return values.rename_categories(numbers) if len({*numbers}) == len(labels) else values
    return values


def convert_integral_levels(values: pd.Categorical) -> pd.Categorical:
    """Return the level 2008 for 2008.0, and 1 for True."""
    levels = values.categories
    if levels.dtype.kind == "b" or (
        levels.dtype.kind == "f" and np.all((levels % 1 == 0) & (abs(levels) < 2**53))
    ):
        return values.rename_categories(levels.astype(np.int64))
    return values


def format_level(level: object) -> str:
    """Return the text by which a level is matched: 7, 7.0 and "7" are one level, but not "07"."""
    text = normalize_text(level).removesuffix(" 00:00:00")
    return {"False": "0", "True": "1"}.get(text) or _strip_zero_fraction(text)


def find_near_duplicates(levels: pd.Index) -> tuple[object, object] | None:
    """Return two levels that differ only in case, spacing, character width or a final period."""
    is_genotype = all(_GENOTYPE.fullmatch(str(level)) for level in levels)
    is_genotype = is_genotype and len({str(level).lower() for level in levels}) == 1
    first_by_key: dict[str, object] = {}
    for level in levels:
        text = unicodedata.normalize("NFKC", format_level(level))
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")
        key = " ".join((text if is_genotype else text.casefold()).split()).rstrip(".")
        if (earlier_level := first_by_key.setdefault(key, level)) is not level:
            return earlier_level, level
    return None


def match_levels(levels: pd.Index, new_values: pd.Categorical, *, by_value: bool) -> np.ndarray:
    """Return the index in `levels` of each entry of `new_values`, or -1.

    With `by_value`, one side is stored as numbers, so "0.50" matches 0.5 if nothing else does.
    """
    indices = {format_level(level): index for index, level in enumerate(levels)}
    matches = np.array([indices.get(format_level(level), -1) for level in new_values.categories])
    if by_value:
        numbers = [_parse_number(level) for level in levels]
        for index in np.flatnonzero(matches < 0):
            number = _parse_number(new_values.categories[index])
            if number is not None and numbers.count(number) == 1:
                matches[index] = numbers.index(number)
    return matches[new_values.codes]


def _parse_number(level: object) -> Decimal | None:
    text = format_level(level)
    return Decimal(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None


def _strip_zero_fraction(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)
