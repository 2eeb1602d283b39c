"""Total variation distance between a claim and prior x likelihood, with NumPy and SciPy alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from model_generator.block import RejectedDrawError

# A claim is correct up to the first distance and wrong from the second. Between them it is redrawn.
MAX_CORRECT_DISTANCE = 1e-8
MIN_INCORRECT_DISTANCE = 1e-5
# A larger deficit in the claim's mass is not integration error: it lies outside the support.
MASS_TOLERANCE = 0.02

_NODES, _WEIGHTS = special.roots_legendre(5)
_OFFSETS = 2.5 ** np.arange(-22, 24)


@dataclass(frozen=True)
class Coordinate:
    """The integration variable, in which each conjugate posterior is unimodal."""

    lower: float
    upper: float
    to_value: Callable
    from_value: Callable
    compute_log_jacobian: Callable  # log d(value)/d(coordinate), as a function of the value
    is_periodic: bool = False

    def restrict_points(self, points):
        if self.is_periodic:
            return (points - self.lower) % (self.upper - self.lower) + self.lower
        return np.clip(points, self.lower, self.upper)


REAL = Coordinate(-1e9, 1e9, np.asarray, np.asarray, np.zeros_like)
CIRCULAR = Coordinate(-np.pi, np.pi, np.asarray, np.asarray, np.zeros_like, is_periodic=True)
LOG = Coordinate(-300, 300, np.exp, np.log, np.log)
LOGIT = Coordinate(-300, 30, special.expit, special.logit, lambda x: np.log(x) + np.log1p(-x))


def compute_total_variation(log_joint_masses, log_claim_masses):
    """Return the largest distance over the entries, a lower bound on that of their product.

    Axis 0 enumerates the nodes. Both measures are normalised over the nodes, so that the
    integration error is relative to the distance and an exact claim gets 0.
    """
    if not (np.all(log_joint_masses < np.inf) and np.all(log_claim_masses < np.inf)):
        raise RejectedDrawError("A log density is NaN or +inf at a node.")
    if np.any(np.max(log_joint_masses, axis=0) == -np.inf):
        raise RejectedDrawError("The joint density is 0 at every node.")
    posterior = special.softmax(log_joint_masses, axis=0)
    claim = np.nan_to_num(special.softmax(log_claim_masses, axis=0))
    distance = np.maximum(posterior - claim, 0).sum(axis=0)
    deficit = 1 - np.exp(log_claim_masses).sum(axis=0)
    return float(np.max(np.maximum(distance, np.where(deficit > MASS_TOLERANCE, deficit, 0))))


def find_mode(log_density, coordinate, shape):
    """Return each entry's mode in `coordinate`, by grid refinement of a unimodal density."""
    grid = np.linspace(-1, 1, 65).reshape(-1, *[1] * len(shape))
    mode = np.full(shape, (coordinate.lower + coordinate.upper) / 2)
    radius = (coordinate.upper - coordinate.lower) / 2
    while radius > 1e-10:
        points = coordinate.restrict_points(mode + radius * grid)
        heights = np.nan_to_num(_evaluate_density(log_density, coordinate, points), nan=-np.inf)
        mode = np.take_along_axis(points, heights.argmax(axis=0)[None], axis=0)[0]
        radius /= 32
    return mode


def measure_by_quadrature(log_joint, log_claim, coordinate, anchors):
    """Use Gauss-Legendre panels that widen geometrically from each mode or bound in `anchors`."""
    anchors = np.unique(np.stack(anchors).round(11), axis=0)
    shape = anchors.shape[1:]
    offsets = _OFFSETS[2.5 * (coordinate.upper - coordinate.lower) > _OFFSETS]
    offsets = np.concatenate([-offsets, [0], offsets])
    edges = np.add.outer(offsets, anchors).reshape(-1, *shape)
    edges = np.sort(np.clip(edges, coordinate.lower, coordinate.upper), axis=0)
    radii = np.diff(edges, axis=0) / 2
    points = (edges[:-1] + np.multiply.outer(1 + _NODES, radii)).reshape(-1, *shape)
    log_weights = np.log(np.multiply.outer(_WEIGHTS, radii)).reshape(-1, *shape)
    limits = [coordinate.lower, coordinate.upper, coordinate.lower + 1, coordinate.upper - 1]
    points = np.concatenate([np.multiply.outer(limits, np.ones(shape)), points])

    def compute_log_masses(log_density):
        heights = _evaluate_density(log_density, coordinate, points)
        masses = np.where(log_weights > -np.inf, heights[4:] + log_weights, -np.inf)
        if coordinate.is_periodic:
            return masses
        # A shape of 1e-3 puts most of the mass beyond float64, where the density is a power law.
        slopes = heights[2:4] - heights[:2]
        return np.concatenate([np.where(slopes > 0, heights[:2] - np.log(slopes), -np.inf), masses])

    return compute_total_variation(compute_log_masses(log_joint), compute_log_masses(log_claim))


def measure_by_density_ratio(log_joint, log_reference, log_claim, draws, prior_draws):
    """Confirm that `log_reference` is the posterior, then average the density ratio over `draws`.

    `draws` come from the reference. `prior_draws` expose regions where it has too little mass.
    """
    joint_heights = log_joint(draws)
    log_ratios = joint_heights - log_reference(draws)
    log_evidence = np.median(log_ratios)
    if not np.mean(np.abs(log_ratios - log_evidence)) <= MAX_CORRECT_DISTANCE:
        raise RejectedDrawError("The joint / reference density ratio varies over the reference.")
    expected = log_joint(prior_draws) - log_evidence
    if not np.allclose(log_reference(prior_draws), expected, rtol=1e-6, atol=1e-6):
        raise RejectedDrawError("The joint / reference density ratio varies over the prior.")
    log_masses = np.full(len(log_ratios), -np.log(len(log_ratios)))
    log_importance_weights = log_claim(draws) - (joint_heights - log_evidence)
    return compute_total_variation(log_masses, log_masses + log_importance_weights)


def _evaluate_density(log_density, coordinate, points):
    values = coordinate.to_value(points)
    return log_density(values) + coordinate.compute_log_jacobian(values)
