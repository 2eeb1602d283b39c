"""The bounds of each entry's support, located to the last bit by bisection."""

from collections.abc import Callable
from math import inf, nextafter

import numpy as np

from conjucheck.validation.corrections.estimators.target import RowDensity

# A bound of smaller magnitude is zero, and a more distant one infinite: the log density may
# underflow or overflow there.
_MIN_MAGNITUDE, _MAX_RELATIVE_DISTANCE = 1e-100, 1e30
_SHARED_BOUND_COUNT = 3
_VALUES_PER_STEP = 15
_SIGN_BIT = np.uint64(1 << 63)

# Takes entry indices and values with axes (point, entry), and returns which are in the support.
type _SupportTest = Callable[[np.ndarray, np.ndarray], np.ndarray]


def locate_bounds(density: RowDensity, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval around `origin` in which each entry has a finite log density."""

    def locate_side(sign: int) -> np.ndarray:
        def test_support(entries: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.isfinite(density.evaluate_slices(origin, entries, sign * values))

        return sign * _locate_upper_bounds(test_support, sign * origin) + 0.0

    return locate_side(-1), locate_side(1)


def _locate_upper_bounds(test_support: _SupportTest, origin: np.ndarray) -> np.ndarray:
    bounds, entries = np.full(len(origin), np.inf), np.arange(len(origin))
    distant_values = _MAX_RELATIVE_DISTANCE * (1 + np.abs(origin))
    entries = entries[~test_support(entries, distant_values[None])[0]]

    def bisect_entries(entries: np.ndarray) -> np.ndarray:
        bounds = _bisect_bounds(test_support, entries, origin[entries], distant_values[entries])
        return np.where(np.abs(bounds) < _MIN_MAGNITUDE, 0.0, bounds)

    # Entries usually share their bounds, and two evaluations verify a bound where 64 find it.
    for _ in range(_SHARED_BOUND_COUNT):
        if len(entries) < 2:
            break
        (bound,) = bisect_entries(entries[:1])
        pair = [bound, np.nextafter(bound, np.inf)] if bound else [-_MIN_MAGNITUDE, _MIN_MAGNITUDE]
        is_inside = test_support(entries, np.outer(pair, np.ones(len(entries))))
        is_shared = (is_inside[0] & ~is_inside[1]) | (entries == entries[0])
        bounds[entries[is_shared]], entries = bound, entries[~is_shared]
    if len(entries):
        bounds[entries] = bisect_entries(entries)
    # An open bound, such as x < 1, is the next float, and has the shorter decimal form.
    return np.array(
        [min(b, nextafter(b, inf), key=lambda x: len(repr(x))) for b in bounds.tolist()]
    )


def _bisect_bounds(
    test_support: _SupportTest, entries: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """Return the largest float in the support, between `inside` and `outside`."""
    low, high = _convert_to_ranks(inside), _convert_to_ranks(outside)
    value_count, columns = max(1, _VALUES_PER_STEP // len(entries)), np.arange(len(entries))
    multiples = np.arange(1, value_count + 1, dtype=np.uint64)[:, None]
    while (high - low > 1).any():
        ranks = np.minimum(low + multiples * np.maximum((high - low) // (value_count + 1), 1), high)
        is_inside = test_support(entries, _convert_from_ranks(ranks))
        inside_counts = np.logical_and.accumulate(is_inside).sum(axis=0)
        ranks = np.vstack([low, ranks, high])
        low, high = ranks[inside_counts, columns], ranks[inside_counts + 1, columns]
    return _convert_from_ranks(low)


def _convert_to_ranks(values: np.ndarray) -> np.ndarray:
    """Return the position of each value in the sorted list of all floats."""
    bits = values.astype(float).view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def _convert_from_ranks(ranks: np.ndarray) -> np.ndarray:
    return np.where(ranks & _SIGN_BIT, ranks ^ _SIGN_BIT, ~ranks).view(float)
