"""The verdict of a comparison: one test of fixed draws, or sequential attempts with a sampler."""

import time
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from scipy import special

from conjucheck.draws import Draws, concatenate_draws, format_names
from conjucheck.errors import InputError
from conjucheck.limits import MAX_VALUE_COUNT, MIN_DRAW_COUNT
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Attempt, Resolution, Verdict, convert_to_finite_float
from conjucheck.samplers.protocol import Sampler, SamplerConfig
from conjucheck.validation.comparison.diagnostics import MIN_ESS
from conjucheck.validation.comparison.evaluation import DrawEvaluation, DrawEvaluator
from conjucheck.validation.comparison.pilot import run_low_rank_pilot
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import ScoreTestResults
from conjucheck.validation.options import (
    CONFIRMED_FALSE_ALARM,
    DEFAULT_DRAWS,
    FIXED_FALSE_ALARM,
    ComparisonOptions,
)
from conjucheck.validation.progress import should_show_progress
from conjucheck.validation.retry_policy import Retry, RetryPolicy, RetryReason

_MAX_ATTEMPT_COUNT = 6
_MAX_CHAIN_LENGTH = 400_000  # the most draws per chain that an automatic retry requests
# Without `draws` or `detect`: the draws, their table and their scores then fit in 2 GB.
DEFAULT_MAX_VALUE_COUNT = 80_000_000
# A comparison that cannot detect errors of this size is inconclusive.
_COARSEST_RESOLUTION = Resolution(mean_sd=1.0, sd_percent=100.0)
_SCREENING_LEVEL = 0.01  # the fraction of correct first attempts that lead to a confirmation
_CONFIRMATION_FACTOR = 4
_MAX_GROWTH_FACTOR = 20
_RETRY_DESCRIPTIONS = {
    RetryReason.DIVERGENCES: "with target acceptance {config.target_accept}",
    RetryReason.CORRELATION: "with a low-rank mass matrix",
    RetryReason.POOR_MIXING: "with more draws",
    RetryReason.CONFIRMATION: "to confirm, on fresh draws",
    RetryReason.RESOLUTION: "with more draws, for the resolution",
}


@dataclass(frozen=True)
class ComparisonOutcome:
    """The verdict of a comparison. `reason` is a clause that completes the verdict's sentence."""

    verdict: Verdict
    reason: str
    draw_evaluation: DrawEvaluation
    attempts: tuple[Attempt, ...]
    false_alarm: float
    threshold: float | None = None
    resolution: Resolution | None = None
    draws_needed: int | None = None
    advice: tuple[str, ...] = ()
    is_confirmation: bool = False  # whether the last attempt was run to confirm a disagreement


@dataclass(frozen=True)
class _Disagreement:
    description: str
    z: float
    threshold: float


@dataclass(frozen=True)
class AttemptEvaluation:
    """A `DrawEvaluation` at one significance level."""

    draw_evaluation: DrawEvaluation
    problems: list[str]
    threshold: float | None = None
    disagreement: _Disagreement | None = None
    resolution: Resolution | None = None
    score_resolution: Resolution | None = None  # with discrete entries in their normal scores

    def get_shortfall(self, target: Resolution | None, *, in_scores: bool = False) -> float:
        """Return the factor by which the draw count must grow to reach `target`."""
        resolution = self.score_resolution if in_scores else self.resolution
        if target is None or resolution is None:
            return 1.0
        return (
            max(resolution.mean_sd / target.mean_sd, resolution.sd_percent / target.sd_percent) ** 2
        )

    def get_sampling_shortfall(self, options: ComparisonOptions, is_resizable: bool) -> float:
        if options.detect is not None:
            return self.get_shortfall(options.detect)
        return self.get_shortfall(
            options.target_resolution if is_resizable else None, in_scores=True
        )

    @property
    def summary(self) -> str:
        if self.disagreement is not None:
            return self.disagreement.description
        return "; ".join(self.problems) or "the draws agree"


def _find_failed_test(test_results: ScoreTestResults, threshold: float) -> _Disagreement | None:
    if not test_results.max_z > threshold:
        return None
    group, index = test_results.select_reported_test(threshold)
    description = (
        f"the {group.statistic.description} of {group.names[index]} differs from its expected "
        f"value (z = {group.z[index]:.1f})"
    )
    if group.statistic is ScoreStatistic.DENSITY_RATIO:
        description = (
            f"some draws of {group.names[index]} lie where the model has almost no mass "
            f"(z = {group.z[index]:.1f})"
        )
    return _Disagreement(description, test_results.max_z, threshold)


def _find_disagreement(
    draw_evaluation: DrawEvaluation, level: float, bound_level: float
) -> _Disagreement | None:
    test_results, diagnostics = draw_evaluation.test_results, draw_evaluation.diagnostics
    if test_results is None or diagnostics is None:
        return None
    threshold = test_results.compute_threshold(level)
    if draw_evaluation.violation is not None:
        return _Disagreement(draw_evaluation.violation, test_results.max_z, threshold)
    if (bound := draw_evaluation.stationary_bound) is None:
        return _find_failed_test(test_results, threshold)
    # Approximate Monte Carlo errors still establish a disagreement at twice the threshold.
    ess = diagnostics.ess.min() / diagnostics.duplication.multiplicity
    is_approximate = ess >= MIN_DRAW_COUNT and diagnostics.rhat.max() <= 1.05
    if (
        is_approximate
        and diagnostics.constant_description is None
        and test_results.max_z > 2 * threshold
    ):
        return _find_failed_test(test_results, threshold)
    if bound.p_value < bound_level / 2:
        z, limit = -special.ndtri(np.maximum([bound.p_value / 2, bound_level / 4], 1e-300))
        description = (
            f"the {bound.statistic.description} of {bound.name} differs from its expected value by "
            f"more than any autocorrelation explains (z = {z:.1f})"
        )
        return _Disagreement(description, float(z), float(limit))
    return _find_failed_test(test_results.select_unconditional_tests(), threshold)


def _evaluate_attempt(
    draw_evaluation: DrawEvaluation,
    level: float,
    bound_level: float | None = None,
    min_resolution_threshold: float = 0.0,
) -> AttemptEvaluation:
    test_results, diagnostics = draw_evaluation.test_results, draw_evaluation.diagnostics
    if test_results is None or diagnostics is None:
        return AttemptEvaluation(draw_evaluation, [str(draw_evaluation.skip_reason)])
    threshold = test_results.compute_threshold(level)
    disagreement = _find_disagreement(draw_evaluation, level, bound_level or level)
    problems = [*draw_evaluation.rounding_problems, *diagnostics.describe_problems()]
    problems += filter(None, [draw_evaluation.outlier, draw_evaluation.limitation])
    resolution = score_resolution = None
    if draw_evaluation.violation is None:
        resolution_threshold = max(threshold, min_resolution_threshold)
        resolution = score_resolution = draw_evaluation.compute_resolution(resolution_threshold)
        if draw_evaluation.discrete_sensitivities:
            score_resolution = draw_evaluation.compute_resolution(
                resolution_threshold, in_scores=True
            )
    return AttemptEvaluation(
        draw_evaluation, problems, threshold, disagreement, resolution, score_resolution
    )


def compare_fixed_draws(
    draws: Draws, evaluate: DrawEvaluator, options: ComparisonOptions
) -> ComparisonOutcome:
    """Test `draws` once, with the entire false-alarm budget."""
    false_alarm = options.false_alarm or FIXED_FALSE_ALARM
    draw_evaluation = evaluate(draws, create_generator(options.seed, Stream.COMPARISON))
    evaluation = _evaluate_attempt(draw_evaluation, false_alarm)
    attempt = _create_attempt("given draws", "the only attempt", evaluation)
    return _create_outcome(evaluation, [attempt], false_alarm, options)


def _get_length_limits(
    sampler: Sampler, options: ComparisonOptions, parameter_count: int
) -> tuple[int, int]:
    """Return the draws per chain of the first attempt, and the maximum for later ones."""
    max_length = MAX_VALUE_COUNT // (options.chains * parameter_count)
    if (options.draws or 0) > max_length:
        raise InputError(
            f"{options.chains} x {options.draws:,} draws of {parameter_count:,} parameters exceed "
            f"the limit of {MAX_VALUE_COUNT:,} values; `draws` must be at most {max_length:,}."
        )
    if options.detect is None:
        max_length = max(
            DEFAULT_MAX_VALUE_COUNT // (options.chains * parameter_count), options.draws or 1
        )
        if options.affordable_draws is not None:
            max_length = min(
                max_length,
                max(
                    options.affordable_draws,
                    _CONFIRMATION_FACTOR * (options.draws or DEFAULT_DRAWS),
                ),
            )
    length = options.draws or min(DEFAULT_DRAWS, max_length)
    return length, min(
        max_length, max(_MAX_CHAIN_LENGTH * sampler.is_resizable, _CONFIRMATION_FACTOR * length)
    )


def run_sequential_test(
    sampler: Sampler, evaluate: DrawEvaluator, options: ComparisonOptions, parameter_count: int
) -> ComparisonOutcome:
    """Run `sampler` until its draws agree, or disagree twice (Gandy and Scott 2020).

    Only a confirmation can fail, and the confirmations divide the entire false-alarm budget.
    The first attempt can therefore use a 1% significance level.
    """
    false_alarm = options.false_alarm or CONFIRMED_FALSE_ALARM
    strict_level = false_alarm / _MAX_ATTEMPT_COUNT
    screening_level = max(_SCREENING_LEVEL, false_alarm)
    rng = create_generator(options.seed, Stream.SAMPLER_SEEDS)
    length, max_length = _get_length_limits(sampler, options, parameter_count)
    config = SamplerConfig(
        _draw_seed(rng), options.chains, length, options.tune, progress=should_show_progress()
    )
    attempts: list[Attempt] = []
    retry_reason: RetryReason | None = None
    is_confirmation = False
    retained_draws: Draws | None = None
    seconds, previous_fingerprint, unconfirmed_reason = 0.0, b"", None
    if (
        sampler.is_adaptive
        and parameter_count > 1
        and (pilot_attempt := run_low_rank_pilot(sampler, config)) is not None
    ):
        attempts.append(pilot_attempt)
        config, retry_reason = replace(config, low_rank=True), RetryReason.CORRELATION
    for remaining_count in reversed(range(_MAX_ATTEMPT_COUNT)):
        config = replace(config, seed=_draw_seed(rng))
        start_time = time.perf_counter() - (seconds if retained_draws else 0.0)
        retained_count = retained_draws.length if retained_draws else 0
        draws = sampler.run_chains(replace(config, draws=config.draws - retained_count))
        seconds = time.perf_counter() - start_time
        if retained_draws:
            draws, retained_draws = concatenate_draws([retained_draws, draws], axis="draw"), None
        draw_evaluation = evaluate(
            draws, create_generator(options.seed, Stream.COMPARISON, remaining_count)
        )
        is_strict = is_confirmation or not remaining_count
        level = bound_level = strict_level if is_strict else screening_level
        fingerprint = b"".join(values[:1, :8].tobytes() for values in draws.values.values())
        if is_confirmation and fingerprint != previous_fingerprint:
            # The levels of independent attempts multiply. An unchanged fingerprint indicates a
            # function that ignores its seed, whose attempts are not independent.
            bound_level = min(strict_level / screening_level, screening_level)
        # A screened error fails only if its confirmation, which may be no longer, detects it too.
        growth_factor = min(_CONFIRMATION_FACTOR, max(max_length / config.draws, 1))
        resolution_threshold = (
            draw_evaluation.test_results.compute_threshold(strict_level) / sqrt(growth_factor)
            if draw_evaluation.test_results
            else 0
        )
        evaluation = _evaluate_attempt(draw_evaluation, level, bound_level, resolution_threshold)
        purpose = _describe_purpose(retry_reason, config)
        attempts.append(
            _create_attempt(sampler.name, purpose, evaluation, config, seconds, sampler.is_adaptive)
        )
        retry = _plan_next_attempt(evaluation, is_strict, config, sampler, options, max_length)
        if retry is None or not remaining_count:
            outcome = _create_outcome(evaluation, attempts, false_alarm, options)
            break
        # Only a change of the sampler's configuration can explain why a later attempt agrees.
        if retry.config.target_accept == config.target_accept and (
            strict_disagreement := _find_disagreement(draw_evaluation, strict_level, strict_level)
        ):
            unconfirmed_reason = f"in attempt {len(attempts)}, {strict_disagreement.description}"
        config, retry_reason, previous_fingerprint = retry.config, retry.reason, fingerprint
        is_confirmation = evaluation.disagreement is not None
        # Retain draws that were only too few, unless a user's function could repeat them.
        retained_draws = (
            draws if retry_reason is RetryReason.RESOLUTION and sampler.is_adaptive else None
        )
        del draws, draw_evaluation, evaluation  # so that only one attempt is in memory
    outcome = replace(outcome, is_confirmation=retry_reason is RetryReason.CONFIRMATION)
    if unconfirmed_reason is None or outcome.verdict == "fail":
        return outcome
    return replace(
        outcome,
        verdict="inconclusive",
        reason=(
            f"{unconfirmed_reason}, which chance does not explain, but fresh draws did not "
            "confirm it"
        ),
        resolution=None,
        draws_needed=None,
        advice=("Check for an error that depends on the seed or run length, such as warm-up.",),
    )


def _plan_next_attempt(
    evaluation: AttemptEvaluation,
    is_strict: bool,
    config: SamplerConfig,
    sampler: Sampler,
    options: ComparisonOptions,
    max_length: int,
) -> Retry | None:
    """Return another attempt, if one could change the verdict."""
    draw_evaluation = evaluation.draw_evaluation
    has_disagreement = evaluation.disagreement is not None
    diagnostics = draw_evaluation.diagnostics
    shortfall = evaluation.get_sampling_shortfall(options, sampler.is_resizable)
    policy = RetryPolicy(
        target_ess=3 * MIN_ESS,
        max_growth_factor=_MAX_GROWTH_FACTOR,
        round_draw_count=lambda count: min(max_length, 100 * ceil(count / 100)),
    )
    can_extend = config.draws < max_length
    if diagnostics is None:
        if can_extend and draw_evaluation.has_too_few_draws:
            return policy.extend_run(config, _MAX_GROWTH_FACTOR, RetryReason.POOR_MIXING)
        return None
    mixes_poorly, ess = bool(diagnostics.describe_mixing_problems()), diagnostics.ess.min()
    has_divergences = diagnostics.has_excess_divergences or (
        has_disagreement and bool(diagnostics.divergence_count)
    )
    is_slow = (mixes_poorly or shortfall > 4) and not has_disagreement
    is_futile = ess * max_length / config.draws < MIN_ESS and config.draws >= DEFAULT_DRAWS
    can_extend &= not (has_disagreement or diagnostics.defects or draw_evaluation.rounding_problems)
    retry = policy.plan_retry(
        config,
        has_divergences=sampler.is_adaptive and has_divergences,
        needs_low_rank=sampler.is_adaptive and is_slow and len(diagnostics.names) > 1,
        insufficient_ess=ess if can_extend and mixes_poorly and not is_futile else None,
    )
    if retry is not None:
        return retry
    if has_disagreement and not is_strict:
        return policy.extend_run(config, _CONFIRMATION_FACTOR, RetryReason.CONFIRMATION)
    if can_extend and not evaluation.problems and shortfall > 1:
        return policy.extend_run(config, 1.3 * shortfall, RetryReason.RESOLUTION)
    return None


def _describe_purpose(reason: RetryReason | None, config: SamplerConfig) -> str:
    if reason is None:
        return "the first attempt"
    return _RETRY_DESCRIPTIONS[reason].format(config=config)


def _get_advice(draw_evaluation: DrawEvaluation) -> str:
    diagnostics = draw_evaluation.diagnostics
    if draw_evaluation.rounding_problems:
        return "Store the draws with more digits (for CmdStan, raise sig_figs)."
    if draw_evaluation.limitation:
        return (
            "Restrict the model to one proper mode, as with an ordering, sum out discrete "
            "variables, or compare with a closed form or a stored reference."
        )
    if draw_evaluation.outlier:
        return "Check that draw; if it is valid, record the reference from a longer run."
    if diagnostics is not None and diagnostics.duplication.description:
        return "Use a different seed for each chain, and include each draw once."
    if diagnostics is not None and not diagnostics.describe_mixing_problems():
        return "Raise the target acceptance, or reparameterise the model."
    if draw_evaluation.has_too_few_draws or (diagnostics is not None and not diagnostics.defects):
        return "Run longer chains; if they still mix poorly, reparameterise the model."
    return "Check the sampler and its output for the cause, and sample again."


def _create_outcome(
    evaluation: AttemptEvaluation,
    attempts: list[Attempt],
    false_alarm: float,
    options: ComparisonOptions,
) -> ComparisonOutcome:
    draw_evaluation = evaluation.draw_evaluation
    outcome = ComparisonOutcome(
        "pass", "", draw_evaluation, tuple(attempts), false_alarm, evaluation.threshold
    )
    if evaluation.disagreement is not None:
        defects = draw_evaluation.diagnostics.defects if draw_evaluation.diagnostics else []
        return replace(outcome, verdict="fail", reason="; ".join([evaluation.summary, *defects]))
    if evaluation.problems:
        advice = (_get_advice(draw_evaluation),)
        return replace(outcome, verdict="inconclusive", reason=evaluation.summary, advice=advice)
    if evaluation.resolution is None:
        return replace(
            outcome, verdict="inconclusive", reason="their resolution cannot be measured"
        )
    outcome = replace(outcome, resolution=evaluation.resolution)
    if names := draw_evaluation.nearly_constant_names:
        suffix = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        note = (
            f"For the nearly constant {names[0]}{suffix}, the resolution applies to the normal "
            "scores, and not to the sd."
        )
        outcome = replace(outcome, advice=(note,))
    if unclaimed_names := draw_evaluation.unclaimed_variables:
        note = f"Not tested, because the exact answer lacks them: {format_names(unclaimed_names)}."
        outcome = replace(outcome, advice=(*outcome.advice, note))
    target = options.detect or _COARSEST_RESOLUTION
    shortfall = evaluation.get_shortfall(target, in_scores=options.detect is None)
    if shortfall > 1:
        reason = (
            f"they agree, but are too few to detect {target.mean_sd:g} sd in a mean and "
            f"{target.sd_percent:g}% in an sd"
        )
        return add_required_draw_count(
            replace(outcome, verdict="inconclusive", reason=reason), shortfall
        )
    return outcome if options.detect is None else add_required_draw_count(outcome, shortfall)


def add_required_draw_count(outcome: ComparisonOutcome, growth_factor: float) -> ComparisonOutcome:
    """Add the draws per chain that `detect` needs: `growth_factor` times the current number."""
    draws = outcome.draw_evaluation.draws
    # The 10% margin is needed because the next run estimates its errors again.
    required_count = 100 * ceil(1.1 * draws.length * growth_factor / 100)
    if outcome.verdict == "pass":
        return replace(outcome, draws_needed=min(required_count, draws.length))
    advice = f"That needs about {required_count:,} draws in each of {draws.chains} chains."
    return replace(outcome, draws_needed=required_count, advice=(advice,))


def _create_attempt(
    sampler_name: str,
    purpose: str,
    evaluation: AttemptEvaluation,
    config: SamplerConfig | None = None,
    seconds: float | None = None,
    is_adaptive: bool = False,
) -> Attempt:
    draws = evaluation.draw_evaluation.draws
    diagnostics = evaluation.draw_evaluation.diagnostics
    attempt = Attempt(
        sampler_name, purpose, evaluation.summary, draws.chains, draws.length, seconds=seconds
    )
    if config is not None:
        attempt = replace(attempt, seed=config.seed)
    if config is not None and is_adaptive:
        attempt = replace(
            attempt, tune=config.tune, target_accept=config.target_accept, low_rank=config.low_rank
        )
    if diagnostics is None or evaluation.draw_evaluation.test_results is None:
        return attempt
    disagreement = evaluation.disagreement
    return replace(
        attempt,
        max_rhat=convert_to_finite_float(diagnostics.rhat.max()),
        min_ess_bulk=convert_to_finite_float(diagnostics.ess_bulk.min()),
        min_ess_tail=convert_to_finite_float(diagnostics.ess_tail.min()),
        divergences=diagnostics.divergence_count,
        max_tree_depth=diagnostics.max_tree_depth,
        tree_depth_hits=diagnostics.tree_depth_hits,
        min_bfmi=diagnostics.min_bfmi,
        max_z=disagreement.z if disagreement else evaluation.draw_evaluation.test_results.max_z,
        threshold_z=disagreement.threshold if disagreement else evaluation.threshold,
    )


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
