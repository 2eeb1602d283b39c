"""The predictors of one observed variable, in the model and in `new_data`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from conjucheck.backends.conversion import convert_model, find_backend
from conjucheck.backends.model_data import InputKey, ModelData, select_numeric_arrays
from conjucheck.draws import Axis, format_entry_names, match_axes
from conjucheck.errors import InputError

_MAX_LISTED_COLUMNS = 3
_MAX_POLYNOMIAL_DEGREE = 12
_MAX_FITTED_ROWS = 2000


def read_new_data(new_data: Any) -> ModelData:
    """Return the arrays in `new_data`. Only a model has observed values and axes."""
    if find_backend(new_data) is not None:
        return convert_model(new_data).read_data()
    if not isinstance(new_data, Mapping | None):
        raise InputError(f"`new_data` must be a dict or a model; got {type(new_data).__name__}.")
    return ModelData({}, select_numeric_arrays(new_data or {}))


@dataclass(frozen=True)
class InputColumn:
    name: str
    observed_values: np.ndarray
    new_values: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return np.concatenate([self.observed_values, self.new_values])


@dataclass(frozen=True, eq=False)
class FutureInputs:
    """The inputs of the observed variable `name` that have a row for each observation."""

    name: str
    data: ModelData
    new_data: ModelData

    @cached_property
    def new_rows(self) -> dict[InputKey, np.ndarray]:
        """The new inputs, each with a leading axis of rows. Named inputs hide unnamed ones."""
        leading_shape, rows = self.data.observed[self.name].shape[:1], {}
        for key in self.data.input_keys.get(self.name, ()):
            old, new = self.data.inputs[key], self.new_data.inputs.get(key)
            if new is None or not leading_shape or old.shape[:1] != leading_shape:
                continue
            new = new if new.ndim == old.ndim else new[None]
            # An unchanged constant, such as a prior mean, has this length only by coincidence.
            is_input = isinstance(key, str) or not np.array_equal(old, new)
            if is_input and new.shape[1:] == old.shape[1:]:
                rows[key] = new
        # An omitted predictor keeps its observed values, so it also distinguishes the new rows.
        if any((len(new),) == leading_shape for new in rows.values()):
            rows |= {key: self.data.inputs[key] for key in self.omitted_names}
        return {key: new for key, new in rows.items() if isinstance(key, str)} or rows

    @property
    def omitted_names(self) -> list[str]:
        """The named inputs with a row for each observation that `new_data` does not replace."""
        leading_shape = self.data.observed[self.name].shape[:1]
        return [
            key
            for key in self.data.input_keys.get(self.name, ())
            if isinstance(key, str)
            and key not in self.new_data.inputs
            and leading_shape
            and self.data.inputs[key].shape[:1] == leading_shape
        ]

    @property
    def future_shape(self) -> tuple[int, ...]:
        """The shape of the variable at the new inputs; with no new rows, of one observation."""
        if self.name in self.new_data.observed:
            return self.new_data.observed[self.name].shape
        row_counts = [max(map(len, self.new_rows.values()))] if self.new_rows else []
        return (*row_counts, *self.data.observed[self.name].shape[1:])

    @cached_property
    def columns(self) -> list[InputColumn]:
        """The columns of the inputs that are not constant, or all of them if every one is."""
        if len({*map(len, self.new_rows.values())}) != 1:
            return []
        columns = list(self._iterate_columns())
        return [column for column in columns if np.ptp(column.values)] or columns

    def _iterate_columns(self) -> Iterator[InputColumn]:
        for index, (key, new) in enumerate(self.new_rows.items()):
            old, shape = self.data.inputs[key], new.shape[1:]
            name = (
                key if isinstance(key, str) else f"x{index + 1}" if len(self.new_rows) > 1 else "x"
            )
            axes = match_axes(self.data.axes.get(name, ()), old.shape)[1:]
            names = format_entry_names(name, shape, axes) if prod(shape) > 1 else [name]
            if len(axes) == 1 and axes[0].labels and not axes[0].labels[0].isdecimal():
                names = list(axes[0].labels)
            arrays = (x.reshape(len(x), len(names)).T.astype(float) for x in (old, new))
            yield from map(InputColumn, names, *arrays, strict=True)

    @cached_property
    def base_column(self) -> InputColumn | None:
        """The single predictor, of which every other column is a polynomial."""
        candidates = self.columns if len(self.columns) <= _MAX_POLYNOMIAL_DEGREE else []
        for base in candidates:
            if all(_fit_polynomial(base, column) for column in self.columns if column is not base):
                return base
        return None

    def evaluate_inputs(self, x: np.ndarray) -> dict[InputKey, np.ndarray]:
        """Return a `new_data` with a row for each value in `x` of `base_column`."""
        base, columns, inputs = self.base_column, self._iterate_columns(), {}
        assert base is not None
        for key, new in self.new_rows.items():
            polynomials = [_fit_polynomial(base, next(columns)) for _ in range(new[0].size)]
            values = [polynomial(x) for polynomial in polynomials if polynomial]
            inputs[key] = np.transpose(values).reshape(len(x), *new.shape[1:])
        named_keys = self.new_data.named_inputs.keys() & self.data.inputs.keys()
        return {**{key: self.new_data.inputs[key] for key in named_keys}, **inputs}

    def get_future_axes(self, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        """Return the axes of a future value. The coords of the observed rows do not apply."""
        if self.name in self.new_data.observed:
            return match_axes(self.new_data.axes.get(self.name, ()), shape)
        axes = self.data.axes.get(self.name, ())
        if axes and len(axes) == len(shape):
            return match_axes((Axis(axes[0].name), *axes[1:]), shape)
        return match_axes(axes[1:], shape)

    def format_labels(self, shape: tuple[int, ...]) -> list[str]:
        """Return a distinct name for each entry of a future value, such as "y(x=1.5)"."""
        names = format_entry_names(self.name, shape, self.get_future_axes(shape))
        columns = [self.base_column] if self.base_column else self.columns
        row_count = len(columns[0].new_values) if columns else 0
        if not 0 < len(columns) <= _MAX_LISTED_COLUMNS or row_count not in (1, *shape[:1]):
            return names
        suffixes = [
            "; ".join(f"{column.name}={column.new_values[row]:g}" for column in columns)
            for row in range(row_count)
        ]
        if len(names) == len({*suffixes}) and names == format_entry_names(self.name, shape):
            names = [self.name] * len(names)
        suffixes = np.repeat(suffixes, len(names) // row_count).tolist()
        return [f"{name}({suffix})" for name, suffix in zip(names, suffixes, strict=True)]


def _fit_polynomial(base: InputColumn, column: InputColumn) -> Polynomial | None:
    """Return the polynomial in `base` that equals `column`, if it has too few terms to overfit."""
    x, y = base.values, column.values
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    if not np.ptp(y) or np.array_equal(x, y):
        return Polynomial([0, 1]) if np.ptp(y) else Polynomial(y[:1])
    rows = np.unique(x, return_index=True)[1]
    rows = rows[:: 1 + len(rows) // _MAX_FITTED_ROWS]
    for degree in range(1, min(_MAX_POLYNOMIAL_DEGREE + 1, len(rows) - 2)):
        polynomial = Polynomial.fit(x[rows], y[rows], degree, full=True)[0]
        if np.abs(polynomial(x) - y).max() <= 1e-10 * np.ptp(y):
            return polynomial
    return None
