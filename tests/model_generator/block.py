"""The interface of a block: variables that are independent of the rest of the model."""

from enum import StrEnum
from typing import Any, Protocol


class RejectedDrawError(Exception):
    """The drawn values cannot be represented or labelled in float64, so they are drawn again."""


class MutationKind(StrEnum):
    PARAMETER = "parameter"
    SUPPORT_TOO_SMALL = "support too small"
    SUPPORT_TOO_LARGE = "support too large"
    DROPPED_COMPONENT = "dropped component or mode"
    WRONG_WEIGHTS = "wrong weights"
    IGNORED_TRUNCATION = "ignored truncation"
    WRONG_FAMILY = "wrong family"
    IGNORED_DEPENDENCE = "ignored dependence"
    PERMUTED_ENTRIES = "permuted entries"


class Block(Protocol):
    """A `specification` holds a claim's parameters, in a type that is private to the block."""

    name: str
    features: list[str]
    correct_specification: Any

    def add_variables(self):
        """Add the prior and the likelihood to the PyMC model on the context stack."""

    def build_claim(self, specification):
        """Return the block's part of the `posterior` argument of `cc.check`."""

    def measure_distance(self, specification):
        """Return the oracle's total variation distance from the claim to the posterior."""

    def list_mutation_kinds(self):
        """Return each `MutationKind` that applies to the block."""

    def draw_mutation(self, kind, rng):
        """Return a mutated specification and a description of the mutation."""
