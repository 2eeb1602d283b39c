"""The outcome of the check of one partial claim."""

from dataclasses import dataclass

from conjucheck.result import Blame, Check, Method, Resolution
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis


@dataclass(frozen=True)
class PartialOutcome:
    """`blame` applies to a failure. `false_alarm` is that of a statistical check."""

    check: Check
    method: Method = "exact"
    diagnosis: ClaimDiagnosis | None = None
    resolution: Resolution | None = None
    false_alarm: float | None = None
    blame: Blame = "derivation"
