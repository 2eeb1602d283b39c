"""Tests that exclude a family at a few dozen points, before a fit whose cost grows with the size.

On a line or a plane, the log density of every member is linear in a few statistics.
"""

from functools import cached_property

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points, select_points
from conjucheck.validation.corrections.estimators.least_squares import (
    solve_log_densities,
    solve_slices,
)
from conjucheck.validation.corrections.estimators.target import FitTarget, RowDensity
from conjucheck.validation.corrections.families.compound import CompoundFamily
from conjucheck.validation.corrections.families.protocol import Domain, ExponentialFamily
from conjucheck.validation.corrections.families.scalar import ScalarFamily

SCREENING_POINT_COUNT = 12
_FRACTIONS = np.linspace(0, 1, SCREENING_POINT_COUNT)
# The factors of a noise parameter. They are out of order, so that they are not a function of the
# fractions that statistics could follow.
_FACTORS = 2 ** (_FRACTIONS[5 * np.arange(SCREENING_POINT_COUNT) % SCREENING_POINT_COUNT] - 0.5)
_SPLIT_COUNT = 3


class FamilyScreen:
    """The screening tests of `target`, which is finite at `points`. Families share evaluations."""

    def __init__(self, target: FitTarget, points: Points, rng: np.random.Generator) -> None:
        self._target, self._rng = target, rng
        self._points = select_points(points, slice(SCREENING_POINT_COUNT))
        self._density = RowDensity(target, {name: x.shape[1:] for name, x in points.items()})
        self._x = flatten_points(self._points, points)
        self._plane_values: dict[str, np.ndarray] = {}

    @np.errstate(all="ignore")
    def admits_family(self, family: ExponentialFamily) -> bool:
        """Return False if no member of `family` is proportional to the target."""
        if family.domain is Domain.FINITE:
            return self._is_separable
        if isinstance(family, ScalarFamily):
            x, values = self._entry_slices
            coefficients = solve_slices(family.standardise_statistics(x), x, values)
            return coefficients is not None and self._is_separable
        if isinstance(family, CompoundFamily):
            return self._admits_compound(family)
        if family.domain is Domain.VECTOR:
            return _is_linear(self._target(self._line), _FRACTIONS, _FRACTIONS**2)
        if family.domain is Domain.SIMPLEX:
            x, shares = np.tile(self._x[0], (len(_FRACTIONS), 1)), 0.1 + 0.8 * _FRACTIONS
            x[:, :2] = x[0, :2].sum() * np.column_stack([shares, 1 - shares])
            return _is_linear(self._density.evaluate_rows(x), np.log(shares), np.log1p(-shares))
        values = self._density.evaluate_rows(np.outer(_FACTORS, self._x[0]))
        return _is_linear(values, np.log(_FACTORS), _FACTORS, 1 / _FACTORS)

    @cached_property
    def _entry_slices(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of the first and the last entry, and the log density as each one varies."""
        entries = np.unique([0, self._density.size - 1])
        x = self._x[:, entries]
        return x, self._density.evaluate_slices(self._x[0], entries, x)

    @cached_property
    def _is_separable(self) -> bool:
        """Whether mixed differences between random subsets of the entries vanish."""
        if self._density.size == 1:
            return True
        first, second = self._x[0], self._x[-1]
        masks = [self._rng.permutation(len(first)) % 2 == 0 for _ in range(_SPLIT_COUNT)]
        corners = [first, second, *np.where(masks, first, second), *np.where(masks, second, first)]
        values = self._density.evaluate_rows(np.array(corners))
        differences = values[2:].reshape(2, -1).sum(axis=0) - values[:2].sum()
        tolerance = 1e-6 + 1e-11 * np.abs(values[:2]).max()
        return bool((np.abs(differences) <= tolerance).all())

    @cached_property
    def _line(self) -> Points:
        """The segment between two of the points, which stays inside a convex support."""
        first, second = self._x[0], self._x[-1]
        return self._density.convert_to_points(first + np.outer(_FRACTIONS, second - first))

    def _admits_compound(self, family: CompoundFamily) -> bool:
        (name,) = family.noise_family.shapes
        if family.domain is Domain.VECTOR_AND_SCALE and (self._points[name] <= 0).any():
            return False
        if name not in self._plane_values:
            noise = np.multiply.outer(_FACTORS, self._points[name][0])
            self._plane_values[name] = self._target(self._line | {name: noise})
        precision = _FACTORS ** -float(family.variance_exponent)
        statistics = (precision * _FRACTIONS**power for power in range(3))
        return _is_linear(self._plane_values[name], np.log(_FACTORS), *statistics)


def _is_linear(values: np.ndarray, *statistics: np.ndarray) -> bool:
    """Return whether the finite `values` are linear in `statistics`, or too few to tell."""
    is_finite = np.isfinite(values)
    if is_finite.sum() < len(statistics) + 2:
        return True
    design = np.column_stack(statistics)[is_finite]
    return solve_log_densities(design[None], values[is_finite][None]) is not None
