"""The test of a claimed marginal on exact posterior draws, where it has no known closed form."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from conjucheck.backends.protocol import Model
from conjucheck.draws import Draws
from conjucheck.result import Check, Correction, Resolution
from conjucheck.samplers.protocol import FunctionSampler, SamplerConfig
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.partial import Moments
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import evaluate_draws
from conjucheck.validation.comparison.sequential_test import run_sequential_test
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis
from conjucheck.validation.corrections.identification import build_claim
from conjucheck.validation.options import CONFIRMED_FALSE_ALARM, ComparisonOptions
from conjucheck.validation.partial_claims.known_posterior import KnownPosterior
from conjucheck.validation.partial_claims.marginal_claims import MarginalClaim
from conjucheck.validation.partial_claims.marginal_comparison import get_claimed_sd
from conjucheck.validation.partial_claims.outcome import PartialOutcome

_CHAIN_COUNT = 4
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT, _VALUE_BUDGET, _BATCH_VALUE_COUNT = 10_000, 200_000, 2e7, 2**21
# A standard error is unreliable if one draw contributes more than this fraction of its square.
_MAX_DRAW_SHARE = 0.05
_POWER_SCORE = 2.33

# Takes a count and a generator, and returns the claim's entries with axes (draw, entry).
type EntrySampler = Callable[[int, np.random.Generator], np.ndarray]


def build_entry_sampler(
    model: Model, claim: MarginalClaim, posterior: KnownPosterior
) -> EntrySampler | None:
    """Return None unless the draws of `posterior` determine the claim's variables."""
    shapes = posterior.distribution.shapes
    missing_names = [name for name in claim.variables if name not in shapes]
    if missing_names and not {*model.free_names} <= shapes.keys():
        return None
    batch_size = max(1, _BATCH_VALUE_COUNT // len(posterior.distribution.names))

    def sample_batch(count: int, rng: np.random.Generator) -> np.ndarray:
        points = posterior.sample(count, rng)
        if missing_names:
            points = points | model.density.evaluate_deterministics(missing_names, points)
        return claim.select_values(points).astype(float)

    return lambda count, rng: np.vstack(
        [sample_batch(min(batch_size, count - start), rng) for start in range(0, count, batch_size)]
    )


def check_marginal_draws(
    claim: MarginalClaim, sample: EntrySampler, options: ComparisonOptions, rng: np.random.Generator
) -> PartialOutcome:
    if isinstance(claim.source, Moments):
        count = np.clip(_VALUE_BUDGET // len(claim.entry_names), _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
        false_alarm = options.false_alarm or CONFIRMED_FALSE_ALARM
        return _test_moments(claim, claim.source, sample(int(count), rng), false_alarm)
    return _test_distribution(claim, claim.source, sample, options)


def _diagnose_draws(claim: MarginalClaim, values: np.ndarray, reason: str) -> ClaimDiagnosis:
    claimed = (
        claim.source.distribution if isinstance(claim.source, BoundDistribution) else claim.source
    )
    moments = Moments(mean=values.mean(axis=0), sd=values.std(axis=0))
    correction = Correction(claim.label, str(claimed), f"approximately {moments}")
    return ClaimDiagnosis(correction, f"On exact posterior draws, {reason}.")


def _test_distribution(
    claim: MarginalClaim, block: BoundDistribution, sample: EntrySampler, options: ComparisonOptions
) -> PartialOutcome:
    def sample_draws(config: SamplerConfig) -> Draws:
        size = (_CHAIN_COUNT, config.draws)
        rng = np.random.default_rng(config.seed)
        values = sample(size[0] * size[1], rng)
        if not claim.is_joint:
            # The draws are tested for independence, which the marginals of entries do not claim.
            values = rng.permuted(values, axis=0)
        points = block.convert_to_points(values)
        return Draws({name: x.reshape(*size, *x.shape[1:]) for name, x in points.items()})

    comparison = run_sequential_test(
        FunctionSampler("exact draws", sample_draws),
        partial(evaluate_draws, ClaimDistribution(build_claim([block]), claim.entry_names)),
        ComparisonOptions(options.seed, false_alarm=options.false_alarm, detect=options.detect),
        len(claim.entry_names),
    )
    detail = f"On exact posterior draws, {comparison.reason or 'it agrees'}."
    diagnosis = None
    if comparison.verdict == "fail":
        values = sample(_MIN_DRAW_COUNT, np.random.default_rng(options.seed))
        diagnosis = _diagnose_draws(claim, values, comparison.reason)
    check = Check(claim.check_name, comparison.verdict, detail)
    return PartialOutcome(
        check, "statistical", diagnosis, comparison.resolution, comparison.false_alarm
    )


def _test_moments(
    claim: MarginalClaim, moments: Moments, values: np.ndarray, false_alarm: float
) -> PartialOutcome:
    if not np.isfinite(values).all():
        return PartialOutcome(Check(claim.check_name, "skipped", "Some draws are not finite."))
    count, mean = len(values), values.mean(axis=0)
    residuals = values - mean
    squares = residuals**2
    var, fourth_moments = squares.mean(axis=0), (squares**2).mean(axis=0)
    # For each claimed moment: its errors, their variances, and the terms of those variances.
    tests = []
    if moments.mean is not None:
        tests.append((moments.mean - mean, var, squares))
    if (sd := get_claimed_sd(moments)) is not None:
        tests.append((sd**2 - var, fourth_moments - var**2, squares**2))
    if moments.cov is not None:
        cov = residuals.T @ residuals / count
        tests.append((moments.cov - cov, squares.T @ squares / count - cov**2, squares[:, :0]))
    if any((terms.max(axis=0) > _MAX_DRAW_SHARE * terms.sum(axis=0)).any() for *_, terms in tests):
        reason = "The tails are too heavy to estimate these moments from draws."
        return PartialOutcome(Check(claim.check_name, "skipped", reason))
    rounding_error = 1e-12 * (np.abs(mean) + np.sqrt(var)) + 1e-150
    z = max(
        float((np.abs(errors) / (np.sqrt(np.abs(variances) / count) + rounding_error)).max())
        for errors, variances, _ in tests
    )
    # The factor allows for the skewness of the statistics.
    test_count = sum(errors.size for errors, *_ in tests)
    threshold = -1.15 * float(special.ndtri(false_alarm / 2 / test_count))
    reason = (
        f"the largest error in a moment has |z| = {z:.1f}, against a threshold of {threshold:.1f}"
    )
    detail = f"On {count:,} exact posterior draws, {reason}."
    if z > threshold:
        check = Check(claim.check_name, "fail", detail, z, threshold)
        diagnosis = _diagnose_draws(claim, values, reason)
        return PartialOutcome(check, "statistical", diagnosis, None, false_alarm)
    size = (threshold + _POWER_SCORE) / np.sqrt(count)
    kurtosis = float(np.max(fourth_moments[var > 0] / var[var > 0] ** 2, initial=3))
    resolution = Resolution(float(size), float(100 * size * np.sqrt(kurtosis - 1) / 2))
    check = Check(claim.check_name, "pass", detail, z, threshold)
    return PartialOutcome(check, "statistical", None, resolution, false_alarm)
