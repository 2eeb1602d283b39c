"""Calls of a `FunctionModel`'s functions, one point at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.function.model import FunctionModel
from conjucheck.backends.function.supports import IntegerRange
from conjucheck.backends.points import format_point
from conjucheck.errors import InputError, get_first_line

_SCALAR_TYPES = frozenset({float, np.float64})


@dataclass(frozen=True)
class Failure:
    """A call that raised or returned no valid log density."""

    description: str  # a clause that follows the name of the function
    is_range_error: bool  # whether overflow, underflow or a singular matrix preceded it
    error: Exception | None = None


class ModelCalls:
    """The functions of `model`, with the data in `observed` bound to their arguments."""

    def __init__(self, model: FunctionModel, observed: Mapping[str, Any]) -> None:
        self._model = model
        self._discrete_names = {
            name for name, support in model.supports.items() if isinstance(support, IntegerRange)
        }
        self.continuous_shapes = {
            name: values.shape
            for name, values in model.initial_arrays.items()
            if name not in self._discrete_names
        }
        self._functions = {}
        for role in ("log_joint", "gradient") if model.gradient else ("log_joint",):
            names = model.match_arguments(role)
            data = {
                k: _make_read_only(observed[name]) for k, name in names.items() if name in observed
            }
            function = partial(getattr(model, role), **data) if data else getattr(model, role)
            self._functions[role] = function, {k: n for k, n in names.items() if k not in data}

    def _iterate_arguments(
        self, points: Points, names: Mapping[str, str]
    ) -> Iterator[dict[str, Any]]:
        """Yield the keyword arguments at each point. `names` maps keywords to variables."""
        # The copies protect the points from a function that changes its arguments.
        columns = [
            points[name].astype(int if name in self._discrete_names else float)
            for name in names.values()
        ]
        if not columns:
            return iter([{}] * len(next(iter(points.values()))))
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def compute_values(self, points: Points) -> np.ndarray:
        """Return `log_joint` at each point, with NaN where it raises or returns +inf."""
        function, names = self._functions["log_joint"]
        values = []
        for index, arguments in enumerate(self._iterate_arguments(points, names)):
            try:
                value = function(**arguments)
            except Exception:
                value = np.nan
            if type(value) not in _SCALAR_TYPES:
                value = _convert_scalar(value, points, index)
            values.append(np.nan if value == np.inf else value)
        return np.array(values, dtype=float)

    def describe_failure(self, point: Points) -> Failure:
        """Repeat the failed call at a single point, to find its cause."""
        function, names = self._functions["log_joint"]
        range_errors: list[str] = []
        with np.errstate(all="call", invalid="ignore", call=lambda x, _: range_errors.append(x)):
            try:
                value = function(**next(self._iterate_arguments(point, names)))
            except Exception as error:
                is_range_error = isinstance(error, ArithmeticError | np.linalg.LinAlgError)
                description = f"raised {type(error).__name__}: {get_first_line(error)}"
                return Failure(description, is_range_error or bool(range_errors), error)
        return Failure(f"returned {'+inf' if value == np.inf else 'NaN'}", bool(range_errors))

    def compute_gradients(self, points: Points, *, is_strict: bool = False) -> Points:
        """Return `gradient` at each point. Unless `is_strict`, it is NaN where the call raises."""
        function, names = self._functions["gradient"]
        count = len(next(iter(points.values())))
        gradients = {n: np.full((count, *s), np.nan) for n, s in self.continuous_shapes.items()}
        for index, arguments in enumerate(self._iterate_arguments(points, names)):
            try:
                output = function(**arguments)
            except Exception as error:
                if not is_strict:
                    continue
                raise InputError(
                    f"`gradient` raised {type(error).__name__}: {get_first_line(error)} "
                    f"(at {format_point(points, index)})."
                ) from error
            try:
                for name, values in self._split_gradient(output).items():
                    gradients[name][index] = np.reshape(values, self.continuous_shapes[name])
            except KeyError, TypeError, ValueError:
                raise InputError(
                    f"`gradient` must return a dict with the shapes {self.continuous_shapes}; "
                    f"got {output!r:.80} (at {format_point(points, index)})."
                ) from None
        return gradients

    def _split_gradient(self, output: Any) -> Mapping[str, Any]:
        """Also accept the only variable's gradient, or a sequence in the order of the variables."""
        names = list(self.continuous_shapes)
        if isinstance(output, Mapping):
            return {name: output[name] for name in names}
        return {names[0]: output} if len(names) == 1 else dict(zip(names, output, strict=True))


def _make_read_only(value: Any) -> Any:
    """Protect the data: a function that changed them in place would have no fixed density."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def _convert_scalar(value: Any, points: Points, index: int) -> float:
    array = np.asarray(value)
    if array.size == 1 and array.dtype.kind in "fiu":
        return float(array.item())
    actual = f"an array of shape {array.shape}; sum its terms" if array.ndim else f"{value!r:.60}"
    raise InputError(
        f"`log_joint` must return a real scalar, but at {format_point(points, index)} "
        f"it returned {actual}."
    )
