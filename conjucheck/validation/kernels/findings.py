"""The outcome of the exact test of one update."""

from dataclasses import dataclass
from enum import Enum, auto

from conjucheck.validation.kernels.tape import Tape

# Smaller errors pass, so that a guard such as `+ 1e-10` in a sampler is not a failure.
MIN_TOLERANCE = 2e-8
# A point with a larger rounding error does not count towards an exact pass.
MAX_TOLERANCE = 1e-6
# An absolute error in a probability that is negligible.
MASS_TOLERANCE = 1e-9
# A support that omits or adds more posterior mass than this is wrong.
MAX_MISSING_MASS = 1e-7


class Status(Enum):
    VERIFIED = auto()
    WRONG = auto()
    UNRESOLVED = auto()  # the update has a form that the exact methods cannot decide
    IMPRECISE = auto()  # rounding error prevented a test at this state


class UpdateKind(Enum):
    """The values are the display names."""

    CONDITIONAL = "a draw from the full conditional"
    COLLAPSED = "a draw from a marginal, which later draws complete"
    REVERSIBLE = "a move that satisfies detailed balance"
    INVARIANT = "a move that leaves the conditional invariant"


@dataclass(frozen=True)
class Finding:
    """`detail` is a clause. `witness` is a run that shows the error of a Metropolis step."""

    status: Status
    detail: str = ""
    deviation: float = 0.0
    tolerance: float = MIN_TOLERANCE
    kind: UpdateKind = UpdateKind.CONDITIONAL
    causes: tuple[str, ...] = ()
    witness: Tape | None = None
    # The drawn and the implied distribution, if the test measured them.
    distributions: tuple[str, str] | None = None


class UnresolvedError(Exception):
    """An assumption of an exact method does not hold. The message is a clause that names it."""
