"""Weighted points that reproduce expectations under one variational factor.

In a conditionally conjugate model, the log joint is linear in each factor's sufficient statistics.
A rule that matches their expectations is therefore exact. Weights sum to 1, and may be negative.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy import special

from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import Distribution, Joint, Normal, Univariate
from conjucheck.analytic.distributions.gaussian import NormalGivenNoise
from conjucheck.analytic.distributions.matrix_normal import MatrixNormal
from conjucheck.analytic.distributions.simplex import compute_suffix_sums
from conjucheck.analytic.distributions.singular_normal import SingularNormal
from conjucheck.backends.density import Points
from conjucheck.backends.points import select_points
from conjucheck.errors import InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.corrections.families.registry import find_family
from conjucheck.validation.corrections.families.scalar import ScalarFamily

MAX_NODE_COUNT = 5000
_MAX_JOINT_VALUE_COUNT = 64
_MIN_PROBABILITY = 1e-20
# The normal score of the outermost node. Beyond the second, a matrix is ill-conditioned.
_TAIL_SCORE, _MULTIVARIATE_TAIL_SCORE = 6.5, 3.0
_QUADRATURE_STEP, _QUADRATURE_LIMIT = 0.3, 8.2
# Below this shape parameter, the expected logarithm lies far beyond the typical nodes.
_SMALL_SHAPE, _REGULAR_SHAPE = 0.2, 2.0


class NoExactRuleError(Exception):
    """An expectation cannot be computed to rounding error. The message gives the reason."""


@dataclass(frozen=True)
class Rule:
    points: Points
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True)
class RuleOptions:
    """A wide rule has its nodes in the tails, where it detects terms that are not conjugate.

    A factor of up to `max_quadrature_size` independent entries is integrated by quadrature, which
    is also accurate for smooth functions other than its sufficient statistics.
    """

    is_wide: bool = False
    max_quadrature_size: int = 0


def build_rule(factor: Claim, options: RuleOptions, rng: np.random.Generator) -> Rule:
    """Return a rule with random nodes, so that two rules agree only if both are exact."""
    block, *other_blocks = factor.blocks
    distribution = block.distribution
    if other_blocks or not isinstance(distribution, Univariate):
        scores, weights = _build_score_rule(factor, options.is_wide, rng)
        return Rule(factor.invert_scores(scores), weights)
    tail_score = _TAIL_SCORE if options.is_wide else 1.5
    if distribution.discrete:
        values, weights = _enumerate_values(distribution, options, rng)
    elif uses_quadrature(factor, options):
        values, weights = _build_quadrature_rule(block, options.is_wide, rng)
    elif isinstance(distribution, Normal):
        scores, weights = _build_gaussian_rule(distribution.dimension, options.is_wide, rng)
        values = distribution.from_scores(scores)
    else:
        values, weights = _combine_axes(*_match_statistics(distribution, tail_score, rng))
    return Rule(block.convert_to_points(values), weights)


def uses_quadrature(factor: Claim, options: RuleOptions) -> bool:
    block, *other_blocks = factor.blocks
    distribution = block.distribution
    if other_blocks or not isinstance(distribution, Univariate) or distribution.discrete:
        return False
    return factor.size <= options.max_quadrature_size or _get_family(distribution) is None


def _get_family(distribution: Univariate) -> ScalarFamily | None:
    family = find_family(BoundDistribution({"x": distribution.value_shape}, distribution))
    return family if isinstance(family, ScalarFamily) else None


def _find_value_range(distribution: Univariate) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = distribution.support()
    if np.max(upper - lower) < _MAX_JOINT_VALUE_COUNT:
        return lower, upper
    return distribution.ppf(1e-15), distribution.isf(1e-15)


def _combine_axes(nodes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rule for a sum of functions of single entries, from the rule of each entry.

    The arguments have axes (node, entry). Each row of the result moves one entry from node 0.
    """
    node_indices, entries = np.nonzero(weights[1:])
    rows = np.tile(nodes[0], (len(entries) + 1, 1))
    rows[np.arange(len(entries)) + 1, entries] = nodes[node_indices + 1, entries]
    moved_weights = weights[node_indices + 1, entries]
    return rows, np.append(1 - moved_weights.sum(), moved_weights)


def _enumerate_values(
    distribution: Univariate, options: RuleOptions, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = _find_value_range(distribution)
    grid = np.add.outer(np.arange(np.max(upper - lower) + 1), lower)
    values = grid.reshape(len(grid), -1)
    probabilities = np.exp(distribution.logpdf(grid)).reshape(values.shape)
    probabilities[probabilities < _MIN_PROBABILITY] = 0
    entries = np.arange(values.shape[1])
    if prod((probabilities > 0).sum(axis=0).tolist()) <= _MAX_JOINT_VALUE_COUNT:
        indices = np.zeros((1, 0), dtype=int)
        for column in probabilities.T:
            allowed = np.flatnonzero(column)
            repeated = np.repeat(indices, len(allowed), axis=0)
            indices = np.column_stack([repeated, np.resize(allowed, len(repeated))])
        return values[indices, entries], probabilities[indices, entries].prod(axis=1)
    # An interaction between entries is detected by starting from different values.
    keys = (
        (probabilities > 0) * (1 + rng.random(values.shape)) if options.is_wide else probabilities
    )
    order = np.argsort(-keys, axis=0)
    return _combine_axes(values[order, entries], probabilities[order, entries])


def _match_statistics(
    distribution: Univariate, tail_score: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights, with axes (node, entry), that match each entry's statistics."""
    family = _get_family(distribution)
    if family is None:
        raise NoExactRuleError(f"the expected statistics of {distribution} are unknown")
    size = distribution.dimension
    expected = family.compute_expected_statistics(distribution).reshape(-1, size)
    scores = np.array([0, -tail_score, tail_score, 0.8])[: len(expected) + 1, None]
    nodes = _choose_nodes(distribution, scores + rng.uniform(-0.25, 0.25, (len(scores), size)))
    statistics = family.compute_statistics(nodes).reshape(len(nodes), -1, size)
    differences, targets = statistics[1:] - statistics[0], expected - statistics[0]
    scales = np.abs(differences).max(axis=0)
    try:
        weights = np.linalg.solve((differences / scales).T, (targets / scales).T[..., None])
    except np.linalg.LinAlgError:
        raise NoExactRuleError(f"{distribution} is too concentrated") from None
    return nodes, np.vstack([1 - weights.sum(axis=1).T, weights[..., 0].T])


def _choose_nodes(distribution: Univariate, scores: np.ndarray) -> np.ndarray:
    """Return quantiles at `scores`, whose second row is in the lower tail and third in the upper.

    Quantiles underflow for a small shape parameter, so those of a larger one are used. One node
    then moves towards the bound, which keeps the weights small.
    """
    member: Any = distribution.take(np.arange(distribution.dimension))
    match member:
        case distributions.Beta(alpha=alpha, beta=beta):
            regular_alpha, regular_beta = np.maximum([alpha, beta], _REGULAR_SHAPE)
            nodes = distributions.Beta(alpha=regular_alpha, beta=regular_beta).from_scores(scores)
            nodes[1] *= np.where(alpha < _SMALL_SHAPE, 1e-40, 1)
            nodes[2] = np.where(beta < _SMALL_SHAPE, 1 - 1e-12, nodes[2])
            return nodes
        case distributions.Gamma():
            name, row, multiplier = "rate", 1, 1e-40
        case distributions.InverseGamma() | distributions.RootInverseGamma():
            name, row, multiplier = "scale", 2, 1e40
        case _:
            return member.from_scores(scores)
    ratio = np.maximum(_REGULAR_SHAPE / member.shape, 1)
    parameters = {"shape": member.shape * ratio, name: getattr(member, name) * ratio}
    nodes = replace(member, **parameters).from_scores(scores)
    nodes[row] *= np.where(member.shape < _SMALL_SHAPE, multiplier, 1)
    return nodes


def _build_gaussian_rule(
    dimension: int, is_wide: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return normal scores that integrate every quadratic, with the origin first."""
    radius = np.sqrt(dimension) * rng.uniform(1.1, 1.3) * (_TAIL_SCORE if is_wide else 1)
    # Points on the coordinate axes would not detect a term such as x^2 y^2.
    normal = rng.standard_normal(dimension)
    axes = radius * (np.eye(dimension) - 2 * np.outer(normal, normal) / (normal @ normal))
    weights = np.append(1 - dimension / radius**2, np.full(2 * dimension, 0.5 / radius**2))
    return np.vstack([np.zeros(dimension), axes, -axes]), weights


def _build_quadrature_rule(
    block: BoundDistribution, is_wide: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trapezoidal rule in normal scores, for a sum of functions of single entries."""
    start = -_QUADRATURE_LIMIT + _QUADRATURE_STEP * (rng.uniform(0, 0.2) + 1.4 * (not is_wide))
    scores = np.arange(start, 0.1 - start, _QUADRATURE_STEP)
    # Each entry traverses the grid in a random direction, which detects interactions.
    signs = rng.choice([-1.0, 1.0], block.distribution.dimension)
    signs[:2] = [1, -1 if is_wide else 1][: len(signs)]
    with np.errstate(all="ignore"):
        values = np.asarray(block.distribution.from_scores(np.outer(scores, signs)))
    is_representable = np.isfinite(block.logpdf(block.convert_to_points(values)))
    weights = special.softmax(-(scores**2) / 2)
    if weights[~is_representable].sum() > 1e-12:
        raise NoExactRuleError(f"the quantiles of {block.distribution} underflow")
    return values[is_representable], weights[is_representable] / weights[is_representable].sum()


def _list_coordinates(distribution: Distribution | Joint) -> list[Univariate]:
    """Return the independent variables whose normal scores are those of `distribution`."""

    def create_normal(size: int) -> Normal:
        return Normal(mean=np.zeros(size), sd=1)

    match distribution:
        case Univariate(discrete=False):
            return [distribution]
        case distributions.MultivariateNormal() | MatrixNormal() | SingularNormal():
            return [create_normal(distribution.dimension)]
        case distributions.Dirichlet(alpha=alpha):
            return [distributions.Beta(alpha=alpha[..., :-1], beta=compute_suffix_sums(alpha))]
        case distributions.Wishart() | distributions.InverseWishart():
            offsets = np.arange(distribution.size)
            offsets = offsets if isinstance(distribution, distributions.Wishart) else offsets[::-1]
            diagonal = distributions.Gamma(shape=(distribution.df - offsets) / 2, rate=0.5)
            return [diagonal, create_normal(int(offsets.sum()))]
        case NormalGivenNoise() | distributions.MatrixNormalInverseWishart():
            noise: Distribution = distribution.noise
        case distributions.NormalGamma() | distributions.NormalWishart():
            noise = distribution.precision
        case distributions.NormalInverseWishart():
            noise = distribution.covariance
        case _:
            raise NoExactRuleError(f"expectations under {distribution} are not supported")
    return [create_normal(distribution.dimension - noise.dimension), *_list_coordinates(noise)]


def _build_score_rule(
    factor: Claim, is_wide: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a rule in normal scores that moves the Gaussian coordinates, then each other one.

    In a sufficient statistic, the product of a Gaussian coordinate with any other coordinate has
    mean zero, and is zero at every node.
    """
    coordinates = [
        part for block in factor.blocks for part in _list_coordinates(block.distribution)
    ]
    is_gaussian = np.repeat(
        [isinstance(part, Normal) for part in coordinates], [part.dimension for part in coordinates]
    )
    nodes, weights = np.zeros((2, 4, factor.dimension))
    offset = 0
    for part in coordinates:
        if not isinstance(part, Normal):
            tail_score = _MULTIVARIATE_TAIL_SCORE if is_wide else 1.5
            values, part_weights = _match_statistics(part, tail_score, rng)
            index = slice(len(values)), slice(offset, offset + part.dimension)
            nodes[index] = part.to_scores(values.reshape(-1, *part.value_shape))
            weights[index] = part_weights
        offset += part.dimension
    scores, score_weights = _combine_axes(nodes, weights)
    if not is_gaussian.any():
        return scores, score_weights
    gaussian_scores, gaussian_weights = _build_gaussian_rule(is_gaussian.sum(), is_wide, rng)
    moved_scores = np.tile(scores[0], (len(gaussian_scores) - 1, 1))
    moved_scores[:, is_gaussian] = gaussian_scores[1:]
    score_weights[0] -= gaussian_weights[1:].sum()
    return np.vstack([scores, moved_scores]), np.append(score_weights, gaussian_weights[1:])


def require_supported_size(factor: Claim) -> None:
    """Raise InputError if the rule for `factor` would have too many nodes."""
    distribution, count = factor.blocks[0].distribution, 2 * factor.dimension
    if isinstance(distribution, Univariate) and distribution.discrete:
        lower, upper = _find_value_range(distribution)
        count = np.sum(upper - lower)
    if count > MAX_NODE_COUNT:
        raise InputError(
            f"An expectation under the factor of {', '.join(factor.shapes)!r} needs {count:,.0f} "
            f"evaluations of the model; the limit is {MAX_NODE_COUNT:,}. Check the same updates "
            "on a subset of the data."
        )


def multiply_rules(first: Rule, second: Rule) -> Rule:
    first_indices, second_indices = np.indices((len(first), len(second))).reshape(2, -1)
    points = select_points(first.points, first_indices)
    points |= select_points(second.points, second_indices)
    return Rule(points, np.outer(first.weights, second.weights).ravel())
