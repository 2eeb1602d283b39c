"""The records common to all readers: the variables to read, and draws before conversion."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from conjucheck.draws import Axes, Draws
from conjucheck.errors import InputError
from conjucheck.limits import MAX_PARAMETER_COUNT, MAX_VALUE_COUNT

type Shape = tuple[int, ...]

_ENTRY_NAME = re.compile(r"(?P<name>.+?)(\[(?P<brackets>[^\[\]]+)\]|\.(?P<dots>\d+(\.\d+)*))")
_DEFAULT_VARIABLE_NAME = "x"


class MissingVariableError(InputError):
    """The draws lack a variable, which a model may be able to compute from `available_names`."""

    def __init__(self, message: str, available_names: Collection[str] = ()) -> None:
        super().__init__(message)
        self.available_names = available_names


@dataclass(frozen=True)
class VariableSelection:
    """The variables to read. With no `shapes`, all are read; a shape of None is inferred.

    labels: a name for each flat entry, for the variables that were given `labels=`.
    axes: the dims and coords that labelled draws are aligned to.
    other_variables: names that are not selected, but are known not to be sampler statistics.
    """

    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    axes: Axes = field(default_factory=dict)
    other_variables: Collection[str] = ()

    @cached_property
    def _names(self) -> set[str]:
        return {*self.shapes, *(label for labels in self.labels.values() for label in labels)}

    def is_selected(self, column: str) -> bool:
        """Return whether `column` is a variable to read, or an entry of one."""
        if not self.shapes:
            return True
        return column in self._names or split_entry_name(column)[0] in self.shapes

    def is_known_variable(self, column: str) -> bool:
        """Return whether `column` names a variable, and so neither an index nor a statistic."""
        return column in self._names or column in self.other_variables

    def get_only_name(self) -> str | None:
        """Return the name for a single unnamed array, or None if several variables are selected."""
        return None if len(self.shapes) > 1 else next(iter(self.shapes), _DEFAULT_VARIABLE_NAME)


class Layout(Enum):
    """What a source states about the leading axes of its arrays."""

    BY_CHAIN = auto()  # (chain, draw, ...)
    ROWS = auto()  # (1, draw, ...), from a table that has no chain column
    UNLABELLED = auto()  # (chain, draw, ...) or (draw, ...), by convention only


@dataclass(frozen=True)
class RawDraws:
    """Draws under the names of their source, in arrays that need not be loaded yet.

    stats: None if the source keeps its sampler statistics, if any, among `values`.
    skipped_names: variables of the source that were not selected, and are not in `values`.
    """

    values: Mapping[str, Any]
    stats: Mapping[str, Any] | None = None
    layout: Layout = Layout.BY_CHAIN
    skipped_names: Collection[str] = ()
    axes: Axes = field(default_factory=dict)
    is_ensemble: bool = False


@dataclass(frozen=True)
class ParsedDraws:
    """The selected draws, and the other contents of their source.

    axes: the dims and coords of the variables that have any.
    unselected_names: every name in the source that may be a variable, and was not read as one.
    probable_statistics: those of them that have the name and the type of a sampler statistic,
        in a source that also has divergence flags.
    """

    draws: Draws
    axes: Axes
    unselected_names: Sequence[str]
    probable_statistics: Collection[str]


def split_entry_name(column: str) -> tuple[str, tuple[str, ...]]:
    """Return the variable and the index: both beta[1, 2] and beta.1.2 give ("beta", ("1", "2"))."""
    match = _ENTRY_NAME.fullmatch(column)
    if match is None:
        return column, ()
    index = match["brackets"].split(",") if match["brackets"] else match["dots"].split(".")
    return match["name"], tuple(part.strip() for part in index)


def get_shape(array: Any) -> Shape:
    """Return the shape without converting `array`. A nested list is assumed to be rectangular."""
    if isinstance(array, Sequence) and not isinstance(array, str | bytes):
        return (len(array), *(get_shape(array[0]) if len(array) else ()))
    return tuple(np.shape(array))


def check_size_limits(parameter_count: int = 0, value_count: int = 0) -> None:
    if parameter_count > MAX_PARAMETER_COUNT:
        raise InputError(
            f"The draws have {parameter_count:,} parameters; the limit is {MAX_PARAMETER_COUNT:,}. "
            "Select fewer variables."
        )
    if value_count > MAX_VALUE_COUNT:
        raise InputError(
            f"The draws have at least {value_count:,} values (chains x draws x parameters); "
            f"the limit is {MAX_VALUE_COUNT:,}. Thin the chains, or select fewer variables."
        )


def check_array_sizes(arrays: Iterable[Any]) -> None:
    sizes = [prod(get_shape(array)) for array in arrays]
    check_size_limits(len(sizes), sum(sizes))
