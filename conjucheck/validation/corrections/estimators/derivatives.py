"""The parameters of a Gaussian, from the gradient and the Hessian of its log density.

Differences of a quadratic function are exact at any step, so only rounding error remains. Each
pass measures in coordinates that whiten the previous fit, where that error is smallest.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from conjucheck.analytic.distributions import Joint, MultivariateNormal
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.backends.points import flatten_points, select_points
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.corrections.estimators.least_squares import fit_statistics
from conjucheck.validation.corrections.estimators.target import FitLimitError, RowDensity
from conjucheck.validation.corrections.families.compound import CompoundFamily
from conjucheck.validation.corrections.families.normal import snap_to_zero

MAX_GAUSSIAN_SIZE = 3000
_MAX_PASS_COUNT = 6
_STEPS = (3.0, 0.3, 0.003)  # in sds; a shorter one is tried if a step leaves the support
_TEST_POINT_COUNT = 8


def fit_gaussian(
    density: RowDensity,
    x: np.ndarray,
    rng: np.random.Generator,
    start: MultivariateNormal | None = None,
) -> MultivariateNormal | None:
    """Return the Gaussian with the derivatives of `density`, from `start` or the rows `x`."""
    if density.size > MAX_GAUSSIAN_SIZE:
        raise FitLimitError(
            f"there are {density.size:,} correlated Gaussian parameters, and the limit is "
            f"{MAX_GAUSSIAN_SIZE:,}"
        )
    if len(x := density.select_finite_rows(x)) < 2:
        return None
    spread = np.median(np.abs(x[1:] - x[0]), axis=0)
    fit = start or MultivariateNormal(mean=x[0], cov=CovarianceFactor(np.diag(1 / spread), True))
    for _ in range(_MAX_PASS_COUNT):
        derivatives = next(filter(None, (_differentiate(density, fit, h) for h in _STEPS)), None)
        if derivatives is None or (root := _factorise_precision(-derivatives[1])) is None:
            return None
        shift = linalg.cho_solve((root, False), derivatives[0])
        factor = CovarianceFactor(root @ fit.factor.upper_triangle, is_precision=True)
        conditional_sd = 1 / np.linalg.norm(factor.upper_triangle, axis=0)
        mean = snap_to_zero(fit.from_scores(shift), conditional_sd)
        fit = MultivariateNormal(mean=mean, cov=factor)
        was_whitened = np.abs(shift).max() < 1 and np.abs(root - np.eye(len(root))).max() < 0.1
        if was_whitened or _is_exact(BoundDistribution(density.shapes, fit), density, rng):
            return fit
    return None


def _differentiate(
    density: RowDensity, fit: MultivariateNormal, step: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the gradient and the Hessian with respect to the normal scores of `fit`, or None."""
    size, axes = fit.dimension, fit.factor.colour_vectors(np.eye(fit.dimension))
    offsets = np.vstack([np.zeros(size), step * axes])
    if (gradients := density.compute_gradient(fit.mean + offsets)) is not None:
        hessian = (gradients[1:] - gradients[0]) @ axes.T / step
        return axes @ gradients[0], (hessian + hessian.T) / 2
    offsets, (rows, columns) = np.vstack([offsets, -step * axes]), np.tril_indices(size, -1)
    # Each point is the mean plus two offsets: single steps first, and then each pair of axes.
    first = np.concatenate([np.arange(len(offsets)), rows + 1])
    second = np.concatenate([np.zeros(len(offsets), dtype=int), columns + 1])
    values = density.evaluate_generated_rows(
        len(first), lambda indices: fit.mean + (offsets[first[indices]] + offsets[second[indices]])
    )
    if not np.isfinite(values).all():
        return None
    forward, backward, pairs = np.split(values[1:] - values[0], [size, 2 * size])
    hessian = np.diag(forward + backward)
    hessian[rows, columns] = hessian[columns, rows] = pairs - forward[rows] - forward[columns]
    return (forward - backward) / (2 * step), hessian / step**2


def _factorise_precision(precision: np.ndarray) -> np.ndarray | None:
    """Return the upper Cholesky factor, after raising eigenvalues that rounding error hides."""
    scales = np.sqrt(np.diag(precision))
    if not (scales > 0).all():
        return None
    try:
        return linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        correlation = precision / np.outer(scales, scales)
        deficit = -linalg.eigvalsh(correlation, subset_by_index=[0, 0])[0]
    if deficit > 1e-2:
        return None
    ridge = 2 * abs(deficit) + 1e-14 * len(scales)
    return linalg.cholesky(correlation + ridge * np.eye(len(scales))) * scales


def _is_exact(fit: BoundDistribution, density: RowDensity, rng: np.random.Generator) -> bool:
    """Return whether the residual at draws of `fit` is too small for another pass to reduce."""
    points = fit.sample(_TEST_POINT_COUNT, rng)
    values = density.evaluate_rows(flatten_points(points, fit.shapes))
    tolerance = 1e-14 * density.size * (density.size + np.abs(values).max())
    return bool(np.isfinite(values).all() and np.ptp(values - fit.logpdf(points)) <= tolerance)


def fit_compound(
    family: CompoundFamily, density: RowDensity, x: np.ndarray, rng: np.random.Generator
) -> Joint | None:
    """Return the member of `family` that has the two conditionals of `density`, or None."""
    noise_family, coefficients = family.noise_family, None
    # The second pass fixes the noise parameter at a typical value.
    for _ in range(2):
        if not len(x := density.select_finite_rows(x)):
            return None
        state = select_points(density.convert_to_points(x), [0])
        coefficient_rows, noise_rows = np.split(x, [family.coefficient_count], axis=1)
        conditional = replace(density, shapes=family.coefficient_shapes, fixed_point=state)
        coefficients = fit_gaussian(conditional, coefficient_rows, rng, coefficients)
        if coefficients is None:
            return None
        state = conditional.convert_to_points(coefficients.mean[None])
        conditional = replace(density, shapes=noise_family.shapes, fixed_point=state)
        if (noise := fit_statistics(noise_family, conditional, noise_rows, rng)) is None:
            return None
        noise_value = noise_rows[0].reshape(noise_family.variable_shape)
        member = family.combine_conditionals(coefficients, noise_value, noise)
        fit = BoundDistribution(family.shapes, member)
        if _is_exact(fit, density, rng):
            break
        x = flatten_points(fit.sample(family.required_point_count, rng), family.shapes)
    return member
