"""The comparison of a predictive density with the ratio of evidences, p(y, y*) / p(y)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Pareto
from conjucheck.backends.density import Points
from conjucheck.backends.points import concatenate_points, select_points
from conjucheck.errors import InputError
from conjucheck.result import Check
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim, parse_claim
from conjucheck.validation.claims.factors import CONDITIONAL_COST
from conjucheck.validation.claims.scipy_adapter import NoScoresError
from conjucheck.validation.corrections.family_fitting import fit_pareto
from conjucheck.validation.corrections.search import merge_factors, refit_family
from conjucheck.validation.derivations.predictive import Predictive
from conjucheck.validation.derivations.predictive_mass import check_mass
from conjucheck.validation.identity.density_identity import IdentityOutcome
from conjucheck.validation.identity.rounding_error import estimate_unstable_loss

type UpdateFunction = Callable[[np.ndarray], Mapping[Any, Any]]
_UPDATED_CHECK = "updated posterior"
_UPDATE_TOLERANCE = 1e-6
_MIN_COMPARISON_COUNT, _MAX_COMPARISON_COUNT, _COMPARISON_BUDGET = 15, 64, 40_000
_SIMULATED_VALUE_COUNT = 20_000
_MAX_DEVIATION = 1e100  # replaces an infinite deviation, which JSON cannot store


def get_density_check_name(variable: str) -> str:
    return f"predictive density of {variable}"


def check_updated_posterior(
    predictives: Sequence[Predictive],
    posterior: Claim,
    identity: IdentityOutcome,
    updated: UpdateFunction,
    rng: np.random.Generator,
) -> Check:
    """Test `updated` by Bayes' rule, for whichever predictive it describes."""
    outcomes = []
    for predictive in predictives:
        (value,) = predictive.simulate_observations(posterior.sample_interior(1, rng), rng)[
            predictive.name
        ]
        updated_posterior = _call_updated(updated, value, posterior)
        points = updated_posterior.sample_interior(12, rng)
        log_likelihood = predictive.likelihood.compute_log_density(value, points).sum(axis=1)
        with np.errstate(invalid="ignore"):
            ratios = log_likelihood + posterior.logpdf(points) - updated_posterior.logpdf(points)
            spread = float(np.nan_to_num(np.ptp(ratios), nan=_MAX_DEVIATION, posinf=_MAX_DEVIATION))
        tolerance = _UPDATE_TOLERANCE + identity.instability_bound + 10 * identity.constant_error
        outcomes.append((spread, tolerance + 30 * estimate_unstable_loss(updated_posterior, rng)))
    spread, tolerance = min(outcomes)
    detail = f"The log density ratio of `updated` to Bayes' rule varies by {spread:.2g}."
    return Check(
        _UPDATED_CHECK, "pass" if spread <= tolerance else "fail", detail, spread, tolerance
    )


def _call_updated(updated: UpdateFunction, value: np.ndarray, posterior: Claim) -> Claim:
    try:
        claimed_posterior = updated(value.copy())
    except Exception as error:
        raise InputError(
            f"`updated` raised {type(error).__name__}: {error} (at {value})"
        ) from error
    return parse_claim(claimed_posterior, posterior.shapes)


def check_predictive(
    predictive: Predictive,
    posterior: Claim,
    identity: IdentityOutcome,
    updated: UpdateFunction | None,
    rng: np.random.Generator,
) -> list[Check]:
    typical_points = posterior.sample_interior(12, rng)
    try:
        tail_scores = 5.5 * np.vstack([np.ones(posterior.dimension), -np.ones(posterior.dimension)])
        support_points = concatenate_points([typical_points, posterior.invert_scores(tail_scores)])
    except NoScoresError, InputError:
        support_points = typical_points
    count = int(np.clip(_SIMULATED_VALUE_COUNT // prod(predictive.likelihood.shape), 12, 2000))
    points = select_points(typical_points, np.arange(count) % 12)
    if posterior.point_cost < CONDITIONAL_COST:
        points = posterior.sample_interior(count, rng)
    simulated_values = predictive.simulate_observations(points, rng)[predictive.name]
    checks = [
        _check_density(
            predictive, posterior, support_points, simulated_values, identity, updated, rng
        )
    ]
    if predictive.is_pointwise:
        checks.append(check_mass(predictive, support_points, simulated_values))
    return checks


def _check_density(
    predictive: Predictive,
    posterior: Claim,
    support_points: Points,
    simulated_values: np.ndarray,
    identity: IdentityOutcome,
    updated: UpdateFunction | None,
    rng: np.random.Generator,
) -> Check:
    name = get_density_check_name(predictive.name)
    family = merge_factors(posterior, rng)
    comparisons = _choose_comparisons(predictive, simulated_values, rng)
    # A refit takes a number of points that grows with the square of the posterior's size.
    max_comparison_count = max(_MIN_COMPARISON_COUNT, _COMPARISON_BUDGET // posterior.size**2)
    worst_comparison, comparison_count, compared_entries = None, 0, set()
    for value, entry in comparisons[:max_comparison_count]:
        claimed_values = predictive.compute_log_density(value)

        def compute_log_likelihood(
            points: Points, value: np.ndarray = value, entry: int = entry
        ) -> Any:
            terms = predictive.likelihood.compute_log_density(value, points)
            return (
                terms[:, entry] if predictive.is_pointwise and terms.shape[1] > 1 else terms.sum(1)
            )

        get_updated = (
            None if updated is None or len(claimed_values) > 1 else partial(updated, value)
        )
        ratio = _compute_log_evidence_ratio(
            posterior, family, compute_log_likelihood, support_points, get_updated, rng
        )
        if ratio is None:
            continue
        comparison_count += 1
        compared_entries.add(entry)
        (expected, error), actual = ratio, float(claimed_values[entry])
        tolerance = 1e-9 * (1 + abs(np.nan_to_num(expected, neginf=0))) + 30 * error
        tolerance += 10 * identity.constant_error + identity.instability_bound
        deviation = (
            0.0 if actual == expected else float(np.nan_to_num(abs(actual - expected), nan=np.inf))
        )
        deviation = min(deviation, _MAX_DEVIATION)
        if (
            worst_comparison is None
            or deviation / tolerance > worst_comparison[0] / worst_comparison[1]
        ):
            future_value = np.ravel(value)[[entry]] if predictive.is_pointwise else np.ravel(value)
            worst_comparison = deviation, tolerance, actual, expected, future_value
        if deviation > tolerance:
            break
    if worst_comparison is None:
        reason = "No closed form was found for the posterior after a future value; pass `updated`."
        return Check(name, "skipped", reason)
    deviation, tolerance, actual, expected, future_value = worst_comparison
    entry_count = 1 + max(entry for _, entry in comparisons)
    if deviation <= tolerance and len(compared_entries) < entry_count:
        return Check(
            name, "skipped", f"Only {len(compared_entries)} of {entry_count} entries were compared."
        )
    if deviation <= tolerance:
        detail = (
            f"It equals the ratio of evidences at {comparison_count} future values, to "
            f"{deviation:.1e}."
        )
        return Check(name, "pass", detail, deviation, tolerance)
    location = np.array2string(future_value, precision=5, threshold=6, separator=", ").strip("[].")
    detail = (
        f"At {predictive.name} = {location}, the claimed predictive is {np.exp(actual):.7g}; "
        f"the model implies {np.exp(expected):.7g}."
    )
    return Check(name, "fail", detail, deviation, tolerance)


def _choose_comparisons(
    predictive: Predictive, simulated_values: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, int]]:
    """Return pairs of a future value and an entry. Every entry comes before any is repeated."""
    values = [*simulated_values[:3]]
    if predictive.block is not None:
        values += [*predictive.block.sample(2, rng)[predictive.name]]
    if not predictive.is_pointwise:
        return [(value, 0) for value in values]
    sorted_values = np.sort(simulated_values, axis=0)
    values[1:1] = [sorted_values[0], sorted_values[-1]]
    pairs = [(value, entry) for value in values for entry in range(values[0].size)]
    if predictive.likelihood.is_discrete:
        columns = sorted_values.reshape(len(sorted_values), -1).T
        for entry, column in enumerate(columns):
            indices = np.unique(column, return_index=True)[1]
            pairs += [(sorted_values[index], entry) for index in rng.permutation(indices)]
    return pairs[: max(_MAX_COMPARISON_COUNT, 2 * values[0].size)]


def _compute_log_evidence_ratio(
    posterior: Claim,
    family: BoundDistribution | None,
    log_likelihood: Callable[[Points], np.ndarray],
    support_points: Points,
    updated: Callable[[], Mapping[Any, Any]] | None,
    rng: np.random.Generator,
) -> tuple[float, float] | None:
    """Return log p(y* | y) and its error, or None if it cannot be computed.

    By Bayes' rule it equals log p(y* | theta) + log q(theta | y) - log q(theta | y, y*) at every
    theta.
    """
    # The value may be impossible or only improbable. Mass on it changes the density elsewhere.
    if np.isneginf(log_likelihood(support_points)).all():
        return None

    def compute_log_joint(points: Points) -> np.ndarray:
        return log_likelihood(points) + posterior.logpdf(points)

    for candidate in _generate_updated_posteriors(
        posterior, family, compute_log_joint, support_points, updated, rng
    ):
        points = candidate.sample(8, rng)
        with np.errstate(invalid="ignore"):
            ratios = compute_log_joint(points) - candidate.logpdf(points)
        ratios = ratios[np.isfinite(ratios)]
        if len(ratios) > 3 and np.ptp(ratios) < 1e-4:
            return float(np.median(ratios)), float(np.ptp(ratios))
    if posterior.dimension > 1 or posterior.blocks[0].is_discrete:
        return None
    # The trapezoidal rule over the normal scores. Doubling the step estimates its error.
    scores = np.linspace(-8, 8, 161)
    weights = np.exp(-(scores**2) / 2)
    terms = weights * np.exp(
        np.nan_to_num(log_likelihood(posterior.invert_scores(scores[:, None])), nan=-np.inf)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        fine_estimate, coarse_estimate = (
            np.log(terms[::step].sum() / weights[::step].sum()) for step in (1, 2)
        )
        error = abs(fine_estimate - coarse_estimate) + terms[[0, -1]].sum() / terms.sum()
    return (float(fine_estimate), float(error)) if error < 1e-6 else None


def _generate_updated_posteriors(
    posterior: Claim,
    family: BoundDistribution | None,
    log_joint: Callable[[Points], np.ndarray],
    support_points: Points,
    updated: Callable[[], Mapping[Any, Any]] | None,
    rng: np.random.Generator,
) -> Iterator[Claim | BoundDistribution]:
    """Yield candidates for the posterior after a future value, in the family of `family`."""
    if updated is not None:
        yield parse_claim(updated(), posterior.shapes)
    if family is None:
        return
    if isinstance(family.distribution, Pareto):
        ((name, values),) = support_points.items()
        fitted_block = fit_pareto(name, log_joint, {name: values.max() * np.linspace(1, 2, 8)})
    else:
        fitted_block = refit_family(family, log_joint, rng)
    if fitted_block is not None:
        yield fitted_block
