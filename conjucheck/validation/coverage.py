"""The rule that a pass covers everything that the user supplied.

Every public check returns through `finalise_result`, with a requirement for each input. An input
therefore needs a check that passed: a skipped or absent check is insufficient.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from conjucheck.result import Method, Resolution, Result


@dataclass(frozen=True)
class Requirement:
    """An input, as a noun phrase, and the checks of which any one tests it."""

    subject: str
    check_names: tuple[str, ...]


def finalise_result(
    result: Result,
    method: Method,
    requirements: Iterable[Requirement],
    detect: Resolution | None = None,
) -> Result:
    """Record `method`, and turn a pass into inconclusive if any input went untested."""
    result = replace(result, method=method)
    if result.verdict != "pass":
        return result
    for requirement in requirements:
        matching_checks = [
            check for check in result.checks if check.name in requirement.check_names
        ]
        if not any(check.status == "pass" for check in matching_checks):
            reason = matching_checks[0].detail if matching_checks else "No check applies."
            return _downgrade_verdict(
                result, f"{requirement.subject} could not be tested. {reason}"
            )
    resolution = result.resolution
    if detect is not None and (
        resolution is None
        or resolution.mean_sd > detect.mean_sd
        or resolution.sd_percent > detect.sd_percent
    ):
        return _downgrade_verdict(result, "The resolution that `detect` requires was not reached.")
    return result


def _downgrade_verdict(result: Result, reason: str) -> Result:
    message = f"{reason} The checks that did run found no disagreement."
    return replace(result, verdict="inconclusive", message=message, resolution=None)
