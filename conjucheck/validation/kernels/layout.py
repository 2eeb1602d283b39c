"""A model's state as one flat vector, and its log density as a function of such vectors."""

from collections.abc import Callable, Collection, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import flatten_points, format_point, split_columns
from conjucheck.draws import format_entry_names
from conjucheck.errors import InputError
from conjucheck.validation.identity.rounding_error import EPS, ULPS

# Returns the log density of each row of states, and its rounding error.
type Target = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MAX_BATCH_VALUE_COUNT = 2**21


class StateLayout:
    """The entries of a model's variables, in order. `probes` are points in the support."""

    def __init__(self, probes: Points, discrete_names: Collection[str]) -> None:
        self.shapes = {name: values.shape[1:] for name, values in probes.items()}
        self.names = list(self.shapes)
        sizes = [prod(shape) for shape in self.shapes.values()]
        self.size = sum(sizes)
        self.entries = dict(
            zip(self.names, np.split(np.arange(self.size), np.cumsum(sizes)[:-1]), strict=True)
        )
        self.variable_indices = np.repeat(np.arange(len(sizes)), sizes)
        self.is_discrete = np.repeat([name in discrete_names for name in self.names], sizes)
        self._fields = [
            (name, slice(end - size, end), shape, np.int64 if name in discrete_names else float)
            for (name, shape), size, end in zip(
                self.shapes.items(), sizes, np.cumsum(sizes).tolist(), strict=True
            )
        ]
        # The last entry of a simplex and the upper triangle of a symmetric matrix are not free.
        self.is_free = np.ones(self.size, dtype=bool)
        # The sets of entries that a constraint ties together, by the kind of constraint.
        self.simplexes: list[np.ndarray] = []
        self.symmetric_matrices: list[np.ndarray] = []
        for name in self.names:
            if name not in discrete_names:
                self._find_constraint(probes[name], self.entries[name].reshape(self.shapes[name]))

    def _find_constraint(self, values: np.ndarray, entries: np.ndarray) -> None:
        if not entries.ndim or entries.shape[-1] < 2 or not np.ptp(values, axis=0).any():
            return
        length = entries.shape[-1]
        if np.allclose(values.sum(axis=-1), 1, rtol=0, atol=1e-9):
            self.is_free[entries[..., -1]] = False
            self.simplexes += list(entries.reshape(-1, length))
        elif entries.shape[-2:] == (length, length) and np.allclose(values, values.mT, 1e-9, 0):
            self.is_free[entries[..., *np.triu_indices(length, 1)]] = False
            self.symmetric_matrices += list(entries.reshape(-1, length, length))

    def get_names(self, entries: Any) -> list[str]:
        """Return the variables that have any of `entries`, which are indices or a mask."""
        return [self.names[index] for index in sorted(set(self.variable_indices[entries].tolist()))]

    def get_mask(self, name: str) -> np.ndarray:
        return self.variable_indices == self.names.index(name)

    def format_entries(self, entries: Iterable[int]) -> str:
        """Return the name of each complete variable, and those of a few other entries."""
        selected_entries, labels = set(map(int, entries)), []
        for name, indices in self.entries.items():
            is_selected = np.isin(indices, list(selected_entries))
            if is_selected.size and is_selected.all():
                labels.append(name)
            elif is_selected.any():
                names = np.array(format_entry_names(name, self.shapes[name]))[is_selected].tolist()
                labels += names if len(names) < 5 else [f"{names[0]} to {names[-1]}"]
        return ", ".join(labels)

    def create_state(self, vector: np.ndarray) -> dict[str, Any]:
        """Return new arrays, or NumPy scalars, which also behave as Python numbers."""
        return {
            name: vector[columns].astype(dtype).reshape(shape)[()]
            for name, columns, shape, dtype in self._fields
        }

    def flatten_state(self, state: Mapping[str, Any], subject: str) -> np.ndarray:
        """Return `state` as a vector, or raise an InputError that begins with `subject`."""
        vector = np.empty(self.size)
        for name, columns, shape, _ in self._fields:
            try:
                values = np.asarray(state[name], dtype=float)
            except (TypeError, ValueError) as error:
                raise InputError(f"{subject} a value for {name!r} that is not numeric.") from error
            if values.shape != shape and np.squeeze(values).shape != tuple(
                length for length in shape if length != 1
            ):
                raise InputError(
                    f"{subject} {name!r} with shape {values.shape}; the model has shape {shape}."
                )
            vector[columns] = values.ravel()
        return vector

    def flatten_points(self, points: Points) -> np.ndarray:
        return flatten_points(points, self.names).astype(float)

    def create_points(self, vectors: np.ndarray) -> Points:
        parts = split_columns(vectors, list(self.shapes.values()))
        return dict(zip(self.names, parts, strict=True))

    def format_state(self, vector: np.ndarray) -> str:
        return format_point(self.create_points(vector[None]))

    def create_target(self, density: Density) -> Target:
        """Return `density` as a function of vectors. It is NaN at a vector that is not finite."""

        def compute_log_density(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, magnitudes = np.full((2, len(vectors)), np.nan)
            rows = np.flatnonzero(np.isfinite(vectors).all(axis=1))
            batch_size = max(1, _MAX_BATCH_VALUE_COUNT // self.size)
            for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
                if batch.size:
                    points = self.create_points(vectors[batch])
                    values[batch], magnitudes[batch] = density.compute_log_density(points)
            # A backend may truncate a discrete value to an integer.
            values[(vectors[:, self.is_discrete] % 1 > 0).any(axis=1)] = -np.inf
            return values, ULPS * EPS * magnitudes

        return compute_log_density


def replace_entries(state: np.ndarray, entries: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return one copy of `state` for each row of `values`, which replaces its `entries`."""
    states = np.tile(state, (len(values), 1))
    states[:, entries] = np.reshape(values, (len(values), len(entries)))
    return states
