"""The keys of `check_conditionals`: variables, and entries or rows such as "x[0]" and "z[i]"."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from conjucheck.errors import InputError, format_unknown_variable

_INDEXED_KEY = re.compile(r"(.+?)\s*\[(.+)\]")
_INTEGER, _SLICE = re.compile(r"-?\d+"), re.compile(r"(-?\d+)?\s*:\s*(-?\d+)?")


@dataclass(frozen=True)
class Selection:
    """Some entries of a variable. `entries` has their flat indices, in their own shape."""

    label: str
    entries: np.ndarray
    indices: Mapping[str, int]  # the values of the key's index names


def split_key(key: Any, variables: Mapping[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """Return the variables that `key` names, and the text between its brackets, if any."""
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"The keys of `conditionals` must be variable names; got {key!r}.")
    index_text = None
    if (
        names[0] not in variables
        and len(names) == 1
        and (match := _INDEXED_KEY.fullmatch(names[0]))
    ):
        names, index_text = (match[1],), match[2]
    for name in names:
        if name not in variables:
            raise InputError(
                f"There is a conditional for {name!r}, {format_unknown_variable(name, variables)}"
            )
    return names, index_text


def list_selections(name: str, shape: tuple[int, ...], index_text: str) -> list[Selection]:
    """Return one selection for each combination of values of the index names in `index_text`."""
    key = f"{name}[{index_text}]"
    parts = [part.strip() for part in index_text.split(",")]
    if len(parts) > len(shape):
        raise InputError(f"The key {key!r} has {len(parts)} indices; {name!r} has shape {shape}.")
    lengths: dict[str, int] = {}
    fixed_indices: dict[str, int | slice] = {}
    for part, length in zip(parts, shape, strict=False):
        if part.isidentifier():
            lengths[part] = min(length, lengths.get(part, length))
        elif _INTEGER.fullmatch(part) and -length <= int(part) < length:
            fixed_indices[part] = int(part)
        elif match := _SLICE.fullmatch(part):
            fixed_indices[part] = slice(*(bound and int(bound) for bound in match.groups()))
        else:
            raise InputError(
                f"The index {part!r} in the key {key!r} must be a name, a slice, or an integer "
                f"below {length}."
            )
    all_entries, selections = np.arange(prod(shape)).reshape(shape), []
    for values in product(*map(range, lengths.values())):
        indices = dict(zip(lengths, values, strict=True))
        entries = np.asarray(all_entries[*((fixed_indices | indices)[part] for part in parts)])
        label = f"{name}[{','.join(str(indices.get(part, part)) for part in parts)}]"
        selections += [Selection(label, entries, indices)] if entries.size else []
    if not selections:
        raise InputError(f"The key {key!r} selects no entries; {name!r} has shape {shape}.")
    return selections
