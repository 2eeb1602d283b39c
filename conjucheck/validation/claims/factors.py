"""One factor of a claimed posterior: a distribution, or a function of other variables."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Distribution, Joint, MultivariateNormal, Univariate
from conjucheck.arguments import bind_function
from conjucheck.backends.density import Points
from conjucheck.backends.points import (
    Shapes,
    concatenate_points,
    count_points,
    flatten_points,
    format_point,
    select_points,
)
from conjucheck.errors import FormulaError, InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution, get_part_shapes
from conjucheck.validation.claims.library_adapter import get_library_name
from conjucheck.validation.claims.scipy_adapter import convert_distribution

# A fast path is verified at this many points, so it saves nothing for fewer.
_VERIFICATION_COUNT = 12
_INTERPOLATION_NODE_COUNT = 24
# The cost, in array elements, of calling a function that builds a SciPy distribution.
CONDITIONAL_COST = 150_000


class _MidpointGenerator(np.random.Generator):
    """Returns 0.5 for every uniform variate, which makes randomized scores deterministic."""

    def random(self, size: Any = None, *args: Any, **kwargs: Any) -> Any:
        return np.full(size or (), 0.5)


@dataclass(frozen=True, eq=False)
class ClaimFactor:
    """The distribution of the variables in `shapes`, conditional on `parents`."""

    shapes: Shapes
    parents: tuple[str, ...]
    source: Any  # the user's distribution, or a `BoundFunction` if there are parents
    unconditional_block: BoundDistribution | None  # the distribution, if there are no parents
    discrete_names: frozenset[str] = frozenset()

    @property
    def label(self) -> str:
        return ", ".join(self.shapes)

    def condition_on_point(self, points: Points, index: int = 0) -> BoundDistribution:
        """Return the distribution conditional on the parents' values in the point at `index`."""
        if self.unconditional_block is not None:
            return self.unconditional_block
        arguments = {name: points[name][index].copy() for name in self.parents}
        # A user's function may use a discrete parent as an array index.
        arguments |= {
            name: arguments[name].astype(int)
            for name in self.discrete_names.intersection(arguments)
        }
        try:
            with np.errstate(all="ignore"):
                result = self.source(arguments)
        except Exception as error:
            point_text = format_point({name: points[name] for name in self.parents}, index)
            raise FormulaError(
                f"The function for {self.label!r} raised {type(error).__name__}: {error} "
                f"(at {point_text})"
            ) from error
        return bind_distribution(self.shapes, result)

    def logpdf(self, points: Points, *, is_tolerant: bool = False) -> np.ndarray:
        """Return the log density; if `is_tolerant`, NaN where the user's function raises."""
        if self.unconditional_block is not None:
            return self.unconditional_block.logpdf(points)
        count = count_points(points)
        distribution = self._call_vectorised(points) if count > 2 * _VERIFICATION_COUNT else None
        if distribution is not None:
            with np.errstate(all="ignore"):
                (values,) = (distribution.logpdf(points[name]) for name in self.shapes)
                values = values.reshape(count, -1).sum(axis=1)
            indices = _get_verification_indices(count)[::3]
            expected = self.logpdf(select_points(points, indices), is_tolerant=is_tolerant)
            if np.allclose(values[indices], expected, rtol=1e-14, atol=1e-14):
                return values
        values = np.full(count, np.nan)
        for rows in self._group_by_parents(points):
            with suppress(*[FormulaError] * is_tolerant):
                values[rows] = self.condition_on_point(points, rows[0]).logpdf(
                    select_points(points, rows)
                )
        return values

    def sample(self, count: int, points: Points, rng: np.random.Generator) -> Points:
        if self.unconditional_block is not None:
            return self.unconditional_block.sample(count, rng)
        distribution = self._call_vectorised(points) if count > 4 * _VERIFICATION_COUNT else None
        if distribution is not None:
            values = distribution.sample(1, rng)[0]
            draws, indices = dict.fromkeys(self.shapes, values), _get_verification_indices(count)
            log_densities = distribution.logpdf(values).reshape(count, -1).sum(axis=1)
            expected = self.logpdf(select_points(points | draws, indices))
            if np.allclose(log_densities[indices], expected, atol=1e-9):
                return draws
        return concatenate_points(
            self.condition_on_point(points, index).sample(1, rng)
            for index in range(count_points(points))
        )

    def invert_scores(self, scores: np.ndarray, points: Points) -> Points:
        if self.unconditional_block is not None:
            return self.unconditional_block.invert_scores(scores)
        groups = self._group_by_parents(points)
        group_results = concatenate_points(
            self.condition_on_point(points, rows[0]).invert_scores(scores[rows]) for rows in groups
        )
        return select_points(group_results, np.argsort(np.concatenate(groups)))

    def _group_by_parents(self, points: Points) -> list[list[int]]:
        """Return the indices of the points, grouped by the values of the parents."""
        groups: dict[bytes, list[int]] = {}
        for index, parents in enumerate(flatten_points(points, self.parents)):
            groups.setdefault(parents.tobytes(), []).append(index)
        return list(groups.values())

    def compute_scores(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Return the normal scores of the factor's variables, conditional on their parents.

        Building a SciPy distribution for each of 40,000 draws takes seconds, so two fast paths are
        tried first. Each is used only if it reproduces direct evaluation at a subset of the points.
        """
        if self.unconditional_block is not None:
            return self.unconditional_block.compute_scores(points, rng)
        if count_points(points) > _VERIFICATION_COUNT:
            for fast_path in (self._compute_vectorised_scores, self._interpolate_scores):
                scores = fast_path(points, rng)
                if scores is not None and self._verify_fast_path(fast_path, scores, points):
                    return scores
        return self._compute_grouped_scores(points, rng)

    def _compute_grouped_scores(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        groups = self._group_by_parents(points)
        group_results = [
            self.condition_on_point(points, rows[0]).compute_scores(
                select_points(points, rows), rng
            )
            for rows in groups
        ]
        return np.vstack(group_results)[np.argsort(np.concatenate(groups))]

    def _verify_fast_path(
        self,
        fast_path: Callable[[Points, np.random.Generator], np.ndarray | None],
        scores: np.ndarray,
        points: Points,
    ) -> bool:
        """Compare `scores` with direct evaluation, at evenly spaced points and the farthest one."""
        indices = np.append(
            _get_verification_indices(len(scores)), np.abs(scores).max(axis=1, initial=0).argmax()
        )
        midpoint_rng = _MidpointGenerator(np.random.PCG64(0))
        expected = self._compute_grouped_scores(select_points(points, indices), midpoint_rng)

        def is_reproduced(actual: np.ndarray | None) -> bool:
            if actual is None:
                return False
            return np.allclose(actual[indices], expected, rtol=0, atol=1e-6, equal_nan=True)

        # Discrete and censored values have randomized scores, which agree only at equal variates.
        return is_reproduced(scores) or is_reproduced(fast_path(points, midpoint_rng))

    def _call_vectorised(self, points: Points) -> Univariate | None:
        """Return the distributions at all points from one call, or None if broadcasting fails."""
        if len(self.shapes) > 1 or self.discrete_names.intersection(self.parents):
            return None
        (shape,) = self.shapes.values()
        arguments = {
            name: points[name].reshape(
                points[name].shape + (1,) * (1 + len(shape) - points[name].ndim)
            )
            for name in self.parents
        }
        try:
            # Two points first: a function that does not broadcast may build a count x count array.
            for count in (2, count_points(points)):
                with np.errstate(all="ignore"):
                    result = self.source({name: x[:count].copy() for name, x in arguments.items()})
                distribution = convert_distribution(result)
                if not isinstance(distribution, Univariate):
                    return None
                if distribution.value_shape != (count, *shape):
                    return None
        except Exception:
            return None
        assert isinstance(distribution, Univariate)
        return distribution

    def _compute_vectorised_scores(
        self, points: Points, rng: np.random.Generator
    ) -> np.ndarray | None:
        distribution = self._call_vectorised(points)
        if distribution is None:
            return None
        (values,) = (points[name] for name in self.shapes)
        return distribution.compute_entry_scores(values, rng).reshape(len(values), -1)

    def _interpolate_scores(self, points: Points, rng: np.random.Generator) -> np.ndarray | None:
        """Interpolate a Gaussian's scores, which are smooth in a scalar parent, or return None."""
        from scipy.interpolate import BarycentricInterpolator

        name, *other_names = self.parents
        parent = points[name]
        if other_names or parent.ndim > 1 or not np.ptp(parent):
            return None
        if not isinstance(self.condition_on_point(points).distribution, MultivariateNormal):
            return None
        is_logarithmic = bool((parent > 0).all())
        coordinate = np.log(parent) if is_logarithmic else parent
        chebyshev_nodes = np.polynomial.chebyshev.chebpts1(_INTERPOLATION_NODE_COUNT)
        nodes = coordinate.min() + np.ptp(coordinate) * (1 + chebyshev_nodes) / 2
        weights = BarycentricInterpolator(nodes, np.eye(len(nodes)), rng=0)(coordinate)
        node_points = {name: np.exp(nodes) if is_logarithmic else nodes}
        return np.asarray(
            sum(
                weights[:, [k]]
                * self.condition_on_point(node_points, k).compute_scores(points, rng)
                for k in range(_INTERPOLATION_NODE_COUNT)
            )
        )


def _get_verification_indices(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, _VERIFICATION_COUNT).astype(int)


def parse_factor(
    shapes: Shapes,
    source: Any,
    variables: Collection[str],
    discrete_names: Collection[str] = (),
    later_names: Collection[str] = (),
) -> ClaimFactor:
    """Return the factor for a distribution, or for a function with arguments among `variables`.

    A `**values` parameter receives neither the factor's own variables nor `later_names`.
    """
    label = ", ".join(shapes)
    if not is_function(source):
        return ClaimFactor(shapes, (), source, bind_distribution(shapes, source))
    function = bind_function(
        source,
        variables,
        f"The function for {label!r}",
        next(iter(shapes)),
        [*shapes, *later_names],
    )
    factor = ClaimFactor(shapes, function.names, function, None, frozenset(discrete_names))
    if function.names:
        return factor
    return ClaimFactor(shapes, (), source, factor.condition_on_point({}))


def is_function(source: Any) -> bool:
    """Return whether `source` is callable and is not one of the callable distribution objects."""
    is_scipy_object = type(source).__module__.startswith("scipy.")
    return callable(source) and not is_scipy_object and not get_library_name(source)


def bind_distribution(shapes: Shapes, source: Any) -> BoundDistribution:
    """Bind the user's distribution `source` to `shapes`, inferring them if any is None."""
    subject = f"The claim for {', '.join(shapes)!r}"
    try:
        distribution = convert_distribution(source)
    except InputError as error:
        raise FormulaError(f"{subject} is invalid: {error}") from error
    if distribution is None:
        raise InputError(
            f"{subject} must be a distribution, such as stats.gamma(6); got an object of type "
            f"{type(source).__name__!r}."
        )
    return BoundDistribution(
        _infer_shapes(shapes, distribution) if None in shapes.values() else shapes, distribution
    )


def _infer_shapes(names: Collection[str], distribution: Distribution | Joint) -> Shapes:
    """Return the shapes of the variables in `names`, as implied by `distribution` alone."""
    part_shapes = get_part_shapes(distribution)
    if len(part_shapes) != len(names):
        part_shapes = ((),) * len(names)
    return dict(zip(names, part_shapes, strict=True))
