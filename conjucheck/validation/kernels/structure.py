"""The division of a recorded run into blocks, by changing one variate at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from conjucheck.validation.kernels import variates
from conjucheck.validation.kernels.blocks import Block, Sweep, count_calls
from conjucheck.validation.kernels.tape import (
    ACCEPT_SCORE,
    MAX_SCORE,
    Score,
    Site,
    Tape,
    Variate,
)
from conjucheck.validation.kernels.transition import Transition
from conjucheck.validation.kernels.variates import VariateKind

# More extreme levels can make the stepping-out loop of a slice sampler practically infinite.
OUTER_SCORE = 3.7
PROBE_STEP = 0.05  # as a fraction of a variate's local scale
_MAX_ENUMERATED_COUNT = 128
_MAX_FLIP_CANDIDATE_COUNT = 8
_SPARSE_SCORES = np.array([-5.9, -4.0, -2.5, -1.2, 0.0, 1.2, 2.5, 4.0, 5.9])


@dataclass
class _Group:
    entries: list[int] = field(default_factory=list)
    variates: list[Variate] = field(default_factory=list)


def list_discrete_values(tape: Tape, variate: Variate) -> np.ndarray:
    """Return the support of a discrete variate, or runs of values across a large one."""
    family, parameters = tape.get_family(variate), tape.get_parameters(variate)
    if family is variates.CATEGORICAL:
        return np.arange(len(parameters[0]))
    if family is variates.BINOMIAL and parameters[0] < _MAX_ENUMERATED_COUNT:
        return np.arange(parameters[0] + 1)
    quantiles = tape.invert_score(variate, _SPARSE_SCORES).astype(int)
    if np.ptp(quantiles) < _MAX_ENUMERATED_COUNT // 4:
        return np.arange(quantiles[0], quantiles[-1] + 1)
    return np.union1d(quantiles, quantiles[:-1] + 1)


def generate_alternatives(tape: Tape, variate: Variate, is_deep: bool = False) -> Iterator[float]:
    """Yield overrides that differ from the recorded value. For a continuous one, the first is near.

    `is_deep` adds the extremes that flip a comparison with a probability near 0 or 1.
    """
    family, value = tape.get_family(variate), tape.get_value(variate)
    if family.kind is VariateKind.CONTINUOUS:
        yield value + PROBE_STEP * tape.compute_local_scale(variate)
        scores = [-OUTER_SCORE, OUTER_SCORE][:: 1 if value > 0.5 else -1]
        is_threshold = is_deep and family is variates.UNIFORM
        yield from map(Score, scores + [ACCEPT_SCORE, MAX_SCORE] * is_threshold)
    elif family.kind is not VariateKind.PERMUTATION:
        values = list_discrete_values(tape, variate)
        values = values[values != value]
        log_masses = np.broadcast_to(tape.compute_log_density(variate, values), values.shape)
        yield from values[np.argsort(-log_masses)[:2]].tolist()


def split_sweep(transition: Transition, tape: Tape) -> Sweep:
    """Return the blocks of `tape`, in an order that is consistent with their dependencies."""
    layout = transition.layout
    sweep = Sweep(transition, tape, [], {})
    smooth_variates, influences = _measure_influences(sweep), sweep.influences
    _add_flip_influences(transition, tape, influences)
    sources: list[list[Variate]] = [[] for _ in range(layout.size)]
    for variate, entries in sorted(influences.items()):
        for entry in entries.tolist():
            sources[entry].append(variate)
    is_changed = tape.output != tape.start
    is_ambient = np.zeros(layout.size, dtype=bool)
    if other := transition.replay_tape(tape, ambient_seed=tape.ambient_seed + 1):
        is_ambient = other.output != tape.output
    is_updated = is_changed | layout.is_discrete
    groups, orphans = _group_entries(sources, is_updated, is_ambient)
    orphans += [entry for entry in np.flatnonzero(is_changed).tolist() if not sources[entry]]
    groups = _merge_constrained_groups(transition, _merge_deficient_groups(transition, groups))
    sweep.blocks = [_create_block(transition, tape, group, smooth_variates) for group in groups]
    # A discrete entry that no variate can change may have a conditional with one value.
    is_fixed = layout.is_discrete & ~is_ambient & ~np.array([*map(bool, sources)])
    sweep.orphan_entries = np.array([entry for entry in orphans if not is_fixed[entry]], dtype=int)
    _insert_fixed_entries(sweep, np.flatnonzero(is_fixed))
    return sweep


def _measure_influences(sweep: Sweep) -> set[Variate]:
    """Record the entries that each variate changes, and return the smooth variates."""
    transition, tape, is_discrete = sweep.transition, sweep.tape, sweep.layout.is_discrete
    smooth_variates: set[Variate] = set()
    threshold_sites: set[Site] = set()
    for variate in tape.iterate_variates(VariateKind.CONTINUOUS, VariateKind.DISCRETE):
        call = tape.calls[variate[0]]
        alternatives = list(
            enumerate(generate_alternatives(tape, variate, bool(is_discrete.any())))
        )
        if call.site in threshold_sites:
            alternatives.append(alternatives.pop(0))
        for index, value in alternatives:
            if (run := transition.replay_tape(tape, {variate: value})) is None:
                continue
            if len(run.calls) != len(tape.calls) and count_calls(run, call.site) != count_calls(
                tape, call.site
            ):
                sweep.looping_sites.add(call.site)
            if (entries := np.flatnonzero(run.output != tape.output)).size:
                sweep.influences[variate] = entries
                if index == 0 and not run.has_fresh_calls:
                    sweep.probe_changes[tape, variate] = (run.output - tape.output)[entries]
                if call.family.kind is VariateKind.CONTINUOUS:
                    if index == 0 or not is_discrete[entries].any():
                        smooth_variates.add(variate)
                    else:
                        threshold_sites.add(call.site)
                break
    return smooth_variates


def _add_flip_influences(
    transition: Transition, tape: Tape, influences: dict[Variate, np.ndarray]
) -> None:
    """Find the variate of a discrete move that is certain to be accepted, from its reverse."""
    is_unexplained = transition.layout.is_discrete & (tape.output != tape.start)
    for entries in influences.values():
        if len(entries) == 1:
            is_unexplained[entries] = False
    unused_variates = [
        variate
        for variate in tape.iterate_variates(VariateKind.CONTINUOUS)
        if variate not in influences and tape.get_family(variate) is variates.UNIFORM
    ]
    for entry in np.flatnonzero(is_unexplained):
        start = tape.start.copy()
        start[entry] = tape.output[entry]
        for variate in unused_variates[:_MAX_FLIP_CANDIDATE_COUNT]:
            runs = [
                transition.replay_tape(tape, {variate: Score(score)}, start=start)
                for score in (-MAX_SCORE, MAX_SCORE)
            ]
            if runs[0] and runs[1] and runs[0].output[entry] != runs[1].output[entry]:
                influences[variate] = np.array([entry])
                unused_variates.remove(variate)
                break


def _group_entries(
    sources: Sequence[list[Variate]], is_updated: np.ndarray, is_ambient: np.ndarray
) -> tuple[list[_Group], list[int]]:
    """Give each variate to the first entry that it influences. Return the orphans as well."""
    entries = [entry for entry in np.flatnonzero(is_updated).tolist() if sources[entry]]
    entries.sort(key=lambda entry: (sources[entry][-1], is_ambient[entry], len(sources[entry])))
    groups: list[_Group] = []
    owners: dict[Variate, int] = {}
    orphans: list[int] = []
    for entry in entries:
        if new_variates := [variate for variate in sources[entry] if variate not in owners]:
            owners |= dict.fromkeys(new_variates, len(groups))
            groups.append(_Group([entry], new_variates))
            continue
        group = groups[max(owners[variate] for variate in sources[entry])]
        is_orphan = is_ambient[entry] and not is_ambient[group.entries[0]]
        (orphans if is_orphan else group.entries).append(entry)
    return groups, orphans


def _merge_groups(groups: Sequence[_Group]) -> _Group:
    return _Group(
        [entry for group in groups for entry in group.entries],
        sorted(variate for group in groups for variate in group.variates),
    )


def _merge_deficient_groups(transition: Transition, groups: list[_Group]) -> list[_Group]:
    """Merge a group that has too few variates with the preceding ones that have the rest."""
    is_coordinate = transition.layout.is_free & ~transition.layout.is_discrete
    merged_groups: list[_Group] = []
    for group in groups:
        merged_groups.append(group)
        shortage = 0
        for index in reversed(range(len(merged_groups))):
            shortage += is_coordinate[merged_groups[index].entries].sum()
            shortage -= len(merged_groups[index].variates)
            if not is_coordinate[merged_groups[index].entries].any():
                break
            if shortage <= 0:
                if shortage == 0:
                    merged_groups[index:] = [_merge_groups(merged_groups[index:])]
                break
    return merged_groups


def _merge_constrained_groups(transition: Transition, groups: list[_Group]) -> list[_Group]:
    """Merge the groups of one simplex or symmetric matrix, which is invalid if partly updated."""
    layout = transition.layout
    for entries in (*layout.simplexes, *layout.symmetric_matrices):
        members = set(entries.ravel().tolist())
        indices = [i for i, group in enumerate(groups) if members.intersection(group.entries)]
        if len(indices) > 1:
            merged_group = _merge_groups([groups[index] for index in indices])
            groups = [
                merged_group if index == indices[0] else group
                for index, group in enumerate(groups)
                if index not in indices[1:]
            ]
    return groups


def _create_block(
    transition: Transition, tape: Tape, group: _Group, smooth_variates: set[Variate]
) -> Block:
    layout, entries = transition.layout, np.array(group.entries)

    def create_block(own: Sequence[Variate], is_smooth: bool, is_regular: bool = True) -> Block:
        surplus = tuple(variate for variate in group.variates if variate not in set(own))
        smooth, discrete = (tuple(own), ()) if is_smooth else ((), tuple(own))
        return Block(entries, smooth, discrete, surplus, is_regular=is_regular)

    if layout.is_discrete[entries].all():
        return create_block(group.variates[-1:], is_smooth=False)
    dimension = int(layout.is_free[entries].sum())
    candidates = [variate for variate in group.variates if variate in smooth_variates]
    if layout.is_discrete[entries].any() or not 0 < dimension <= len(candidates):
        return create_block(candidates, is_smooth=True, is_regular=False)
    if len(candidates) == dimension + 1 and _is_scale_invariant(
        transition, tape, group, candidates
    ):
        return Block(entries, tuple(candidates), radial_groups=(tuple(candidates),))
    # A step size may be drawn after the proposal's own variates.
    for position in sorted({position for position, _ in candidates}, reverse=True):
        own = [variate for variate in candidates if variate[0] == position]
        if len(own) == dimension:
            return create_block(own, is_smooth=True)
    return create_block(candidates[-dimension:], is_smooth=True)


def _is_scale_invariant(
    transition: Transition, tape: Tape, group: _Group, candidates: Sequence[Variate]
) -> bool:
    if any(tape.get_family(variate) is not variates.GAMMA for variate in candidates):
        return False
    run = transition.replay_tape(tape, {v: 1.7 * tape.get_value(v) for v in candidates})
    return run is not None and np.allclose(
        run.output[group.entries], tape.output[group.entries], rtol=1e-12, atol=0
    )


def _insert_fixed_entries(sweep: Sweep, entries: np.ndarray) -> None:
    """Add a block without variates for each of `entries`, beside its neighbour in the variable."""
    layout = sweep.layout
    positions = {int(e): float(i) for i, block in enumerate(sweep.blocks) for e in block.entries}
    keyed_blocks = [(float(index), block) for index, block in enumerate(sweep.blocks)]
    for entry in entries.tolist():
        (name,) = layout.get_names([entry])
        neighbours = [other for other in layout.entries[name].tolist() if other in positions]
        nearest = min(neighbours, key=lambda other: abs(other - entry), default=None)
        position = -1.0 if nearest is None else positions[nearest] + np.sign(entry - nearest) / 2
        keyed_blocks.append((position, Block(np.array([entry]))))
    sweep.blocks = [block for _, block in sorted(keyed_blocks, key=lambda pair: pair[0])]
