"""What the distribution of a block depends on, which decides whether a mismatch is an error.

A draw that differs from its full conditional is valid if it conditions on an auxiliary variable,
is a marginal, or moves from its current value. Each test here measures one of those dependencies.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from conjucheck.validation.identity.rounding_error import EPS
from conjucheck.validation.kernels.balance import measure_log_acceptance
from conjucheck.validation.kernels.block_map import (
    create_outcome_function,
    find_thresholds,
    restore_blocks,
)
from conjucheck.validation.kernels.blocks import Block, Sweep
from conjucheck.validation.kernels.findings import UnresolvedError
from conjucheck.validation.kernels.joint_draws import measure_draw
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.structure import OUTER_SCORE, generate_alternatives
from conjucheck.validation.kernels.tape import MAX_SCORE, REJECT_SCORE, Score, Site, Tape, Variate
from conjucheck.validation.kernels.variates import UNIFORM, VariateKind

_JITTER = 3e-7  # larger than the spacing of float32
_AUXILIARY_CLAUSE = "it depends on a draw that is not a variable of the model"


class DependenceProbe:
    """Reruns `tape` with changed inputs, and compares the distribution of `block`.

    `other_state` has a different valid value for each entry.
    """

    def __init__(self, sweep: Sweep, block: Block, tape: Tape, other_state: np.ndarray) -> None:
        self._sweep, self._block, self._tape, self._other_state = sweep, block, tape, other_state
        self._replay_tape = sweep.transition.replay_tape
        self._earlier_blocks = sweep.get_earlier_blocks(block)
        self._later_blocks = sweep.blocks[len(self._earlier_blocks) + 1 :]
        self._thresholds: list[float] = []
        self._log_acceptance: float | None = None

    @cached_property
    def _signature(self) -> np.ndarray:
        return self._compute_signature(self._tape, is_reference=True)

    def _compute_signature(self, run: Tape, is_reference: bool = False) -> np.ndarray:
        """Return numbers that change when the distribution of the block does."""
        sweep, block, parts = self._sweep, self._block, []
        for variate in block.variates:
            if not run.has_variate(variate, self._tape.get_family(variate).kind):
                return np.zeros(0)
            parts += [np.ravel(parameter) for parameter in run.get_parameters(variate)]
        variate = block.variates[0]
        if block.discrete_variates and run.has_variate(variate, VariateKind.CONTINUOUS):
            evaluate = create_outcome_function(sweep, block, variate, run)
            ends = {score: evaluate(score) for score in (-MAX_SCORE, MAX_SCORE)}
            thresholds, outcomes = find_thresholds(evaluate, {**ends}, self._thresholds, 0.0)
            self._thresholds = thresholds if is_reference else self._thresholds
            return np.hstack([*parts, special.ndtr(-np.abs(thresholds)), *outcomes])  # type: ignore[list-item]
        log_acceptance = measure_log_acceptance(sweep, block, run, self._log_acceptance)
        self._log_acceptance = log_acceptance if is_reference else self._log_acceptance
        return np.concatenate([*parts, run.output[block.entries], [np.exp(log_acceptance)]])

    def _is_affected(self, run: Tape) -> bool:
        expected, actual = self._signature, self._compute_signature(run)
        return actual.shape != expected.shape or not np.allclose(actual, expected, 1e-7, 0, True)

    def _restore(self, run: Tape | None) -> Tape | None:
        return restore_blocks(self._sweep, self._earlier_blocks, run, self._tape.output)

    def _has_lost_rejection(self, run: Tape) -> bool:
        """Return whether `run` accepts an earlier move that the recorded run rejects."""
        return any(
            block.gate and block.is_unchanged(self._tape) and not block.is_unchanged(run)
            for block in self._earlier_blocks
        )

    def depends_on_start(self, entries: np.ndarray) -> bool:
        """Return whether the old values of `entries` matter, given the earlier updates' results."""
        (start,) = replace_entries(self._tape.start, entries, self._other_state[None, entries])
        if (run := self._replay_tape(self._tape, start=start)) is None:
            return True
        if self._has_lost_rejection(run):  # the opposite change keeps the log ratio negative
            start = np.where(self._sweep.layout.is_discrete, start, 2 * self._tape.start - start)
            run = self._replay_tape(self._tape, start=start) or run
        if restored_run := self._restore(run):
            return self._is_affected(restored_run)
        if self._is_affected(run):
            raise UnresolvedError("an earlier update could not be replayed")
        return False

    def find_ignored_blocks(self) -> list[Block]:
        """Return the later blocks whose old values do not matter."""
        layout, groups = self._sweep.layout, dict[tuple[str, ...], list[Block]]()
        for block in self._later_blocks:
            groups.setdefault(tuple(layout.get_names(block.entries)), []).append(block)
        ignored_blocks = []
        for blocks in groups.values():
            entries = np.concatenate([block.entries for block in blocks])
            # Simultaneous changes of discrete values can cancel in a count.
            if not layout.is_discrete[entries].any() and not self.depends_on_start(entries):
                ignored_blocks += blocks
            else:
                ignored_blocks += [b for b in blocks if not self.depends_on_start(b.entries)]
        return ignored_blocks

    def require_visible_inputs(self, rng: np.random.Generator) -> None:
        """Raise UnresolvedError unless the block depends on other draws only through the state."""
        sweep, tape = self._sweep, self._tape
        later_variates = [variate for block in self._later_blocks for variate in block.variates]
        own_gates = {block.gate for block in (*self._earlier_blocks, self._block)}
        other_gates = [
            (key, element)
            for key, call in tape.gate_calls.items()
            for element in range(call.values.size)
            if (key, element) not in own_gates
        ]
        runs = [
            self._replay_tape(tape, ambient_seed=tape.ambient_seed + 1),
            self._replay_tape(tape, gate_scores=dict.fromkeys(other_gates, REJECT_SCORE)),
            *(
                self._replay_tape(tape, {v: Score(rng.normal()) for v in later_variates})
                for _ in range(2)
            ),
        ]
        if any(run is not None and self._is_affected(run) for run in runs):
            raise UnresolvedError(_AUXILIARY_CLAUSE)
        owned_variates = {variate for block in sweep.blocks for variate in block.variates}
        variates_by_site: dict[Site, list[Variate]] = {}
        kinds = (VariateKind.CONTINUOUS, VariateKind.DISCRETE, VariateKind.INDEX)
        for variate in tape.iterate_variates(*kinds):
            if variate not in owned_variates:
                variates_by_site.setdefault(tape.calls[variate[0]].site, []).append(variate)
        for site, variates in variates_by_site.items():
            runs = [*self._vary_variates(variates, rng)]
            if not self._is_scan_selector(site, variates, runs):
                for run in filter(None, runs):
                    self._require_mediation(run)

    def _vary_variates(
        self, variates: Sequence[Variate], rng: np.random.Generator
    ) -> Iterator[Tape | None]:
        tape = self._tape
        nearby_values = {v: next(generate_alternatives(tape, v), None) for v in variates}
        yield self._replay_tape(tape, {v: x for v, x in nearby_values.items() if x is not None})
        extremes = [6.0] * (tape.get_family(variates[0]) is UNIFORM) + [OUTER_SCORE]
        for score in (*extremes, *np.negative(extremes)):
            yield self._replay_tape(tape, dict.fromkeys(variates, Score(score)))
        for _ in range(2):
            yield self._replay_tape(tape, {variate: Score(rng.normal()) for variate in variates})

    def _is_scan_selector(
        self, site: Site, variates: Sequence[Variate], runs: Sequence[Tape | None]
    ) -> bool:
        """Return whether the variates choose what to update, and not which value it gets."""
        block, tape = self._block, self._tape
        own_variate = block.variates[-1]
        is_index = tape.get_family(variates[0]).kind is VariateKind.INDEX
        if (
            site in self._sweep.looping_sites
            or site == tape.calls[own_variate[0]].site
            or variates[0] > own_variate
            or (block.discrete_variates and not is_index)
        ):
            return False
        for run in filter(None, runs):
            others = [self._replay_tape(run, {own_variate: Score(s)}) for s in (-2.9, 0.4, 2.9)]
            outputs = np.array([other.output for other in (run, *others) if other is not None])
            is_controlled = np.ptp(outputs, axis=0) > 0
            if not is_controlled[block.entries].any() and (
                is_controlled.any() or (block.is_unchanged(run) and not block.discrete_variates)
            ):
                return True
        return False

    def _require_mediation(self, run: Tape) -> None:
        """Raise if `run` changes the block's distribution other than through earlier results."""
        if not self._is_affected(run):
            return
        sweep, tape = self._sweep, self._tape
        # A different number of attempts in a rejection loop moves every later variate.
        if len(run.calls) != len(tape.calls) and self._has_earlier_loop():
            return
        has_stayed = (tape.output == tape.start) & ~sweep.layout.is_discrete
        if (run.output != run.start)[has_stayed].any():  # a proposal has entered the support
            return
        restored_run = self._restore(run)
        is_aligned = restored_run is not None and len(restored_run.calls) == len(tape.calls)
        if not is_aligned and self._has_earlier_loop():
            return
        if restored_run is None or self._is_affected(restored_run):
            raise UnresolvedError(_AUXILIARY_CLAUSE)

    def _has_earlier_loop(self) -> bool:
        """Return whether the loops belong to earlier blocks, and not to this one."""
        sweep = self._sweep
        earlier_positions = [p for block in self._earlier_blocks for p, _ in block.variates]
        loop_positions = [
            position
            for position, call in enumerate(self._tape.calls[: self._block.variates[-1][0] + 1])
            if call.site in sweep.looping_sites
        ]
        return (
            bool(loop_positions) and max(loop_positions) <= max(earlier_positions, default=-2) + 1
        )

    def estimate_rounding_error(self, target: Target) -> float:
        """Return the error that the step's arithmetic causes in the block's log density."""
        sweep, block, tape = self._sweep, self._block, self._tape
        is_jittered = ~sweep.layout.is_discrete
        for entries in sweep.layout.simplexes:
            is_jittered[entries] = False
        variates = [v for other in (*self._earlier_blocks, block) for v in other.smooth_variates]
        states, log_densities, condition_number = [], [], 1.0
        for factor in 1 + _JITTER * np.arange(-5, 6):
            overrides = {variate: factor * tape.get_value(variate) for variate in variates}
            start = np.where(is_jittered, factor * tape.start, tape.start)
            if (run := self._replay_tape(tape, overrides, start=start)) is None:
                return 0.0
            draw = measure_draw(sweep, block, run)
            log_densities.append(draw.log_density + measure_log_acceptance(sweep, block, run))
            states.append(sweep.get_context(block, run))
            states[-1][block.entries] = run.output[block.entries]
            if draw.jacobian is not None and factor == 1:
                rows = draw.jacobian.matrix
                condition_number = np.linalg.cond(rows / np.linalg.norm(rows, axis=1)[:, None])
        # Fourth differences cancel the smooth trend.
        noise = np.abs(np.diff(target(np.array(states))[0] - log_densities, 4))
        return float(np.nan_to_num(np.median(noise), posinf=0) + EPS * condition_number**2)


def find_linked_blocks(
    block: Block, candidates: Sequence[Block], state: np.ndarray, other: np.ndarray, target: Target
) -> list[Block]:
    """Return the candidates that the model connects to `block`, directly or through each other."""
    linked_blocks: list[Block] = []
    entries, remaining_blocks = block.entries, list(candidates)
    while remaining_blocks:
        corners = np.tile(state, (len(remaining_blocks) + 1, 2, 1))
        corners[:, 1, entries] = other[entries]
        for corner, candidate in zip(corners[1:], remaining_blocks, strict=True):
            corner[:, candidate.entries] = other[candidate.entries]
        values, errors = (array.reshape(-1, 2) for array in target(corners.reshape(-1, len(state))))
        differences = values[:, 1] - values[:, 0]
        is_separate = np.abs(differences[1:] - differences[0]) <= 1e-12 + 2 * errors[1:].sum(axis=1)
        if is_separate.all():
            break
        new_blocks = [b for b, flag in zip(remaining_blocks, is_separate, strict=True) if not flag]
        linked_blocks += new_blocks
        remaining_blocks = [b for b in remaining_blocks if b not in new_blocks]
        entries = np.concatenate([new_block.entries for new_block in new_blocks])
    return linked_blocks
