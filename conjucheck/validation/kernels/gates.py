"""The accept-reject tests of a step: which calls draw for them, and which block each controls."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjucheck.validation.kernels.blocks import Block, Sweep, merge_blocks
from conjucheck.validation.kernels.structure import OUTER_SCORE
from conjucheck.validation.kernels.tape import REJECT_SCORE, Gate, Score, Site, Tape
from conjucheck.validation.kernels.transition import Transition
from conjucheck.validation.kernels.variates import NORMAL, VariateKind

_REJECTION_SCORE = 7.0
_TRIAL_COUNT = 12


def register_gate_sites(transition: Transition, tapes: Sequence[Tape]) -> np.ndarray:
    """Mark the sites of accept-reject tests in the generator. Return a mask of their entries."""
    is_gated = np.zeros(transition.layout.size, dtype=bool)
    if transition.layout.is_discrete.all():
        return is_gated
    tapes_by_site: dict[Site, list[Tape]] = {}
    for tape in tapes:
        for site, family in {call.site: call.family for call in tape.calls}.items():
            if family is not NORMAL and family.kind in (
                VariateKind.CONTINUOUS,
                VariateKind.DISCRETE,
            ):
                tapes_by_site.setdefault(site, []).append(tape)
    directions = {}
    for site, site_tapes in tapes_by_site.items():
        for direction in (1, -1):
            is_rejected = _find_rejected_entries(transition, site_tapes, site, direction)
            if is_rejected.any():
                directions[site] = direction
                is_gated |= is_rejected
                break
    transition.generator.gate_directions = directions
    return is_gated


def _find_rejected_entries(
    transition: Transition, tapes: Sequence[Tape], site: Site, direction: int
) -> np.ndarray:
    """Return the entries that move at one extreme of the site's variates but not at the other."""
    is_continuous = ~transition.layout.is_discrete

    def run_at_score(tape: Tape, score: float) -> np.ndarray | None:
        transition.generator.site_scores = {site: direction * score}
        run = transition.replay_tape(tape)
        transition.generator.site_scores = {}
        return None if run is None else run.output

    rejection_counts, exception_count = np.zeros(len(is_continuous), int), 0
    for tape in tapes:
        accepted = run_at_score(tape, -OUTER_SCORE)
        nearby = run_at_score(tape, -OUTER_SCORE - 1e-6)
        if accepted is None or nearby is None:
            continue
        if (accepted != nearby).any():  # the output is a smooth function of this variate
            return np.zeros_like(is_continuous)
        if (rejected := run_at_score(tape, _REJECTION_SCORE)) is not None:
            has_moved, has_stayed = accepted != tape.start, rejected == tape.start
            rejection_counts += is_continuous & has_moved & has_stayed
            exception_count += (is_continuous & ~has_moved & ~has_stayed).sum()
    # A random scan also stops some updates, but starts as many others.
    return (rejection_counts > 0) & (rejection_counts.sum() > 4 * exception_count)


def assign_gates(sweep: Sweep, is_gated: np.ndarray, rng: np.random.Generator) -> None:
    """Find the gate of each block in `is_gated`, and merge the blocks that share one."""
    layout, assigned_gates, index = sweep.layout, set[Gate](), 0
    gated_names = set(layout.get_names(is_gated))
    while index < len(sweep.blocks):
        block = sweep.blocks[index]
        is_candidate = gated_names.intersection(layout.get_names(block.entries))
        if is_candidate and (match := _find_gate(sweep, block, assigned_gates, rng)):
            gate, is_reverted = match
            members = [
                other_index
                for other_index in range(index, len(sweep.blocks))
                if is_reverted[sweep.blocks[other_index].entries].any()
            ]
            merged_block = merge_blocks([sweep.blocks[member] for member in members])
            is_regular = merged_block.is_regular and not merged_block.discrete_variates
            sweep.blocks[index] = replace(merged_block, gate=gate, is_regular=is_regular)
            for member in reversed(members[1:]):
                del sweep.blocks[member]
            assigned_gates.add(gate)
        index += 1


def _find_gate(
    sweep: Sweep, block: Block, assigned_gates: set[Gate], rng: np.random.Generator
) -> tuple[Gate, np.ndarray] | None:
    """Return the gate that can reject `block`, and a mask of the entries that it reverts."""
    transition, tape = sweep.transition, sweep.tape
    earlier_variates = {v for other in sweep.get_earlier_blocks(block) for v in other.variates}
    name, gates = sweep.layout.get_names(block.entries)[0], list[Gate]()
    # A gate has an effect only on a move that can be rejected, so try several proposals.
    for trial in range(_TRIAL_COUNT if block.smooth_variates else 0):
        varied_variates = list(block.smooth_variates)
        if trial >= _TRIAL_COUNT // 3:
            position = varied_variates[0][0]
            siblings = ((position, element) for element in range(tape.calls[position].values.size))
            varied_variates += [variate for variate in siblings if variate not in earlier_variates]
        scores = rng.normal(0, 1.5, len(varied_variates)) if trial > 1 else [2.0 - 4.0 * trial]
        run = transition.replay_tape(
            tape, dict(zip(varied_variates, map(Score, scores), strict=False))
        )
        if run is None or block.is_unchanged(run):
            continue
        gates = [
            (key, element)
            for key, call in run.gate_calls.items()
            for element in range(call.values.size)
            if (key, element) not in assigned_gates
        ]
        if match := _bisect_gates(transition, run, block, gates):
            return match
    # A gross error can make every move certain to be accepted.
    is_whole = np.array_equal(sweep.layout.entries[name], np.sort(block.entries))
    later_gates = [gate for gate in gates if gate[0][0] > block.variates[-1][0]]
    return (later_gates[0], sweep.layout.get_mask(name)) if is_whole and later_gates else None


def _bisect_gates(
    transition: Transition, run: Tape, block: Block, gates: list[Gate]
) -> tuple[Gate, np.ndarray] | None:
    def reject_gates(selection: Sequence[Gate]) -> Tape | None:
        other = transition.replay_tape(run, gate_scores=dict.fromkeys(selection, REJECT_SCORE))
        return other if other is not None and block.is_unchanged(other) else None

    # Gates are usually drawn in the order of their blocks.
    rejected_run = reject_gates(gates[:1]) if gates else None
    if rejected_run is None:
        if len(gates) < 2 or reject_gates(gates) is None:
            return None
        while len(gates) > 1:
            half = len(gates) // 2
            gates = gates[:half] if reject_gates(gates[:half]) else gates[half:]
        rejected_run = reject_gates(gates)
    if rejected_run is None:
        return None
    is_reverted = (rejected_run.output == run.start) & (run.output != run.start)
    is_discrete = transition.layout.is_discrete
    # A later discrete entry can return to its old value by chance, and a later move can leave
    # the support.
    return gates[0], is_reverted & ~is_discrete


def reject_blocks(sweep: Sweep, fraction: float, rng: np.random.Generator) -> Tape:
    """Return the run with a fraction of its moves rejected, which later updates must respect."""
    transition, tape = sweep.transition, sweep.tape
    for block in sweep.blocks:
        if block.gate is None or rng.random() > fraction:
            continue
        for trial in range(_TRIAL_COUNT):  # a move that is certain to be accepted is redrawn
            scores = map(Score, rng.normal(0, 1.5, len(block.variates) if trial else 0))
            overrides = dict(zip(block.variates, scores, strict=False))
            run = transition.replay_tape(tape, overrides, gate_scores={block.gate: REJECT_SCORE})
            if run is not None and block.is_unchanged(run):
                tape = run
                break
    return tape


def has_same_structure(sweep: Sweep, tape: Tape) -> bool:
    """Return whether the blocks of `sweep` also describe `tape`."""
    is_known = tape.output == sweep.tape.output
    for block in sweep.blocks:
        is_known[block.entries] |= bool(block.variates)
    first, second = ([(c.site, c.shape) for c in run.calls] for run in (tape, sweep.tape))
    return first == second and bool(is_known.all())
