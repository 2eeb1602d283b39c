"""The options of a comparison of draws, and their validation."""

import secrets
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from conjucheck.errors import InputError
from conjucheck.result import Resolution

DetectOption = float | tuple[float, float] | Resolution | None
DEFAULT_RESOLUTION = Resolution(mean_sd=0.05, sd_percent=5.0)
DEFAULT_DRAWS = 10_000
FIXED_FALSE_ALARM = 1e-3
CONFIRMED_FALSE_ALARM = 1e-6


@dataclass(frozen=True)
class ComparisonOptions:
    seed: int
    chains: int = 4
    draws: int | None = None  # None: as many as the resolution needs
    tune: int = 1000
    false_alarm: float | None = None
    detect: Resolution | None = None
    affordable_draws: int | None = None  # per chain; only `detect` or a confirmation exceeds it

    @property
    def target_resolution(self) -> Resolution | None:
        """The resolution that sets the draw count. A pass requires it only if `detect` is set."""
        return self.detect or (DEFAULT_RESOLUTION if self.draws is None else None)


def parse_comparison_options(
    seed: int | None = None,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
    false_alarm: float | None = None,
    detect: DetectOption = None,
) -> ComparisonOptions:
    if false_alarm is not None and not (isinstance(false_alarm, Real) and 0 < false_alarm < 0.5):
        raise InputError(f"`false_alarm` must be between 0 and 0.5; got {false_alarm!r}.")
    return ComparisonOptions(
        seed=resolve_seed(seed),
        chains=validate_integer("chains", chains, 1),
        draws=None if draws is None else validate_integer("draws", draws, 1),
        tune=1000 if tune is None else validate_integer("tune", tune, 1),
        false_alarm=false_alarm,
        detect=_parse_resolution(detect),
    )


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random one if it is None, so that every run can be repeated."""
    return secrets.randbelow(10**9) if seed is None else validate_integer("seed", seed, 0)


def validate_integer(name: str, value: Any, minimum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"`{name}` must be an integer >= {minimum}; got {value!r}.")
    return int(value)


def _parse_resolution(detect: Any) -> Resolution | None:
    if detect is None or isinstance(detect, Resolution):
        return detect
    pair = tuple(detect) if isinstance(detect, tuple | list) else (detect, detect)
    if len(pair) != 2 or not all(isinstance(size, Real) and 0 < float(size) <= 1 for size in pair):
        raise InputError(
            "`detect` must be a fraction, such as 0.05 for a shift of 0.05 sd in a mean and 5% in "
            f"an sd, or a pair of such fractions; got {detect!r}."
        )
    return Resolution(float(pair[0]), 100 * float(pair[1]))
