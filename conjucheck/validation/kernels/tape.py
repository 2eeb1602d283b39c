"""The record of one run of a step: its generator calls, and the variates that they returned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjucheck.validation.kernels.variates import CATEGORICAL, VariateFamily, VariateKind

# The index of a call stack. A helper function has one site for each of its callers.
type Site = int
# The position of a call on the tape, and the flat index of one of its values.
type Variate = tuple[int, int]
# A gate is the variate of an accept-reject test. Code may skip it for a move that is always
# accepted, so it has no position: its key is (next position, site, repetition).
type GateKey = tuple[int, Site, int]
type Gate = tuple[GateKey, int]

# The normal scores of gates that accept every possible move, and only certain ones.
ACCEPT_SCORE, REJECT_SCORE = -37.0, 8.2
# It leaves a mass of 3e-14. A larger uniform can exceed a cumulative sum that rounds below 1.
MAX_SCORE = 7.5


class Score(float):
    """An override that gives a variate's quantile as a normal score, instead of its value."""


@dataclass(slots=True, eq=False)
class Call:
    """One generator call. `values` is flat, and is never modified."""

    site: Site
    family: VariateFamily
    parameters: tuple[Any, ...]
    shape: tuple[int, ...]
    values: np.ndarray

    def get_parameters(self, element: int) -> tuple[Any, ...]:
        """Return the parameters of the variate at the flat index `element`."""
        if not self.shape or self.family.kind is VariateKind.PERMUTATION:
            return self.parameters
        index = np.unravel_index(element, self.shape)
        if self.family is CATEGORICAL:
            (weights,) = self.parameters
            return (np.broadcast_to(weights, (*self.shape, weights.shape[-1]))[index],)
        return tuple(
            np.broadcast_to(value, self.shape)[index] if isinstance(value, np.ndarray) else value
            for value in self.parameters
        )


@dataclass(slots=True, eq=False)
class Tape:
    """The inputs that determine a run, and its `output`. States are flat vectors."""

    start: np.ndarray
    output: np.ndarray
    calls: list[Call] = field(default_factory=list)
    gate_calls: dict[GateKey, Call] = field(default_factory=dict)
    gate_scores: Mapping[Gate, float] = field(default_factory=dict)  # the rest accept
    fresh_seed: int = 0  # for calls that are not on the tape
    ambient_seed: int = 0  # for randomness that is not recorded, such as `np.random.normal`
    has_fresh_calls: bool = False

    def iterate_variates(self, *kinds: VariateKind) -> Iterator[Variate]:
        for position, call in enumerate(self.calls):
            if call.family.kind in kinds:
                yield from ((position, element) for element in range(call.values.size))

    def get_family(self, variate: Variate) -> VariateFamily:
        return self.calls[variate[0]].family

    def get_value(self, variate: Variate) -> float:
        return float(self.calls[variate[0]].values[variate[1]])

    def get_parameters(self, variate: Variate) -> tuple[Any, ...]:
        return self.calls[variate[0]].get_parameters(variate[1])

    def has_variate(self, variate: Variate, kind: VariateKind) -> bool:
        position, element = variate
        return (
            position < len(self.calls)
            and element < self.calls[position].values.size
            and self.calls[position].family.kind is kind
        )

    def invert_score(self, variate: Variate, score: Any) -> Any:
        return self.get_family(variate).invert_score(score, *self.get_parameters(variate))

    def compute_log_density(self, variate: Variate, value: Any = None) -> Any:
        """Return the log density of `variate` at `value`, or else at its recorded value."""
        value = self.get_value(variate) if value is None else value
        return self.get_family(variate).compute_log_density(value, *self.get_parameters(variate))

    def compute_local_scale(self, variate: Variate) -> float:
        """Return a distance from the recorded value over which the density varies smoothly."""
        lower, upper = self.get_family(variate).bounds
        first, second = self.invert_score(variate, np.array([-0.5, 0.5]))
        value = self.get_value(variate)
        return float(
            min(max(second - first, 1e-3 * abs(value - first)), value - lower, upper - value)
        )
