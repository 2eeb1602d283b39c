"""Locating the header of a table, and separating its data rows from the other rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conjucheck.errors import InputError
from conjucheck.readers.tables.records import ParsedTable, TableError, normalize_text

MAX_HEADER_ROWS = 100


@dataclass(frozen=True)
class ColumnSelection:
    is_selected: Callable[[str], bool]
    required: Collection[str]
    is_expected: Callable[[str], bool] | None

    def match_names(self, cells: Iterable[object]) -> list[str]:
        """Return the names, renaming a unique match of a required name up to case and spacing."""
        names = [normalize_text(cell) for cell in cells]
        missing_names = {*self.required} - {*names}
        if not missing_names:
            return names
        keys = [_fold_name(name) for name in names]
        counts = Counter(keys)
        name_variants = {
            _fold_name(name): name for name in missing_names if counts[_fold_name(name)] == 1
        }
        return [
            name if name in self.required else name_variants.get(key, name)
            for name, key in zip(names, keys, strict=True)
        ]

    def find_header[Key](
        self, rows: Iterable[tuple[Key, Sequence[str]]], origin: str
    ) -> tuple[Key, list[str]]:
        """Return the key and names of the first row with the most required and expected names."""
        required, candidates = {*self.required}, []
        for key, cells in rows:
            if any(names := self.match_names(cells)):
                if required <= {*names} and not self.is_expected:
                    return key, names
                # Without `is_expected`, the score only selects the widest row for the error.
                score = sum(map(self.is_expected or bool, {*names}))
                candidates.append(((len(required & {*names}), score), key, names))
        if not candidates:
            raise InputError(f"There is no header, because {origin} is empty.")
        _, key, names = max(candidates, key=lambda candidate: candidate[0])
        self.get_indices(names, origin)
        return key, names

    def get_indices(self, names: Sequence[str], origin: str) -> dict[str, int]:
        """Return the index of each selected column."""
        if missing_names := [name for name in self.required if name not in names]:
            name_list = ", ".join(f"{name!r:.40}" for name in names[:30])
            raise TableError(
                f"There is no column {', '.join(map(repr, missing_names))} in {origin}; "
                f"its columns are {name_list or 'none'}{', ...' * (len(names) > 30)}",
                "In a formula, enclose a name that has spaces or punctuation in backticks.",
            )
        indices: dict[str, int] = {}
        for index, name in enumerate(names):
            is_selected = name and (name in self.required or self.is_selected(name))
            if is_selected and indices.setdefault(name, index) != index:
                raise InputError(
                    f"There are {names.count(name)} columns named {name!r} in {origin}."
                )
        return indices


def build_text_table(
    cells: list[pa.ChunkedArray],
    names: list[str],
    offset: int,
    selection: ColumnSelection,
    origin: str,
) -> ParsedTable:
    """Return the data rows of `cells`, which start with the header, `offset` rows into the file."""
    is_skipped = np.zeros(len(cells[0]), bool)
    blank_indices = _find_rows(cells, [""] * len(cells))
    # In one column a blank row is a missing value, unless the whole file is double-spaced.
    if len(names) > 1 or np.sum(blank_indices % 2) == len(is_skipped) // 2:
        is_skipped[blank_indices[(len(names) > 1) | (blank_indices % 2 == 1)]] = True
    header_indices = _find_rows(cells, [column[0].as_py() for column in cells])
    if len(names) == 1 and len(header_indices) > 1:
        row_number = header_indices[1] + offset + 1
        raise InputError(f"Remove row {row_number} of {origin}, which repeats the header.")
    is_skipped[header_indices] = True
    if is_skipped.all():
        raise InputError(f"There is no row below the header of {origin}.")
    skipped_count = int(is_skipped.sum()) - 1
    cells = [column.filter(~is_skipped) if skipped_count else column[1:] for column in cells]
    return ParsedTable(
        origin,
        tuple(names),
        pd.Index(np.flatnonzero(~is_skipped) + offset + 1),
        text={name: cells[index] for name, index in selection.get_indices(names, origin).items()},
        skipped_row_count=skipped_count,
        label_columns=cells,
    )


def _find_rows(cells: list[pa.ChunkedArray], values: list[str]) -> np.ndarray:
    """Return the indices of the rows that equal `values`, ignoring padding and letter case."""
    padding, indices = " \t\u00a0\ufeff", None
    for column, value in zip(cells, values, strict=True):
        trimmed_cells = pc.utf8_trim(column if indices is None else column.take(indices), padding)
        expected = pc.ascii_lower(value.strip(padding))
        matches = np.flatnonzero(pc.equal(pc.ascii_lower(trimmed_cells), expected).to_numpy())
        indices = matches if indices is None else indices[matches]
        if not indices.size:
            break
    return np.asarray(indices)


def _fold_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name.casefold())
