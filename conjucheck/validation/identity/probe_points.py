"""The points that a claim proposes: its draws, its tails and the edges of its support."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import (
    complete_points,
    concatenate_points,
    count_points,
    flatten_points,
    select_points,
)
from conjucheck.errors import InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.factors import bind_distribution
from conjucheck.validation.claims.interior import MAX_MAGNITUDE, MIN_MAGNITUDE
from conjucheck.validation.claims.scipy_adapter import NoScoresError
from conjucheck.validation.identity.coordinates import Coordinates

BULK_COUNT = 40
_TAIL_SCORE = 5.5  # leaves 2e-8 of the mass beyond it
_INNER_TAIL_SCORE = 3.5  # beyond it, a matrix is numerically singular
_OUTER_TAIL_SCORE = 7.5
_MIN_GROUP_COUNT, _MAX_GROUP_COUNT = 8, 128
_TAIL_BUDGET = 3e7  # in array elements
_MAX_CORRELATED_SIZE = 2500
_MAX_ENUMERATED = 2000
_MAX_DRAW_COUNT = 1024
_EDGE_STEP = 1e-12
_MAX_VALUES_PER_BATCH = 2**22


@dataclass(frozen=True)
class Probes:
    """The density ratio must be constant at `points`, of which the first are the claim's bulk.

    `is_claimed` marks those around which the claim has material mass, so the model must allow them.
    A disagreement at one of the `candidates` counts only if there is material mass around it.
    """

    points: Points
    is_bulk: np.ndarray
    is_claimed: np.ndarray
    candidates: list[Points] = field(default_factory=list)
    is_enumerated: bool = False
    further_draws: list[Points] = field(default_factory=list)


def generate_claim_probes(
    claim: Claim, density: Density, rng: np.random.Generator, budget: float = 0
) -> Probes:
    is_within_budget = density.point_cost * _MAX_GROUP_COUNT < _TAIL_BUDGET
    group_count = _MAX_GROUP_COUNT if is_within_budget else _MIN_GROUP_COUNT
    draw_count = min(int(budget / 2 / (density.point_cost + claim.point_cost)), _MAX_DRAW_COUNT)
    bulk = concatenate_points([claim.centre, claim.sample_interior(BULK_COUNT - 1, rng)])
    tails, joint_tails = _generate_tails(claim, group_count, rng)
    discrete_points = list(_enumerate_values(claim))
    if claim.size > 1:
        discrete_points, joint_tails = [], [*joint_tails, *discrete_points]
    points = concatenate_points([bulk, *tails, *discrete_points])
    indices = np.arange(count_points(points))
    is_claimed = indices < BULK_COUNT + sum(map(count_points, tails))
    is_retained = is_representable(points)
    candidates = [*joint_tails, *_generate_inner_edges(claim), *_sample_components(claim, rng)]
    return Probes(
        select_points(points, is_retained),
        (indices < BULK_COUNT)[is_retained],
        is_claimed[is_retained],
        candidates,
        bool(discrete_points),
        [claim.sample_interior(draw_count, rng)]
        if draw_count > BULK_COUNT and claim.size > 1
        else [],
    )


def is_representable(points: Points) -> np.ndarray:
    """Return which points have no value near the limits of float64's range."""
    size = np.abs(flatten_points(points, points))
    return ((size == 0) | ((size > MIN_MAGNITUDE) & (size < MAX_MAGNITUDE))).all(axis=1)


def _generate_tails(
    claim: Claim, group_count: int, rng: np.random.Generator
) -> tuple[list[Points], list[Points]]:
    """Return the tails of single entries, and points that are extreme in several at once."""
    dimension = claim.dimension
    is_free = all(space == "free" for block in claim.blocks for space in block.spaces)
    is_bounded = claim.is_elementwise or is_free
    scores = np.array([_INNER_TAIL_SCORE, _TAIL_SCORE] if is_bounded else [_INNER_TAIL_SCORE])
    signs = np.vstack([np.ones(dimension), rng.choice([-1.0, 1.0], (2, dimension))])
    try:
        if claim.is_elementwise:
            quantiles = _compute_quantiles(claim, [*scores, _OUTER_TAIL_SCORE])
            grouped_tails = _splice_entries(
                select_points(quantiles, slice(-2)), claim.centre, group_count
            )
            joint = [select_points(quantiles, slice(2, None))]
            return (
                ([grouped_tails], joint)
                if dimension <= group_count
                else ([], [grouped_tails, *joint])
            )
        directions = _find_marginal_directions(claim, rng)
        tails = claim.invert_scores(_scale_with_both_signs(directions, scores[-1:]))
        outer_scores = [_TAIL_SCORE, _OUTER_TAIL_SCORE] if is_free else [_INNER_TAIL_SCORE / 2]
        return [tails], [claim.invert_scores(_scale_with_both_signs(signs, outer_scores))]
    except NoScoresError, InputError:  # a user's function may be undefined in the far tails
        return [], []


def _compute_quantiles(claim: Claim, scores: list[float]) -> Points:
    """Return each entry's lower and upper quantile at each of `scores`, in that order."""
    signed_scores = _scale_with_both_signs(np.ones((1, 1)), scores)
    points: Points = {}
    for factor, block in zip(claim.factors, claim.blocks, strict=True):
        # SciPy inverts a mixture's CDF by root finding, which can take seconds.
        source = factor.source
        if hasattr(source, "components") and hasattr(source, "weights"):
            block = bind_distribution(block.shapes, source.components[np.argmax(source.weights)])
        points |= block.invert_scores(np.tile(signed_scores, block.distribution.dimension))
    return points


def _scale_with_both_signs(directions: np.ndarray, scores: np.ndarray | list[float]) -> np.ndarray:
    return np.vstack([sign * score * directions for score in scores for sign in (1, -1)])


def _find_marginal_directions(claim: Claim, rng: np.random.Generator) -> np.ndarray:
    """Return unit vectors of scores, each of which moves one entry furthest."""
    dimension = claim.dimension
    if dimension > _MAX_CORRELATED_SIZE:
        selected_indices = rng.permutation(dimension)[:_MAX_GROUP_COUNT]
        return (np.arange(dimension) == selected_indices[:, None]).astype(float)
    shifted_points = flatten_points(
        claim.invert_scores(np.eye(dimension + 1, dimension, k=-1)), claim.shapes
    )
    gradients = (shifted_points[1:] - shifted_points[0]).T[claim.get_entry_indices()]
    with np.errstate(all="ignore"):
        gradients /= np.abs(gradients).max(axis=1, keepdims=True)
        directions = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
    # An entry that only scales another, as a variance does, is also moved separately.
    axes = np.eye(dimension)[rng.permutation(dimension)[:6]]
    return np.unique(np.vstack([directions[np.isfinite(directions).all(axis=1)], axes]), axis=0)


def _splice_entries(sources: Points, centre: Points, max_group_count: int) -> Points:
    """Return copies of `centre`, each with one entry, or one group of entries, from a source."""
    coordinates = Coordinates.from_points(centre)
    rows, origin = coordinates.flatten_points(sources), coordinates.flatten_points(centre)
    group_count = min(origin.size, max_group_count)
    masks = np.arange(origin.size) % group_count == np.arange(group_count)[:, None]
    return coordinates.expand_rows(np.where(masks, rows[:, None], origin).reshape(-1, origin.size))


def _find_edge_values(
    claim: Claim, block: BoundDistribution, side: int, step_sign: int
) -> np.ndarray:
    """Return the flat values next to the lower or upper edge, and NaN where there is none."""
    distribution = block.distribution
    assert isinstance(distribution, Univariate)
    centre = flatten_points(claim.centre, block.shapes)[0]
    edge = np.ravel(np.broadcast_to(distribution.support()[side], distribution.value_shape))
    inward_sign = 1 - 2 * side
    with np.errstate(invalid="ignore"):
        step = _EDGE_STEP * np.maximum(np.abs(edge), np.abs(centre - edge))
        step = np.full(edge.shape, float(step_sign < 0)) if block.is_discrete else step
        return np.where(np.isfinite(edge), edge + step_sign * inward_sign * step, np.nan)


def _iterate_bounded_blocks(claim: Claim) -> Iterator[tuple[BoundDistribution, int]]:
    for block in claim.blocks:
        if isinstance(block.distribution, Univariate):
            for side, edge in enumerate(block.distribution.support()):
                if np.isfinite(edge).any():
                    yield block, side


def _generate_inner_edges(claim: Claim) -> Iterator[Points]:
    """Yield points just inside the support. The entries are moved in groups, in turn."""
    for block, side in _iterate_bounded_blocks(claim):
        values = _find_edge_values(claim, block, side, 1)
        values = np.where(np.isnan(values), flatten_points(claim.centre, block.shapes), values)
        yield _splice_entries(
            claim.centre | block.convert_to_points(values), claim.centre, _MIN_GROUP_COUNT
        )


def generate_outer_edges(claim: Claim, density: Density) -> Iterator[Points]:
    """Yield, in batches, a point just outside each edge of the support, one entry at a time."""
    batch_size = max(1, _MAX_VALUES_PER_BATCH // claim.size)
    for block, side in _iterate_bounded_blocks(claim):
        values = _find_edge_values(claim, block, side, -1)
        centre, is_open = flatten_points(claim.centre, block.shapes), ~np.isnan(values)
        if is_open.sum() > _MAX_GROUP_COUNT and len(block.shapes) == 1:
            exterior_points = claim.centre | block.convert_to_points(
                np.where(is_open, values, centre)
            )
            is_open &= ~density.find_excluded_entries(exterior_points, *block.shapes).ravel()
        entries = np.flatnonzero(is_open)
        for start in range(0, len(entries), batch_size):
            masks = entries[start : start + batch_size, None] == np.arange(values.size)
            shifted_points = block.convert_to_points(np.where(masks, values, centre))
            yield select_points(claim.centre, [0] * len(masks)) | shifted_points


def _sample_components(claim: Claim, rng: np.random.Generator) -> Iterator[Points]:
    """Yield draws and tails of each component of a SciPy mixture, however small its weight."""
    for factor in claim.factors:
        for component in (
            getattr(factor.source, "components", ()) if factor.unconditional_block else ()
        ):
            block, extremes = (
                bind_distribution(factor.shapes, component),
                [[-_TAIL_SCORE], [_TAIL_SCORE]],
            )
            shifted_points = concatenate_points(
                [block.sample(4, rng), block.invert_scores(np.array(extremes))]
            )
            yield select_points(claim.centre, [0] * count_points(shifted_points)) | shifted_points


def _enumerate_values(claim: Claim) -> Iterator[Points]:
    """Yield every value of each discrete entry, and one beyond each bound, around the centre."""
    for block in claim.blocks:
        distribution = block.distribution
        if not isinstance(distribution, Univariate) or not distribution.discrete:
            continue
        low, high = (np.ravel(end) for end in distribution.support())
        if not np.max(high - low) <= _MAX_ENUMERATED:
            low, high = np.ravel(distribution.ppf(1e-12)), np.ravel(distribution.isf(1e-12))
        if np.max(high - low) <= _MAX_ENUMERATED:
            values = np.minimum(low + np.arange(-1, np.max(high - low) + 2)[:, None], high + 1)
            block_centre = {name: claim.centre[name] for name in block.shapes}
            group_count = max(1, _MAX_ENUMERATED // len(values))
            shifted_points = _splice_entries(
                block.convert_to_points(values), block_centre, min(group_count, _MAX_GROUP_COUNT)
            )
            yield complete_points(shifted_points, claim.centre)
