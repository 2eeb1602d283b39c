"""Short ordinary runs of a step, which give typical states and show whether it can be replayed."""

import copy
from dataclasses import dataclass, field

import numpy as np

from conjucheck.validation.kernels.layout import Target
from conjucheck.validation.kernels.transition import (
    Extras,
    StepError,
    Transition,
    draw_seed,
    get_global_fingerprint,
    seed_global_generators,
)

_WARM_UP_LENGTH, _BATCH_LENGTH = 16, 16
_EXTRAS_LENGTH = 220  # longer than a typical adaptation window


@dataclass(frozen=True)
class InvalidStep:
    """A step from a state in the support to one outside it."""

    start: np.ndarray
    output: np.ndarray
    seed: int | None


@dataclass(frozen=True)
class ChainRun:
    """`states` begins with the start. The run ends early if the step raises `error`."""

    states: np.ndarray
    seeds: list[int]
    extras: Extras | None
    error: StepError | None

    def find_invalid_step(self, target: Target) -> InvalidStep | None:
        if (is_valid := np.isfinite(target(self.states[1:])[0])).all():
            return None
        index = int(is_valid.argmin())
        return InvalidStep(self.states[index], self.states[index + 1], self.seeds[index])


def run_chain(
    transition: Transition,
    start: np.ndarray,
    length: int,
    rng: np.random.Generator,
    extras: Extras | None = None,
) -> ChainRun:
    states, seeds = np.tile(start, (length + 1, 1)), rng.integers(2**62, size=length).tolist()
    for index, seed in enumerate(seeds):
        try:
            states[index + 1], extras = transition.run_step(states[index], seed, extras)
        except StepError as error:
            return ChainRun(states[: index + 1], seeds, extras, error)
    return ChainRun(states, seeds, extras, None)


@dataclass
class Pilot:
    states: np.ndarray  # rows with a finite log density
    final_states: np.ndarray  # of each chain
    has_moved: np.ndarray  # a mask of the entries
    is_reproducible: bool = True
    has_hidden_state: bool = False  # whether the items that the step adds to a state affect it
    invalid_steps: list[InvalidStep] = field(default_factory=list)


def run_pilot(
    transition: Transition,
    target: Target,
    starts: np.ndarray,
    is_required: np.ndarray,
    rng: np.random.Generator,
    length: int = _WARM_UP_LENGTH,
) -> Pilot:
    """Run a chain from each of `starts`, for `length` steps of warm-up and as many again.

    Raise StepError if the step raises at a typical state.
    """
    pilot = Pilot(starts, starts, np.zeros(transition.layout.size, dtype=bool))
    fingerprint, chains, start_errors = get_global_fingerprint(), [], []
    for start in starts:
        try:
            chains.append(_extend_pilot(transition, target, pilot, start, length, length, rng))
        except _AtypicalStateError as error:
            start_errors.append(error.step_error)
    if not chains:
        raise start_errors[0]
    transition.uses_global_generators = get_global_fingerprint() != fingerprint
    pilot.states = np.concatenate(chains)
    pilot.final_states = np.array([states[-1] for states in chains])
    if pilot.invalid_steps:
        return pilot
    _compare_repeated_steps(transition, pilot, rng)
    # A random scan needs many steps to reach every entry.
    is_continuous, idle_count = is_required & ~transition.layout.is_discrete, 0
    while not pilot.has_moved[is_continuous].all() and idle_count < 400 + 12 * len(is_continuous):
        moved_count = pilot.has_moved.sum()
        _extend_pilot(transition, target, pilot, rng.choice(pilot.states), 0, _BATCH_LENGTH, rng)
        idle_count = 0 if pilot.has_moved.sum() > moved_count else idle_count + _BATCH_LENGTH
    return pilot


class _AtypicalStateError(Exception):
    """A numerical error occurred before the chain had left its arbitrary start."""

    def __init__(self, step_error: StepError) -> None:
        self.step_error = step_error


def _extend_pilot(
    transition: Transition,
    target: Target,
    pilot: Pilot,
    start: np.ndarray,
    warm_up_length: int,
    length: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the valid states after the warm-up, and record the moves in `pilot`."""
    run = run_chain(transition, start, warm_up_length + length, rng)
    pilot.has_moved |= (run.states != start).any(axis=0)
    if invalid_step := run.find_invalid_step(target):  # any exception is only its consequence
        pilot.invalid_steps.append(invalid_step)
        count = 1 + run.seeds.index(invalid_step.seed or 0)
        return run.states[count // 2 : count]
    if run.error is not None:
        is_numerical = isinstance(run.error.__cause__, ArithmeticError | ValueError)
        if is_numerical and len(run.states) <= warm_up_length // 4:
            raise _AtypicalStateError(run.error)
        raise run.error
    return run.states[warm_up_length + 1 :]


def _compare_repeated_steps(transition: Transition, pilot: Pilot, rng: np.random.Generator) -> None:
    """Find out whether the model's variables and the seeds determine the output of a step."""

    def run_step(state: np.ndarray, seed: int, extras: Extras | None) -> tuple[np.ndarray, Extras]:
        if transition.uses_global_generators:
            seed_global_generators(seed)
        return transition.run_step(state, seed, extras)

    state, extras = pilot.states[-1], None
    for index in range(_EXTRAS_LENGTH):
        if index >= _BATCH_LENGTH and not extras:
            return
        seed = draw_seed(rng)
        first, second = (run_step(state, seed, None)[0] for _ in range(2))
        pilot.is_reproducible &= np.array_equal(first, second, equal_nan=True)
        state, extras = run_step(state, seed, copy.copy(extras))
        if not np.allclose(state, first, rtol=1e-9, atol=1e-12, equal_nan=True):
            pilot.has_hidden_state = bool(extras)
            pilot.is_reproducible &= bool(extras)
            return
        if not np.isfinite(state).all():
            return
