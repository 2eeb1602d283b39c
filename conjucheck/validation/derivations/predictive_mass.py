"""The check that a predictive has total mass 1 on the support of the likelihood."""

from typing import Any

import numpy as np
from scipy import integrate

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.result import Check, Verdict
from conjucheck.validation.derivations.predictive import Predictive

_MASS_TOLERANCE = 1e-5
_TAIL_PROBABILITY = 1e-6  # the likelihood must allow this quantile of the claim


def get_mass_check_name(variable: str) -> str:
    return f"predictive mass of {variable}"


def check_mass(
    predictive: Predictive, support_points: Points, simulated_values: np.ndarray
) -> Check:
    """Compare the claim's mass on the values that the likelihood allows with 1."""
    name, is_discrete = get_mass_check_name(predictive.name), predictive.likelihood.is_discrete
    extreme_points = {variable: values[-4:] for variable, values in support_points.items()}
    interior_value = simulated_values[-1]

    def test_support(value: np.ndarray, reduce: Any = np.any) -> np.ndarray:
        terms = predictive.likelihood.compute_log_density(value, extreme_points)
        return np.broadcast_to(reduce(terms > -np.inf, axis=0), interior_value.size).reshape(
            interior_value.shape
        )

    def find_bound(search_limit: np.ndarray, side: int) -> np.ndarray:
        """Return the bound between `interior_value` and `search_limit`, or infinity if none."""
        is_unbounded = test_support(search_limit)
        allowed_value, excluded_value = (
            np.where(is_unbounded, search_limit, interior_value),
            search_limit,
        )
        for _ in range(0 if is_unbounded.all() else 90):
            midpoint = np.sinh((np.arcsinh(allowed_value) + np.arcsinh(excluded_value)) / 2)
            midpoint = np.floor((allowed_value + excluded_value) / 2) if is_discrete else midpoint
            is_inside = test_support(midpoint)
            allowed_value, excluded_value = (
                np.where(is_inside, midpoint, allowed_value),
                np.where(is_inside, excluded_value, midpoint),
            )
        # A bound that depends on the parameters could be wider at other parameter values.
        is_unbounded = is_unbounded | ~test_support(allowed_value, reduce=np.all)
        return np.where(is_unbounded, np.copysign(np.inf, side), allowed_value)

    if predictive.block is not None:
        distribution = predictive.block.distribution
        assert isinstance(distribution, Univariate)
        low, high = (
            find_bound(distribution.ppf(_TAIL_PROBABILITY), -1),
            find_bound(distribution.isf(_TAIL_PROBABILITY), 1),
        )
        total = float(
            np.min(distribution.cdf(high) - distribution.cdf(low - 1 if is_discrete else low))
        )
    else:
        first, last = (float(find_bound(interior_value + side * 1e12, side)) for side in (-1, 1))
        midpoint = float(np.median(simulated_values).round(0 if is_discrete else 12))
        integral = _compute_total_mass(predictive, first, midpoint, last)
        if integral is None:
            return Check(name, "skipped", "Its sum or integral did not converge numerically.")
        # A censored likelihood has a point mass at each bound, where its density is a probability.
        values, counts = np.unique(simulated_values, return_counts=True)
        atoms = values[(counts > 2) & (not is_discrete)]
        total = integral + sum(
            float(np.exp(predictive.compute_log_density(atom)[0])) for atom in atoms
        )
    status: Verdict = "pass" if abs(total - 1) <= _MASS_TOLERANCE else "fail"
    detail = f"The predictive's total over the values that the model allows is {total:.6g}."
    return Check(name, status, detail, abs(total - 1), _MASS_TOLERANCE)


def _compute_total_mass(
    predictive: Predictive, low: float, midpoint: float, high: float
) -> float | None:
    density = np.vectorize(
        lambda value: np.exp(np.nan_to_num(predictive.compute_log_density(value)[0], nan=-np.inf))
    )
    if not predictive.likelihood.is_discrete:
        parts = integrate.tanhsinh(density, [low, midpoint], [midpoint, high], atol=1e-8, rtol=1e-8)
        total, error = parts.integral.sum(), parts.error.sum()
        return float(total) if error < _MASS_TOLERANCE / 10 else None
    total = 0.0
    for side, bound in ((1, high), (-1, low)):
        # Under a power law, sums over ranges of doubling length form a geometric series.
        start, sums = midpoint + min(side, 0), []
        for power in range(14):
            values = start + side * np.arange(2**power - 1, 2 ** (power + 1) - 1)
            values = values[side * values <= side * bound]
            sums.append(density(values).sum() if values.size else 0.0)
            if power > 4 and sums[-1] < 1e-10:
                break
        else:
            tails = [last**2 / (previous - last) for previous, last in (sums[-3:-1], sums[-2:])]
            if not (tails[1] > 0 and abs(tails[0] - sums[-1] - tails[1]) < _MASS_TOLERANCE / 3):
                return None
            sums.append(tails[1])
        total += sum(sums)
    return float(total)
