"""The closed form of a Deterministic that is affine in Gaussian or Student-t variables."""

from dataclasses import replace

import numpy as np

from conjucheck.analytic.distributions import (
    Distribution,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    StudentT,
)
from conjucheck.backends.points import flatten_points, split_columns
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.corrections.identification import build_claim
from conjucheck.validation.partial_claims.exact_marginals import find_joint_marginal
from conjucheck.validation.partial_claims.known_posterior import KnownPosterior
from conjucheck.validation.partial_claims.marginal_claims import MarginalClaim

_MAX_JACOBIAN_SIZE = 4_000_000
_TEST_DRAW_COUNT, _TAIL_MULTIPLIER = 16, 7.0
_MAX_RESIDUAL = 1e-9  # in posterior sd


def find_linear_marginal(
    model: Model, claim: MarginalClaim, posterior: KnownPosterior, rng: np.random.Generator
) -> KnownPosterior | None:
    """Return the posterior of the claim's one Deterministic, as far as the claim describes it."""
    joint, (name, *other_names) = posterior.claim, claim.variables
    if joint is None or other_names or name in joint.shapes or not joint.is_factorised:
        return None
    shape = claim.selections[0].variable_shape
    if {*model.free_names} != {*joint.shapes} or joint.size * np.prod(shape) > _MAX_JACOBIAN_SIZE:
        return None

    def evaluate_rows(rows: np.ndarray) -> np.ndarray:
        points = dict(zip(joint.shapes, split_columns(rows, [*joint.shapes.values()]), strict=True))
        values = model.density.evaluate_deterministics([name], points)[name]
        return values.reshape(len(rows), -1).astype(float)

    origin = flatten_points(joint.centre, joint.shapes)
    offsets = flatten_points(joint.sample_interior(_TEST_DRAW_COUNT, rng), joint.shapes) - origin
    steps = np.abs(offsets).max(axis=0)
    with np.errstate(all="ignore"):
        value = evaluate_rows(origin)
        jacobian = (evaluate_rows(origin + np.diag(steps)) - value) / steps[:, None]
        offsets = np.vstack([offsets, _TAIL_MULTIPLIER * offsets, -_TAIL_MULTIPLIER * offsets])
        changes = evaluate_rows(origin + offsets) - value
        tolerance = _MAX_RESIDUAL * changes[:_TEST_DRAW_COUNT].std(axis=0)
        if not (np.abs(changes - offsets @ jacobian) < tolerance).all():
            return None
    distribution = _transform_marginal(joint, jacobian, (value - origin @ jacobian)[0], claim)
    if distribution is None:
        return None
    if isinstance(distribution, Normal | StudentT):
        distribution = distribution.take(np.arange(value.size).reshape(shape))
    elif len(shape) > 1:
        return None
    linear_claim = build_claim([BoundDistribution({name: shape}, distribution)])
    reference = ClaimDistribution(linear_claim, linear_claim.get_entry_names())
    return replace(posterior, distribution=reference, sample=linear_claim.sample)


def _transform_marginal(
    joint: Claim, jacobian: np.ndarray, intercept: np.ndarray, claim: MarginalClaim
) -> Distribution | None:
    columns = np.flatnonzero(jacobian.any(axis=1))
    parts = find_joint_marginal(joint, columns) or []
    location, loadings, df = intercept, [], None
    for positions, part in parts:
        rows = jacobian[columns[positions]].T
        match part.distribution:
            case Normal() as normal:
                centre, loading = normal.mean, rows * np.ravel(normal.sd)
            case MultivariateNormal() as vector:
                centre, loading = vector.mean, vector.factor.compute_loadings(rows)
            case MultivariateStudentT() as student if len(parts) == 1:
                centre, loading, df = student.loc, student.factor.compute_loadings(rows), student.df
            case _:
                return None
        location = location + rows @ np.ravel(centre)
        loadings.append(loading)
    if not loadings:
        return None
    root = np.hstack(loadings)
    if not claim.is_joint:
        scale = np.linalg.norm(root, axis=1)
        if df is None:
            return Normal(mean=location, sd=scale)
        return StudentT(df=df, loc=location, scale=scale)
    if len(root) > root.shape[1]:
        return None
    try:
        if df is None:
            return MultivariateNormal(mean=location, cov=root @ root.T)
        return MultivariateStudentT(df=df, loc=location, scale=root @ root.T)
    except InputError:  # the covariance is singular
        return None
