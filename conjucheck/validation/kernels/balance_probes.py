"""Detailed balance from other states than the recorded one, which can withdraw a finding."""

from dataclasses import replace

import numpy as np

from conjucheck.validation.kernels.balance import MovePair, measure_move
from conjucheck.validation.kernels.block_map import restore_blocks
from conjucheck.validation.kernels.blocks import Block, Sweep
from conjucheck.validation.kernels.discrete_draws import check_discrete_move
from conjucheck.validation.kernels.findings import Status, UnresolvedError
from conjucheck.validation.kernels.joint_draws import draw_block
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.tape import ACCEPT_SCORE, Tape

_SCORE_SCALES = (1.0, -1.0, 0.3, -0.3, 2.0, -2.0, 0.03, -0.03)
_TAIL_LOG_DROP = 6.0  # 3.5 sd from the mode of a normal distribution
_LINE_STEPS = np.geomspace(1e-3, 1e3, 21)
_REFINEMENT_FRACTIONS = np.linspace(0, 1, 12)
# Another parameterisation changes the log acceptance ratio by about as much as the model does.
_MAX_RELATIVE_COUPLING = 1e-3


def _replay_from(sweep: Sweep, block: Block, start: np.ndarray) -> Tape | None:
    """Return a run from `start` that accepts `block`, with the recorded earlier updates."""
    gate_scores = {block.gate: ACCEPT_SCORE} if block.gate else None
    run = sweep.transition.replay_tape(sweep.tape, start=start, gate_scores=gate_scores)
    return restore_blocks(sweep, sweep.get_earlier_blocks(block), run, sweep.tape.output)


def _generate_scores(block: Block, rng: np.random.Generator) -> np.ndarray:
    direction = np.ones(1) if block.is_scalar else rng.standard_normal(len(block.variates))
    return np.outer(_SCORE_SCALES, direction)


def is_imbalance_independent(
    sweep: Sweep, block: Block, target: Target, start: np.ndarray, rng: np.random.Generator
) -> bool:
    """Return whether the imbalance of `block` is the same from `start` as in the recorded run.

    `start` differs in entries that are updated later. An imbalance that does not depend on them
    remains when they are integrated out, so their updates cannot repair it.
    """
    tape, other_tape = (_replay_from(sweep, block, state) for state in (sweep.tape.start, start))
    if tape is None or other_tape is None:
        return False
    other_sweep = replace(sweep, tape=other_tape)
    if block.gate is None:
        return _has_same_discrete_error(sweep, other_sweep, block, target)
    for scores in _generate_scores(block, rng):
        pair = measure_move(sweep, block, target, tape, scores, rng)
        if not isinstance(pair, MovePair) or pair.is_balanced:
            continue
        other = measure_move(other_sweep, block, target, other_tape, scores, rng)
        if isinstance(other, MovePair):
            coupling = abs(pair.log_target_ratio - other.log_target_ratio)
            tolerance = pair.tolerance + other.tolerance + _MAX_RELATIVE_COUPLING * coupling
            return abs(pair.residual - other.residual) <= tolerance
    return False


def _has_same_discrete_error(sweep: Sweep, other: Sweep, block: Block, target: Target) -> bool:
    first, second = (check_discrete_move(item, block, target) for item in (sweep, other))
    values = sweep.tape.start[block.entries] + np.arange(-1, 2)[:, None]
    log_ratios = np.subtract(
        *(
            target(replace_entries(item.get_context(block), block.entries, values))[0]
            for item in (sweep, other)
        )
    )
    log_ratios = log_ratios[np.isfinite(log_ratios)]
    coupling = np.ptp(log_ratios) if log_ratios.size else 0.0
    tolerance = first.tolerance + second.tolerance + _MAX_RELATIVE_COUPLING * coupling
    return bool(abs(first.deviation - second.deviation) <= tolerance)


def require_balanced_tails(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator
) -> None:
    """Raise UnresolvedError if `block` is not balanced in the tails of its conditional.

    A short chain of the step does not reach them, least of all if the step wrongly excludes them.
    """
    for values in _find_tail_values(sweep, block, target, rng):
        (start,) = replace_entries(sweep.tape.start, block.entries, values[None])
        tape = _replay_from(sweep, block, start)
        if tape is not None and _has_suspect_move(sweep, block, target, tape, rng):
            raise UnresolvedError("detailed balance was not confirmed in a tail of its conditional")


def _find_tail_values(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the outermost probable values of `block` on the line through one proposal."""
    tape, context = _replay_from(sweep, block, sweep.tape.start), sweep.get_context(block)
    runs = (tape and draw_block(sweep, block, row, tape) for row in _generate_scores(block, rng))
    if (run := next((r for r in runs if r and not block.is_unchanged(r)), None)) is None:
        return []
    origin = context[block.entries]
    direction = run.output[block.entries] - origin

    def compute_log_density(steps: np.ndarray) -> np.ndarray:
        states = replace_entries(context, block.entries, origin + np.outer(steps, direction))
        return np.nan_to_num(target(states)[0], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    steps = np.concatenate([-_LINE_STEPS[::-1], [0], _LINE_STEPS])
    log_densities = compute_log_density(steps)
    level = log_densities.max() - _TAIL_LOG_DROP
    indices, tail_values = np.flatnonzero(log_densities >= level), []
    for index, sign in ((indices[0], -1), (indices[-1], 1)):
        outer_step = steps[np.clip(index + sign, 0, len(steps) - 1)]
        fine_steps = steps[index] + _REFINEMENT_FRACTIONS * (outer_step - steps[index])
        probable_steps = [steps[index], *fine_steps[compute_log_density(fine_steps) >= level]]
        tail_values.append(origin + probable_steps[-1] * direction)
    return tail_values


def _has_suspect_move(
    sweep: Sweep, block: Block, target: Target, tape: Tape, rng: np.random.Generator
) -> bool:
    """Return whether a move from the start of `tape` is unbalanced, or every move is rejected."""
    has_moved = is_irreversible = False
    for scores in _generate_scores(block, rng):
        if (run := draw_block(sweep, block, scores, tape)) is None or block.is_unchanged(run):
            continue
        has_moved = True
        outcome = measure_move(sweep, block, target, tape, scores, rng)
        if isinstance(outcome, MovePair):
            return not outcome.is_balanced
        if outcome.status is Status.WRONG:
            return True
        is_irreversible |= block.is_scalar and outcome.status is Status.UNRESOLVED
    return is_irreversible or not has_moved
