"""Recovery of a distribution from its unnormalised log density, given its family."""

from collections.abc import Iterable, Iterator

import numpy as np

from conjucheck.analytic.distributions import Distribution, Joint
from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points
from conjucheck.errors import InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.interior import move_to_interior
from conjucheck.validation.corrections.estimators.derivatives import fit_compound, fit_gaussian
from conjucheck.validation.corrections.estimators.enumeration import tabulate_masses
from conjucheck.validation.corrections.estimators.least_squares import fit_statistics
from conjucheck.validation.corrections.estimators.target import (
    FitLimitError,
    FitTarget,
    LogDensityFunction,
    RowDensity,
    compute_tolerance,
)
from conjucheck.validation.corrections.families.compound import CompoundFamily
from conjucheck.validation.corrections.families.finite import FiniteFamily
from conjucheck.validation.corrections.families.pareto import ParetoFamily
from conjucheck.validation.corrections.families.protocol import ExponentialFamily, StatisticFamily

_TEST_POINT_COUNT = 12


def fit_family(
    family: ExponentialFamily, target: LogDensityFunction, points: Points, rng: np.random.Generator
) -> BoundDistribution | None:
    """Return the member of `family` that matches `target` at its own draws, or None.

    The fit starts from `points`. It also returns None if it would exceed a size limit.
    """
    try:
        return fit_member(
            family, target if isinstance(target, FitTarget) else FitTarget(target), points, rng
        )
    except FitLimitError:
        return None


def fit_member(
    family: ExponentialFamily, target: FitTarget, points: Points, rng: np.random.Generator
) -> BoundDistribution | None:
    """Return what `fit_family` does, but raise FitLimitError at a size limit."""
    density, x = RowDensity(target, family.shapes), flatten_points(points, family.shapes)
    try:
        with np.errstate(all="ignore"):
            if (member := _estimate_member(family, density, x, rng)) is None:
                return None
            block = BoundDistribution(family.shapes, member)
            return block if _is_proportional(block, target, rng) else None
    except InputError, np.linalg.LinAlgError:
        return None


def _estimate_member(
    family: ExponentialFamily, density: RowDensity, x: np.ndarray, rng: np.random.Generator
) -> Distribution | Joint | None:
    match family:
        case FiniteFamily():
            table = tabulate_masses(density, x)
            return None if table is None else family.match_table(table)
        case StatisticFamily():
            return fit_statistics(family, density, x, rng)
        case CompoundFamily():
            return fit_compound(family, density, x, rng)
    return fit_gaussian(density, x, rng)


def _is_proportional(block: BoundDistribution, target: FitTarget, rng: np.random.Generator) -> bool:
    """Return whether `block` matches `target` jointly: an estimator sees only slices of it."""
    if block.is_discrete:  # draws would repeat the few most probable values
        points = block.invert_scores(rng.normal(0, 2, (4 * _TEST_POINT_COUNT, block.mean.size)))
    else:
        points = move_to_interior(block.sample(_TEST_POINT_COUNT, rng), block, rng)
    values, fitted_values = target(points), block.logpdf(points)
    is_finite = np.isfinite(values) & np.isfinite(fitted_values)
    if is_finite.sum() < _TEST_POINT_COUNT / 3:
        return False
    values, fitted_values = values[is_finite], fitted_values[is_finite]
    return bool(np.ptp(values - fitted_values) <= compute_tolerance(values, values))


def generate_finite_members(
    families: Iterable[FiniteFamily], target: FitTarget, points: Points
) -> Iterator[BoundDistribution]:
    """Yield the members of `families` that describe one enumeration of `target`."""
    shapes = {name: values.shape[1:] for name, values in points.items()}
    with np.errstate(all="ignore"):
        table = tabulate_masses(RowDensity(target, shapes), flatten_points(points, shapes))
        members = [
            family.match_table(table)
            for family in families
            if table and family.is_informative(table)
        ]
    return (BoundDistribution(shapes, member) for member in members if member is not None)


def convert_block(
    block: BoundDistribution, family: ExponentialFamily, rng: np.random.Generator
) -> BoundDistribution | None:
    """Return the member of `family` that is the same distribution as `block`, or None."""
    if type(block.distribution) is family.distribution_type:
        return block
    if block.is_discrete != isinstance(family, FiniteFamily):
        return None
    points = move_to_interior(block.sample(family.required_point_count, rng), block, rng)
    member = fit_family(family, FitTarget.from_block(block), points, rng)
    # Both are normalised, so a difference in the supports changes the log density.
    is_equal = member and np.allclose(member.logpdf(points), block.logpdf(points), 1e-9, 1e-7)
    return member if is_equal else None


def fit_pareto(name: str, target: LogDensityFunction, points: Points) -> BoundDistribution | None:
    """Return the Pareto distribution of the scalar `name` that matches `target`, or None."""
    return fit_family(ParetoFamily({name: ()}), target, points, np.random.default_rng(0))
