"""The density identity for several entries that are drawn together, and marginals from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.validation.identity.rounding_error import EPS
from conjucheck.validation.kernels.block_map import (
    Jacobian,
    SmoothMap,
    compute_variate_log_density,
    find_thresholds,
    restore_blocks,
)
from conjucheck.validation.kernels.blocks import Block, Sweep, merge_blocks
from conjucheck.validation.kernels.findings import (
    MASS_TOLERANCE,
    MAX_MISSING_MASS,
    Finding,
    Status,
    UnresolvedError,
)
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.scalar_draws import TAIL_SCORE, compare_log_densities
from conjucheck.validation.kernels.structure import generate_alternatives
from conjucheck.validation.kernels.tape import MAX_SCORE, Score, Tape, Variate
from conjucheck.validation.kernels.variates import NORMAL, UNIFORM, VariateKind

_SCORE_SCALES = (0.4, 1.6, 1.0, 1.3, 1.0)
_DISCRETE_SCALES = (0.0, 1.0, 2.0, 1.0, 3.0, 1.5, 1.0, 2.0)
_MAX_NEIGHBOUR_COUNT, _MAX_EDGE_COUNT = 64, 16


@dataclass(frozen=True)
class Draw:
    """A run, and the log density with which it draws a block's values."""

    run: Tape
    log_density: float
    error: float
    jacobian: Jacobian | None = None


def measure_draw(sweep: Sweep, block: Block, run: Tape, reference: Draw | None = None) -> Draw:
    """Return the density of the draw in `run`. An affine `reference` saves its Jacobian."""
    log_density, error, jacobian = 0.0, 0.0, None
    for variate in block.discrete_variates:
        log_mass = _measure_log_mass(sweep, block, variate, run)
        log_density, error = log_density + log_mass, error + MASS_TOLERANCE * np.exp(-log_mass)
    if block.smooth_variates:
        smooth_map = SmoothMap(sweep, block, run)
        if reference and _has_jacobian(sweep, block, smooth_map, reference):
            jacobian = reference.jacobian
        elif (jacobian := smooth_map.compute_jacobian()) is None:
            return Draw(run, np.nan, np.inf)
        assert jacobian is not None
        log_density += compute_variate_log_density(run, block) - jacobian.log_determinant
        error += jacobian.error
    return Draw(run, log_density, error, jacobian)


def _has_jacobian(sweep: Sweep, block: Block, smooth_map: SmoothMap, reference: Draw) -> bool:
    jacobian = reference.jacobian
    if jacobian is None or not jacobian.is_affine or block.discrete_variates:
        return False
    origin = SmoothMap(sweep, block, reference.run)
    step, change = smooth_map.values - origin.values, smooth_map.coordinates - origin.coordinates
    matrix = jacobian.matrix[: len(change)]
    tolerance = 1e-9 * np.abs(matrix) @ np.abs(step) + 1e3 * EPS * np.abs(origin.coordinates)
    return bool((np.abs(matrix @ step - change) <= tolerance).all())


def _measure_log_mass(sweep: Sweep, block: Block, variate: Variate, run: Tape) -> float:
    """Return the log probability of the values of `variate` that give the outcome of `run`."""
    if run.has_variate(variate, VariateKind.DISCRETE):
        return float(run.compute_log_density(variate))
    if not run.has_variate(variate, VariateKind.CONTINUOUS):
        raise UnresolvedError("its generator calls depend on the state")
    entries = next(other.entries for other in sweep.blocks if variate in other.discrete_variates)

    def is_reproduced(score: float) -> bool:
        other = sweep.transition.replay_tape(run, {variate: Score(score)})
        return other is not None and np.array_equal(other.output[entries], run.output[entries])

    grid = np.linspace(-MAX_SCORE, MAX_SCORE, 3001)
    value = run.get_value(variate)
    is_uniform = run.get_family(variate) is UNIFORM
    score = (
        special.ndtri(value)
        if is_uniform
        else np.interp(value, run.invert_score(variate, grid), grid)
    )
    known_values = {end: is_reproduced(end) for end in (-MAX_SCORE, MAX_SCORE)}
    thresholds, outcomes = find_thresholds(is_reproduced, {**known_values, float(score): True})
    masses = np.diff(special.ndtr([-np.inf, *thresholds, np.inf]))
    return float(np.log(masses[np.array(outcomes, dtype=bool)].sum()))


def draw_block(
    sweep: Sweep, block: Block, scores: np.ndarray, tape: Tape | None = None
) -> Tape | None:
    return sweep.run_block(block, dict(zip(block.variates, map(Score, scores), strict=True)), tape)


def _generate_runs(sweep: Sweep, block: Block, rng: np.random.Generator) -> Iterator[Tape | None]:
    is_discrete = np.arange(len(block.variates)) < len(block.discrete_variates)
    if not is_discrete.any():
        yield sweep.tape  # its Jacobian may be known
    for scale in _DISCRETE_SCALES if is_discrete.any() else _SCORE_SCALES:
        scores = rng.normal(0, np.where(is_discrete, scale, np.clip(scale, 0.4, 1.6)))
        yield draw_block(sweep, block, np.clip(scores, -4, 4))
    # Other categories show a probability that is too small to be drawn.
    variates = [
        v for v in block.discrete_variates if sweep.tape.has_variate(v, VariateKind.DISCRETE)
    ]
    smooth_scores = {variate: Score(0.3) for variate in block.smooth_variates}
    for index in rng.permutation(len(variates))[:_MAX_NEIGHBOUR_COUNT]:
        for value in generate_alternatives(sweep.tape, variates[index]):
            yield sweep.run_block(block, {variates[index]: value, **smooth_scores})


def check_joint_draw(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator
) -> Finding:
    """Test that the entries of `block` are drawn from their joint conditional."""
    if not block.is_regular or block.gate is not None:
        raise UnresolvedError("its variates do not correspond to its entries")
    context, draws = sweep.get_context(block), list[Draw]()
    finding, constant = Finding(Status.IMPRECISE), np.nan
    runs = [run for run in _generate_runs(sweep, block, rng) if run is not None]
    if not runs:
        return finding
    outputs = np.array([run.output[block.entries] for run in runs])
    log_target, model_errors = target(replace_entries(context, block.entries, outputs))
    for count, run in enumerate(runs, 1):
        draws.append(measure_draw(sweep, block, run, draws[0] if draws else None))
        log_draw, errors = np.array([(draw.log_density, draw.error) for draw in draws]).T
        errors += np.nan_to_num(model_errors[:count], posinf=0)
        finding, constant = compare_log_densities(log_draw, log_target[:count], errors)
        if finding.status is Status.WRONG and count > 3:
            break
    signs = {draw.jacobian.sign for draw in draws if draw.jacobian and draw.error < 0.01}
    if len(signs) > 1 and not block.discrete_variates:
        raise UnresolvedError("its value is not a one-to-one function of its variates")
    if finding.status is not Status.VERIFIED:
        return finding
    log_masses = log_target - constant - np.nanmax(log_draw)
    is_omitted = (log_masses > np.log(MAX_MISSING_MASS)) & (log_target - constant > log_draw + 1)
    if block.discrete_variates and is_omitted.any():
        return Finding(Status.WRONG, "it omits values that the model allows", np.inf)
    _require_full_support(sweep, block, target, rng)
    return finding


def _require_full_support(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator
) -> None:
    """Raise if an extreme variate starts a retry, or if the model has mass beyond its value."""
    tape, context = sweep.tape, sweep.get_context(block)
    if not block.smooth_variates:
        return
    variates = [block.smooth_variates[i] for i in rng.permutation(len(block.smooth_variates))]
    variates.sort(key=lambda variate: tape.get_family(variate) is NORMAL)
    centre, points = tape.output[block.entries], []
    for variate in variates[:_MAX_EDGE_COUNT]:
        for score in (-TAIL_SCORE, TAIL_SCORE):
            run = sweep.run_block(block, {variate: Score(score)})
            if run is not None and tape.get_family(variate) in (UNIFORM, NORMAL):
                points.append(centre + 1.0001 * (run.output[block.entries] - centre))
    log_target = target(replace_entries(context, block.entries, np.array([centre, *points])))[0]
    # At the tail score, a Gaussian's log density is 17 below its mode.
    scores = [
        tape.get_value(v)
        if tape.get_family(v) is NORMAL and tape.get_parameters(v) == (0, 1)
        else 3
        for v in variates[:_MAX_EDGE_COUNT]
    ]
    if (log_target[1:] > log_target[0] - 9 + np.max(np.square(scores)) / 2).any():
        raise UnresolvedError("its support may be smaller than that of its conditional")


def create_marginal_target(
    sweep: Sweep, collapsed_blocks: Sequence[Block], target: Target
) -> Target:
    """Return the density with `collapsed_blocks` integrated out, by p(x) = p(x, c) / p(c | x).

    The blocks must be consecutive, and a verified draw from p(c | x). The log density is
    infinite at a state that the earlier blocks cannot reach.
    """
    block = merge_blocks(collapsed_blocks)
    earlier_blocks = sweep.get_earlier_blocks(block)
    is_earlier = np.isin(np.arange(sweep.layout.size), sweep.get_earlier_entries(block))
    scores = 0.3 * np.cos(np.arange(len(block.variates)))

    def compute_log_density(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_joint = target(states)[0]
        completed_states = states.copy()
        log_draw, errors = np.full((2, len(states)), np.nan)
        tape = sweep.tape
        for index in np.flatnonzero(np.isfinite(log_joint)):
            run = restore_blocks(sweep, earlier_blocks, tape, states[index])
            tape = run or tape  # consecutive states differ in few entries
            if run := run and draw_block(sweep, block, scores, run):
                draw = measure_draw(sweep, block, run)
                log_draw[index], errors[index] = draw.log_density, draw.error
                completed_states[index, is_earlier] = run.output[is_earlier]
                completed_states[index, block.entries] = run.output[block.entries]
        log_target, model_errors = target(completed_states)
        log_marginal = np.where(np.isnan(log_draw), np.inf, log_target - log_draw)
        return np.where(np.isfinite(log_joint), log_marginal, log_joint), errors + model_errors

    return compute_log_density
