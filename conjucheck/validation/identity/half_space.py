"""The claim's mass beyond a joint constraint, such as a bound on a sum of many entries.

A search along coordinates stalls on such a boundary, since no single entry can move inwards.
"""

import numpy as np
from scipy import special

from conjucheck.validation.identity.mass_estimation import RowFunction

_CHAIN_COUNT, _STEP_COUNT = 16, 60
_LINE_FRACTIONS = np.linspace(0, 1.5, 61)


def estimate_excluded_mass(
    log_excluded: RowFunction,
    log_claim: RowFunction,
    start: np.ndarray,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Return the excluded point nearest to the claim's centre, and the log mass beyond it.

    `log_excluded` is finite in the excluded region, which holds `start`. Chains that leave a
    Gaussian claim invariant are confined to that region, and their mean gives its direction.
    """
    centre, chains, states = np.median(draws, axis=0), np.tile(start, (_CHAIN_COUNT, 1)), []
    for _ in range(_STEP_COUNT):
        angles = rng.uniform(0, 1, (_CHAIN_COUNT, 1)) ** 2
        first, second = draws[rng.integers(len(draws), size=(2, _CHAIN_COUNT))]
        proposals = centre + np.cos(angles) * (chains - centre)
        proposals += np.sin(angles) * (first - second) / np.sqrt(2)
        chains = np.where(np.isfinite(log_excluded(proposals))[:, None], proposals, chains)
        states.append(chains)
    direction = np.mean(states[_STEP_COUNT // 2 :], axis=(0, 1)) - centre
    line = centre + np.outer(_LINE_FRACTIONS, direction)
    is_excluded = np.isfinite(log_excluded(line))
    # Chains with negligible displacement are on a set of measure zero.
    if not is_excluded.any() or (chains == start).all(axis=1).mean() > 0.25:
        return start, -np.inf
    point = line[is_excluded.argmax()]
    # The first radius holds for any Gaussian, and the second for independent entries of any shape.
    at_centre, at_point = log_claim(np.array([centre, point]))
    weights = np.nan_to_num(direction / draws.var(axis=0), posinf=0, neginf=0)
    radius = np.fmax(
        np.sqrt(2 * (at_centre - at_point)), (point - centre) @ weights / np.std(draws @ weights)
    )
    return point, float(np.nan_to_num(special.log_ndtr(-radius), nan=-np.inf))
