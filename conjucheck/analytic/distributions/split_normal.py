"""A multivariate normal distribution partitioned into several arrays."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic.distributions.base import Joint, Marginals, Space
from conjucheck.analytic.distributions.gaussian import MultivariateNormal
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitNormal(Joint):
    """Jointly normal arrays: the concatenation of the flattened arrays is multivariate normal.

    This is a partition of a vector, and is unrelated to the two-piece normal distribution.

    Parameters
    ----------
    flat_distribution : MultivariateNormal
        Distribution of the concatenated vector.
    shapes : tuple of tuple of int
        Shape of each array. The sizes must sum to the length of the vector.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> normal = cc.MultivariateNormal(mean=[0, 1, 2], cov=np.eye(3))
    >>> joint = cc.SplitNormal(flat_distribution=normal, shapes=((), (2,)))
    >>> [part.shape for part in joint.sample(100, seed=1)]
    [(100,), (100, 2)]
    """

    flat_distribution: MultivariateNormal
    shapes: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        if sum(map(prod, self.shapes)) != self.flat_distribution.dimension:
            raise InputError(
                f"SplitNormal's shapes must have {self.flat_distribution.dimension} entries "
                "in total, "
                f"but {self.shapes} have {sum(map(prod, self.shapes))}."
            )

    def __str__(self) -> str:
        return str(self.flat_distribution)

    @property
    def value_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.shapes

    @property
    def spaces(self) -> tuple[Space, ...]:
        return tuple("free" for _ in self.shapes)

    @property
    def dimension(self) -> int:
        return self.flat_distribution.dimension

    @property
    def flat_mean(self) -> np.ndarray:  # type: ignore[override]
        return self.flat_distribution.mean

    @property
    def flat_cov(self) -> np.ndarray:  # type: ignore[override]
        return self.flat_distribution.cov

    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        return self.flat_distribution.logpdf(self._concatenate_parts(parts))

    def marginals(self) -> Marginals:
        return self.flat_distribution.marginals()

    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        return self.flat_distribution.to_scores(self._concatenate_parts(parts))

    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        values = self.flat_distribution.from_scores(z)
        parts = np.split(values, np.cumsum([prod(shape) for shape in self.shapes])[:-1], axis=-1)
        return tuple(
            part.reshape(values.shape[:-1] + shape)
            for part, shape in zip(parts, self.shapes, strict=True)
        )

    def _concatenate_parts(self, parts: tuple[ArrayLike, ...]) -> np.ndarray:
        flat_parts = [
            np.reshape(part, (*np.shape(part)[: np.ndim(part) - len(shape)], prod(shape)))
            for part, shape in zip(parts, self.shapes, strict=True)
        ]
        return np.concatenate(flat_parts, axis=-1)
