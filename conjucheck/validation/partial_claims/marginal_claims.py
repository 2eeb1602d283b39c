"""The parsing of the `marginals` argument of `check`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.points import Shapes, flatten_points, get_flat_indices
from conjucheck.backends.protocol import Model
from conjucheck.draws import format_entry_names
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import EntryLabels, get_key_names
from conjucheck.validation.claims.factors import bind_distribution
from conjucheck.validation.claims.partial import Moments

_INDEXED_NAME = re.compile(r"(?P<name>.+)\[(?P<index>[^][]+)\]")
_INDEX = re.compile(r"(-?\d{1,9})?(:(-?\d{1,9})?)?")


@dataclass(frozen=True)
class Selection:
    """The flat `indices` of `variable` that the key `label` selects, in the selection's shape."""

    label: str
    variable: str
    variable_shape: tuple[int, ...]
    indices: np.ndarray
    entry_names: list[str]


@dataclass(frozen=True)
class MarginalClaim:
    """`source` is `Moments` with flattened arrays, or the distribution of the selected entries."""

    selections: tuple[Selection, ...]
    source: Moments | BoundDistribution
    user_source: Any

    @property
    def label(self) -> str:
        return ", ".join(selection.label for selection in self.selections)

    @property
    def check_name(self) -> str:
        return f"marginal of {self.label}"

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(selection.variable for selection in self.selections))

    @property
    def entry_names(self) -> list[str]:
        return [name for selection in self.selections for name in selection.entry_names]

    @property
    def is_joint(self) -> bool:
        """Whether the claim also describes the dependence between the entries."""
        if isinstance(self.source, Moments):
            return self.source.cov is not None
        return not isinstance(self.source.distribution, Univariate)

    def get_columns(self, shapes: Shapes) -> np.ndarray:
        """Return the indices of the entries, in points that are flattened over `shapes`."""
        return np.concatenate(
            [
                get_flat_indices(shapes, [selection.variable])[selection.indices.ravel()]
                for selection in self.selections
            ]
        )

    def select_values(self, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the entries at `points`, with axes (point, entry)."""
        shapes = {name: points[name].shape[1:] for name in self.variables}
        return flatten_points(dict(points), shapes)[:, self.get_columns(shapes)]


def parse_marginals(
    model: Model, marginals: Any, labels: EntryLabels | None
) -> list[MarginalClaim]:
    if not isinstance(marginals, Mapping) or not marginals:
        raise InputError(
            "`marginals` must be a dict from variables or entries to distributions or Moments, "
            f"such as {{'x[0]': stats.norm(0, 1)}}; got {marginals!r:.60}."
        )
    claims = []
    for key, source in marginals.items():
        selections = tuple(_parse_key(model, name, labels or {}) for name in get_key_names(key))
        shapes = {selection.label: selection.indices.shape for selection in selections}
        if isinstance(source, Moments):
            claims.append(MarginalClaim(selections, _flatten_moments(source, shapes), source))
            continue
        block = bind_distribution(shapes, source)
        for selection in selections:
            is_discrete = selection.variable in model.density.discrete_names
            if selection.variable in model.free_names and block.is_discrete != is_discrete:
                kinds = ("discrete", "continuous")[:: -1 if is_discrete else 1]
                raise InputError(
                    f"The marginal of {selection.label!r} is {kinds[0]}, but the variable is "
                    f"{kinds[1]}."
                )
        claims.append(MarginalClaim(selections, block, source))
    return claims


def _parse_key(model: Model, key: Any, labels: EntryLabels) -> Selection:
    if not isinstance(key, str):
        raise InputError(f"The keys of `marginals` must be variable names; got {key!r:.60}.")
    known_names = [*model.free_names, *model.deterministic_names]
    match = None if key in known_names else _INDEXED_NAME.fullmatch(key)
    name, index_text = (match["name"], match["index"]) if match else (key, None)
    if name in model.observed_names:
        raise InputError(f"{name!r} is observed, so it has no posterior; see `predictive`.")
    if name not in known_names:
        raise InputError(
            f"`marginals` has the key {key!r}, {format_unknown_variable(name, known_names)}"
        )
    shape = model.density.generate_probe_points(1, 0, [name])[name].shape[1:]
    indices = np.arange(prod(shape)).reshape(shape)
    if index_text is not None:
        indices = _apply_index(indices, index_text, key)
    entry_names = list(labels.get(name, ()))
    if len(entry_names) != prod(shape):
        entry_names = format_entry_names(name, shape)
    return Selection(key, name, shape, indices, [str(entry_names[index]) for index in indices.flat])


def _apply_index(indices: np.ndarray, text: str, key: str) -> np.ndarray:
    matches = [_INDEX.fullmatch(part) for part in text.replace(" ", "").split(",")]
    index: list[int | slice] = []
    for match in matches:
        if not match or not match[0]:
            raise InputError(
                f"The index in the key {key!r} of `marginals` must consist of integers and "
                "slices, as in 'x[3]' or 'x[:, 0]'."
            )
        start, stop = (None if bound is None else int(bound) for bound in match.group(1, 3))
        index.append(slice(start, stop) if match[2] else int(match[1]))
    try:
        selected_indices = np.asarray(indices[tuple(index)])
    except IndexError:
        selected_indices = np.empty(0, dtype=int)
    if not selected_indices.size:
        raise InputError(
            f"The key {key!r} of `marginals` selects no entry of a variable of shape "
            f"{indices.shape}."
        )
    return selected_indices


def _flatten_moments(moments: Moments, shapes: Shapes) -> Moments:
    size = sum(map(prod, shapes.values()))
    shape = next(iter(shapes.values())) if len(shapes) == 1 else (size,)
    values = {}
    for name, value in moments.get_values().items():
        expected_shape = (size, size) if name == "cov" else shape
        if not value.ndim and name != "cov":
            value = np.broadcast_to(value, shape)
        if value.squeeze().shape != tuple(length for length in expected_shape if length != 1):
            raise InputError(
                f"`{name}` of the Moments of {', '.join(shapes)!r} must have shape "
                f"{expected_shape}; got {value.shape}."
            )
        values[name] = value.reshape((size, size) if name == "cov" else size)
    return Moments(**values)
