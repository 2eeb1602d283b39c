"""The exact probabilities of a discrete scalar draw, compared with those of the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from conjucheck.validation.kernels.block_map import (
    create_outcome_function,
    find_thresholds,
    restore_blocks,
)
from conjucheck.validation.kernels.blocks import Block, Sweep
from conjucheck.validation.kernels.findings import (
    MASS_TOLERANCE,
    MAX_MISSING_MASS,
    MAX_TOLERANCE,
    MIN_TOLERANCE,
    Finding,
    Status,
    UnresolvedError,
    UpdateKind,
)
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.structure import list_discrete_values
from conjucheck.validation.kernels.tape import MAX_SCORE, Tape
from conjucheck.validation.kernels.variates import VariateKind

_MAX_VALUE_COUNT, _MAX_MATRIX_SIZE = 512, 32
_EXTERIOR_OFFSETS = np.array([1, 2, 3])
_FINE_GRID = special.ndtri(np.linspace(0, 1, 34)[1:-1])


class Conditional:
    """The model's log density of one discrete entry, which evaluates each value once."""

    def __init__(self, sweep: Sweep, block: Block, target: Target) -> None:
        self._context, self._entries, self._target = sweep.get_context(block), block.entries, target
        self._log_masses: dict[float, float] = {}
        self.error = 0.0

    def compute_log_masses(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the values' log masses, after evaluating them and their neighbours."""
        if not self._log_masses.keys() >= set(values):
            missing = [x for x in _add_neighbours(values) if x not in self._log_masses]
            states = replace_entries(self._context, self._entries, np.array(missing))
            log_masses, errors = self._target(states)
            self._log_masses |= dict(zip(missing, log_masses, strict=True))
            if np.isfinite(log_masses).any():
                is_material = log_masses > log_masses[np.isfinite(log_masses)].max() - 20
                self.error = max(self.error, errors[is_material & np.isfinite(log_masses)].max())
        return np.array([self._log_masses[value] for value in values])

    def predict_thresholds(self, first: float, last: float) -> np.ndarray:
        """Return the scores at which an inverse-CDF draw from `first` to `last` would change."""
        if abs(last - first) > _MAX_VALUE_COUNT:
            return np.zeros(0)
        log_masses = self.compute_log_masses(np.linspace(first, last, round(abs(last - first)) + 1))
        return special.ndtri(np.cumsum(special.softmax(log_masses))[:-1])


def _add_neighbours(values: Sequence[float] | np.ndarray) -> np.ndarray:
    lower, upper = min(values), max(values)
    return np.union1d(values, [*(lower - _EXTERIOR_OFFSETS), *(upper + _EXTERIOR_OFFSETS)])


def measure_masses(
    sweep: Sweep, block: Block, tape: Tape, conditional: Conditional, is_precise: bool = False
) -> dict[float, float]:
    """Return the probability of each value that the block draws, in the run `tape`."""
    (entry,) = block.entries
    masses: dict[float, float] = {}
    if block.variates and tape.has_variate(variate := block.variates[0], VariateKind.DISCRETE):
        values, outputs = list_discrete_values(tape, variate), []
        for value, mass in zip(
            values, np.exp(tape.compute_log_density(variate, values)), strict=True
        ):
            is_recorded = value == tape.get_value(variate)
            run = tape if is_recorded else sweep.run_block(block, {variate: value}, tape)
            if run is None and mass > MASS_TOLERANCE:
                raise UnresolvedError("the step raises at one of its values")
            if run is not None:
                outputs.append(run.output[entry])
                masses[outputs[-1]] = masses.get(outputs[-1], 0.0) + mass
        if np.ptp(values) >= len(values):  # only some values were tried
            if not np.array_equal(np.abs(np.diff(outputs)), np.diff(values)):
                raise UnresolvedError("it takes too many discrete values")
        else:
            masses = dict.fromkeys(_fill_gaps(masses), 0.0) | masses
        return masses
    if not (block.variates and tape.has_variate(variate, VariateKind.CONTINUOUS)):
        return {tape.output[entry]: 1.0}
    evaluate = create_outcome_function(sweep, block, variate, tape)
    scores = [-MAX_SCORE, MAX_SCORE, *(_FINE_GRID if is_precise else ())]
    known_values = {score: evaluate(score) for score in scores}
    ends = (*known_values[-MAX_SCORE], *known_values[MAX_SCORE])
    hints = conditional.predict_thresholds(*ends) if len(ends) == 2 else ()
    thresholds, outcomes = find_thresholds(evaluate, {**known_values}, hints)
    if len(set(outcomes)) < len(outcomes):
        raise UnresolvedError("its value is not a monotonic function of its variate")
    interval_masses = np.diff(special.ndtr([-np.inf, *thresholds, np.inf]))
    for outcome, mass in zip(outcomes, interval_masses, strict=True):
        if isinstance(outcome, tuple) and outcome:
            masses[outcome[0]] = mass
        elif mass > MASS_TOLERANCE:
            raise UnresolvedError("the step raises at one of its values")
    return dict.fromkeys(_fill_gaps(masses), 0.0) | masses


def _fill_gaps(masses: dict[float, float]) -> list[float]:
    lower, upper = min(masses), max(masses)
    return np.arange(lower, min(upper, lower + _MAX_VALUE_COUNT)).tolist()


def check_discrete_draw(sweep: Sweep, block: Block, target: Target) -> Finding:
    conditional = Conditional(sweep, block, target)
    finding = _compare_masses(measure_masses(sweep, block, sweep.tape, conditional), conditional)
    if finding.status is Status.WRONG and block.variates:
        masses = measure_masses(sweep, block, sweep.tape, conditional, is_precise=True)
        return _compare_masses(masses, conditional)
    return finding


def _compare_masses(masses: dict[float, float], conditional: Conditional) -> Finding:
    conditional.compute_log_masses(list(masses))
    values = _add_neighbours(list(masses))
    actual = np.array([masses.get(value, 0.0) for value in values])
    log_masses = conditional.compute_log_masses(values)
    if np.isposinf(log_masses).any() or np.isnan(log_masses[actual > MASS_TOLERANCE]).any():
        return Finding(Status.UNRESOLVED, "its conditional could not be evaluated at every value")
    if not np.isfinite(log_masses[actual.argmax()]):
        return Finding(Status.WRONG, "it draws values that the model excludes", np.inf)
    expected = (
        special.softmax(np.nan_to_num(log_masses, nan=-np.inf, neginf=-np.inf)) * actual.sum()
    )
    # The tail of an unbounded variate is not enumerated.
    is_exterior = ~np.isin(values, list(masses))
    slack = np.where(is_exterior, MAX_MISSING_MASS / 4, MASS_TOLERANCE)
    tolerance = MIN_TOLERANCE + 2 * conditional.error
    excess = (np.abs(actual - expected) - slack) / np.maximum(np.maximum(actual, expected), 1e-300)
    excess -= min(expected[is_exterior].sum(), MAX_MISSING_MASS)
    if excess.max() > tolerance:
        index = np.argmax(np.where(excess > tolerance, np.abs(actual - expected), -1))
        detail = (
            f"it draws {values[index]:g} with probability {actual[index]:.8g}, where the model "
            f"implies {expected[index]:.8g}"
        )
        is_shown = np.maximum(actual, expected) > 1e-6
        texts = [_format_masses(values[is_shown], row[is_shown]) for row in (actual, expected)]
        finding = Finding(Status.WRONG, detail, float(excess.max()), tolerance)
        return replace(finding, distributions=(texts[0], texts[1]))
    status = Status.VERIFIED if tolerance < MAX_TOLERANCE else Status.IMPRECISE
    return Finding(status, "", max(float(excess.max()), 0.0), tolerance)


def _format_masses(values: np.ndarray, masses: np.ndarray) -> str:
    items = [f"{value:g}: {mass:.8g}" for value, mass in zip(values, masses, strict=True)]
    return f"Categorical({', '.join(items if len(items) < 9 else [*items[:8], '...'])})"


def check_discrete_move(sweep: Sweep, block: Block, target: Target) -> Finding:
    """Test that the transition matrix of an entry leaves its conditional invariant."""
    conditional, earlier_blocks = Conditional(sweep, block, target), sweep.get_earlier_blocks(block)
    rows: dict[float, dict[float, float]] = {}
    pending = {sweep.tape.start[block.entries[0]]}
    while pending:
        value = pending.pop()
        (start,) = replace_entries(sweep.tape.start, block.entries, np.array([value]))
        run = sweep.transition.replay_tape(sweep.tape, start=start)
        run = restore_blocks(sweep, earlier_blocks, run, sweep.tape.output)
        if run is None or len(rows) == _MAX_MATRIX_SIZE:
            raise UnresolvedError("its transition matrix could not be measured")
        rows[value] = measure_masses(sweep, block, run, conditional, is_precise=True)
        candidates = _add_neighbours([value, *rows[value]])
        pending |= set(candidates[np.isfinite(conditional.compute_log_masses(candidates))])
        pending -= rows.keys()
    weights = special.softmax(conditional.compute_log_masses(list(rows)))
    masses = dict.fromkeys(rows, 0.0)
    for weight, row in zip(weights, rows.values(), strict=True):
        for value, mass in row.items():
            masses[value] = masses.get(value, 0.0) + weight * mass
    finding = _compare_masses(masses, conditional)
    detail = finding.detail and f"from a value that follows the conditional, {finding.detail}"
    return replace(finding, kind=UpdateKind.INVARIANT, detail=detail)
