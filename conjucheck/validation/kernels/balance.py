"""Detailed balance of a Metropolis-Hastings move: p(x) q(y|x) a(x, y) = p(y) q(x|y) a(y, x)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.validation.identity.rounding_error import EPS, ULPS
from conjucheck.validation.kernels.block_map import (
    THRESHOLD_ERROR,
    SmoothMap,
    find_thresholds,
    restore_blocks,
    solve_block,
)
from conjucheck.validation.kernels.blocks import Block, Sweep
from conjucheck.validation.kernels.findings import (
    MASS_TOLERANCE,
    MAX_TOLERANCE,
    MIN_TOLERANCE,
    Finding,
    Status,
    UnresolvedError,
    UpdateKind,
)
from conjucheck.validation.kernels.joint_draws import Draw, draw_block, measure_draw
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.scalar_draws import TAIL_SCORE
from conjucheck.validation.kernels.tape import ACCEPT_SCORE, REJECT_SCORE, Score, Tape
from conjucheck.validation.kernels.variates import NORMAL, UNIFORM

_MAX_LOG_RATIO = 30
_SCALAR_SCORES = (1.0, -1.9, -0.6, 2.6, 0.3, -2.9)
_MAX_EDGE_COUNT = 64
_EXTRA_ATTEMPT_COUNT = 6


@dataclass(frozen=True)
class MovePair:
    """A move and its reverse. Each log ratio is that of the reverse move to the forward one."""

    forward: Draw
    reverse: Draw
    log_target_ratio: float
    log_proposal_ratio: float
    residual: float  # the log acceptance ratio that the step uses, minus the required one
    tolerance: float
    log_scale_ratio: float  # the sum of log(y / x)
    witness: Tape  # the direction in which the move can be rejected

    @property
    def is_balanced(self) -> bool:
        return abs(self.residual) <= self.tolerance


def measure_log_acceptance(
    sweep: Sweep, block: Block, run: Tape, hint: float | None = None
) -> float:
    """Return the log probability that the move in `run` is accepted, by bisection on its gate."""
    if (gate := block.gate) is None:
        return 0.0

    def is_accepted(score: float) -> bool:
        other = sweep.transition.replay_tape(run, gate_scores={gate: score})
        if other is not None and block.is_unchanged(other):
            return False
        if other is None or (other.output[block.entries] != run.output[block.entries]).any():
            raise UnresolvedError("a rejection does not return to the current value")
        return True

    if is_accepted(REJECT_SCORE):
        return 0.0
    hints = [special.ndtri_exp(hint)] if hint is not None and hint < 0 else []
    known_values = {ACCEPT_SCORE: True, REJECT_SCORE: False}
    (threshold,), _ = find_thresholds(is_accepted, {**known_values}, hints, min_mass=0.0)
    return float(special.log_ndtr(threshold))


def check_balance(
    sweep: Sweep, block: Block, target: Target, rng: np.random.Generator, pair_count: int
) -> Finding:
    """Test detailed balance between the current value of `block` and `pair_count` proposals."""
    if not block.is_regular or block.discrete_variates or block.radial_groups:
        raise UnresolvedError("its variates do not correspond to its entries")
    gate_scores = {block.gate: ACCEPT_SCORE} if block.gate else None
    if (tape := sweep.transition.replay_tape(sweep.tape, gate_scores=gate_scores)) is None:
        return Finding(Status.IMPRECISE)
    _require_plain_proposal(sweep, block, tape)
    is_bounded = block.is_scalar and tape.get_family(block.variates[0]) is UNIFORM
    # The ends of a bounded proposal show whether every move can be reversed.
    planned_scores = [np.array([end]) for end in (-TAIL_SCORE, TAIL_SCORE) if is_bounded]
    pair_count += len(planned_scores)
    offset, shrinkage, ambiguous_count = rng.integers(len(_SCALAR_SCORES)), 1.0, 0
    pairs: list[MovePair] = []
    for attempt in range(pair_count + _EXTRA_ATTEMPT_COUNT):
        if len(pairs) >= pair_count + 3 * ambiguous_count:
            break
        scores = rng.standard_normal(len(block.variates))
        if block.is_scalar:
            scores = 0.2 * scores + _SCALAR_SCORES[(offset + attempt) % len(_SCALAR_SCORES)]
        scores = planned_scores.pop() if planned_scores else shrinkage * scores
        outcome = measure_move(sweep, block, target, tape, scores, rng)
        if isinstance(outcome, MovePair) and outcome.is_balanced:
            pairs += [outcome] if outcome.tolerance < MAX_TOLERANCE else []
        elif isinstance(outcome, MovePair):
            others = (
                measure_move(sweep, block, target, tape, factor * scores, rng)
                for factor in (0.6, -0.5, -0.9)
            )
            return _describe_imbalance([outcome, *(o for o in others if isinstance(o, MovePair))])
        elif outcome.status is Status.WRONG:
            return outcome
        elif outcome.status is Status.UNRESOLVED:
            ambiguous_count += 1
        else:
            shrinkage *= 0.5
    if ambiguous_count and len(pairs) < 2 * ambiguous_count:
        raise UnresolvedError("the reverse of its move could not be identified")
    if not pairs:
        return Finding(Status.IMPRECISE)
    deviation = max(abs(pair.residual) for pair in pairs)
    tolerance = float(np.median([pair.tolerance for pair in pairs]))
    return Finding(Status.VERIFIED, "", deviation, tolerance, UpdateKind.REVERSIBLE)


def _require_plain_proposal(sweep: Sweep, block: Block, tape: Tape) -> None:
    """Raise if an extreme proposal is redrawn or clipped, which changes its density."""
    for variate in block.variates[:_MAX_EDGE_COUNT]:
        for sign in (-1, 1):
            run = sweep.run_block(block, {variate: Score(sign * 5.0)}, tape)
            if run is None or block.is_unchanged(run):
                continue
            other = sweep.run_block(block, {variate: Score(sign * 4.9)}, tape)
            entries = np.intersect1d(sweep.influences[variate], block.entries)
            if other is not None and (other.output[entries] == run.output[entries]).all():
                raise UnresolvedError("its proposal is clipped")


def measure_move(
    sweep: Sweep,
    block: Block,
    target: Target,
    tape: Tape,
    scores: np.ndarray,
    rng: np.random.Generator,
) -> MovePair | Finding:
    """Return the proposal at `scores` with its reverse, or the reason why there is no such pair."""
    run = draw_block(sweep, block, scores, tape)
    if run is None or block.is_unchanged(run):
        return Finding(Status.IMPRECISE)
    values = np.array([tape.start[block.entries], run.output[block.entries]])
    states = replace_entries(sweep.get_context(block), block.entries, values)
    log_targets, model_errors = target(states)
    if np.isfinite(log_targets[0]) and np.isneginf(log_targets[1]):
        if block.gate and measure_log_acceptance(sweep, block, run) > np.log(MASS_TOLERANCE):
            detail = "it accepts values that the model excludes"
            return Finding(Status.WRONG, detail, np.inf, kind=UpdateKind.REVERSIBLE, witness=run)
        if not block.gate:
            raise UnresolvedError("it draws values that the model excludes")
    if not abs(log_target_ratio := log_targets[1] - log_targets[0]) < 20 * _MAX_LOG_RATIO:
        return Finding(Status.IMPRECISE)
    forward = measure_draw(sweep, block, run)
    (start,) = replace_entries(tape.start, block.entries, values[1:])
    reverse_tape = sweep.transition.replay_tape(tape, start=start)
    reverse_tape = restore_blocks(sweep, sweep.get_earlier_blocks(block), reverse_tape, tape.output)
    if reverse_tape is None or forward.jacobian is None:
        return Finding(Status.IMPRECISE)
    # A rejected move has no block, so its position is unknown if the reverse run accepts it.
    is_outside = ~sweep.layout.is_discrete & (tape.output == tape.start)
    is_outside[np.concatenate([other.entries for other in sweep.blocks])] = False
    if (reverse_tape.output != tape.output)[is_outside].any():
        return Finding(Status.IMPRECISE)
    _require_same_selectors(sweep, block, tape, reverse_tape)

    pairs: list[MovePair] = []
    for reverse in _generate_reverse_moves(sweep, block, reverse_tape, tape.start, scores, rng):
        log_proposal_ratio = reverse.log_density - forward.log_density
        required = log_target_ratio + log_proposal_ratio
        if not abs(required) < _MAX_LOG_RATIO:
            if reverse.jacobian and reverse.jacobian.is_affine and not pairs:
                return Finding(Status.IMPRECISE)
            continue
        uphill, downhill = (run, reverse.run)[:: 1 if required > 0 else -1]
        log_uphill = measure_log_acceptance(sweep, block, uphill)
        log_downhill = measure_log_acceptance(sweep, block, downhill, log_uphill - abs(required))
        residual = np.sign(required) * (log_uphill - log_downhill) - required
        tolerance = MIN_TOLERANCE + forward.error + reverse.error + 2 * model_errors.sum()
        tolerance += 20 * THRESHOLD_ERROR
        if block.gate and sweep.transition.generator.gate_directions[block.gate[0][1]] < 0:
            # A uniform near 1 has few digits, and SciPy's discrete quantiles lose some more.
            tolerance += 2 * ULPS * EPS * np.exp(abs(required))
        log_scale_ratio = float(np.log(values[1] / values[0]).sum())
        witness = uphill if log_uphill < log_downhill else downhill
        pairs.append(
            MovePair(
                forward,
                reverse,
                log_target_ratio,
                log_proposal_ratio,
                residual,
                tolerance,
                log_scale_ratio,
                witness,
            )
        )
        if pairs[-1].is_balanced:
            return pairs[-1]
    if len(pairs) == 1 and all(
        _is_injective(sweep, block, draw, rng) for draw in (forward, pairs[0].reverse)
    ):
        return pairs[0]
    if not pairs and (finding := _prove_irreversible(sweep, block, run, reverse_tape)):
        return finding
    # A long Hamiltonian trajectory reaches one point from several momenta.
    if forward.jacobian.is_affine or any(tape.get_family(v) is not NORMAL for v in block.variates):
        if not pairs and measure_log_acceptance(sweep, block, run) < np.log(MASS_TOLERANCE):
            return Finding(Status.IMPRECISE)
        if not pairs and abs(log_target_ratio) > _MAX_LOG_RATIO:
            return Finding(Status.IMPRECISE)
        raise UnresolvedError("the reverse of its move could not be identified")
    return Finding(
        Status.UNRESOLVED if abs(log_target_ratio) < _MAX_LOG_RATIO else Status.IMPRECISE
    )


def _require_same_selectors(sweep: Sweep, block: Block, tape: Tape, reverse_tape: Tape) -> None:
    """Raise unless the variates that are held fixed are as probable in the reverse move."""
    for variate in block.surplus_variates:
        if not reverse_tape.has_variate(variate, tape.get_family(variate).kind) or not np.isclose(
            tape.compute_log_density(variate), reverse_tape.compute_log_density(variate), 0, 1e-12
        ):
            raise UnresolvedError("it uses an auxiliary variable")


def _generate_reverse_moves(
    sweep: Sweep,
    block: Block,
    tape: Tape,
    goal: np.ndarray,
    scores: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Draw]:
    """Yield the distinct solutions for the variates that propose `goal`, from several starts."""
    solutions: list[np.ndarray] = []
    for start in (-scores, scores, 0.1 * scores, *rng.standard_normal((3, len(scores)))):
        run = draw_block(sweep, block, start, tape)
        if run is None or block.is_unchanged(run):
            continue
        if (run := solve_block(sweep, block, run, goal)) is None:
            continue
        smooth_map = SmoothMap(sweep, block, run)
        if not any(
            (np.abs(smooth_map.values - other) < 1e-6 * smooth_map.compute_scales()).all()
            for other in solutions
        ):
            solutions.append(smooth_map.values)
            yield measure_draw(sweep, block, run)


def _is_injective(sweep: Sweep, block: Block, draw: Draw, rng: np.random.Generator) -> bool:
    """Return whether the proposal is a monotone operator at sampled variates, in its own basis."""
    if draw.jacobian is None:
        return False
    origin = SmoothMap(sweep, block, draw.run)
    scales = origin.compute_scales()
    points = [(origin.values, origin.coordinates)]
    for scale in np.linspace(0.3, 2.2, 24):
        run = draw_block(sweep, block, rng.normal(0, scale, len(scales)).clip(-5, 5), draw.run)
        if run is not None and not block.is_unchanged(run):
            other = SmoothMap(sweep, block, run)
            points.append((other.values, other.coordinates))
    values, coordinates = map(np.array, zip(*points, strict=True))
    images = np.linalg.solve(draw.jacobian.matrix, coordinates.T).T / scales
    values /= scales
    products = np.einsum("ijk,ijk->ij", values[:, None] - values, images[:, None] - images)
    return len(points) > 8 and bool((products >= 0).all())


def _prove_irreversible(
    sweep: Sweep, block: Block, run: Tape, reverse_tape: Tape
) -> Finding | None:
    """Return a failure if an accepted move starts outside the range of the reverse proposal."""
    if not block.is_scalar or reverse_tape.get_family(block.variates[0]) is not UNIFORM:
        return None
    (entry,) = block.entries
    runs = [draw_block(sweep, block, np.array([score]), reverse_tape) for score in (-8, 0.5, 8)]
    if any(other is None or block.is_unchanged(other) for other in runs):
        return None
    first, middle, last = (other.output[entry] for other in runs if other)
    fraction = (run.start[entry] - first) / (last - first)
    is_affine = np.isclose((middle - first) / (last - first), special.ndtr(0.5), 0, 1e-9)
    if not is_affine or -1e-8 < fraction < 1 + 1e-8:
        return None
    if measure_log_acceptance(sweep, block, run) < np.log(MASS_TOLERANCE):
        return None
    detail = (
        f"it accepts a move from {run.start[entry]:.6g} to {run.output[entry]:.6g}, whose reverse "
        "it cannot propose"
    )
    causes = ("the proposal is not symmetric, and the Hastings term is missing",)
    return Finding(
        Status.WRONG, detail, np.inf, kind=UpdateKind.REVERSIBLE, causes=causes, witness=run
    )


def _describe_imbalance(pairs: Sequence[MovePair]) -> Finding:
    pair = pairs[0]
    detail = (
        f"it violates detailed balance: its log acceptance ratio is in error by "
        f"{abs(pair.residual):.3g} (tolerance {pair.tolerance:.1e})"
    )
    residuals, hastings_terms, scale_terms, tolerances = np.array(
        [(p.residual, p.log_proposal_ratio, p.log_scale_ratio, p.tolerance) for p in pairs]
    ).T

    def is_equal(first: np.ndarray, second: np.ndarray) -> bool:
        return bool((np.abs(first - second) <= 4 * tolerances).all())

    hastings = "the Hastings term, q(current | proposal) / q(proposal | current),"
    jacobian = "the Jacobian of the log transform, proposal / current,"
    term = (
        f"{jacobian} which is the Hastings term,"
        if is_equal(hastings_terms, scale_terms)
        else hastings
    )
    patterns = [
        (-hastings_terms, f"{term} is missing"),
        (-2 * hastings_terms, f"{term} is inverted"),
        (hastings_terms, f"{term} is applied twice"),
        (-scale_terms, f"{jacobian} is missing"),
        (scale_terms, f"{jacobian} is applied where it does not belong"),
    ]
    causes = tuple(cause for expected, cause in patterns if is_equal(residuals, expected))[:1]
    return Finding(
        Status.WRONG,
        detail,
        abs(pair.residual),
        pair.tolerance,
        UpdateKind.REVERSIBLE,
        causes,
        pair.witness,
    )
