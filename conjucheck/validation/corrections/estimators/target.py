"""The log density that a family is fitted to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Self

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import (
    Shapes,
    complete_points,
    flatten_points,
    split_columns,
)
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.identity.conditional_density import ConditionalDensity

type LogDensityFunction = Callable[[Points], np.ndarray]
type GradientFunction = Callable[[Points], Points | None]

_EVALUATION_BUDGET = 3e9  # for one pass of a fit, in array elements
_MIN_POINT_LIMIT = 2500
_MAX_VALUES_PER_BATCH = 2**21
# For fewer entries, differences cost less than building the gradient does.
_MIN_GRADIENT_SIZE = 40


class FitLimitError(Exception):
    """A fit would exceed a size limit. The message says what it needs."""


@dataclass(frozen=True)
class FitTarget:
    """A log density, with the optional forms of it that make a large fit cheap.

    `compute_entry_terms` maps flattened points to the log density of each independent entry.
    """

    compute_log_density: LogDensityFunction
    max_point_count: int = _MIN_POINT_LIMIT
    compute_gradient: GradientFunction | None = None
    compute_entry_terms: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def from_density(cls, density: Density) -> Self:
        return cls(
            lambda points: density.compute_log_density(points)[0],
            max(_MIN_POINT_LIMIT, int(_EVALUATION_BUDGET / density.point_cost)),
            _get_gradient_function(density),
        )

    @classmethod
    def from_block(cls, block: BoundDistribution) -> Self:
        distribution = block.distribution
        if not isinstance(distribution, Univariate):
            return cls(block.logpdf)

        def compute_entry_terms(x: np.ndarray) -> np.ndarray:
            return distribution.logpdf(x.reshape(-1, *distribution.value_shape)).reshape(x.shape)

        return cls(block.logpdf, _MAX_VALUES_PER_BATCH, None, compute_entry_terms)

    def __call__(self, points: Points) -> np.ndarray:
        return self.compute_log_density(points)


def _get_gradient_function(density: Density) -> GradientFunction | None:
    if not isinstance(density, ConditionalDensity):
        return getattr(density, "compute_gradient", None)
    compute_gradient = _get_gradient_function(density.joint)
    if compute_gradient is None or density.excluded_term is not None:
        return None
    return lambda points: compute_gradient(complete_points(points, density.fixed_point))


@dataclass(frozen=True)
class RowDensity:
    """`target` as a function of rows of the entries of `shapes`, with `fixed_point` elsewhere."""

    target: FitTarget
    shapes: Shapes
    fixed_point: Points = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    def convert_to_points(self, x: np.ndarray) -> Points:
        parts = split_columns(x, list(self.shapes.values()))
        return complete_points(dict(zip(self.shapes, parts, strict=True)), self.fixed_point)

    def evaluate_rows(self, x: np.ndarray) -> np.ndarray:
        return self.target(self.convert_to_points(x))

    def select_finite_rows(self, x: np.ndarray) -> np.ndarray:
        """Return the rows that have a finite log density, in decreasing order of it."""
        values = self.evaluate_rows(x)
        order = np.argsort(-values)
        return x[order[np.isfinite(values[order])]]

    def evaluate_generated_rows(
        self, count: int, generate_rows: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the log density at `generate_rows(range(count))`, in batches of bounded size."""
        if count > self.target.max_point_count:
            raise FitLimitError(
                f"a fit needs {count:,} evaluations of the log density, and the limit for this "
                f"model is {self.target.max_point_count:,}"
            )
        batches = self._split_batches(np.arange(count))
        return np.concatenate([self.evaluate_rows(generate_rows(batch)) for batch in batches])

    def evaluate_slices(
        self, origin: np.ndarray, entries: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Return the log density at `origin` with entries[j] replaced by values[i, j].

        Each column is defined up to a constant.
        """
        if self.target.compute_entry_terms is not None:
            x = np.tile(origin, (len(values), 1))
            x[:, entries] = values
            return self.target.compute_entry_terms(x)[:, entries]

        def generate_rows(indices: np.ndarray) -> np.ndarray:
            x = np.tile(origin, (len(indices), 1))
            x[np.arange(len(indices)), entries[indices % len(entries)]] = values.flat[indices]
            return x

        return self.evaluate_generated_rows(values.size, generate_rows).reshape(values.shape)

    def compute_gradient(self, x: np.ndarray) -> np.ndarray | None:
        """Return the exact gradient at each row, or None if differences must serve instead."""
        if self.target.compute_gradient is None or self.size < _MIN_GRADIENT_SIZE:
            return None
        parts = []
        for batch in self._split_batches(x):
            if (gradient := self.target.compute_gradient(self.convert_to_points(batch))) is None:
                return None
            parts.append(flatten_points(gradient, self.shapes))
        return np.vstack(parts) if all(np.isfinite(part).all() for part in parts) else None

    def _split_batches(self, array: np.ndarray) -> Iterator[np.ndarray]:
        batch_size = max(1, _MAX_VALUES_PER_BATCH // self.size)
        return (array[start : start + batch_size] for start in range(0, len(array), batch_size))


def compute_tolerance(weighted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the residual up to which a fit is a candidate for the identity, for the last axis."""
    return 1e-5 * (1 + np.ptp(weighted_values, axis=-1)) + 1e-13 * np.abs(values).max(axis=-1)
