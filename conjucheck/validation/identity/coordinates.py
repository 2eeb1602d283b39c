"""Points as rows of free coordinates, which can be changed one at a time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from math import prod
from typing import Any, Self

import numpy as np

from conjucheck.analytic.distributions.base import Space
from conjucheck.analytic.distributions.singular_normal import SingularNormal
from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes, count_points, flatten_points
from conjucheck.draws import format_entry_names
from conjucheck.validation.claims.claim import Claim

_MIN_EIGENVALUE = 1e-9


@dataclass(frozen=True)
class Coordinates:
    """The free entries are all but the last of a simplex, and a symmetric matrix's lower half.

    A variable in `subspaces` has the coordinates of an orthonormal basis instead.
    """

    shapes: Shapes
    spaces: Mapping[str, Space] = field(default_factory=dict)
    discrete_names: Collection[str] = ()
    subspaces: Mapping[str, SingularNormal] = field(default_factory=dict)

    @classmethod
    def from_claim(cls, claim: Claim) -> Self:
        spaces: dict[str, Any] = {}
        for block in claim.blocks:
            spaces.update(
                () if block.is_discrete else zip(block.shapes, block.spaces, strict=False)
            )
        subspaces = {
            name: block.distribution
            for block in claim.blocks
            for name in block.shapes
            if isinstance(block.distribution, SingularNormal) and len(block.shapes) == 1
        }
        discrete_names = {name for b in claim.blocks if b.is_discrete for name in b.shapes}
        return cls(claim.shapes, spaces, discrete_names, subspaces)

    @classmethod
    def from_points(cls, points: Points) -> Self:
        return cls({name: values.shape[1:] for name, values in points.items()})

    @cached_property
    def _masks(self) -> dict[str, np.ndarray]:
        masks = {name: np.ones(shape, dtype=bool) for name, shape in self.shapes.items()}
        for name, mask in masks.items():
            if self.spaces.get(name) == "symmetric" and mask.ndim > 1:
                masks[name] = np.tril(mask)
            elif self.spaces.get(name) == "simplex" and mask.ndim:
                mask[..., -1] = False
            elif name in self.subspaces:
                mask.flat[self.subspaces[name].rank :] = False
        return masks

    def get_free_indices(self) -> dict[str, np.ndarray]:
        """Return the flat indices of each variable's free entries."""
        return {name: np.flatnonzero(mask) for name, mask in self._masks.items()}

    @cached_property
    def columns(self) -> dict[str, slice]:
        counts = [int(mask.sum()) for mask in self._masks.values()]
        end_offsets = np.cumsum(counts).tolist()
        return {
            name: slice(end - count, end)
            for name, count, end in zip(self.shapes, counts, end_offsets, strict=True)
        }

    @cached_property
    def is_discrete(self) -> np.ndarray:
        counts = [mask.sum() for mask in self._masks.values()]
        return np.repeat([name in self.discrete_names for name in self.shapes], counts)

    @cached_property
    def labels(self) -> list[str]:
        """The name of each coordinate's entry."""
        return [
            label
            for name, mask in self._masks.items()
            for label in compress(format_entry_names(name, mask.shape), mask.flat)
        ]

    def is_degenerate(self, points: Points) -> np.ndarray:
        """Return which points have a zero or a singular matrix.

        Those are usually on a boundary, where two equal densities can differ by convention.
        """
        is_on_boundary = np.zeros(count_points(points), dtype=bool)
        for name in points.keys() - {*self.discrete_names, *self.subspaces}:
            is_on_boundary |= (flatten_points(points, [name]) == 0).any(axis=1)
            if self.spaces.get(name) == "symmetric" and points[name].ndim == 3:
                with np.errstate(all="ignore"):
                    scales = np.sqrt(np.abs(np.linalg.diagonal(points[name])))
                    scaled_matrices = points[name] / scales[:, None] / scales[..., None]
                    eigenvalues = np.linalg.eigvalsh(
                        np.nan_to_num(scaled_matrices, posinf=0, neginf=0)
                    )
                is_on_boundary |= np.abs(eigenvalues).min(axis=1) < _MIN_EIGENVALUE
        return is_on_boundary

    def flatten_points(self, points: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = []
        for name, mask in self._masks.items():
            values, normal = points[name].reshape(-1, mask.size), self.subspaces.get(name)
            parts.append(
                (values - normal.mean) @ normal.basis if normal else values[:, mask.ravel()]
            )
        return np.hstack(parts, dtype=float)

    def expand_rows(self, rows: np.ndarray) -> Points:
        """Return the points that have these free coordinates. Discrete ones are rounded."""
        points = {}
        for name, mask in self._masks.items():
            variable_rows = rows[:, self.columns[name]]
            variable_rows = (
                np.round(variable_rows) if name in self.discrete_names else variable_rows
            )
            if normal := self.subspaces.get(name):
                variable_rows = normal.mean + variable_rows @ normal.basis.T
            if variable_rows.shape[1] == mask.size:
                points[name] = variable_rows.reshape(len(rows), *mask.shape)
                continue
            values = np.zeros((len(rows), prod(mask.shape)))
            values[:, mask.ravel()] = variable_rows
            values = values.reshape(len(rows), *mask.shape)
            with np.errstate(all="ignore"):
                if self.spaces[name] == "simplex":
                    values[..., -1] = 1 - values.sum(axis=-1)
                else:
                    values += np.tril(values, -1).mT
            points[name] = values
        return points
