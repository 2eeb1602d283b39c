"""The deterministic comparison of a claimed marginal with a known posterior."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.backends.points import concatenate_points, flatten_points
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.partial import Moments
from conjucheck.validation.identity.rounding_error import EPS, ULPS
from conjucheck.validation.partial_claims.exact_marginals import MarginalPart, find_joint_marginal
from conjucheck.validation.partial_claims.known_posterior import KnownPosterior
from conjucheck.validation.partial_claims.marginal_claims import MarginalClaim

# In posterior sd. As in the density identity, a smaller error is accepted as rounding error.
_MIN_TOLERANCE = 2e-7
_MAX_SCORE, _MIN_LEVEL_COUNT, _MAX_LEVEL_COUNT, _QUANTILE_BUDGET = 5.0, 11, 201, 20_000
_JOINT_POINT_COUNT = 32


@dataclass(frozen=True)
class Deviations:
    """Errors in posterior sd, with their tolerances and the claim's entry that each belongs to.

    `is_complete` is whether they cover all that was claimed.
    """

    values: np.ndarray
    tolerances: np.ndarray
    entries: np.ndarray
    is_complete: bool

    @property
    def worst_index(self) -> int:
        return int(np.argmax(self.values / self.tolerances))


@dataclass(frozen=True)
class ImpliedMoments:
    """The moments of a claim's entries, and bounds on their errors in posterior sd."""

    mean: np.ndarray
    sd: np.ndarray
    mean_tolerance: np.ndarray
    sd_tolerance: np.ndarray


def _join_deviations(
    parts: list[tuple[np.ndarray, ...]], *, is_complete: bool
) -> Deviations | None:
    """Concatenate (values, tolerances, entries). A value is NaN if its reference is unknown."""
    if not parts:
        return None
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    values, tolerances, entries = (np.concatenate([*map(np.ravel, column)]) for column in columns)
    is_known = ~np.isnan(values) & np.isfinite(tolerances)
    if not is_known.any():
        return None
    return Deviations(
        np.minimum(values[is_known], 1e100),
        tolerances[is_known],
        entries[is_known],
        is_complete and bool(is_known.all()),
    )


def compute_implied_moments(claim: MarginalClaim, posterior: KnownPosterior) -> ImpliedMoments:
    rows = posterior.get_rows(claim.get_columns(posterior.distribution.shapes))
    moments = posterior.distribution.compute_moments()
    mean, sd = moments.mean[rows], np.sqrt(moments.var[rows])
    tolerance = _MIN_TOLERANCE + posterior.density_error
    with np.errstate(all="ignore"):
        rounding_error = ULPS * EPS * np.nan_to_num(np.abs(mean), posinf=0)
        scale = _get_scale(mean, sd)
        return ImpliedMoments(
            mean,
            sd,
            tolerance + (moments.mean_error[rows] + rounding_error) / scale,
            tolerance + moments.sd_error[rows] / scale,
        )


def _get_scale(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return `sd`, or the size of the mean where `sd` is zero or does not exist."""
    fallback = np.where(np.isfinite(mean) & (mean != 0), np.abs(mean), 1.0)
    return np.where(np.isfinite(sd) & (sd > 0), sd, fallback)


def compare_marginal(
    claim: MarginalClaim, posterior: KnownPosterior, rng: np.random.Generator
) -> Deviations | None:
    """Return the errors of `claim`, or None if `posterior` determines none of its parts."""
    if posterior.is_sampling_only or not {*claim.variables} <= {*posterior.distribution.shapes}:
        return None
    columns = claim.get_columns(posterior.distribution.shapes)
    if not posterior.has_rows(columns):
        return None
    if isinstance(claim.source, Moments):
        return _join_deviations(_compare_moments(claim, claim.source, posterior), is_complete=True)
    pairs = list(pair_marginals(claim.source, columns, posterior))
    parts: list[tuple[np.ndarray, ...]] = [
        (*_compare_cdfs(actual, expected, posterior), entries)
        for entries, actual, expected in pairs
    ]
    if not claim.is_joint:
        entry_count = sum(len(entries) for entries, _, _ in pairs)
        return _join_deviations(parts, is_complete=entry_count == len(columns))
    exact_parts = posterior.claim and find_joint_marginal(posterior.claim, columns)
    if exact_parts:
        deviation = _compare_joint_densities(claim.source, exact_parts, rng)
        tolerance = 10 * (_MIN_TOLERANCE + posterior.density_error)
        parts.append((np.array(deviation), np.array(tolerance), np.array(0)))
    return _join_deviations(parts, is_complete=bool(exact_parts))


def _compare_moments(
    claim: MarginalClaim, moments: Moments, posterior: KnownPosterior
) -> list[tuple[np.ndarray, ...]]:
    implied = compute_implied_moments(claim, posterior)
    scale, entries = _get_scale(implied.mean, implied.sd), np.arange(len(implied.mean))
    parts: list[tuple[np.ndarray, ...]] = []
    if moments.mean is not None:
        parts.append((np.abs(moments.mean - implied.mean) / scale, implied.mean_tolerance, entries))
    if (sd := get_claimed_sd(moments)) is not None:
        parts.append((np.abs(sd - implied.sd) / scale, implied.sd_tolerance, entries))
    if moments.cov is not None:
        rows = posterior.get_rows(claim.get_columns(posterior.distribution.shapes))
        unique_rows, indices = np.unique(rows, return_inverse=True)
        cov = posterior.distribution.compute_covariance(unique_rows)[np.ix_(indices, indices)]
        tolerances = 2 * np.add.outer(implied.sd_tolerance, implied.sd_tolerance)
        with np.errstate(invalid="ignore"):
            errors = np.abs(moments.cov - cov) / np.outer(scale, scale)
        parts.append((errors, tolerances, entries[:, None]))
    return parts


def get_claimed_sd(moments: Moments) -> np.ndarray | None:
    if moments.cov is not None:
        return np.sqrt(np.abs(np.diag(moments.cov)))
    return moments.sd if moments.var is None else np.sqrt(moments.var)


def pair_marginals(
    block: BoundDistribution, columns: np.ndarray, posterior: KnownPosterior
) -> Iterator[tuple[np.ndarray, Univariate, Univariate]]:
    """Yield groups of the claim's entries, with their claimed and implied distributions."""
    columns = posterior.distribution.table_entries[posterior.get_rows(columns)]
    for claimed_entries, claimed_marginal in block.distribution.marginals():
        for known_columns, known_marginal in posterior.distribution.marginals:
            indices = np.flatnonzero(np.isin(columns[claimed_entries], known_columns))
            if indices.size:
                order = np.argsort(known_columns)
                positions = np.searchsorted(known_columns[order], columns[claimed_entries[indices]])
                yield (
                    claimed_entries[indices],
                    claimed_marginal.take(indices),
                    known_marginal.take(order[positions]),
                )


def _compare_cdfs(
    actual: Univariate, expected: Univariate, posterior: KnownPosterior
) -> tuple[np.ndarray, np.ndarray]:
    """Return the error in the normal score at quantiles of `expected`, and its tolerance.

    The error is divided by 1 + |score|, so that it measures a shift or a relative change of scale.
    """
    count = np.clip(_QUANTILE_BUDGET // expected.dimension, _MIN_LEVEL_COUNT, _MAX_LEVEL_COUNT)
    x = expected.invert_entry_scores(np.linspace(-_MAX_SCORE, _MAX_SCORE, count)[:, None])
    if expected.discrete:
        x = np.vstack([x, x - 1, x + 0.5])
    with np.errstate(all="ignore"):
        is_upper = expected.cdf(x) > 0.5
        claimed_tail, tail = (np.where(is_upper, d.sf(x), d.cdf(x)) for d in (actual, expected))
        scores = np.minimum(-special.ndtri(tail), _MAX_SCORE)
        scale = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) * (1 + scores)
        # The change in the CDF when x has a rounding error, which matters next to a bound.
        step = 0 if expected.discrete else ULPS * np.spacing(np.abs(x))
        error = np.abs(expected.cdf(x + step) - expected.cdf(x - step)) + ULPS * EPS
        error += posterior.cdf_error
        deviations = np.maximum(np.abs(claimed_tail - tail) - error, 0) / scale
    # An error below the typical error of the reference CDF cannot be resolved.
    tolerances = _MIN_TOLERANCE + posterior.density_error + 4 * np.median(error, axis=0)
    return np.where(np.isnan(claimed_tail), np.inf, deviations), tolerances


def _compare_joint_densities(
    block: BoundDistribution, parts: list[MarginalPart], rng: np.random.Generator
) -> float:
    """Return the largest difference of the log densities, at draws from each of the two."""
    values = np.empty((_JOINT_POINT_COUNT, sum(len(positions) for positions, _ in parts)))
    for positions, part in parts:
        values[:, positions] = flatten_points(part.sample(len(values), rng), part.shapes)
    points: Points = concatenate_points(
        [block.convert_to_points(values), block.sample(len(values), rng)]
    )
    values = flatten_points(points, block.shapes)
    expected = sum(part.logpdf(part.convert_to_points(values[:, rows])) for rows, part in parts)
    actual = block.logpdf(points)
    with np.errstate(invalid="ignore"):
        return float(np.where(actual == expected, 0, np.abs(actual - expected)).max())
