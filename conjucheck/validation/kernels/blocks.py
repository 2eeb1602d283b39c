"""A block: the entries that some variates determine. A sweep is a sequence of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from conjucheck.validation.kernels.findings import UnresolvedError
from conjucheck.validation.kernels.layout import StateLayout
from conjucheck.validation.kernels.tape import Gate, Site, Tape, Variate
from conjucheck.validation.kernels.transition import Transition


@dataclass(frozen=True, eq=False)
class Block:
    """An update of `entries`.

    In a regular block, `smooth_variates` are coordinates of the continuous entries, and each of
    `discrete_variates` selects the value of a discrete one. `surplus_variates` also influence the
    entries, and are held fixed. Each of `radial_groups` has gamma variates of which only the
    proportions matter, so their sum is a further coordinate.
    """

    entries: np.ndarray
    smooth_variates: tuple[Variate, ...] = ()
    discrete_variates: tuple[Variate, ...] = ()
    surplus_variates: tuple[Variate, ...] = ()
    radial_groups: tuple[tuple[Variate, ...], ...] = ()
    gate: Gate | None = None
    is_regular: bool = True

    @property
    def variates(self) -> tuple[Variate, ...]:
        return self.discrete_variates + self.smooth_variates

    @property
    def is_scalar(self) -> bool:
        return self.is_regular and len(self.entries) == len(self.variates) == 1

    def get_coordinates(self, layout: StateLayout) -> np.ndarray:
        """Return the free continuous entries."""
        return self.entries[layout.is_free[self.entries] & ~layout.is_discrete[self.entries]]

    def is_unchanged(self, tape: Tape) -> bool:
        return bool((tape.output[self.entries] == tape.start[self.entries]).all())


def merge_blocks(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return Block(
        np.concatenate([block.entries for block in blocks]),
        tuple(variate for block in blocks for variate in block.smooth_variates),
        tuple(variate for block in blocks for variate in block.discrete_variates),
        tuple(variate for block in blocks for variate in block.surplus_variates),
        tuple(group for block in blocks for group in block.radial_groups),
        next((block.gate for block in blocks if block.gate), None),
        all(block.is_regular for block in blocks),
    )


@dataclass(eq=False)
class Sweep:
    """One recorded run, split into its updates in the order in which they happen."""

    transition: Transition
    tape: Tape
    blocks: list[Block]
    influences: dict[Variate, np.ndarray]  # the entries of the output that each variate changes
    # The sites of rejection loops, whose number of calls depends on their own variates.
    looping_sites: set[Site] = field(default_factory=set)
    # The entries that changed, although no recorded variate determines them.
    orphan_entries: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    are_orphans_first: bool = False
    # By run and variate: the change in its influenced entries when it moves by `PROBE_STEP`.
    probe_changes: dict[tuple[Tape, Variate], np.ndarray] = field(default_factory=dict)

    @property
    def layout(self) -> StateLayout:
        return self.transition.layout

    def get_earlier_blocks(self, block: Block) -> list[Block]:
        """Return the blocks before `block`, which may be a merger of consecutive ones."""
        first_entry = block.entries[0]
        count = next(i for i, other in enumerate(self.blocks) if other.entries[0] == first_entry)
        return self.blocks[:count]

    def get_earlier_entries(self, block: Block) -> np.ndarray:
        orphans = self.orphan_entries[: None if self.are_orphans_first else 0]
        return np.concatenate([orphans, *(b.entries for b in self.get_earlier_blocks(block))])

    def get_context(self, block: Block, tape: Tape | None = None) -> np.ndarray:
        """Return the state just before the update of `block`."""
        tape, entries = tape or self.tape, self.get_earlier_entries(block)
        state = tape.start.copy()
        state[entries] = tape.output[entries]
        return state

    def run_block(
        self, block: Block, overrides: dict[Variate, float], tape: Tape | None = None
    ) -> Tape | None:
        """Replay with new values of the variates of `block`, which must still determine it."""
        tape = tape or self.tape
        run = self.transition.replay_tape(tape, overrides)
        if run is None or not np.isfinite(run.output[block.entries]).all():
            return None
        is_retried = len(run.calls) != len(tape.calls) and any(
            count_calls(run, site) != count_calls(tape, site)
            for site in {call.site for p, _ in block.variates for call in tape.calls[p : p + 1]}
        )
        if run.has_fresh_calls and not is_retried:
            other = self.transition.replay_tape(tape, overrides, fresh_seed=tape.fresh_seed + 1)
            is_retried = other is not None and bool(
                (other.output[block.entries] != run.output[block.entries]).any()
            )
        if is_retried:
            raise UnresolvedError("the number of its draws depends on their values")
        return run


def count_calls(tape: Tape, site: Site) -> int:
    return sum(call.site == site for call in tape.calls)
