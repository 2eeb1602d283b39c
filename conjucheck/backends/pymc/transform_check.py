"""A test of each transform of a model: its round trip, and its log Jacobian determinant."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from conjucheck.backends.pymc.batch_evaluation import BatchEvaluator
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.joint_density import PyMCDensity

_POINT_COUNT = 8
_STEP_SIZES = (1e-4, 2.7e-4)
_TOLERANCE = 1e-7
_ERROR_MARGIN = 30
# A dense Jacobian takes cubic time. The correctness of PyMC's transforms does not depend on size.
_MAX_DENSE_SIZE_OF_BUILTIN = 128
_MAX_DENSE_SIZE = 2500

type _BackwardTransform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TransformError:
    """An error in the transform of `variable`, described by the sentence `detail`."""

    variable: str
    detail: str


def find_transform_errors(density: PyMCDensity, rng: np.random.Generator) -> list[TransformError]:
    """Compare each transform with numerical differentiation of its `backward` method.

    A constant offset in `log_jac_det` does not change what a sampler draws, so it is allowed.
    """
    model, graph = density.model, density.unconstrained_terms
    variables = [rv for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None]
    if not variables:
        return []
    vectors = density.generate_unconstrained_probes(_POINT_COUNT, rng)
    points = density.constrain_vectors(vectors)
    is_in_range = density.test_transform_ranges(points)
    graphs = promote_graph_dtypes(graph.build_log_jacobians(variables))
    evaluate = BatchEvaluator(
        list(graph.inputs.values()), graphs, list(density.initial_values.values())
    )
    errors = []
    for variable, reported_values in zip(
        variables, evaluate(*density.split_vectors(vectors)), strict=True
    ):
        name, transform = variable.name, model.rvs_to_transforms[variable]
        if not density.initial_values[name].size:
            continue
        subject = f"The transform {type(transform).__name__} of {name!r}"
        parts = getattr(transform, "transform_list", [transform])
        is_builtin = all(type(part).__module__.startswith("pymc.") for part in parts)
        max_size = _MAX_DENSE_SIZE_OF_BUILTIN if is_builtin else _MAX_DENSE_SIZE
        is_finite = np.isfinite(points[name].reshape(_POINT_COUNT, -1)).all(axis=1)
        if 2 * (is_finite & ~is_in_range[name]).sum() > _POINT_COUNT:
            detail = f"{subject} does not round-trip: backward(forward(x)) differs from x."
            errors.append(TransformError(name, detail))
            continue
        columns = density.get_columns(name)
        estimates = [
            _estimate_log_jacobians(
                partial(_apply_backward, density, name, vector), vector[columns], max_size, rng
            )
            for vector in vectors
        ]
        reported_values = reported_values.reshape(_POINT_COUNT, -1).sum(axis=1)
        if (discrepancy := _find_discrepancy(reported_values, np.array(estimates))) is not None:
            detail = (
                f"{subject} has an incorrect log_jac_det: its difference from numerical "
                f"differentiation of backward varies by {discrepancy:.3g} between points."
            )
            errors.append(TransformError(name, detail))
    return errors


def _apply_backward(
    density: PyMCDensity, name: str, vector: np.ndarray, values: np.ndarray
) -> np.ndarray:
    vectors = np.tile(vector, (len(values), 1))
    vectors[:, density.get_columns(name)] = values
    return density.constrain_vectors(vectors)[name].reshape(len(values), -1)


def _find_discrepancy(reported_values: np.ndarray, estimates: np.ndarray) -> float | None:
    """Return the range of `reported_values - estimates`, or None if it is within tolerance.

    `estimates` has axes (point, step, convention). Agreement under any one convention suffices.
    """
    discrepancies = []
    for small_step_estimates, large_step_estimates in estimates.transpose(2, 1, 0):
        with np.errstate(invalid="ignore"):
            margin = _TOLERANCE * (1 + np.abs(small_step_estimates)) + _ERROR_MARGIN * np.abs(
                small_step_estimates - large_step_estimates
            )
            is_usable = np.isfinite(margin) & np.isfinite(reported_values)
            offset, margin = (reported_values - small_step_estimates)[is_usable], margin[is_usable]
        if len(offset) < 2 or (offset - margin).max() <= (offset + margin).min():
            return None
        discrepancies.append(float(np.ptp(offset)))
    return min(discrepancies)


def _estimate_log_jacobians(
    apply_backward: _BackwardTransform, point: np.ndarray, max_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return estimates with axes (step, convention), or NaN where rounding error dominates."""
    steps = np.array(_STEP_SIZES)[:, None, None]

    def compute_differences(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = (steps * directions).reshape(-1, point.size)
        upper_values, lower_values = np.split(
            apply_backward(np.vstack([point + offsets, point - offsets])), 2
        )
        shape = (len(steps), len(directions), -1)
        rounding_errors = np.spacing(np.abs(upper_values)).reshape(shape) / steps
        return (upper_values - lower_values).reshape(shape) / (2 * steps), rounding_errors

    with np.errstate(all="ignore"):
        directions = np.vstack([np.ones(point.size), rng.uniform(0.5, 1.5, point.size)])
        derivatives, rounding_errors = compute_differences(directions)
        if derivatives.shape[-1] == point.size:
            diagonals = derivatives / directions
            if np.allclose(diagonals[:, 0], diagonals[:, 1], rtol=1e-6, atol=0):
                estimate = np.log(np.abs(diagonals[:, 0])).sum(axis=1)
                estimate[1] += np.abs(rounding_errors / derivatives)[0, 0].sum()
                return np.column_stack([estimate, estimate])
        if point.size > max_size:
            return np.full((len(steps), 2), np.nan)
        jacobians, rounding_errors = compute_differences(np.eye(point.size))
        if not np.isfinite(jacobians).all():
            return np.full((len(steps), 2), np.nan)
        estimates = np.array([list(_compute_log_determinants(matrix)) for matrix in jacobians])
        estimates[1] += (np.abs(np.linalg.pinv(jacobians[0])).T * rounding_errors[0]).sum()
        return estimates


def _compute_log_determinants(jacobian: np.ndarray) -> Iterator[float]:
    """Yield the log determinant of `jacobian` under each of two conventions.

    `jacobian` has one row per unconstrained coordinate and one column per entry. On a manifold, a
    density is relative either to the surface measure or to the first independent entries.
    """
    yield float(np.log(np.linalg.svdvals(jacobian)).sum())
    lengths = np.linalg.norm(jacobian, axis=0)
    residuals, total = jacobian / np.where(lengths > 0, lengths, 1), 0.0
    if jacobian.shape[0] == jacobian.shape[1]:
        yield float(np.linalg.slogdet(jacobian).logabsdet)
        return
    rank = 0
    for index, length in enumerate(lengths):
        norm = np.linalg.norm(residuals[:, index])
        if rank < len(jacobian) and norm > 1e-5:
            unit = residuals[:, index] / norm
            residuals = residuals - np.outer(unit, unit @ residuals)
            total, rank = total + np.log(norm * length), rank + 1
    yield float(total) if rank == len(jacobian) else np.nan
