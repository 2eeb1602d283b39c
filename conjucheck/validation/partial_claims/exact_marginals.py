"""The marginal distribution of several entries of a closed-form posterior."""

from collections.abc import Iterator
from math import prod

import numpy as np

from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import (
    Distribution,
    Joint,
    MultivariateNormal,
    MultivariateStudentT,
    Univariate,
)
from conjucheck.validation.claims.bound_distribution import BoundDistribution, get_part_shapes
from conjucheck.validation.claims.claim import Claim

# The names under which a joint distribution has the marginal of its first or its last component.
_FIRST_PART_NAMES = ("coefficients", "location")
_LAST_PART_NAMES = ("noise", "covariance", "precision")

# Positions within the selected entries, and the distribution of the entries at those positions.
type MarginalPart = tuple[np.ndarray, BoundDistribution]


def find_joint_marginal(posterior: Claim, columns: np.ndarray) -> list[MarginalPart] | None:
    """Return the independent parts of the marginal of the flat indices `columns`, if known."""
    parts: list[MarginalPart] = []
    for factor in posterior.factors:
        block_columns = posterior.get_columns(factor.shapes)
        _, indices, positions = np.intersect1d(block_columns, columns, return_indices=True)
        if not indices.size:
            continue
        block = factor.unconditional_block
        distribution = _select_entries(block.distribution, indices) if block else None
        if distribution is None:
            return None
        parts.append((positions, BoundDistribution(_name_parts(distribution), distribution)))
    return parts if sum(len(positions) for positions, _ in parts) == len(columns) else None


def _name_parts(distribution: Distribution | Joint) -> dict[str, tuple[int, ...]]:
    return {str(index): shape for index, shape in enumerate(get_part_shapes(distribution))}


def _select_entries(
    distribution: Distribution | Joint, indices: np.ndarray
) -> Distribution | Joint | None:
    """Return the distribution of the increasing flat `indices`."""
    if len(indices) == sum(map(prod, get_part_shapes(distribution))):
        return distribution
    if isinstance(distribution, Univariate):
        return distribution.take(indices)
    if isinstance(distribution, MultivariateNormal | MultivariateStudentT):
        rows = np.zeros((len(indices), distribution.dimension))
        rows[np.arange(len(indices)), indices] = 1
        factor = distribution.factor.from_gram_root(distribution.factor.compute_loadings(rows).T)
        if isinstance(distribution, MultivariateNormal):
            return MultivariateNormal(mean=distribution.mean[indices], cov=factor)
        return MultivariateStudentT(df=distribution.df, loc=distribution.loc[indices], scale=factor)
    if isinstance(distribution, Joint):
        for offset, part in _generate_part_marginals(distribution):
            if offset <= indices[0] and indices[-1] < offset + prod(part.value_shape):
                return _select_entries(part, indices - offset)
    return None


def _generate_part_marginals(joint: Joint) -> Iterator[tuple[int, Distribution]]:
    """Yield the flat offset and the marginal distribution of components of `joint`."""
    first_size = prod(joint.value_shapes[0])
    if isinstance(joint, distributions.NormalInverseWishart | distributions.NormalWishart):
        df, is_precision = joint.df - first_size + 1, isinstance(joint, distributions.NormalWishart)
        scale = (np.linalg.inv(joint.scale) if is_precision else joint.scale) / (joint.kappa * df)
        yield 0, MultivariateStudentT(df=df, loc=joint.mean, scale=(scale + scale.T) / 2)
    for offset, names in ((0, _FIRST_PART_NAMES), (first_size, _LAST_PART_NAMES)):
        for name in names:
            if isinstance(part := getattr(joint, name, None), Distribution):
                yield offset, part
