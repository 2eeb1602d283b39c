"""A distribution, bound to the block of variables that it is claimed for."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from conjucheck.analytic.distributions import Distribution, Joint, MultivariateNormal
from conjucheck.analytic.distributions.matrix_normal import MatrixNormal
from conjucheck.analytic.distributions.singular_normal import SingularNormal
from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes, flatten_points, split_columns
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False)
class BoundDistribution:
    """The concatenated entries of the variables in `shapes` form one value of `distribution`."""

    shapes: Shapes
    distribution: Distribution | Joint

    def __post_init__(self) -> None:
        part_shapes, variable_shapes = self.part_shapes, tuple(self.shapes.values())
        is_flat = isinstance(self.distribution, MultivariateNormal | SingularNormal) or (
            isinstance(self.distribution, MatrixNormal)
            and len(variable_shapes[0]) == 1 == len(part_shapes)
        )
        if len(part_shapes) == len(variable_shapes) and not is_flat:
            is_compatible = _squeeze_shapes(part_shapes) == _squeeze_shapes(variable_shapes)
        else:
            is_compatible = sum(map(prod, part_shapes)) == sum(map(prod, variable_shapes))
        if not is_compatible:
            raise InputError(
                f"The claim for {', '.join(self.shapes)!r} describes values of shape "
                f"{_format_shapes(part_shapes)}, but the variable has shape "
                f"{_format_shapes(variable_shapes)}."
            )

    @cached_property
    def part_shapes(self) -> tuple[tuple[int, ...], ...]:
        return get_part_shapes(self.distribution)

    @property
    def spaces(self) -> tuple[str, ...]:
        distribution = self.distribution
        return distribution.spaces if isinstance(distribution, Joint) else (distribution.space,)

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.distribution, Distribution) and self.distribution.discrete

    @property
    def is_singular(self) -> bool:
        """Whether the density is with respect to the measure of a proper affine subspace."""
        return isinstance(self.distribution, SingularNormal)

    def get_entry_indices(self, *, independent_only: bool) -> np.ndarray:
        """Return the flat indices of the entries, without a symmetric matrix's upper triangle.

        If `independent_only`, also omit the last entry of each simplex.
        """
        masks = []
        for shape, space in zip(self.part_shapes, self.spaces, strict=True):
            mask = np.ones(shape, dtype=bool)
            if space == "symmetric":
                mask = np.tril(mask)
            elif space == "simplex" and independent_only:
                mask[..., -1] = False
            masks.append(mask.ravel())
        return np.flatnonzero(np.concatenate(masks))

    def _split_into_parts(self, points: Points) -> list[np.ndarray]:
        """Return `points` as the arguments of the distribution's methods."""
        return split_columns(flatten_points(points, self.shapes), self.part_shapes)

    def convert_to_points(self, value: np.ndarray | tuple[np.ndarray, ...]) -> Points:
        """Return a batch of the distribution's values as points."""
        parts = value if isinstance(value, tuple) else (value,)
        flat = np.hstack([part.reshape(len(part), -1) for part in parts])
        return dict(zip(self.shapes, split_columns(flat, list(self.shapes.values())), strict=True))

    def logpdf(self, points: Points) -> np.ndarray:
        parts = self._split_into_parts(points)
        with np.errstate(all="ignore"):
            return np.reshape(self.distribution.logpdf(*parts), (len(parts[0]), -1)).sum(axis=1)

    def compute_scores(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Return normal scores, which are independent standard normal for draws of the block."""
        parts = self._split_into_parts(points)
        with np.errstate(all="ignore"):
            if isinstance(self.distribution, Joint):
                return self.distribution.to_scores(*parts)
            return self.distribution.to_scores(parts[0], rng)

    def invert_scores(self, scores: np.ndarray) -> Points:
        """Return the points that have the normal scores `scores`."""
        with np.errstate(all="ignore"):
            return self.convert_to_points(self.distribution.from_scores(scores))

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        return self.convert_to_points(self.distribution.sample(count, rng))

    @property
    def mean(self) -> np.ndarray:
        distribution = self.distribution
        return (
            distribution.flat_mean
            if isinstance(distribution, Joint)
            else np.ravel(distribution.mean)
        )

    @property
    def var(self) -> np.ndarray:
        distribution = self.distribution
        return (
            distribution.flat_var if isinstance(distribution, Joint) else np.ravel(distribution.var)
        )

    @property
    def cov(self) -> np.ndarray:
        distribution = self.distribution
        return distribution.flat_cov if isinstance(distribution, Joint) else distribution.cov


def get_part_shapes(distribution: Distribution | Joint) -> tuple[tuple[int, ...], ...]:
    """Return the shape of each component of a joint value, or the one shape of any other value."""
    if isinstance(distribution, Joint):
        return distribution.value_shapes
    return (distribution.value_shape,)


def _squeeze_shapes(shapes: tuple[tuple[int, ...], ...]) -> list[list[int]]:
    return [[length for length in shape if length != 1] for shape in shapes]


def _format_shapes(shapes: tuple[tuple[int, ...], ...]) -> str:
    return " and ".join(map(str, shapes))
