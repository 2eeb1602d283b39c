"""The statistical stage of `check`: draws against a confirmed closed form, or against the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from conjucheck.backends.protocol import Model
from conjucheck.draws import Draws
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Check, Result
from conjucheck.samplers.model_samplers import create_model_sampler
from conjucheck.samplers.protocol import FunctionSampler, Sampler, SamplerConfig
from conjucheck.samplers.registry import DEFAULT_SAMPLER, require_sampler
from conjucheck.validation import result_builder
from conjucheck.validation.claims.claim import Claim, EntryLabels
from conjucheck.validation.claims.scipy_adapter import DuckTypedDistribution
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import DrawEvaluator, evaluate_draws
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.comparison.sequential_test import (
    ComparisonOutcome,
    compare_fixed_draws,
    run_sequential_test,
)
from conjucheck.validation.corrections.marginal_pairs import rename_marginals
from conjucheck.validation.coverage import Requirement
from conjucheck.validation.derivations.claim_set import PREDICTIVE_INTERVALS, ClaimSetOutcome
from conjucheck.validation.derivations.predictive import Predictive
from conjucheck.validation.derivations.predictive_density import get_density_check_name
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws, read_model_draws
from conjucheck.validation.draw_sources.user_samplers import create_sampler, wrap_model_function
from conjucheck.validation.model_reference import find_model_reference
from conjucheck.validation.model_reference.results import add_reference_comparison
from conjucheck.validation.options import ComparisonOptions

AUTO_SAMPLER = "auto"
_EXACT_CHAIN_COUNT, _EXACT_DRAW_COUNT = 4, 5000
_EVALUATION_BUDGET = 1e10  # in array elements
_MAX_GRADIENT_COST_FACTOR = 20
_UNCONFIRMED_REASON = (
    "A sampler can be tested only against a closed form that the identity confirms."
)
_NO_SAMPLER_REASON = "No sampler was requested."
_DISCRETE_REASON = "NUTS cannot sample a discrete parameter."


@dataclass(frozen=True)
class DrawRequest:
    """The arguments of `check` that select the draws to test."""

    sampler: Any
    draws_from: Any
    options: ComparisonOptions

    def __post_init__(self) -> None:
        sampler = self.sampler
        if not (sampler is None or isinstance(sampler, str) or callable(sampler)):
            raise InputError(f"`sampler` must be a name, a function or None; got {sampler!r}.")
        if sampler not in (None, AUTO_SAMPLER):
            if isinstance(sampler, str):
                require_sampler(sampler)
            if self.draws_from is not None:
                raise InputError("Pass either `sampler` or `draws_from`; only one can be tested.")

    @property
    def is_explicit(self) -> bool:
        """Whether the user named draws or a sampler."""
        return self.draws_from is not None or self.sampler not in (None, AUTO_SAMPLER)

    @property
    def runs_nuts(self) -> bool:
        """Whether a built-in sampler runs that needs a gradient."""
        is_built_in = self.draws_from is None and isinstance(self.sampler, str)
        return is_built_in and self.sampler != "metropolis"

    @property
    def requirement(self) -> Requirement:
        subject = "The sampler" if self.draws_from is None else "The draws"
        return Requirement(subject, (result_builder.DRAWS_CHECK,))

    @property
    def requirements(self) -> list[Requirement]:
        """The comparison is optional only for the automatic sampler without `detect`."""
        demands_resolution = self.sampler is not None and self.options.detect is not None
        return [self.requirement] if self.is_explicit or demands_resolution else []


def add_draw_comparison(
    result: Result, model: Model, outcome: ClaimSetOutcome, request: DrawRequest
) -> Result:
    """Return `result` with the comparison of draws, or with the reason for skipping it."""
    if (claim := outcome.posterior.claim) is None:
        if result.verdict != "pass":
            return _add_skipped_check(result, _UNCONFIRMED_REASON)
        return add_model_comparison(result, model, request, outcome.labels)
    reference = ClaimDistribution(claim, claim.get_entry_names(outcome.labels))
    result = rename_marginals(
        result, dict(zip(claim.get_entry_names(), reference.names, strict=True))
    )
    predictives = [predictive for predictive in outcome.predictives if predictive.has_scores]
    skipped_names = {check.name for check in result.checks if check.status == "skipped"}
    has_untested_predictive = any(
        get_density_check_name(predictive.name) in skipped_names for predictive in predictives
    )
    if has_untested_predictive and result.verdict == "pass" and _has_scores(claim):
        result = _check_predictive_intervals(result, reference, predictives, request.options)
    if (reason := _get_sampling_skip_reason(result, model, claim, request)) is not None:
        if not result.attempts:
            futures = [predictive.reference for predictive in predictives]
            result = result_builder.add_exact_summary(result, reference, futures)
        return _add_skipped_check(result, reason)

    comparison, note = _compare_draws(
        model,
        reference,
        partial(evaluate_draws, reference, predictives=predictives),
        partial(read_claimed_draws, reference=reference, model=model),
        request,
    )
    result = result_builder.add_comparison(result, comparison, "sampler")
    return replace(result, message=f"{result.message} {note}".strip())


def add_model_comparison(
    result: Result,
    model: Model,
    request: DrawRequest,
    labels: EntryLabels | None,
    *,
    needs_free_variables: bool = False,
) -> Result:
    """Add a comparison of draws with the model itself. `result` has the verdict of any claims."""
    if request.sampler is None and request.draws_from is None:
        return _add_skipped_check(result, _NO_SAMPLER_REASON)
    if request.runs_nuts and model.density.discrete_names:
        return _add_skipped_check(result, _DISCRETE_REASON)
    rng = create_generator(request.options.seed, Stream.MODEL_REFERENCE)
    reference = find_model_reference(
        model, rng, labels, include_deterministics=not needs_free_variables
    )
    distribution = reference.tested_distribution
    options = replace(
        request.options, affordable_draws=count_affordable_draws(model, request.options)
    )
    comparison, note = _compare_draws(
        model,
        distribution,
        reference.evaluate_draws,
        partial(read_model_draws, reference=distribution, model=model),
        replace(request, options=options),
    )
    result = add_reference_comparison(result, comparison, reference)
    return replace(result, message=f"{result.message} {note}".strip())


def count_affordable_draws(model: Model, options: ComparisonOptions) -> int:
    """Return the draws per chain at which evaluating the model's gradient stays quick."""
    density = model.density
    gradient_cost = density.point_cost * min(1 + density.origin.size, _MAX_GRADIENT_COST_FACTOR)
    return int(_EVALUATION_BUDGET / (options.chains * gradient_cost))


def _compare_draws(
    model: Model,
    reference: ReferenceDistribution,
    evaluator: DrawEvaluator,
    read_draws: Callable[[Any], Draws],
    request: DrawRequest,
) -> tuple[ComparisonOutcome, str]:
    """Return the outcome, and the sampler's `fallback_note`."""
    if request.draws_from is not None and not callable(request.draws_from):
        return compare_fixed_draws(read_draws(request.draws_from), evaluator, request.options), ""
    sampler: Sampler
    if request.draws_from is not None:
        sampler = create_sampler(request.draws_from, read_draws)
    elif callable(request.sampler):
        sampler = wrap_model_function(request.sampler, model, read_draws)
    else:
        sampler_name = DEFAULT_SAMPLER if request.sampler == AUTO_SAMPLER else request.sampler
        sampler = create_model_sampler(model, sampler_name, list(reference.shapes))
    outcome = run_sequential_test(sampler, evaluator, request.options, len(reference.names))
    return outcome, sampler.fallback_note


def _has_scores(claim: Claim) -> bool:
    return not any(isinstance(block.distribution, DuckTypedDistribution) for block in claim.blocks)


def _get_sampling_skip_reason(
    result: Result, model: Model, claim: Claim, request: DrawRequest
) -> str | None:
    if result.verdict != "pass":
        return _UNCONFIRMED_REASON
    if request.sampler is None and request.draws_from is None:
        return _NO_SAMPLER_REASON
    if not _has_scores(claim):
        return "The claim gives no CDF to test draws against."
    if request.draws_from is not None or not isinstance(request.sampler, str):
        return None
    if any(block.is_discrete for block in claim.blocks) and request.runs_nuts:
        return _DISCRETE_REASON
    untransformed_names = {*model.free_names} - {*model.transformed_names}
    for block in claim.blocks:
        for name, space in zip(block.shapes, block.spaces, strict=False):
            is_constrained = not block.is_discrete and (space != "free" or block.is_singular)
            if is_constrained and name in untransformed_names:
                return f"No sampler can move {name!r}, which is constrained but has no transform."
    return None


def _add_skipped_check(result: Result, reason: str) -> Result:
    return replace(
        result, checks=(*result.checks, Check(result_builder.DRAWS_CHECK, "skipped", reason))
    )


def _check_predictive_intervals(
    result: Result,
    reference: ClaimDistribution,
    predictives: Sequence[Predictive],
    options: ComparisonOptions,
) -> Result:
    """Test predictives on exact posterior draws, so that a failure cannot be due to a sampler."""

    def sample_posterior(config: SamplerConfig) -> Draws:
        size = (_EXACT_CHAIN_COUNT, config.draws)
        points = reference.claim.sample(size[0] * size[1], np.random.default_rng(config.seed))
        return Draws({name: x.reshape(*size, *x.shape[1:]) for name, x in points.items()})

    comparison = run_sequential_test(
        FunctionSampler("exact draws", sample_posterior),
        partial(evaluate_draws, reference, predictives=predictives),
        ComparisonOptions(options.seed, draws=_EXACT_DRAW_COUNT, false_alarm=options.false_alarm),
        reference.claim.size,
    )
    detail = f"On exact draws, {comparison.reason or 'they agree'}."
    checks = (*result.checks, Check(PREDICTIVE_INTERVALS, comparison.verdict, detail))
    if comparison.verdict != "pass":
        return replace(
            result_builder.add_comparison(result, comparison, "derivation"), checks=checks
        )
    resolution = (
        result_builder.format_resolution(comparison.resolution) if comparison.resolution else ""
    )
    message = f"{result.message} The predictive was tested on draws, to {resolution}."
    return replace(result, message=message, checks=checks)
