"""The verdict on one claimed marginal, and its correction."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import format_distribution
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError
from conjucheck.result import Check, Correction, Resolution
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.partial import Moments
from conjucheck.validation.claims.scipy_adapter import DuckTypedDistribution, is_single_precision
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis, compare_blocks
from conjucheck.validation.corrections.families.registry import find_family
from conjucheck.validation.corrections.marginal_pairs import EntryMoments, add_marginals
from conjucheck.validation.identity.rounding_error import estimate_unstable_loss
from conjucheck.validation.options import ComparisonOptions
from conjucheck.validation.partial_claims.exact_marginals import find_joint_marginal
from conjucheck.validation.partial_claims.known_posterior import KnownPosterior
from conjucheck.validation.partial_claims.linear_deterministics import find_linear_marginal
from conjucheck.validation.partial_claims.marginal_claims import MarginalClaim
from conjucheck.validation.partial_claims.marginal_comparison import (
    Deviations,
    ImpliedMoments,
    compare_marginal,
    compute_implied_moments,
    get_claimed_sd,
    pair_marginals,
)
from conjucheck.validation.partial_claims.marginal_sampling import (
    build_entry_sampler,
    check_marginal_draws,
)
from conjucheck.validation.partial_claims.outcome import PartialOutcome

_MAX_TOLERANCE = 0.01  # in posterior sd; draws reach a similar resolution
_INSTABILITY_MARGIN = 30


def check_marginal(
    model: Model,
    claim: MarginalClaim,
    posteriors: Iterable[KnownPosterior],
    options: ComparisonOptions,
    rng: np.random.Generator,
) -> PartialOutcome:
    """Use the first of `posteriors` that decides the claim, or else draws from one of them."""
    samplers = []
    for posterior in posteriors:
        reference = find_linear_marginal(model, claim, posterior, rng) or posterior
        deviations = compare_marginal(claim, reference, rng)
        if deviations and (outcome := _decide_verdict(claim, deviations, reference, rng)):
            return outcome
        samplers.append(build_entry_sampler(model, claim, posterior))
    sample = next(filter(None, samplers), None)
    if sample is None:
        reason = (
            "No closed form was found for its posterior, and quadrature does not apply. Test it "
            "against draws with `compare`."
        )
    elif isinstance(getattr(claim.source, "distribution", None), DuckTypedDistribution):
        reason = "The claim gives no CDF to compare."
    else:
        return check_marginal_draws(claim, sample, options, rng)
    return PartialOutcome(Check(claim.check_name, "skipped", reason))


def _decide_verdict(
    claim: MarginalClaim,
    deviations: Deviations,
    posterior: KnownPosterior,
    rng: np.random.Generator,
) -> PartialOutcome | None:
    index = deviations.worst_index
    deviation, tolerance = float(deviations.values[index]), float(deviations.tolerances[index])
    source = "the closed form" if posterior.method == "exact" else "quadrature"
    if deviation <= tolerance:
        tolerance = float(deviations.tolerances.max())
        if not deviations.is_complete or tolerance > _MAX_TOLERANCE:
            return None
        detail = f"It agrees with {source} to {deviation:.1e} sd; the tolerance is {tolerance:.1e}."
        check = Check(claim.check_name, "pass", detail, deviation, tolerance)
        resolution = Resolution(5 * tolerance, 500 * tolerance)
        return PartialOutcome(check, posterior.method, resolution=resolution)
    implied = compute_implied_moments(claim, posterior)
    detail = f"The marginal of {claim.label} differs from {source} by {deviation:.2g} sd."
    if deviation <= _estimate_instability(claim, implied, posterior, rng):
        detail += " A correct formula can have that error, through float32 or ill-conditioning."
        check = Check(claim.check_name, "inconclusive", detail, deviation, tolerance)
        return PartialOutcome(check, posterior.method)
    diagnosis = _diagnose_marginal(claim, int(deviations.entries[index]), implied, posterior, rng)
    check = Check(claim.check_name, "fail", detail, deviation, tolerance)
    return PartialOutcome(check, posterior.method, diagnosis)


def _estimate_instability(
    claim: MarginalClaim,
    implied: ImpliedMoments,
    posterior: KnownPosterior,
    rng: np.random.Generator,
) -> float:
    loss = 0.0 if posterior.claim is None else estimate_unstable_loss(posterior.claim, rng)
    if isinstance(claim.source, Moments):
        values = np.concatenate([*map(np.ravel, claim.source.get_values().values())])
        mantissas = np.frexp(values)[0]
        has_float32 = not (mantissas * 2**24 % 1).any() and (mantissas * 2**16 % 1).any()
    else:
        has_float32 = is_single_precision(claim.user_source)
    if has_float32:
        with np.errstate(all="ignore"):
            size = np.nan_to_num(np.abs(implied.mean) / implied.sd, posinf=0).max()
        loss += 2.0**-23 * (1 + size)
    return _INSTABILITY_MARGIN * loss


def _diagnose_marginal(
    claim: MarginalClaim,
    entry: int,
    implied: ImpliedMoments,
    posterior: KnownPosterior,
    rng: np.random.Generator,
) -> ClaimDiagnosis:
    source, shape = claim.source, (-1,) * (len(implied.mean) > 1)
    columns = claim.get_columns(posterior.distribution.shapes)
    values = {"mean": implied.mean.reshape(shape), "sd": implied.sd.reshape(shape)}
    if isinstance(source, Moments):
        mean, sd = source.mean, get_claimed_sd(source)
        if source.var is not None:
            values["var"] = values.pop("sd") ** 2
        elif source.cov is not None:
            del values["sd"]
            values["cov"] = posterior.distribution.compute_covariance(posterior.get_rows(columns))
        correction = Correction(
            claim.label,
            str(claim.user_source),
            format_distribution("Moments", values),
            tuple(_match_moment_errors(source, values)),
        )
    else:
        mean, sd = source.mean, np.sqrt(source.var)
        implied_block = _find_implied_block(claim, source, columns, posterior)
        implied_text = implied_block.distribution if implied_block else None
        correction = Correction(
            claim.label,
            str(source.distribution),
            str(implied_text or format_distribution("Moments", values)),
        )
        if implied_block and find_family(implied_block):
            diagnosis = compare_blocks(claim.label, source, implied_block, rng)
            correction = diagnosis.correction if diagnosis else correction
    if not correction.marginals:
        claimed = EntryMoments(*np.full((2, len(implied.mean)), np.nan))
        claimed.mean[:], claimed.sd[:] = (np.ravel(np.array(x, float)) for x in (mean, sd))
        implied_moments = EntryMoments(implied.mean, implied.sd)
        correction = add_marginals(correction, claim.entry_names, claimed, implied_moments)
    claimed_moments = {"mean": mean, "sd": sd}
    summary = _describe_entry(claim.entry_names[entry], entry, claimed_moments, implied)
    return ClaimDiagnosis(correction, summary)


def _find_implied_block(
    claim: MarginalClaim, block: BoundDistribution, columns: np.ndarray, posterior: KnownPosterior
) -> BoundDistribution | None:
    """Return the closed form of the marginal that `block` claims, if it is one distribution."""
    if posterior.claim is None:
        return None
    candidates: list[tuple[np.ndarray, Any]]
    if claim.is_joint:
        parts = find_joint_marginal(posterior.claim, columns) or []
        candidates = [(positions, part.distribution) for positions, part in parts]
    else:
        indices = np.arange(len(columns)).reshape(block.part_shapes[0])
        candidates = [
            (entries, marginal.take(indices))
            for entries, _, marginal in pair_marginals(block, columns, posterior)
            if len(entries) == len(columns)
        ]
    for positions, distribution in candidates:
        if np.array_equal(positions, np.arange(len(columns))):
            try:
                return BoundDistribution(block.shapes, distribution)
            except InputError:  # the claim groups the entries differently
                return None
    return None


def _describe_entry(
    entry_name: str, entry: int, claimed_moments: dict[str, Any], implied: ImpliedMoments
) -> str:
    """Return a sentence with the moments of the entry that has the largest error."""
    implied_moments = {"mean": implied.mean[entry], "sd": implied.sd[entry]}
    claimed = {name: x[entry] for name, x in claimed_moments.items() if x is not None}
    for digits in range(4, 13):
        implied_text, claimed_text = (
            " and ".join(f"{name} {moments[name]:.{digits}g}" for name in claimed)
            for moments in (implied_moments, claimed)
        )
        if implied_text != claimed_text and digits < 9:
            return f"{entry_name} has {implied_text}, not {claimed_text}."
    return (
        "The means and standard deviations agree, so the error is in the shape or the dependence."
    )


def _match_moment_errors(moments: Moments, implied: dict[str, np.ndarray]) -> Iterator[str]:
    claimed = {name: np.ravel(value) for name, value in moments.get_values().items()}
    expected = {name: np.ravel(implied[name]) for name in claimed}
    for name, exponent, cause in (
        ("sd", 2, "a variance was used as a standard deviation"),
        ("var", 0.5, "a standard deviation was used as a variance"),
        ("var", -1, "a precision was used as a variance"),
    ):
        is_incorrect = name in claimed and not np.allclose(claimed[name], expected[name], 1e-6, 0)
        if is_incorrect and np.allclose(claimed[name], expected[name] ** exponent, 1e-6, 0):
            yield cause
    for decimals in range(2, 8):
        if all(np.allclose(claimed[n], expected[n].round(decimals), 1e-12, 0) for n in claimed):
            yield f"the moments agree to the {decimals} decimals given (pass them unrounded)"
            return
