"""Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 70 internal error, 130 interrupted."""

from collections.abc import Iterable

PASSED = 0
FAILED = 1
INVALID_INPUT = 2
INCONCLUSIVE = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130
BROKEN_PIPE = 141


def get_exit_code(verdicts: Iterable[str | None]) -> int:
    """Return the exit code of the worst verdict: fail, then inconclusive, then pass."""
    distinct_verdicts = set(verdicts)
    if "fail" in distinct_verdicts:
        return FAILED
    return INCONCLUSIVE if "inconclusive" in distinct_verdicts else PASSED
