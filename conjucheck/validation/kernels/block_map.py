"""The map from a block's variates to its entries: its Jacobian, its thresholds and its inverse."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from conjucheck.validation.identity.rounding_error import EPS
from conjucheck.validation.kernels.blocks import Block, Sweep
from conjucheck.validation.kernels.findings import UnresolvedError
from conjucheck.validation.kernels.structure import PROBE_STEP, list_discrete_values
from conjucheck.validation.kernels.tape import ACCEPT_SCORE, MAX_SCORE, Score, Tape, Variate
from conjucheck.validation.kernels.variates import GAMMA, VariateKind

THRESHOLD_ERROR = 2e-10  # in a normal score
# Steps, as fractions of each variate's local scale.
_STENCIL_STEP, _NEWTON_STEP = 2e-4, 1e-5
_MAX_NEWTON_ITERATIONS, _MAX_HALVING_COUNT = 40, 12
_MAX_THRESHOLD_COUNT = 200


@dataclass(frozen=True)
class Jacobian:
    """The derivatives of a block's coordinates (rows) by its smooth variates (columns)."""

    matrix: np.ndarray
    sign: float
    log_determinant: float
    error: float  # in `log_determinant`, and in a log density from rounding the coordinates
    is_affine: bool


class SmoothMap:
    """The coordinates of `block` as a function of its smooth variates, around the run `tape`."""

    def __init__(self, sweep: Sweep, block: Block, tape: Tape) -> None:
        if not all(tape.has_variate(v, VariateKind.CONTINUOUS) for v in block.smooth_variates):
            raise UnresolvedError("its generator calls depend on the state")
        self._sweep, self._block, self._tape = sweep, block, tape
        self._rows = block.get_coordinates(sweep.layout)
        self.values = np.array([tape.get_value(variate) for variate in block.smooth_variates])
        self.coordinates = tape.output[self._rows]

    def compute_scales(self) -> np.ndarray:
        return np.array([self._tape.compute_local_scale(v) for v in self._block.smooth_variates])

    def run_step(self, step: np.ndarray) -> Tape | None:
        """Return the run with `step` added to the variates, or None if it gives no move."""
        variates, overrides = self._block.smooth_variates, {}
        for index in np.flatnonzero(step):
            lower, upper = self._tape.get_family(variates[index]).bounds
            overrides[variates[index]] = value = self.values[index] + step[index]
            if not lower < value < upper:
                return None
        run = self._sweep.run_block(self._block, overrides, self._tape)
        return None if run is None or (self._block.gate and self._block.is_unchanged(run)) else run

    def compute_change(self, step: np.ndarray) -> np.ndarray:
        run = self.run_step(step)
        return (np.nan if run is None else run.output[self._rows]) - self.coordinates

    def compute_changes(self, steps: np.ndarray) -> np.ndarray:
        """Return a column of changes for each variate, when it alone moves by its step."""
        indices = np.arange(len(steps))
        return np.column_stack([self.compute_change(steps * (indices == i)) for i in indices])

    def _get_probe_changes(self, steps: np.ndarray) -> np.ndarray:
        """Return `compute_changes(steps)`, from the runs that split the sweep if they apply."""
        sweep, variates = self._sweep, self._block.smooth_variates
        if self._block.gate or any((self._tape, v) not in sweep.probe_changes for v in variates):
            return self.compute_changes(steps)
        changes = np.zeros((len(variates), sweep.layout.size))
        for row, variate in zip(changes, variates, strict=True):
            row[sweep.influences[variate]] = sweep.probe_changes[self._tape, variate]
        return changes[:, self._rows].T

    def compute_jacobian(self) -> Jacobian | None:
        scales, rounding = self.compute_scales(), 4 * EPS * np.abs(self.coordinates)[:, None]
        if np.array_equal(self.values, self.coordinates):  # the draws are used unchanged
            error = float(np.sum(rounding[:, 0] / scales))
            return Jacobian(np.eye(len(scales)), 1.0, 0.0, error, True)
        steps = (self.values + PROBE_STEP * scales) - self.values
        direction = steps * np.cos(np.arange(len(steps)))
        forward, backward = self.compute_change(direction), self.compute_change(-direction)
        curvature = np.abs(forward + backward)[:, None]
        is_affine = bool((curvature <= 1e-10 * np.abs(forward)[:, None] + 8 * rounding).all())
        if is_affine:
            changes = forward[:, None] if len(steps) == 1 else self._get_probe_changes(steps)
            noise = curvature + rounding
            is_affine = bool(np.isfinite(changes).all())
        if not is_affine:
            steps = (self.values + _STENCIL_STEP * scales) - self.values
            far_left, left, right, far_right = (
                self.compute_changes(multiple * steps) for multiple in (-2, -1, 1, 2)
            )
            changes = (far_left - 8 * left + 8 * right - far_right) / 12
            # The fourth difference measures noise, and is large at a kink.
            noise = np.abs(far_left - 4 * left - 4 * right + far_right) + rounding
        return self._create_jacobian(changes / steps, noise / steps * (changes != 0), is_affine)

    def _create_jacobian(
        self, matrix: np.ndarray, noise: np.ndarray, is_affine: bool
    ) -> Jacobian | None:
        variates = self._block.smooth_variates
        for group in self._block.radial_groups:
            row = [1 / self._tape.get_parameters(v)[1] if v in group else 0.0 for v in variates]
            matrix, noise = np.vstack([matrix, row]), np.vstack([noise, np.zeros(len(row))])
        if not np.isfinite(matrix).all():
            return None
        sign, log_determinant = np.linalg.slogdet(matrix)
        if not sign:
            raise UnresolvedError("its value is not a one-to-one function of its variates")
        error = float(np.sum(np.abs(np.linalg.inv(matrix).T) * noise))
        return Jacobian(matrix, sign, log_determinant, error, is_affine)


def compute_variate_log_density(tape: Tape, block: Block) -> float:
    """Return the log density of the smooth variates, given the sum of each radial group."""
    log_density = sum(tape.compute_log_density(variate) for variate in block.smooth_variates)
    for group in block.radial_groups:
        shapes, scales = np.array([tape.get_parameters(variate) for variate in group]).T
        radius = np.sum([tape.get_value(variate) for variate in group] / scales)
        log_density -= GAMMA.compute_log_density(radius, shapes.sum(), 1.0)
    return float(log_density)


def find_thresholds(
    evaluate: Callable[[float], Hashable],
    known_values: dict[float, Hashable],
    hints: Iterable[float] = (),
    min_mass: float = 1e-12,
) -> tuple[list[float], list[Hashable]]:
    """Return the scores at which a step function changes, and its value on each interval.

    The search covers the range of `known_values`. A correct hint needs only two evaluations.
    """
    probes = sorted(hint + sign * THRESHOLD_ERROR for hint in hints for sign in (-1, 1))
    points = sorted(known_values.items())
    thresholds, values = [], [points[0][1]]
    pending = list(pairwise(points))[::-1]
    while pending:
        left, right = pending.pop()
        if left[1] == right[1]:
            continue
        mass = special.ndtr(right[0]) - special.ndtr(left[0])
        if right[0] - left[0] <= 2.5 * THRESHOLD_ERROR or mass < min_mass:
            thresholds.append((left[0] + right[0]) / 2)
            values.append(right[1])
            if len(thresholds) > _MAX_THRESHOLD_COUNT:
                raise UnresolvedError("it takes too many discrete values")
            continue
        inner_probes = [probe for probe in probes if left[0] < probe < right[0]]
        score = inner_probes[len(inner_probes) // 2] if inner_probes else (left[0] + right[0]) / 2
        middle = (score, evaluate(score))
        pending += [(middle, right), (left, middle)]
    return thresholds, values


def create_outcome_function(
    sweep: Sweep, block: Block, variate: Variate, tape: Tape
) -> Callable[[float], tuple[float, ...]]:
    """Return the function from a score of `variate` to the values of the entries of `block`."""

    def evaluate(score: float) -> tuple[float, ...]:
        run = sweep.run_block(block, {variate: Score(score)}, tape)
        return () if run is None else tuple(run.output[block.entries].tolist())

    return evaluate


def solve_block(sweep: Sweep, block: Block, tape: Tape, goal: np.ndarray) -> Tape | None:
    """Return a run in which `block` has its values in the state `goal`, starting from `tape`."""
    if block.smooth_variates and not block.discrete_variates:
        return _solve_smooth_block(sweep, block, tape, goal)
    if len(block.variates) != 1:
        return None
    (variate,), expected = block.variates, tuple(goal[block.entries].tolist())
    if tape.has_variate(variate, VariateKind.DISCRETE):
        values = list_discrete_values(tape, variate)
        for value in values[np.argsort(np.abs(values - expected[0]))]:
            run = sweep.run_block(block, {variate: value}, tape)
            if run is not None and tuple(run.output[block.entries]) == expected:
                return run
    elif tape.has_variate(variate, VariateKind.CONTINUOUS):
        evaluate = create_outcome_function(sweep, block, variate, tape)
        lower, upper = ACCEPT_SCORE, MAX_SCORE
        first, last = evaluate(lower), evaluate(upper)
        score, value = (lower, first) if first == expected else (upper, last)
        while value != expected and upper - lower > 1e-6:
            value = evaluate(score := (lower + upper) / 2)
            lower, upper = (
                (score, upper) if (value < expected) == (first < last) else (lower, score)
            )
        if value == expected:
            return sweep.run_block(block, {variate: Score(score)}, tape)
    return None


def _solve_smooth_block(sweep: Sweep, block: Block, tape: Tape, goal: np.ndarray) -> Tape | None:
    """Use Newton's method with backtracking, and keep the Jacobian while it converges fast."""
    rows = block.get_coordinates(sweep.layout)
    inverse: np.ndarray | None = None
    for _ in range(_MAX_NEWTON_ITERATIONS):
        residual = goal[rows] - tape.output[rows]
        if (np.abs(residual) <= 4 * EPS * np.abs(goal[rows])).all():
            return tape
        smooth_map = SmoothMap(sweep, block, tape)
        if is_new_jacobian := inverse is None:
            scales = smooth_map.compute_scales()
            if np.array_equal(smooth_map.values, smooth_map.coordinates):
                matrix = np.diag(scales)
            else:
                matrix = smooth_map.compute_changes(_NEWTON_STEP * scales) / _NEWTON_STEP
            widths = np.abs(matrix).sum(axis=1)
            if not (np.isfinite(matrix).all() and widths.all()):
                return None
            inverse = np.linalg.pinv(matrix / widths[:, None]) / widths
        assert inverse is not None
        step = inverse @ residual
        if (distance := np.abs(step).max()) < 1e-12:
            return tape
        for halving_count in range(_MAX_HALVING_COUNT if is_new_jacobian else 1):
            run = smooth_map.run_step(step * scales / 2**halving_count)
            remainder = np.inf if run is None else np.abs(inverse @ (goal - run.output)[rows]).max()
            if run is not None and remainder < distance:
                tape = run
                break
        else:
            if is_new_jacobian or distance < 1e-9:  # the rest is rounding error, or no solution
                return tape if distance < 1e-9 else None
        if remainder > 0.05 * distance:
            inverse = None
    return None


def restore_blocks(
    sweep: Sweep, blocks: Sequence[Block], tape: Tape | None, goal: np.ndarray
) -> Tape | None:
    """Return a run in which each of `blocks`, in order, has its values in the state `goal`."""
    if tape is None or not blocks:
        return tape
    is_different = tape.output != goal
    for block in blocks:
        if not is_different[block.entries].any():
            continue
        if block.gate is not None:
            tape = sweep.transition.replay_tape(tape, gate_scores={block.gate: ACCEPT_SCORE})
        try:
            tape = tape and solve_block(sweep, block, tape, goal)
        except UnresolvedError:
            return None
        if tape is None:
            return None
        is_different = tape.output != goal
    entries = np.concatenate([block.entries for block in blocks])
    widths = np.abs(goal - tape.start) + np.abs(goal)
    return tape if (np.abs(tape.output - goal) <= 1e-9 * widths)[entries].all() else None
