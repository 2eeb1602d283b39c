"""The density identity for a continuous scalar draw, over the whole support of its conditional."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from conjucheck.validation.identity.rounding_error import EPS
from conjucheck.validation.kernels.block_map import SmoothMap
from conjucheck.validation.kernels.blocks import Block, Sweep, merge_blocks
from conjucheck.validation.kernels.findings import (
    MAX_MISSING_MASS,
    MAX_TOLERANCE,
    MIN_TOLERANCE,
    Finding,
    Status,
    UnresolvedError,
)
from conjucheck.validation.kernels.layout import Target, replace_entries

TAIL_SCORE = 5.9  # leaves a mass of 2e-9
_SCORES = np.array([-TAIL_SCORE, -2.8, -1.7, -0.7, 0.4, 1.5, 2.7, TAIL_SCORE])
_SHAPE_INDICES, _SLOPE_INDICES = [0, 3, 6, 7], [1, 3, 5, 6]
_DIFFERENCE_STEP = 2e-5
# Distances beyond the most extreme draw, in units of the draw's spread.
_EXTERIOR_OFFSETS = np.concatenate([10.0 ** np.arange(-7, 0), 2.0 ** np.arange(11)])
_MAX_BATCH_SIZE = 64


@dataclass
class _Curve:
    """The entry as a function of the variate, at the quantiles that `scores` give."""

    block: Block
    scores: np.ndarray
    values: np.ndarray
    outputs: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray

    @property
    def spread(self) -> float:
        return float(abs(self.outputs[5] - self.outputs[3]) / 2)


def compare_log_densities(
    log_draw: np.ndarray, log_target: np.ndarray, errors: np.ndarray, min_count: int = 3
) -> tuple[Finding, float]:
    """Test that two log densities differ by a constant. Return the constant as well."""
    is_excluded = np.isfinite(log_draw) & np.isneginf(log_target) & (errors < MAX_TOLERANCE)
    if is_excluded.any():
        return Finding(Status.WRONG, "it draws values that the model excludes", np.inf), np.nan
    ratios = log_target - log_draw
    is_valid = np.isfinite(ratios) & (errors < 0.01)
    if not is_valid.any():
        return Finding(Status.IMPRECISE), np.nan
    ratios, errors = ratios[is_valid], errors[is_valid]
    constant = ratios[errors.argmin()]
    deviations, tolerances = np.abs(ratios - constant), MIN_TOLERANCE + errors + errors.min()
    if (deviations > tolerances).any():
        index = np.argmax(deviations / tolerances)
        detail = (
            f"the log density ratio of the model to the draw varies by {deviations[index]:.3g} "
            f"(tolerance {tolerances[index]:.1e})"
        )
        return Finding(Status.WRONG, detail, deviations[index], tolerances[index]), constant
    is_precise = tolerances < MAX_TOLERANCE
    if is_precise.sum() < min_count:
        return Finding(Status.IMPRECISE), constant
    tolerance = np.sort(tolerances)[max(min_count, is_precise.sum() // 2 + 1) - 1]
    return Finding(Status.VERIFIED, "", deviations[is_precise].max(), tolerance), constant


def screen_scalar_draws(
    sweep: Sweep, blocks: Sequence[Block], target: Target, rng: np.random.Generator
) -> dict[Block, Finding]:
    """Return the findings for those of `blocks` that a fast test verifies."""
    curves = []
    for batch in _generate_batches(sweep, blocks):
        try:
            curves += _measure_curves(sweep, batch, rng, is_precise=False)
        except UnresolvedError:
            continue
    findings = {}
    for start in range(0, len(curves), _MAX_BATCH_SIZE):
        selection = curves[start : start + _MAX_BATCH_SIZE]
        for curve, finding in zip(selection, _test_curves(sweep, selection, target), strict=True):
            if finding.status is Status.VERIFIED:
                findings[curve.block] = finding
    return findings


def check_scalar_draw(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator
) -> Finding:
    """Test one block alone, with measured errors of its derivatives."""
    return next(_test_curves(sweep, _measure_curves(sweep, [block], rng, is_precise=True), target))


def _generate_batches(sweep: Sweep, blocks: Sequence[Block]) -> Iterator[list[Block]]:
    """Yield groups of blocks that do not influence each other, which one replay can all probe."""
    batch: list[Block] = []
    is_influenced, is_member = np.zeros((2, sweep.layout.size), dtype=bool)
    for block in blocks:
        influenced_entries = sweep.influences[block.variates[0]]
        if is_influenced[block.entries[0]] or is_member[influenced_entries].any():
            yield batch
            batch, is_influenced[:], is_member[:] = [], False, False
        batch.append(block)
        is_influenced[influenced_entries] = is_member[block.entries] = True
    if batch:
        yield batch


def _measure_curves(
    sweep: Sweep, batch: list[Block], rng: np.random.Generator, is_precise: bool
) -> list[_Curve]:
    tape, merged_block = sweep.tape, merge_blocks(batch)
    variates = merged_block.smooth_variates

    def compute_outputs(column: np.ndarray) -> np.ndarray:
        run = sweep.run_block(merged_block, dict(zip(variates, column, strict=True)))
        return np.full(len(batch), np.nan) if run is None else run.output[merged_block.entries]

    scores = _SCORES + rng.uniform(-0.3, 0.3, len(_SCORES)) * (np.abs(_SCORES) < TAIL_SCORE)
    values = np.array([tape.invert_score(variate, scores) for variate in variates])
    outputs, slopes, errors = np.full((3, *values.shape), np.nan)
    for index in _SHAPE_INDICES:
        outputs[:, index] = compute_outputs(values[:, index])
    curves = [
        _Curve(block, scores.copy(), *rows)
        for block, *rows in zip(batch, values, outputs, slopes, errors, strict=True)
    ]
    is_open = np.array([not _extrapolate_curve(sweep, curve) for curve in curves])
    if is_open.any() and is_precise:
        _differentiate_curve(sweep, curves[0])
    elif is_open.any():
        for index in _SLOPE_INDICES:
            below, above = np.diff(values[:, index - 1 : index + 2]).T
            step = _DIFFERENCE_STEP * np.minimum(below, above)
            lower, upper = values[:, index] - step, values[:, index] + step
            left, right = compute_outputs(lower), compute_outputs(upper)
            outputs[is_open, index] = ((left + right) / 2)[is_open]
            slopes[is_open, index] = ((right - left) / (upper - lower))[is_open]
            errors[is_open, index] = (4 * EPS * np.abs(left / (right - left)))[is_open]
    return curves


def _extrapolate_curve(sweep: Sweep, curve: _Curve) -> bool:
    """Complete `curve` if it is affine, a power or an exponential, and return whether it is."""
    values = np.append(curve.values, sweep.tape.get_value(curve.block.variates[0]))
    outputs = np.append(curve.outputs, sweep.tape.output[curve.block.entries])
    measured_indices = [*_SHAPE_INDICES, -1]
    for is_log_input, is_log_output in [(False, False), (True, True), (False, True)]:
        inputs = np.log(values) if is_log_input else values
        responses = np.log(outputs) if is_log_output else outputs
        slope = (responses[6] - responses[3]) / (inputs[6] - inputs[3])
        changes = slope * (inputs - inputs[3])
        rounding = 8 * EPS * (np.abs(responses) + abs(responses[3]) + is_log_output)
        is_close = np.abs(responses[3] + changes - responses) <= 1e-11 * np.abs(changes) + rounding
        if slope and is_close[measured_indices].all():
            is_missing = np.isnan(curve.outputs)
            fitted = (responses[3] + changes)[:-1]
            curve.outputs[is_missing] = (np.exp(fitted) if is_log_output else fitted)[is_missing]
            curve.slopes[:] = slope * curve.outputs**is_log_output / curve.values**is_log_input
            gaps = np.abs(np.diff(curve.outputs))
            # An affine fit cancels its base value, which can far exceed an output near zero.
            base_magnitude = 0.0 if is_log_output else abs(curve.outputs[3])
            curve.errors[1:-1] = 16 * EPS * (np.abs(curve.outputs[1:-1]) + base_magnitude)
            curve.errors[1:-1] /= np.minimum(gaps[1:], gaps[:-1])
            return True
    return False


def _differentiate_curve(sweep: Sweep, curve: _Curve) -> None:
    block = curve.block
    for index in range(1, len(curve.values) - 1):
        if run := sweep.run_block(block, {block.variates[0]: curve.values[index]}):
            curve.outputs[index] = run.output[block.entries[0]]
            if jacobian := SmoothMap(sweep, block, run).compute_jacobian():
                curve.slopes[index], curve.errors[index] = jacobian.matrix.item(), jacobian.error
    # An extreme value may make a later update raise.
    for index, inner_index in [(0, 1), (-1, -2)]:
        if np.isnan(curve.outputs[index]):
            curve.outputs[index] = curve.outputs[inner_index]
            curve.scores[index] = curve.scores[inner_index]


def _list_exterior_values(curve: _Curve) -> np.ndarray:
    """Return values beyond the first and the last output, with axes (side, distance)."""
    direction = np.sign(curve.outputs[-1] - curve.outputs[0])
    offsets = direction * curve.spread * _EXTERIOR_OFFSETS
    return np.array([curve.outputs[0] - offsets, curve.outputs[-1] + offsets])


def _test_curves(sweep: Sweep, curves: Sequence[_Curve], target: Target) -> Iterator[Finding]:
    states = [
        replace_entries(
            sweep.get_context(curve.block),
            curve.block.entries,
            np.append(curve.outputs, _list_exterior_values(curve)),
        )
        for curve in curves
    ]
    log_targets, model_errors = (
        array.reshape(len(curves), -1) for array in target(np.vstack(states))
    )
    count = len(_SCORES)
    for curve, log_target, errors in zip(curves, log_targets, model_errors, strict=True):
        steps = np.diff(curve.outputs[np.isfinite(curve.outputs)])
        signs = np.sign([*steps[np.abs(steps) > 1e-9 * curve.spread], *curve.slopes[1:-1]])
        if (signs > 0).any() and (signs < 0).any():
            yield Finding(Status.UNRESOLVED, "its value is not a monotonic function of its variate")
            continue
        log_draw = sweep.tape.compute_log_density(curve.block.variates[0], curve.values)
        finding, constant = compare_log_densities(
            log_draw - np.log(np.abs(curve.slopes)),
            log_target[:count],
            curve.errors + np.nan_to_num(errors[:count], posinf=0),
        )
        if finding.status is Status.VERIFIED:
            finding = _check_support(sweep, curve, target, log_target - constant, finding)
        yield finding


def _check_support(
    sweep: Sweep, curve: _Curve, target: Target, log_density: np.ndarray, finding: Finding
) -> Finding:
    """Test that the draw reaches all of the conditional's mass, and no further."""
    if np.isnan(curve.outputs[[0, -1]]).any():
        return Finding(Status.IMPRECISE)
    block, count = curve.block, len(_SCORES)
    context, exterior_log_densities = sweep.get_context(block), log_density[count:].reshape(2, -1)

    def compute_log_density(values: np.ndarray) -> np.ndarray:
        rows = np.array([*values, curve.outputs[3]])
        log_target = target(replace_entries(context, block.entries, rows))[0]
        return log_target[:-1] - log_target[-1] + log_density[3]

    for index, values, log_densities in zip(
        (0, count - 1), _list_exterior_values(curve), exterior_log_densities, strict=True
    ):
        if np.isposinf(log_densities[0]):
            return Finding(Status.UNRESOLVED, "its marginal is unknown beyond its own support")
        if np.isneginf(log_density[index]) and abs(curve.scores[index]) == TAIL_SCORE:
            variate = block.variates[0]
            value = sweep.tape.invert_score(variate, np.copysign(5.0, curve.scores[index]))
            run = sweep.run_block(block, {variate: float(value)})
            output = np.nan if run is None else run.output[block.entries[0]]
            # A value that rounds to the boundary is not outside the support.
            is_distinct = abs(output - curve.outputs[index]) > 1e-12 * curve.spread
            if is_distinct and np.isneginf(compute_log_density(np.array([output]))[0]):
                return Finding(Status.WRONG, "it draws values that the model excludes", np.inf)
        log_densities = np.nan_to_num(log_densities, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        mass = _bound_mass(values, log_densities)
        for _ in range(2):  # search around a second mode
            rising_indices = np.flatnonzero(log_densities[1:] > log_densities[:-1] + 0.01) + 1
            if mass > 1e-3 or not rising_indices.size:
                break
            peak = rising_indices[log_densities[rising_indices].argmax()]
            values = np.linspace(values[peak - 1], values[min(peak + 1, len(values) - 1)], 48)
            log_densities = np.nan_to_num(compute_log_density(values), nan=-np.inf, posinf=-np.inf)
            mass = max(mass, _bound_mass(values, log_densities))
        if mass > MAX_MISSING_MASS + 1.01 * special.ndtr(-abs(curve.scores[index])):
            detail = (
                f"it does not draw beyond {curve.outputs[index]:.6g}, where the conditional has a "
                f"mass of at least {mass / (1 + mass):.2g}"
            )
            return replace(finding, status=Status.WRONG, detail=detail, deviation=np.inf)
    return finding


def _bound_mass(values: np.ndarray, log_densities: np.ndarray) -> float:
    lower_bounds = np.minimum(np.minimum(log_densities[1:], log_densities[:-1]), 300)
    return float(np.abs(np.diff(values)) @ np.exp(lower_bounds))
