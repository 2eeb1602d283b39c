"""The exact methods over several sweeps, and their conclusion for each variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from conjucheck.validation.kernels.block_map import find_thresholds
from conjucheck.validation.kernels.blocks import Sweep
from conjucheck.validation.kernels.findings import Finding, Status, UnresolvedError
from conjucheck.validation.kernels.gates import (
    assign_gates,
    has_same_structure,
    register_gate_sites,
    reject_blocks,
)
from conjucheck.validation.kernels.layout import Target
from conjucheck.validation.kernels.structure import split_sweep
from conjucheck.validation.kernels.sweep_analysis import AnalysisOptions, SweepAnalysis, Update
from conjucheck.validation.kernels.tape import MAX_SCORE, Score, Site, Tape, Variate
from conjucheck.validation.kernels.transition import Transition
from conjucheck.validation.kernels.variates import VariateKind

# In generator calls and entries, so that a seed gives the same tests on any machine.
_COST_BUDGET, _EXTREME_STATE_COST_BUDGET = 500_000, 10_000
_SURVEY_COUNT, _GATE_SURVEY_COUNT = 32, 12
_MIN_SWEEP_COUNT = 2
_MAX_SELECTOR_COUNT = 8
_FIXED_ENTRY_PERIOD = 16


@dataclass
class ExactOutcome:
    """Each mapping is by variable name. A variable with an error or a reason is not verified."""

    test_counts: np.ndarray  # the number of sweeps that verified each entry
    verified_findings: dict[str, list[Finding]] = field(default_factory=dict)
    errors: dict[str, Update] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # why no exact method applies
    locations: dict[str, str] = field(default_factory=dict)  # of the last draw that sets it
    order: list[str] = field(default_factory=list)  # of the updates in one sweep


class ExactCheck:
    """Analyses sweeps from `states` until each entry is verified in `sweep_count` of them."""

    def __init__(
        self,
        transition: Transition,
        target: Target,
        states: np.ndarray,
        is_required: np.ndarray,
        rng: np.random.Generator,
        has_single_precision_data: bool = False,
    ) -> None:
        self._transition, self._layout, self._target = transition, transition.layout, target
        self._states, self._is_required, self._rng = states, is_required, rng
        self._has_single_precision_data = has_single_precision_data
        self._outcome = ExactOutcome(np.zeros(self._layout.size, int))
        self._is_gated = np.zeros(self._layout.size, dtype=bool)
        self._is_random_scan = False
        self._verified_sites: set[Site] = set()
        # Updates that an overwritten draw hides, with the sites that must be verified instead.
        self._hidden_updates: list[tuple[Update, set[Site]]] = []

    def check_sweeps(self, sweep_count: int) -> ExactOutcome:
        outcome, transition = self._outcome, self._transition
        self._is_gated = register_gate_sites(transition, self._record_tapes(_GATE_SURVEY_COUNT))
        tapes = self._record_tapes(min(_SURVEY_COUNT, len(self._states)))
        if not tapes:
            self._add_reason(self._is_required, "the step raises when its draws are recorded")
            return outcome
        if self._is_gated.any():  # one sweep with acceptances, and one with rejections
            sweep_count = max(sweep_count, _MIN_SWEEP_COUNT)
        self._is_random_scan = self._detect_random_scan(tapes)
        unseen_sites = {call.site for tape in tapes for call in tape.calls}
        attempt_counts, analysed_count = np.zeros(self._layout.size, int), 0
        max_attempt_count = 2 * sweep_count + 2
        extreme_tapes = self._select_extreme_tapes(tapes)
        for tape in self._generate_tapes(tapes, unseen_sites, extreme_tapes):
            count = sweep_count if transition.cost < _COST_BUDGET else _MIN_SWEEP_COUNT
            is_open = self._get_open_entries(count) & (attempt_counts < max_attempt_count)
            has_new_site = not unseen_sites.isdisjoint(call.site for call in tape.calls)
            is_extreme = tape in extreme_tapes and not (outcome.errors or outcome.reasons)
            is_affordable = transition.cost < _EXTREME_STATE_COST_BUDGET
            if not (is_open.any() or has_new_site or (is_extreme and is_affordable)):
                break
            is_updated = (tape.output != tape.start) | self._layout.is_discrete
            if self._is_random_scan and not (has_new_site or (is_open & is_updated).any()):
                continue
            unseen_sites.difference_update(call.site for call in tape.calls)
            sweep = self._analyse_tape(tape, analysed_count, 3 if count == sweep_count else 1)
            analysed_count += 1
            if self._is_random_scan:
                for block in sweep.blocks:
                    attempt_counts[block.entries] += bool(block.variates)
            else:
                attempt_counts += 1
            # A failure elsewhere can still be found, but a few attempts show what is unresolved.
            for name in outcome.reasons:
                attempt_counts[self._layout.entries[name]] += 1
            if outcome.errors:
                sweep_count = min(sweep_count, _MIN_SWEEP_COUNT)
        for update, sites in self._hidden_updates:
            if not sites <= self._verified_sites:
                self._add_reason(update.block.entries, update.finding.detail)
        self._add_reason(
            self._is_required & (outcome.test_counts == 0), "no recorded draw of it could be tested"
        )
        return outcome

    def _record_tapes(self, count: int) -> list[Tape]:
        indices = self._rng.permutation(len(self._states))
        tapes = (
            self._transition.record_tape(self._states[index], self._rng)
            for index in np.resize(indices, count)
        )
        return [tape for tape in tapes if tape is not None]

    def _select_extreme_tapes(self, tapes: Sequence[Tape]) -> list[Tape]:
        """Return the tapes with each variable's extreme values, where a clip takes effect."""
        states = np.array([(tape.start, tape.output) for tape in tapes])
        extreme_tapes = []
        for name in self._layout.get_names(~self._layout.is_discrete):
            values = states[..., self._layout.entries[name]]
            indices = [*values.min(axis=2).argmin(axis=0), *values.max(axis=2).argmax(axis=0)]
            extreme_tapes += [tapes[index] for index in indices]
        return extreme_tapes

    def _generate_tapes(
        self, tapes: list[Tape], unseen_sites: set[Site], extreme_tapes: list[Tape]
    ) -> Iterator[Tape]:
        """Yield first the tapes that reach branches of the code which no sweep has tested."""
        while tapes:
            scores = [
                (
                    len(unseen_sites.intersection(call.site for call in tape.calls)),
                    not (tape.output == tape.start)[self._is_gated].any(),
                    extreme_tapes.count(tape),
                )
                for tape in tapes
            ]
            yield tapes.pop(scores.index(max(scores)))
        for _ in range(40 * self._layout.size * self._is_random_scan + 16):
            yield from self._record_tapes(1)

    def _get_open_entries(self, count: int) -> np.ndarray:
        is_open = self._is_required & (self._outcome.test_counts < count)
        for name in self._outcome.errors:
            is_open[self._layout.entries[name]] = False
        return is_open

    def _add_reason(self, entries: np.ndarray, reason: str) -> None:
        for name in self._layout.get_names(entries):
            self._outcome.reasons.setdefault(name, reason)

    def _detect_random_scan(self, tapes: Sequence[Tape]) -> bool:
        """Return whether the updated entries vary, and require that the state does not choose them.

        A choice that depends on the state can make a mixture of invariant updates non-invariant.
        """
        layout, has_varied = self._layout, False
        is_plain = ~layout.is_discrete & self._is_required
        for name in layout.get_names(self._is_gated):
            is_plain[layout.entries[name]] = False
        for tape, other in zip(tapes, [*tapes[1:], tapes[0]], strict=True):
            selectors = [
                variate
                for variate in tape.iterate_variates(VariateKind.INDEX, VariateKind.PERMUTATION)
                if not variate[1]
            ]
            has_moved = tape.output != tape.start
            has_varied |= (
                bool(selectors) or (has_moved != (other.output != other.start))[is_plain].any()
            )
            if (run := self._transition.replay_tape(tape, start=other.start)) is None:
                continue
            is_different = (has_moved != (run.output != run.start)) & is_plain
            if not all(_has_same_distribution(tape, run, variate) for variate in selectors):
                is_different = self._is_required
            self._add_reason(is_different, "the state decides whether it is updated")
        is_varied_mh = len({len(tape.calls) for tape in tapes}) > 1 and self._is_gated.any()
        return bool(has_varied or is_varied_mh or self._has_unused_variates(tapes))

    def _has_unused_variates(self, tapes: Sequence[Tape]) -> bool:
        """Return whether some step draws too few variates to update every entry."""
        counts = [sum(call.values.size for call in tape.calls) for tape in tapes]
        is_moved = np.any([tape.output != tape.start for tape in tapes], axis=0)
        return bool(min(counts) < (is_moved & self._layout.is_free).sum())

    def _analyse_tape(self, tape: Tape, sweep_index: int, pair_count: int) -> Sweep:
        outcome, layout, generator = self._outcome, self._layout, self._transition.generator
        sweep, updates = self._check_updates(tape, sweep_index, pair_count)
        wrong_updates = [update for update in updates if update.finding.status is Status.WRONG]
        if wrong_updates and any(tape.iterate_variates(VariateKind.PERMUTATION)):
            # A permutation may relabel the state, so that the old and new values do not match.
            for update in wrong_updates:
                self._add_reason(update.block.entries, "it follows a random permutation")
            generator.has_identity_permutations = True
            if other_tape := self._transition.record_tape(tape.start, self._rng):
                updates = self._check_updates(other_tape, sweep_index, pair_count)[1]
            generator.has_identity_permutations = False
            updates = updates if other_tape else []
        for update in updates:
            block, finding = update.block, update.finding
            names = layout.get_names(block.entries)
            if finding.status is Status.VERIFIED:
                outcome.test_counts[block.entries] += 1
                self._verified_sites |= {update.sweep.tape.calls[p].site for p, _ in block.variates}
                for name in names:
                    outcome.verified_findings.setdefault(name, []).append(finding)
            elif finding.status is Status.WRONG:
                outcome.errors |= {name: update for name in names if name not in outcome.errors}
            elif finding.status is Status.UNRESOLVED and _may_be_hidden(update):
                calls = update.sweep.tape.calls
                sites = {call.site for call in calls if call.family.kind is not VariateKind.INDEX}
                self._hidden_updates.append((update, sites))
            elif finding.status is Status.UNRESOLVED:
                self._add_reason(block.entries, finding.detail)
            elif not block.variates and not self._is_random_scan:
                self._add_reason(block.entries, "some sweeps do not draw it")
        self._add_reason(sweep.orphan_entries, "no recorded draw determines it")
        for block in sweep.blocks:
            for name in layout.get_names(block.entries) if block.variates else ():
                outcome.locations[name] = self._transition.get_location(
                    sweep.tape, block.variates[-1]
                )
        self._require_fixed_scan(sweep)
        return sweep

    def _check_updates(
        self, tape: Tape, sweep_index: int, pair_count: int
    ) -> tuple[Sweep, list[Update]]:
        sweep = split_sweep(self._transition, tape)
        assign_gates(sweep, self._is_gated, self._rng)
        if sweep_index % 2 and any(block.gate for block in sweep.blocks[:-1]):
            tape = reject_blocks(sweep, 1.0 if sweep_index == 1 else 0.5, self._rng)
            if not has_same_structure(sweep, tape):
                sweep = split_sweep(self._transition, tape)
                assign_gates(sweep, self._is_gated, self._rng)
            sweep.tape = tape
        is_skipped = ~self._get_open_entries(np.iinfo(int).max)
        if self._is_random_scan and sweep_index % _FIXED_ENTRY_PERIOD:
            for block in sweep.blocks:
                is_skipped[block.entries] |= not block.variates and block.is_unchanged(tape)
        options = AnalysisOptions(
            self._target,
            self._create_other_state(tape.start),
            pair_count,
            is_skipped,
            self._has_single_precision_data,
        )
        updates = SweepAnalysis(sweep, options, self._rng).check_updates()
        return sweep, updates

    def _create_other_state(self, state: np.ndarray) -> np.ndarray:
        """Return a nearby value for each continuous entry, and another for each discrete one."""
        layout = self._layout
        weights = self._rng.dirichlet(np.ones(len(self._states)))
        other_state = state + 0.03 * (weights @ self._states - state)
        for name in layout.get_names(layout.is_discrete):
            entries = layout.entries[name]
            values = np.unique(self._states[:, entries])
            for entry in entries:
                candidates = values[values != state[entry]] if len(values) > 1 else values
                distances = np.abs(candidates - state[entry]) + self._rng.random(len(candidates))
                other_state[entry] = candidates[distances.argmin()]
        return other_state

    def _require_fixed_scan(self, sweep: Sweep) -> None:
        """Require that the state affects neither the order nor the choice of the updates."""
        layout, outcome = self._layout, self._outcome
        blocks = [block for block in sweep.blocks if block.variates]
        order = list(dict.fromkeys(n for block in blocks for n in layout.get_names(block.entries)))
        owned_variates = {variate for block in blocks for variate in block.variates}
        calls = sweep.tape.calls
        owned_sites = {calls[position].site for position, _ in owned_variates}
        is_repeated = _has_repeated_index(sweep.tape)
        selectors = [
            variate
            for variate in sweep.influences
            if variate not in owned_variates
            and not (is_repeated and calls[variate[0]].site in owned_sites | self._verified_sites)
        ]
        has_selectors = bool(selectors) or self._is_random_scan
        common_names = set(order) & set(outcome.order)
        first, second = (
            [n for n in names if n in common_names] for names in (order, outcome.order)
        )
        if not has_selectors and first != second:
            self._add_reason(self._is_required, "the state decides the order of the updates")
        outcome.order = max(outcome.order, order, key=len)
        if outcome.reasons or outcome.errors:
            return
        for variate in selectors[:_MAX_SELECTOR_COUNT]:
            for state in self._rng.choice(self._states, 2):
                run = self._transition.replay_tape(sweep.tape, start=state)
                if run is not None and not self._is_same_choice(sweep.tape, run, variate):
                    entries = sweep.influences[variate]
                    self._add_reason(entries, "the state decides which update is applied")

    def _is_same_choice(self, tape: Tape, other: Tape, variate: Variate) -> bool:
        """Return whether `variate` selects the following calls with the same probabilities."""
        if not _has_same_distribution(tape, other, variate):
            return False
        if tape.get_family(variate).kind is not VariateKind.CONTINUOUS:
            return True

        def find_branches(run: Tape) -> list[float]:
            def evaluate(score: float) -> tuple[object, ...]:
                result = self._transition.replay_tape(run, {variate: Score(score)})
                if result is None:
                    return ()
                is_moved = (result.output != result.start) & ~self._layout.is_discrete
                next_sites = [call.site for call in result.calls[variate[0] + 1 :][:1]]
                return *next_sites, (is_moved & ~self._is_gated).tobytes()

            ends = {score: evaluate(score) for score in (-MAX_SCORE / 2, MAX_SCORE / 2)}
            return find_thresholds(evaluate, {**ends})[0]

        try:
            first, second = find_branches(tape), find_branches(other)
        except UnresolvedError:
            return False
        return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-8)


def _has_repeated_index(tape: Tape) -> bool:
    """Return whether a random scan selects something twice, and so overwrites a draw."""
    indices = [
        (tape.calls[v[0]].site, tape.get_value(v)) for v in tape.iterate_variates(VariateKind.INDEX)
    ]
    return len(set(indices)) < len(indices)


def _may_be_hidden(update: Update) -> bool:
    """Return whether the update may have read a value that a random scan later overwrote."""
    is_last_draw = update.block is update.sweep.blocks[-1] and update.block.gate is None
    return not is_last_draw and _has_repeated_index(update.sweep.tape)


def _has_same_distribution(tape: Tape, other: Tape, variate: Variate) -> bool:
    if not other.has_variate(variate, tape.get_family(variate).kind):
        return False
    first, second = tape.get_parameters(variate), other.get_parameters(variate)
    return len(first) == len(second) and all(map(np.array_equal, first, second, strict=True))
